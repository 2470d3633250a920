"""The real compiler on a few lines of source, with light headers where torch's heavy ones would be."""

import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.base.progress import SILENT
from rocbuild.compiler.cache import open_cache
from rocbuild.compiler.includes import Includes
from rocbuild.compiler.precompiler import Precompiler
from rocbuild.compiler.run import CompileSettings, Tally, compile_units
from rocbuild.compiler.unit import Unit
from rocbuild.driver import tools
from rocbuild.store import Store
from tests.toolchains import managed

ALL = "#include <torch/all.h>\n"
HEADER = """#pragma once
#ifndef WIDTH
#define WIDTH 1
#endif
#define FROM_TORCH 1
struct Pair { char first; int second; };
constexpr int width = WIDTH;
constexpr int pick(int) { return 1; }
constexpr int clash(float) { return 1; }
"""


def answer(expression):
    """Source that leaves the value of a constant expression where `Bench.answer` finds it."""
    return f'extern const struct Found {{ char mark[8]; int value; }} found = {{"ANSWER=", {expression}}};\n'


@dataclass
class Bench:
    root: Path
    folder: str = "one"
    identity: str = "clang"
    rocm: tuple = ()
    """The arguments of `managed`."""
    units: dict = field(default_factory=dict)

    def __post_init__(self):
        self.store = Store(self.root)
        self.build = self.store.path("builds", self.folder) / "build"
        self.build.mkdir(parents=True)
        if not (self.store.home / "toolchains").exists():
            self.header("torch/all.h", HEADER)

    def header(self, name, text):
        _write(self.store.path("toolchains", "torch") / name, text)

    def file(self, name, text):
        _write(self.build.parent / "source" / name, text)

    def unit(self, name, text, *flags, archs=(), compiler=None):
        self.file(name, text)
        toolchain = managed(*self.rocm)
        common = ("-O2", "-I../source", "-isystem", "../../../toolchains/torch", *flags)
        self.units[name] = Unit(
            compiler=str(compiler or toolchain.compiler),
            flags=(*common, *(toolchain.hip_flags if archs else ())),
            source=f"../source/{name}",
            output=f"{name}.o",
            language="hip" if archs else "c++",
            archs=tuple(archs),
        )

    def try_compile(self, *, plain=False, progress=SILENT, jobs=2, **more):
        env = {"PATH": os.defpath, "TMPDIR": str(self.root)}
        folder, top = self.store.path("ccache", "default"), self.store.home
        cache = open_cache(
            tools.ccache(), folder, build=self.build, top=top, identity=self.identity, env=env, remote=""
        )
        precompiler = Precompiler(self.store, env, self.identity)
        self.settings = settings = CompileSettings(
            self.build,
            env,
            self.root / "log",
            jobs,
            precompiler,
            None if plain else cache,
            Includes(self.build, top),
            **more,
        )
        tally = Tally()
        return tally, compile_units(list(self.units.values()), settings, tally, progress)

    def compile(self, **options):
        tally, failures = self.try_compile(**options)
        assert not failures, failures[0].result.output
        return tally

    def object(self, name):
        return (self.build / f"{name}.o").read_bytes()

    def answer(self, name):
        return struct.unpack_from("<i", self.object(name).partition(b"ANSWER=\0")[2])[0]


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
