"""Real builds that cost a few seconds: a very small engine, and `rocbuild` run on it with its own cache.

site = Site.create(tmp_path)
site.edit("csrc/soft_cap_kernels.cu", "tanhf", "tanf")
built = site.build("--json")
assert built.code == 0, built.err
"""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

from rocbuild import cli
from rocbuild.store import Store
from tests.toolchains import EXAMPLES, STORE, share_downloads

OVERLAY = Path(__file__).parent / "data/small-engine"
ACTIVATION, SOFT_CAP = "csrc/activation_kernels.cu", "csrc/soft_cap_kernels.cu"
BINDINGS = "csrc/torch_bindings.cpp"
_STABLE = (OVERLAY.parents[1] / "binary/sources/stable.h", OVERLAY.parent / "stable_bindings.cpp")
_SHORTCUTS = r"""set(CMAKE_HIP_FLAGS "${CMAKE_HIP_FLAGS} -nogpuinc")
  \g<0>
  unset(CMAKE_HIP_FLAGS)
  set_source_files_properties(csrc/torch_bindings.cpp PROPERTIES COMPILE_OPTIONS -O0)"""
_STEERING = (
    "GITHUB_ACTIONS",
    "GITHUB_STEP_SUMMARY",
    "MAX_JOBS",
    "PYTORCH_ROCM_ARCH",
    "ROCBUILD_REMOTE_CACHE",
)


@dataclass(frozen=True)
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def lay_out_engine(folder, *, moe=False, shortcuts=True, torch_headers=True):
    """Write the engine into `folder`, and return its profile, which lies beside the folder.

    It has the example's CMake, hipify and packaging. Its one extension, `_C`, has two kernel files that
    include only HIP's runtime header: `silu_and_mul` is required and has a fallback, `soft_cap` is optional
    and has none. `moe` keeps the example's `_moe_C`, which is slow to compile: leave it out with `--ext _C`.
    With `shortcuts`, CMake tries the compiler without HIP's headers, and the bindings are not optimised.
    Without `torch_headers` the bindings compile at once, and their ops can be read but not called.
    """
    shutil.copytree(EXAMPLES / "tiny-engine", folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(OVERLAY, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    sources = "".join(f'\n  "{name}"' for name in (ACTIVATION, SOFT_CAP, BINDINGS))
    _substitute(folder / "CMakeLists.txt", r"(?<=set\(TINY_EXT_SRC)[^)]*", sources)
    (folder / "csrc/layernorm_kernels.cu").unlink()
    profile = (folder / "small.toml").rename(folder.parent / "small.toml")
    _substitute(profile, "FOLDER", folder.name)
    if shortcuts:
        _substitute(folder / "CMakeLists.txt", r"enable_language\(HIP\)", _SHORTCUTS)
    if not torch_headers:
        (folder / BINDINGS).write_text(
            "".join(path.read_text() for path in _STABLE).replace("#pragma once", "")
        )
    if not moe:
        _substitute(folder / "CMakeLists.txt", r"(?s)\nset\(TINY_MOE_EXT_SRC.*", "")
        _substitute(folder / "setup.py", r',\s*CMakeExtension\(name="tiny_engine._moe_C"\)', "")
        _substitute(profile, r', "_moe_C"|_moe_C = .*\n', "")
    return profile


def _substitute(path, pattern, replacement):
    text, found = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
    assert found, f"{path.name} has no {pattern}"
    path.write_text(text, encoding="utf-8")


@dataclass(frozen=True)
class Site:
    """An engine with its profile, a cache and an output folder."""

    engine: Path
    profile: Path
    store: Store
    dist: Path
    traced: bool = False
    """Tracing takes a third of so small a build. Without it, no finished wheel is reused."""

    @classmethod
    def create(cls, folder, *, warm=True, traced=False, **engine):
        """Everything below `folder`. With `warm`, the unedited engine for gfx906 needs no compile."""
        store = share_downloads(folder / "cache")
        if warm:
            shutil.copytree(_warm_compile_cache(), store.path("ccache", "default"))
        profile = lay_out_engine(folder / "engine", **engine)
        return cls(folder / "engine", profile, store, folder / "dist", traced)

    def edit(self, name, old, new):
        """Replace text in one of the engine's files, or in the profile if `name` is its path."""
        path = self.engine / name
        text = path.read_text(encoding="utf-8")
        assert old in text, f"{name} has no {old!r}"
        path.write_text(text.replace(old, new), encoding="utf-8")

    def arguments(self, *extra):
        """A build's command line: for gfx906, managed, into `dist`, unless `extra` says otherwise."""
        extra = [str(argument) for argument in extra]
        defaults = {"--arch": "gfx906", "--toolchain": "managed", "-o": str(self.dist)}
        kept = [word for flag, value in defaults.items() if flag not in extra for word in (flag, value)]
        return [str(self.profile), *kept, *extra]

    def environment(self, **extra):
        inherited = {name: value for name, value in os.environ.items() if name not in _STEERING}
        own = {"ROCBUILD_CACHE_DIR": str(self.store.root), "ROCBUILD_NO_TRACE": "0" if self.traced else "1"}
        return {**inherited, **own, **extra}

    def run(self, *arguments, **env):
        """Any rocbuild command line, in this process, with this site's cache."""
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.environment(**env), clear=True),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            code = cli.run([str(argument) for argument in arguments])
        return Run(code, out.getvalue(), err.getvalue())

    def build(self, *extra, **env):
        """Build in this process. Keywords are environment variables."""
        return self.run(*self.arguments(*extra), **env)

    def start(self, *extra, env=None, rocbuild=(sys.executable, "-m", "rocbuild"), **popen):
        """Start a build as a process in a group of its own, as a shell would. Pass it to `finish`."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*rocbuild, *self.arguments(*extra)]
        options = {"encoding": "utf-8", "errors": "replace", "process_group": 0, **pipes, **popen}
        return subprocess.Popen(command, env=self.environment(**env or {}), **options)

    def wheel(self):
        """The one wheel in `dist`."""
        (wheel,) = self.dist.glob("*.whl")
        return wheel


def finish(started):
    out, err = started.communicate()
    return Run(started.returncode, out or "", err or "")


@cache
def _warm_compile_cache():
    """Kept in the developer's cache between runs, and brought up to date by one build in each."""
    kept = STORE.path("ccache", "tests")
    with STORE.lock("ccache", "tests"), tempfile.TemporaryDirectory() as scratch:
        site = Site.create(Path(scratch), warm=False)
        kept.mkdir(parents=True, exist_ok=True)
        site.store.path("ccache", "default").parent.mkdir()
        site.store.path("ccache", "default").symlink_to(kept)
        filled = site.build("--compile-only")
        assert filled.code == 0, filled.err
    return kept
