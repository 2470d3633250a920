"""Where an engine's Python uses the ops that its libraries lack."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from rocbuild.wheels.python_index import PythonIndex
from rocbuild.wheels.python_module import Location, OpUses

_QUOTED = re.compile(rb"""["'](\w+)(?:::(\w+)|["'],\s*["'](?:DEF|FRAGMENT|IMPL)["'])""")
_EXTENSION = re.compile(r"(_[a-z0-9]+)*_C(_\w+)?")
_BOOLEAN = re.compile(rb"\n[ \t]*([A-Z][A-Z0-9_]+)(?:: bool\b(?! *\|)| = bool\()")
_NONE_TEST = re.compile(rb"if (?:\w+\.)?([A-Z][A-Z0-9_]+) is not None:")


class CallSites:
    def __init__(self, index: PythonIndex, namespaces: Collection[str], present: Collection[str]) -> None:
        """Follow the ops that are not `present`, in `namespaces` and in any that is named as an extension."""
        self.index, self._namespaces = index, namespaces
        modules = [index.module(name) for name in index.sources if self._may_matter(name, present)]
        self.unparsed = [module.file for module in modules if module.error]
        self.defined = {op for module in modules for op in module.uses.defines}
        self.implemented = {op for module in modules for op in module.uses.implements}
        self.absent: dict[str, list[Location]] = defaultdict(list)
        """Where each op that neither a library nor Python defines is named."""
        for op, place in (reference for module in modules for reference in module.uses.references):
            if self._follows(op) and op not in present and op not in self.defined:
                self.absent[op].append(place)

    def callers(self, ops: Iterable[str]) -> dict[str, Location]:
        """For each op, a call of the function of the same name that wraps it, else the op's own place."""
        places = {op: min(self.absent[op], key=lambda at: at.guarded) for op in ops if op in self.absent}
        wrapped = {place.function: op for op, place in places.items() if op.endswith(f"::{place.function}")}
        for name, mentions in self.index.after_ops.items():
            if any(first in wrapped for first, _ in mentions):
                for callee, place in self.index.module(name).uses.calls:
                    if (wrapper := _wrapper(callee)) and wrapper in wrapped:
                        places[wrapped.pop(wrapper)] = place
        return places

    def at_import(self) -> dict[str, Location]:
        """Absent ops that are looked up, with no guard, as soon as their module is imported."""
        eager = [
            (op, at) for op, each in self.absent.items() for at in each if not (at.function or at.guarded)
        ]
        excused = set(filter(self._is_imported_conditionally, {place.file for _, place in eager}))
        return {op: place for op, place in reversed(eager) if place.file not in excused}

    def behind_dead_switches(self) -> dict[str, tuple[str, Location]]:
        """Absent ops behind `if FLAG is not None:` where FLAG is a bool, so that the test always holds."""
        texts = (
            text for text in map(self.index.text, self.index.sources) if b" bool" in text and b"env" in text
        )
        flags = {flag.decode() for text in texts for flag in _BOOLEAN.findall(b"\n" + text)}
        found: dict[str, tuple[str, Location]] = {}
        for name in self.index.sources:
            text = self.index.text(name)
            if b"ops" in text and any(flag.decode() in flags for flag in _NONE_TEST.findall(text)):
                uses = self.index.module(name).uses
                for flag, place, body in uses.none_tests:
                    if flag in flags:
                        found |= dict.fromkeys(self._reached(uses, place.file, body), (flag, place))
        return found

    def _reached(self, uses: OpUses, file: str, body: range) -> Iterator[str]:
        """The absent ops that some lines use: directly, through their own file's functions, or by wrapper."""
        callees = {callee for callee, place in uses.calls if place.line in body} - {""}
        while more := {callee for callee, place in uses.calls if place.function in callees} - callees - {""}:
            callees |= more
        wrappers = set(map(_wrapper, callees))
        for op, places in self.absent.items():
            for place in places:
                near = place.file == file and (place.line in body or place.function in callees)
                if near or (place.function in wrappers and not place.guarded):
                    yield op

    def _is_imported_conditionally(self, file: str) -> bool:
        """Whether it is imported, but only behind a guard, as for another platform."""
        stem = file.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        others = (self.index.module(name) for name in self.index.mentioning(re.escape(stem)))
        imports = (each for module in others if module.file != file for each in module.imports)
        return {each.place.guarded for each in imports if stem in each.path.split(".")[-2:]} == {True}

    def _follows(self, op: str) -> bool:
        namespace = op.partition("::")[0]
        return namespace in self._namespaces or _EXTENSION.fullmatch(namespace) is not None

    def _may_matter(self, module: str, present: Collection[str]) -> bool:
        """Whether its text may define an op, or use an absent one."""
        ops = ["::".join(pair) for pair in self.index.after_ops[module]]
        if b"library" not in (text := self.index.text(module)):
            return any(self._follows(op) and op not in present for op in ops)
        return any(map(self._follows, (*ops, *(space.decode() for space, _ in _QUOTED.findall(text)))))


def _wrapper(callee: str) -> str | None:
    """The `name` of a call such as `ops.name(...)`."""
    owner, _, name = callee.rpartition(".")
    return name if owner.endswith("ops") else None
