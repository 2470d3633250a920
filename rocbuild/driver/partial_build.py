"""Which sources a build can do without: those of ops that its models cannot reach, or that could only abort.

No source is changed, so a later full build finds in the cache all that was compiled. Reading the source
gives a first choice, and the symbols that the compiled objects still lack correct it.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from rocbuild.binary.elf import Elf, SectionType, mapped
from rocbuild.binary.names import dtype_of, qualified
from rocbuild.compiler.run import CompileFailure
from rocbuild.compiler.unit import Unit
from rocbuild.driver.hipified import original_source
from rocbuild.driver.stubs import can_guard
from rocbuild.driver.workspace import Workspace
from rocbuild.plan.model import Plan
from rocbuild.project.build import Build
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import IDENTIFIER
from rocbuild.project.listing import Configured
from rocbuild.project.tree import Tree
from rocbuild.verify.symbols import symbol_owner

Compiled = tuple[list[CompileFailure], Mapping[Unit, set[str]]]
Compile = Callable[[Sequence[Unit], tuple[str, ...]], Compiled]
"""Compiles units without the kernels for some dtypes, and says which kernels those were."""

# The other 16-bit type is not safe to omit: kernels for quantized weights use it whatever the model's dtype.
_OMISSIBLE = "bfloat16"
_REGISTERS = re.compile(r"TORCH_LIBRARY|PYBIND11_MODULE|PyInit_|REGISTER_")
_PASSES_A_NAME = re.compile(r'[({]\s*"')
_CALL = re.compile(r"(\w+)\s*[(<]")


@dataclass(frozen=True)
class Absent:
    """What a build has left out."""

    units: Sequence[Unit] = ()
    functions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each symbol that a binding needs and nothing defines, with the ops that it implements."""
    kernels: Mapping[Unit, set[str]] = field(default_factory=dict)

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(sorted({op for ops in self.functions.values() for op in ops}))

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(sorted({dtype_of(each) for kernels in self.kernels.values() for each in kernels}))


