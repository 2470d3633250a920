"""Remove what depends on lost names: their callers, the callers' callers, and the bindings of them all."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rocbuild.patching.entities import Entity, Lost
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.cpp.bindings import Binding
from rocbuild.project.cpp.declarations import Declaration
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import without_literals
from rocbuild.project.cpp.macros import parse_definition
from rocbuild.project.tree import Splice, whole_lines

Guard = tuple[int, int, str]
"""A span to keep from ROCm, and the code that ROCm gets instead."""

_RANK = {"Meta": 0, "CPU": 1, "": 2}


def remove_dependants(
    work: WorkCopy,
    entities: Iterable[Entity],
    *,
    gone: Sequence[Binding] = (),
    guards: Iterable[tuple[str, Guard]] = (),
) -> list[str]:
    """Guard them all, with the given `guards`. `gone` are bindings that left with their file.

    Returns the ops and Python functions that went.
    """
    lost = Lost(work.build, entities)
    by_file: dict[str, list[Guard]] = defaultdict(list)
    for path, guard in (*guards, *_callers(lost)):
        by_file[path].append(guard)
    broken = [
        binding
        for block in lost.build.blocks
        for binding in block.bindings
        if lost.needed_by(binding.implementation, block.file, in_binding=True)
    ]
    remaining = [b for block in lost.build.blocks for b in block.bindings if b not in broken]
    ops = _lost_ops([*gone, *broken], remaining)
    for path, guard in _statements(lost, broken, ops):
        by_file[path].append(guard)
    for path, found in by_file.items():
        work.tree.splice(path, _guarded(lost.build.files[path], found))
    return sorted(ops)


def _callers(lost: Lost) -> Iterator[tuple[str, Guard]]:
    blocks = {(block.file.path, block.declaration.start) for block in lost.build.blocks}
    size = -1
    while size != (size := len(lost.removed)):
        for file in filter(lost.concerns, lost.build.files.values()):
            _lose_macros(lost, file)
            is_source = file.path in lost.build.sources
            for declaration in file.declarations:
                place = (file.path, declaration.start)
                if place in blocks or place in lost.removed or not _depends(lost, file, declaration):
                    continue
                lost.removed.add(place)
                for sibling in file.declarations:
                    if sibling.start == declaration.start and sibling.kind != "macro":
                        lost.add(Entity.of(sibling, file.path if is_source and sibling.internal else None))
                # A header's inline code costs nothing until it is used, and other sources share the header.
                if is_source:
                    yield file.path, (declaration.start, declaration.end, "")


def _depends(lost: Lost, file: File, declaration: Declaration) -> bool:
    if declaration.kind == "macro":
        return lost.needed_by(file.macros.expand(file.code[declaration.start : declaration.end]), file)
    # The declaration's own name is no use of that name.
    head = re.sub(rf"\b{re.escape(declaration.name)}\b", "_", declaration.head) if declaration.name else ""
    if declaration.kind == "prototype" and file.path not in lost.build.sources:
        return False
    return lost.needed_by((head or declaration.head) + file.code[declaration.body : declaration.end], file)


def _lose_macros(lost: Lost, file: File) -> None:
    for directive, reach in file.directives:
        place = (file.path, directive.start)
        if reach and directive.name == "define" and place not in lost.removed:
            name, macro = parse_definition(directive.argument)
            binds = re.search(r"\.\s*(?:def|impl)\b", macro.body)
            if not binds and lost.needed_by(without_literals(macro.body), file):
                lost.removed.add(place)
                lost.add(Entity(name, only_in=file.path if file.path in lost.build.sources else None))


def _lost_ops(broken: Sequence[Binding], remaining: Sequence[Binding]) -> set[str]:
    """An op goes with its definition, or with the last implementation that a GPU tensor can reach."""
    best: dict[str, int] = defaultdict(int)
    for binding in remaining:
        if binding.implementation:
            best[binding.op] = max(best[binding.op], _RANK[binding.key])
    return {binding.op for binding in broken if binding.defines or _RANK[binding.key] > best[binding.op]}


def _statements(lost: Lost, broken: Sequence[Binding], ops: set[str]) -> Iterator[tuple[str, Guard]]:
    for block in lost.build.blocks:
        for statement in block.statements:
            kept = [b.statement for b in statement.bindings if b.op not in ops and b not in broken]
            if statement.bindings:
                goes = len(kept) < len(statement.bindings)
            else:
                goes = lost.needed_by(statement.code, block.file)
            if goes:
                # The body of an unbraced `if` must leave a statement behind.
                before = block.file.code[: statement.start][-400:].rstrip()
                is_body = re.search(r"\belse$|\b(?:if|for|while)\b[^;{}]*$", before)
                instead = "\n".join(kept) or (";" if is_body else "")
                yield block.file.path, (statement.start, statement.end, instead)


def _guarded(file: File, guards: Iterable[Guard]) -> Iterator[Splice]:
    merged: list[Guard] = []
    for start, end, instead in sorted(set(guards)):
        if merged and not instead and not merged[-1][2] and not file.text[merged[-1][1] : start].strip():
            start = merged.pop()[0]
        merged.append((start, end, instead))
    for start, end, instead in merged:
        start, end = whole_lines(file.text, start, end)
        lead = "" if start == 0 or file.text[start - 1] == "\n" else "\n"
        otherwise = f"#else\n{instead}\n" if instead else ""
        yield start, end, f"{lead}#ifndef USE_ROCM\n{file.text[start:end].rstrip()}\n{otherwise}#endif\n"
