"""Follow CUDA where a test of its version or arch would leave HIP with a branch that does not work.

To HIP these macros are undefined or small, so it takes the branch for the oldest CUDA. Each conditional is
decided as HIP and as nvcc would decide it, through any macros between. Where they differ and HIP's branch
is a stub, the condition is rewritten to nvcc's answer, provided that HIP can compile that branch.
"""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from rocbuild.base.errors import PatchError
from rocbuild.base.findings import Finding
from rocbuild.patching.edits.stubs import Effect, effect_of_statements, effects_of_definitions
from rocbuild.patching.model import CudaGuards
from rocbuild.patching.usage import Piece, Usage, usages
from rocbuild.patching.workspace import Workspace
from rocbuild.project.build import Build
from rocbuild.project.cpp.conditionals import (
    Branch,
    Conditional,
    directive_conditionals,
    statement_conditionals,
)
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import (
    IDENTIFIER,
    closing,
    line_of,
    statements,
    without_comments,
)
from rocbuild.project.cpp.macros import Macros, parse_definition
from rocbuild.project.tree import Splice

_ARCH = "__CUDA_ARCH__"
_VERSIONS = {
    "CUDA_VERSION": "12080",
    "CUDART_VERSION": "12080",
    "__CUDACC_VER_MAJOR__": "12",
    "__CUDACC_VER_MINOR__": "8",
}
_NAMES = re.compile(rf"\b(?:{'|'.join([_ARCH, *_VERSIONS])})\b")
_ARCHS = ("800", "900", "750", "610")
"""The cards whose branch is tried, in this order."""
_IN_DEVICE_PASS = "defined(__HIP_DEVICE_COMPILE__)"
_STUBS = {Effect.ABORTS: "aborts", Effect.DUMMY: "gives a dummy result", Effect.EMPTY: "is empty"}
_HIP_HAS = re.compile(r"\batomicAdd\s*\(\s*double\s*\*[^;{]*\{")
_MAX_NESTING = 8
_FIX = "Pass a patch that gives it a branch which works without NVIDIA's features."


class _Source:
    """One source, as HIP reads it and as nvcc would."""

    def __init__(self, build: Build, path: str, dependent: set[str]) -> None:
        self.build, self.path, self._dependent = build, path, dependent
        self.cuda = cache(self._cuda)

    @cached_property
    def hip(self) -> Macros:
        # hipify turns CUDA_VERSION into HIP's version, which has three digits.
        return self._macros({"CUDA_VERSION": "700"})

    @cached_property
    def usage(self) -> Usage:
        return usages(self.build, [self.path])[self.path]

    def _cuda(self, arch: str | None) -> Macros:
        return self._macros(_VERSIONS | ({_ARCH: arch} if arch else {}))

    def _macros(self, defined: dict[str, str]) -> Macros:
        return self.build.macros_with(self.path, defined, self._dependent)