class Selection:
    def __init__(
        self, plan: Plan, configured: Configured, units: Sequence[Unit], workspace: Workspace
    ) -> None:
        build = workspace.build
        self._plan, self._units, self._build = plan, units, build
        tree = Tree(plan.source.root, plan.source.files())
        unknown = (path for path in configured.sources if path not in tree.paths)
        generated = {
            path: made.read_bytes() for path in unknown if (made := workspace.source / path).is_file()
        }
        tree.restore({**generated, **plan.patches.overlay})
        scanned, files = Build(tree, plan.layout, configured), list(tree.paths)
        self._text = cache(lambda unit: (build / unit.source).read_text(encoding="utf-8", errors="replace"))
        self._symbols = cache(self._read_symbols)
        self._ops_of: dict[str, set[str]] = defaultdict(set)
        for binding in (each for block in scanned.blocks if block.is_torch for each in block.bindings):
            for name in IDENTIFIER.findall(binding.implementation):
                self._ops_of[name].add(binding.op.partition(".")[0])

        folders = tuple(posixpath.dirname(entry.file) + "/" for entry in plan.aborting)
        registering = {block.file.path for block in scanned.blocks}
        self._registering: dict[Unit, set[str]] = {}
        """The units that bind ops, each with the functions that it also calls."""
        self._spare: dict[Unit, set[str]] = {}
        """The units that are not compiled so far, each with the functions that it defines."""
        for unit in units:
            path = original_source(unit.source, files, plan.layout.native_dir)
            reached = scanned.units[path].reaches if path in scanned.units else ()
            file = scanned.files.get(path)
            if not registering.isdisjoint(reached) or _REGISTERS.search(self._text(unit)):
                self._registering[unit] = _called(file) if file else set()
            elif file and unit.archs and (plan.needs or file.path.startswith(folders)):
                defined = _offered(file)
                ops = (op for name in defined for op in self._ops_of.get(name, ()))
                if defined and not _registers_itself(file) and not any(map(self._is_wanted, ops)):
                    self._spare[unit] = defined

    def compile(self, compile: Compile, *, objects: bool) -> tuple[list[CompileFailure], Absent]:
        """Without `objects`, only the first choice is compiled."""
        needs = self._plan.needs
        omitted = (_OMISSIBLE,) if needs and _OMISSIBLE not in needs.dtypes else ()
        kernels: dict[Unit, set[str]] = {}
        batch = [unit for unit in self._units if unit not in self._spare]
        while batch:
            failures, absent = compile(batch, omitted)
            if failures or not objects:
                return failures, Absent()
            unguarded = [unit for unit in absent if not can_guard(self._symbols(unit)[1])]
            if unguarded and (failures := compile(unguarded, ())[0]):
                return failures, Absent()
            kernels |= {unit: names for unit, names in absent.items() if unit not in unguarded}
            functions, lacking = self._undefined()
            batch = self._take(lacking)
        return [], Absent(tuple(self._spare), functions, kernels)

    def _is_wanted(self, op: str) -> bool:
        needs = self._plan.needs
        if any(op in entry.ops for entry in self._plan.aborting):
            return False
        return needs is None or any(fnmatchcase(op, pattern) for pattern in needs.ops)

    def _undefined(self) -> tuple[dict[str, list[str]], set[str]]:
        """The symbols that only the bindings of unwanted ops lack, with those ops; and the others."""
        compiled = [unit for unit in self._units if unit not in self._spare]
        defined = set().union(*(self._symbols(unit)[0] for unit in compiled))
        spare_names = set().union(*self._spare.values())
        unwanted, lacking = {}, set()
        for unit in compiled:
            for symbol in self._symbols(unit)[1] - defined:
                name = qualified(symbol)[-1]
                # An unmangled name is the C library's, unless the engine is seen to define it.
                if symbol_owner(symbol) != "other" or (name == symbol and name not in spare_names):
                    continue
                ops = self._ops_of.get(name, set())
                only_bound = unit in self._registering and name not in self._registering[unit]
                if only_bound and ops and not any(map(self._is_wanted, ops)):
                    unwanted[symbol] = sorted(ops)
                else:
                    lacking.add(symbol)
        return (unwanted if self._spare else {}), lacking

    def _take(self, symbols: Iterable[str]) -> list[Unit]:
        """The spare units that define the symbols, else those that mention them, else all."""
        taken: set[Unit] = set()
        for name in (qualified(symbol)[-1] for symbol in symbols):
            defining = [unit for unit, names in self._spare.items() if name in names]
            mentioning = (unit for unit in self._spare if name in self._text(unit))
            taken.update(defining or list(mentioning) or self._spare)
        self._spare = {unit: names for unit, names in self._spare.items() if unit not in taken}
        return [unit for unit in self._units if unit in taken]

    def _read_symbols(self, unit: Unit) -> tuple[set[str], set[str]]:
        """Those that its object defines, and those that it needs."""
        with mapped(self._build / unit.output) as data:
            symbols = Elf(data).symbols(SectionType.SYMTAB)
        needed = {each.name for each in symbols if each.name and not (each.defined or each.weak)}
        return {each.name for each in symbols if each.defined}, needed


def _offered(file: File) -> set[str]:
    """The functions that others can link against. A source with none can only act when it is loaded."""
    return {
        each.name
        for each in file.declarations
        if not each.internal and (each.kind == "function" or (each.kind == "prototype" and each.instantiates))
    }


def _registers_itself(file: File) -> bool:
    """Whether a variable of it hands a name to some table. No undefined symbol would betray its absence."""
    return any(
        _PASSES_A_NAME.search(file.code, each.start, each.end)
        for each in file.declarations
        if each.kind in ("variable", "prototype") and not each.on_device  # `Entry e("x");` reads as either
    )


def _called(file: File) -> set[str]:
    bodies = (file.code[each.body : each.end] for each in file.declarations if each.kind == "function")
    return {name for body in bodies for name in _CALL.findall(body)}
