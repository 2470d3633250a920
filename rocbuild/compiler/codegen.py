"""From a device pass's bitcode to its code object: in parts where it is large, each a job and a cache entry.

The optimiser always sees the whole module, since what it inlines depends on every caller. Only code
generation is divided. LLVM's own splitter for AMDGPU would change the linkage of what the parts share.
"""

import hashlib
import shlex
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocbuild.base import process
from rocbuild.binary.names import dtype_of
from rocbuild.compiler.cache import CompileCache, Recipe
from rocbuild.compiler.codegen_units import Module, has_functions, part_count
from rocbuild.compiler.scheduler import Job
from rocbuild.compiler.timeline import together
from rocbuild.compiler.unit import Unit
from rocbuild.store import sha256_of

Run = Callable[[Job, str], Awaitable[process.Result]]
"""Runs a job of some kind."""

_BUILTINS = "-mlink-builtin-bitcode"
_OBJECT = "code-object"
_ONLY_GENERATE = "-disable-llvm-passes"


def dry_run(unit: Unit, arch: str) -> tuple[str, ...]:
    side = unit.device(arch).side
    return (unit.compiler, *unit.flags, *side, "-x", "hip", "-###", "-c", "/dev/null", "-o", _OBJECT)


@dataclass(frozen=True)
class Backend:
    """The commands with which clang's driver would finish a device pass."""

    compiler: tuple[str, ...]
    linker: tuple[str, ...]
    between: str
    """The temporary file that the one writes and the other reads."""

    @staticmethod
    def read(printed: str) -> "Backend | None":
        """From a dry run. None where the pass is not one compile and one link, or must stay in one piece."""
        commands = [shlex.split(line) for line in printed.splitlines() if line.startswith(' "')]
        if len(commands) != 2 or "-emit-obj" not in commands[0] or _OBJECT not in commands[1]:
            return None
        compiler, linker = commands
        if any(word.startswith(("-debug-info-kind", f"{_BUILTINS}-postopt")) for word in compiler):
            return None
        between = compiler[compiler.index("-o") + 1]
        # The module holds the device libraries already, and the input is named anew.
        with_value = {at + step for at, word in enumerate(compiler) if word == _BUILTINS for step in (0, 1)}
        options = [word for at, word in enumerate(compiler[:-3]) if at not in with_value]
        backend = Backend(tuple(options), tuple(linker), between)
        is_usual = compiler[-3:-1] == ["-x", "hip"] and between in linker
        return backend if is_usual and all(backend.tool(n).is_file() for n in ("opt", "llvm-dis")) else None

    def tool(self, name: str) -> Path:
        return Path(self.compiler[0]).with_name(name)

    def compile(self, bitcode: str, output: str, *more: str) -> list[str]:
        words = (output if word == self.between else word for word in self.compiler)
        return [*words, *more, "-x", "ir", bitcode]

    def optimise(self, bitcode: str, output: str) -> list[str]:
        """The order of uses is kept, since code generation depends on it."""
        command = self.compile(bitcode, output, "-emit-llvm-uselists")
        return ["-emit-llvm-bc" if word == "-emit-obj" else word for word in command]

    def link(self, objects: Sequence[str], output: str) -> list[str]:
        files = {self.between: objects, _OBJECT: [output]}
        words = [each for word in self.linker for each in files.get(word, [word])]
        return [*words, "--allow-multiple-definition"]