@dataclass(frozen=True)
class _Guard:
    conditional: Conditional
    file: File
    source: _Source
    edit: CudaGuards

    @property
    def line(self) -> int:
        return line_of(self.file.text, self.conditional.start)

    @cached_property
    def piece(self) -> Piece | None:
        """The function, type or macro around it."""
        inside = (p for p in self.source.usage.pieces if p.start < self.conditional.start < p.end)
        return next((piece for piece in inside if piece.path == self.file.path), None)

    @cached_property
    def function(self) -> Piece | None:
        """The same, if the guard is among statements."""
        if self.piece is None or not self.conditional.branches[0].keyword:
            return self.piece
        before = self.file.code[self.piece.start : self.conditional.start]
        is_type = self.piece.declaration and self.piece.declaration.kind == "type"
        return self.piece if before.count("{") - before.count("}") > bool(is_type) else None

    @property
    def is_on_host(self) -> bool:
        found = self.function and self.function.declaration
        is_plain = found and found.kind == "function" and not re.search(r"\b[A-Z_]{4,}\b", found.head)
        on_host = is_plain and self.function and not {"__device__", "__global__"} & set(self.function.words)
        return bool(on_host) or self.source.build.is_host(self.source.path)

    @cached_property
    def for_hip(self) -> Branch:
        return self.conditional.taken(self.source.hip)

    def view(self, branch: Branch, macros: Macros) -> File:
        return File.alone(self.file.path, self.file.text[slice(*branch.body)], copy.deepcopy(macros))

    def fault(self, branch: Branch, macros: Macros) -> Effect | None:
        """What is wrong with HIP's branch, if this one is what CUDA takes."""
        own, other = self.view(self.for_hip, self.source.hip), self.view(branch, macros)
        if self.for_hip.fails or _refuses(own):
            return Effect.ABORTS
        if branch.fails or _refuses(other):
            return None
        if not self.function:
            return self._fault_in_definitions(own, other)
        effect, cudas = (effect_of_statements(each.code_with_literals) for each in (own, other))
        if effect is Effect.EMPTY and "return" in other.words and (rest := self._what_follows()):
            effect = effect_of_statements(rest)  # CUDA's branch may be only a shortcut.
        if effect in (Effect.WORKS, cudas) or cudas is Effect.ABORTS:
            return None
        if cudas is Effect.WORKS:
            return effect
        return effect if cudas is not Effect.DUMMY or effect is Effect.ABORTS or "=" in other.code else None

    def _fault_in_definitions(self, own: File, other: File) -> Effect | None:
        effects, cudas = effects_of_definitions(own), effects_of_definitions(other)
        for name, effect in effects.items():
            if effect is not Effect.WORKS and cudas.get(name) is Effect.WORKS and name in self._used_words:
                return effect
        if _HIP_HAS.search(own.code) and not _HIP_HAS.search(other.code):
            return Effect.PASSES_ON
        names = {found.name for found in other.declarations} | cudas.keys()
        lacking = (names & self._used_words) - self.source.usage.named.keys()
        specialises = re.search(r"\btemplate\s*<\s*>", other.code) and not own.code.strip()
        for name in names & self._used_words if specialises else ():
            general = (piece for piece in self.source.usage.named.get(name, ()) if piece.declaration)
            if any(effects_of_definitions(self._alone(piece)).get(name) in _STUBS for piece in general):
                return Effect.PASSES_ON
        # The compiler stops at a name that is missing, so this is no silent fault.
        return Effect.PASSES_ON if lacking else None

    def _alone(self, piece: Piece) -> File:
        return File.alone(
            piece.path, piece.file.text[piece.start : piece.end], copy.deepcopy(self.source.hip)
        )

    @cached_property
    def _used_words(self) -> set[str]:
        return {word for piece in self.source.usage.used for word in piece.words if word != piece.name}

    def _what_follows(self) -> str:
        """The rest of the block."""
        start = self.conditional.end
        end = closing("{" + self.file.code[start:], 0) - 2
        rest = self.file.code_with_literals[start : start + end].strip()
        return "" if re.match(r"case\b|default\b", rest) else rest

    def is_portable(self, branch: Branch, macros: Macros) -> bool:
        view, usage = self.view(branch, macros), self.source.usage
        named = (piece for word in view.words for piece in usage.named.get(word, ()))
        texts = [without_comments(view.text) if not view.directives else _live_text(view)]
        texts += [piece.code for piece in usage.callees(named)]
        # What it calls may itself be behind a guard.
        for name in set(re.findall(r"\b(\w+)\s*(?:<[^;()]*>)?\s*\(", view.code)) - usage.named.keys():
            texts += self._hidden_definitions(name)
        return not any(re.search(self.edit.nvidia_only, text) for text in texts)

    def _hidden_definitions(self, name: str) -> Iterator[str]:
        build = self.source.build
        files = (build.files[path] for path in build.units[self.source.path].reaches)
        for text in (without_comments(file.text) for file in files if name in file.text):
            for found in re.finditer(
                rf"(?:#\s*define\s+{name}\b(?:.*\\\n)*.*)|\w[\s*&]+{name}\s*\([^;{{]*\)\s*\{{", text
            ):
                yield (
                    text[found.start() : closing(text, found.end() - 1)]
                    if found[0].endswith("{")
                    else found[0]
                )

    def only_hints(self, branch: Branch, macros: Macros) -> bool:
        code = self.view(branch, macros).code_with_literals
        return all(
            re.search(self.edit.hints, code[start:end]) for start, end in statements(code, 0, len(code))
        )

    def rewritten(self, arch: str | None) -> Iterator[Splice]:
        for branch in self.conditional.branches[:-1]:
            device, host = (_settled(branch.condition, self.source.cuda(each)) for each in (arch, None))
            condition = device
            if branch.keyword and device != host:
                simple = {("1", "0"): _IN_DEVICE_PASS, ("0", "1"): f"!{_IN_DEVICE_PASS}"}
                condition = simple.get((device, host), f"({_IN_DEVICE_PASS} ? ({device}) : ({host}))")
            yield (
                *branch.head,
                branch.keyword
                + condition
                + "\n" * self.file.text.count("\n", *branch.head) * bool(branch.keyword),
            )


