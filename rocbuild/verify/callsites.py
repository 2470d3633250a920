"""Where a package's Python uses ops. Every file is searched as text, and few are parsed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from rocbuild.base.text import decode
from rocbuild.verify.syntax import Module, Site, read_module
from rocbuild.wheels.distribution import Files

_ATTRIBUTE = re.compile(rb"ops\.(\w+)(?:\s*\.(\w+))?")
_QUOTED = re.compile(rb"""["'](\w+)(?:::(\w+)|["'],\s*["'](?:DEF|FRAGMENT|IMPL)["'])""")
_EXTENSION = re.compile(r"(_[a-z0-9]+)*_C(_\w+)?")
_BOOLEAN = re.compile(rb"(?m)^[ \t]*([A-Z][A-Z0-9_]+)(?:: bool\b(?! *\|)| = bool\()")
_NONE_TEST = re.compile(rb"if (?:\w+\.)?([A-Z][A-Z0-9_]+) is not None:")


class CallSites:
    def __init__(self, files: Files, namespaces: Collection[str], present: Collection[str]) -> None:
        """Follow the ops that are not `present`, in `namespaces` and in any that is named as an extension."""
        self._namespaces = namespaces
        self._files = {name: read for name, read in files.items() if name.endswith(".py")}
        self._modules: dict[str, Module | None] = {}
        self._booleans: set[bytes] = set()
        self._none_tests: dict[str, set[bytes]] = {}
        self.absent: dict[str, list[Site]] = defaultdict(list)
        """Where each op that neither a library nor Python defines is named."""
        modules = [self._module(name) for name in self._files if self._scan(name, present)]
        self.defined = {op for module in modules for op in module.defines}
        self.implemented = {op for module in modules for op in module.implements}
        for op, site in (reference for module in modules for reference in module.references):
            if self._follows(op) and op not in present and op not in self.defined:
                self.absent[op].append(site)

    @property
    def unparsed(self) -> list[str]:
        return [name for name, module in self._modules.items() if module is None]

    def quote(self, site: Site) -> str:
        lines = self._files[site.file]().splitlines()
        return decode(b"".join(lines[site.line - 1 : site.line])).strip()[:200]

    def callers(self, ops: Iterable[str]) -> dict[str, Site]:
        """For each op, a call of the function of the same name that wraps it, else the op's own site."""
        sites = {op: min(self.absent[op], key=lambda site: site.guarded) for op in ops if op in self.absent}
        wrapped = {site.function: op for op, site in sites.items() if op.endswith(f"::{site.function}")}
        for name in self._files if wrapped else ():
            if not wrapped.keys().isdisjoint(re.findall(r"ops\.(\w+)\(", decode(self._files[name]()))):
                for callee, site in self._module(name).calls:
                    owner, _, function = callee.rpartition(".")
                    if function in wrapped and owner.endswith("ops"):
                        sites[wrapped.pop(function)] = site
        return sites

    def at_import(self) -> dict[str, Site]:
        """Absent ops that are looked up, with no guard, as soon as their module is imported."""
        sites = [
            (op, s) for op, each in self.absent.items() for s in each if not s.function and not s.guarded
        ]
        conditional = self._imported_conditionally({site.file for _, site in sites})
        return {op: site for op, site in reversed(sites) if site.file not in conditional}

    def behind_dead_switches(self) -> dict[str, tuple[str, Site]]:
        """Absent ops behind `if FLAG is not None:` where FLAG is a bool, so that the test always holds."""
        found: dict[str, tuple[str, Site]] = {}
        for name, tested in self._none_tests.items():
            if self.absent and not tested.isdisjoint(self._booleans):
                module = self._module(name)
                for flag, site, body in module.none_tests:
                    if flag.encode() in self._booleans:
                        found |= dict.fromkeys(self._reached(module, site.file, body), (flag, site))
        return found

    def _reached(self, module: Module, file: str, body: range) -> Iterator[str]:
        """The absent ops that some lines use: directly, through their own file's functions, or by wrapper."""
        callees = {callee for callee, site in module.calls if site.line in body}
        while more := {callee for callee, site in module.calls if site.function in callees - {""}} - callees:
            callees |= more
        wrappers = {
            callee.rpartition(".")[2] for callee in callees if callee.rpartition(".")[0].endswith("ops")
        }
        for op, sites in self.absent.items():
            for site in sites:
                near = site.file == file and (site.line in body or site.function in callees - {""})
                if near or (site.function in wrappers and not site.guarded):
                    yield op

    def _imported_conditionally(self, files: set[str]) -> set[str]:
        """The files that are imported, but only behind a guard, as for another platform."""
        stems = {
            file: file.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2] for file in files
        }
        imports = defaultdict(list)
        pattern = re.compile("|".join(map(re.escape, stems.values())).encode())
        for name, read in self._files.items() if files else ():
            if name not in files and pattern.search(read()):
                for stem, site in self._module(name).imports:
                    imports[stem].append(site.guarded)
        return {file for file, stem in stems.items() if imports[stem] and all(imports[stem])}

    def _follows(self, op: str) -> bool:
        namespace = op.partition("::")[0]
        return namespace in self._namespaces or _EXTENSION.fullmatch(namespace) is not None

    def _scan(self, name: str, present: Collection[str]) -> bool:
        """Note what later questions need, and say whether the file may define or use an absent op."""
        source = self._files[name]()
        if b" bool" in source and b"env" in source:
            self._booleans.update(_BOOLEAN.findall(source))
        if b"ops" in source and (tested := _NONE_TEST.findall(source)):
            self._none_tests[name] = set(tested)
        registers = b"library" in source
        mentions = {*_ATTRIBUTE.findall(source), *(_QUOTED.findall(source) if registers else ())}
        ops = filter(self._follows, (f"{space.decode()}::{op.decode()}" for space, op in mentions))
        return any(registers or op not in present for op in ops)

    def _module(self, name: str) -> Module:
        if name not in self._modules:
            self._modules[name] = read_module(name, self._files[name]())
        return self._modules[name] or Module()
