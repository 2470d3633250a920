"""One compile command from the engine's build, and the passes that it splits into."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

_ARCH = "--offload-arch="
_BOOKKEEPING = ("-c", "-MD", "-MMD")
_BOOKKEEPING_WITH_VALUE = ("-o", "-MT", "-MF", "-x")


@dataclass(frozen=True)
class Unit:
    """Paths are relative to the build folder wherever they can be, so no result depends on its place."""

    compiler: str
    flags: tuple[str, ...]
    source: str
    output: str
    language: str
    archs: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.source.removeprefix("../source/")

    @property
    def cuid(self) -> str:
        """clang's default compilation unit id would hash the absolute path and the arch list."""
        return f"-cuid={hashlib.sha256(self.output.encode()).hexdigest()[:16]}"

    @property
    def mode(self) -> tuple[str, ...]:
        return ("-x", self.language, *([self.cuid] if self.language == "hip" else []))

    @property
    def arch_flags(self) -> tuple[str, ...]:
        return tuple(_ARCH + arch for arch in self.archs)

    def whole(self) -> "Pass":
        """The command as the engine's build would run it."""
        return Pass(self, self.arch_flags, self.output)

    def device(self, arch: str) -> "Pass":
        side = ("--offload-device-only", "--no-gpu-bundle-output", _ARCH + arch)
        return Pass(self, side, f"{self.output}.{arch.replace(':', '_')}.hsaco", arch=arch)

    def bitcode(self, arch: str) -> "Pass":
        """The first half of a device pass. The order of uses is kept, since optimisation depends on it."""
        whole = self.device(arch)
        stop = ("-emit-llvm", "-Xclang", "-disable-llvm-passes", "-Xclang", "-emit-llvm-uselists")
        return replace(whole, output=f"{whole.output}.bc", stop=stop)

    def host(self, bundle: str) -> "Pass":
        return Pass(self, ("--offload-host-only",), self.output, bundle=bundle)


@dataclass(frozen=True)
class Pass:
    unit: Unit
    side: tuple[str, ...]
    """The flags that choose the host, one arch, or everything."""
    output: str
    arch: str | None = None
    bundle: str | None = None
    """The device code that a host pass embeds."""
    stop: tuple[str, ...] = ()
    """The flags that end it early."""

    @property
    def depfile(self) -> str:
        return f"{self.output}.d"

    @property
    def start(self) -> tuple[str, ...]:
        """What its command has in common with those of other sources."""
        return (self.unit.compiler, *self.unit.flags, *self.side, "-x", self.unit.language)

    @property
    def command(self) -> tuple[str, ...]:
        unit = self.unit
        # With no device pass of its own, the driver does not hand the id on.
        frontend = ("-fcuda-include-gpubinary", self.bundle, unit.cuid) if self.bundle else ()
        embed = (word for argument in frontend for word in ("-Xclang", argument))
        files = ("-MD", "-MF", self.depfile, "-o", self.output, "-c", unit.source)
        return (unit.compiler, *unit.flags, *self.side, *unit.mode, *embed, *self.stop, *files)


def parse_unit(argv: Sequence[str], source: str, moves: Mapping[str, str]) -> Unit:
    """Take a command apart. `moves` maps folders to their paths from the build folder, deepest first."""
    flags, archs, values = [], [], {}
    arguments = (_relocate(argument, moves) for argument in argv[1:] if argument != source)
    for argument in arguments:
        if argument in _BOOKKEEPING_WITH_VALUE:
            values[argument] = next(arguments)
        elif argument.startswith(_ARCH):
            archs.append(argument.removeprefix(_ARCH))
        elif argument not in _BOOKKEEPING:
            flags.append(argument)
    language = values.get("-x") or {".c": "c", ".hip": "hip"}.get(Path(source).suffix, "c++")
    targets = tuple(sorted(set(archs))) if language == "hip" else ()
    return Unit(argv[0], tuple(flags), _relocate(source, moves), values["-o"], language, targets)


def moves_into(build: Path, top: Path) -> dict[str, str]:
    """Each folder from `build` up to `top`, with its path as seen from `build`."""
    folders = [folder for folder in (build, *build.parents) if folder.is_relative_to(top)]
    return {str(folder): os.path.relpath(folder, build) for folder in folders}


def _relocate(argument: str, moves: Mapping[str, str]) -> str:
    if "-prefix-map=" in argument:
        return argument
    for folder, relative in moves.items():
        argument = argument.replace(f"{folder}/", "" if relative == "." else f"{relative}/")
        if argument.endswith(folder):
            return argument.removesuffix(folder) + relative
    return argument