def follow_cuda(edit: CudaGuards, work: Workspace) -> list[str]:
    notes = []
    for _ in range(_MAX_NESTING):  # The branch that is taken may hold more guards.
        splices: dict[str, list[Splice]] = {}
        unsettled = []
        for guard in _guards(edit, work.build):
            faults = _faults(guard)
            arch = next(
                (
                    arch
                    for arch, (branch, _) in faults.items()
                    if guard.is_portable(branch, guard.source.cuda(arch))
                ),
                "",
            )
            if arch != "":
                splices.setdefault(guard.file.path, []).extend(guard.rewritten(arch))
                notes.append(f"{guard.file.path}:{guard.line}: CUDA's branch is taken")
            elif faults:
                unsettled.append((guard, faults))
        if not splices:
            break
        for path, found in splices.items():
            work.tree.splice(path, found)
    for guard, faults in unsettled:
        _report(guard, faults, work)
    return notes


def _guards(edit: CudaGuards, build: Build) -> Iterator[_Guard]:
    """The conditionals that may depend on CUDA's version, in code that is used."""
    seen: set[tuple[str, int]] = set()
    testing = {path for path, file in build.files.items() if _NAMES.search(file.text)}
    known: dict[str, list[Conditional]] = {}
    for path, unit in build.units.items():
        files = [build.files[each] for each in unit.reaches]
        names = _dependent_macros([file for file in files if file.path in testing])
        source = _Source(build, path, names)
        for file in files if testing & unit.reaches.keys() else ():
            if file.path not in known:
                in_code = statement_conditionals(file) if _NAMES.search(file.code) else ()
                known[file.path] = [*directive_conditionals(file), *in_code]
            for conditional in known[file.path]:
                words = {
                    word for branch in conditional.branches for word in IDENTIFIER.findall(branch.condition)
                }
                # One that names ROCm was written with it in mind.
                if (
                    (file.path, conditional.start) in seen
                    or words.isdisjoint(names)
                    or any(re.match("USE_ROCM|__HIP|HIP_|ROCM_", w) for w in words)
                ):
                    continue
                guard = _Guard(conditional, file, source, edit)
                if guard.piece is None or guard.piece in source.usage.used:
                    seen.add((file.path, conditional.start))
                    yield guard


def _dependent_macros(files: list[File]) -> set[str]:
    """CUDA's macros, and those that are defined from them or behind a test of them."""
    names = {_ARCH, *_VERSIONS}
    for file in files:
        tests: list[bool] = []
        for directive, _ in file.directives:
            mentions = not names.isdisjoint(IDENTIFIER.findall(directive.argument))
            if directive.name.startswith("if"):
                tests.append(mentions)
            elif directive.name.startswith("el") and tests:
                tests[-1] |= mentions
            elif directive.name == "endif" and tests:
                tests.pop()
            elif directive.name == "define" and (mentions or any(tests)):
                names.add(parse_definition(directive.argument)[0])
    return names


def _faults(guard: _Guard) -> dict[str | None, tuple[Branch, Effect]]:
    """For each card on which CUDA takes a better branch than HIP: that branch, and what HIP's does."""
    faults = {}
    for arch in (None,) if guard.is_on_host else _ARCHS:
        branch = guard.conditional.taken(guard.source.cuda(arch))
        if branch != guard.for_hip and (effect := guard.fault(branch, guard.source.cuda(arch))):
            faults[arch] = branch, effect
    return faults


def _report(guard: _Guard, faults: dict[str | None, tuple[Branch, Effect]], work: Workspace) -> None:
    """The branch that works is NVIDIA's alone."""
    arch, (branch, effect) = next(iter(faults.items()))
    if effect not in _STUBS or guard.is_on_host:
        return
    if effect is Effect.EMPTY and guard.function and guard.only_hints(branch, guard.source.cuda(arch)):
        return
    message = (
        f"On ROCm the guard at {guard.file.path}:{guard.line} selects code that {_STUBS[effect]}, "
        "and CUDA's branch is for NVIDIA's cards alone."
    )
    if not work.knows_rocm:
        raise PatchError(message, fix=_FIX)
    work.doubts.append(Finding("cuda-guard", "warning", message, _FIX, file=guard.file.path, line=guard.line))


def _settled(condition: str, macros: Macros) -> str:
    truth = macros.holds(condition)
    if truth is not None:
        return str(int(truth))
    tests = re.sub(
        rf"defined\s*(?:\(\s*({_NAMES.pattern})\s*\)|({_NAMES.pattern}))",
        lambda f: str(int(bool(macros.is_defined(f[1] or f[2])))),
        condition,
    )
    return _NAMES.sub(lambda found: macros.expand(found[0]) if macros.is_defined(found[0]) else "0", tests)


def _refuses(view: File) -> bool:
    return any(directive.name == "error" and reach == 2 for directive, reach in view.directives)


def _live_text(view: File) -> str:
    return view.code_with_literals + "".join(
        f"\n#{d.name} {d.argument}" for d, reach in view.directives if reach
    )