@dataclass
class CodeGeneration:
    """Of one source for one arch."""

    unit: Unit
    arch: str
    backend: Backend
    options: str
    """What the driver made of the flags."""
    cache: CompileCache
    log: Path
    run: Run
    compiled: bool = False
    parts: int = 0
    """How many were compiled, where there are several."""

    def __post_init__(self) -> None:
        self._bitcode = self.unit.bitcode(self.arch).output
        self._optimised = f"{self._bitcode}.optimised"
        self._output = self.unit.device(self.arch).output
        self._size = (self.cache.build / self._bitcode).stat().st_size
        self._digest = sha256_of(self.cache.build / self._bitcode)
        self.absent: set[str] = set()
        """The kernels that were left out."""

    async def generate(self, omitted: Collection[str]) -> process.Result:
        """Without the parts for the `omitted` dtypes."""
        if part_count(self._size) < 2:
            return await self._in_one_piece(self._bitcode)
        if not omitted and (found := await self._fetch(self._recipe(self._output, "all"))).ok:
            return found
        optimise = self.backend.optimise(self._bitcode, self._optimised)
        if not (
            result := await self._make(self._recipe(self._optimised, "optimised", optimise), "optimise")
        ).ok:
            return result
        listed, module = await self._read_module()
        if not listed.ok:
            return listed
        if module is None or not module.leaves:
            return await self._in_one_piece(self._optimised, _ONLY_GENERATE)
        self.absent = {kernel for kernel in module.leaves if dtype_of(kernel) in omitted}
        parts = [*filter(None, [module.rest]), *module.parts(self._size)]
        needed = [(number, part) for number, part in enumerate(parts) if part[0] not in self.absent]
        recipes = [self._part(number, symbols, module) for number, symbols in needed or [(0, [])]]
        results = await together(self._make(recipe, "part") for recipe in recipes)
        if failure := next((result for result in results if not result.ok), None):
            return failure
        link = self.backend.link([recipe.output for recipe in recipes], self._output)
        return await self._make(self._recipe(self._output, sorted(self.absent) or "all", link), "link")

    async def _in_one_piece(self, bitcode: str, *more: str) -> process.Result:
        code = f"{self._output}.o"
        steps = self.backend.compile(bitcode, code, *more), self.backend.link([code], self._output)
        return await self._make(self._recipe(self._output, "all", *steps), "code")

    async def _read_module(self) -> tuple[process.Result, Module | None]:
        text, modules = self.cache.build / f"{self._bitcode}.ll", []

        def disassemble(*options: str) -> process.Result:
            command = (str(self.backend.tool("llvm-dis")), *options, self._optimised, "-o", str(text))
            return process.run(command, env=self.cache.env, cwd=self.cache.build, log=self.log)

        def job() -> process.Result:
            # The option leaves the bodies unread, which would take a hundred times as long.
            result = disassemble("--materialize-metadata")
            if result.ok and has_functions(text.read_bytes()):
                result = disassemble()
            if result.ok:
                modules.append(Module.parse(text.read_bytes()))
            text.unlink(missing_ok=True)
            return result

        return await self.run(job, "listing"), next(iter(modules), None)

    def _part(self, number: int, symbols: Sequence[str], module: Module) -> Recipe:
        stem = f"{self._output}.{number}"
        (self.cache.build / f"{stem}.symbols").write_text("\n".join([*symbols, *module.variables]))
        extract = (
            *(str(self.backend.tool("opt")), "-disable-verify", "-passes=internalize,globaldce"),
            *(f"-internalize-public-api-file={stem}.symbols", self._optimised, "-o", f"{stem}.bc"),
        )
        generate = self.backend.compile(f"{stem}.bc", f"{stem}.o", _ONLY_GENERATE)
        return self._recipe(f"{stem}.o", ("part", symbols), extract, generate)

    def _recipe(self, output: str, what: object, *commands: Sequence[str]) -> Recipe:
        flags = [flag for flag in self.unit.flags if "-prefix-map=" not in flag]
        key = hashlib.sha256(repr((self._digest, flags, self.options, self.arch, what)).encode()).hexdigest()
        return Recipe(self.unit.compiler, key, output, commands)

    async def _fetch(self, recipe: Recipe) -> process.Result:
        return await self.run(partial(self.cache.fetch_made, recipe), "cache")

    async def _make(self, recipe: Recipe, kind: str) -> process.Result:
        if (found := await self._fetch(recipe)).ok:
            return found
        self.compiled |= kind != "link"
        self.parts += kind == "part"
        return await self.run(partial(self.cache.make, recipe, self.log), kind)
