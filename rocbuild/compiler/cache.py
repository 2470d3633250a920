"""ccache as the store of finished passes.

ccache is shown the command without its precompiled header, which a prefix program adds on a miss. So the key
is that of the real inputs, and a header is only precompiled once something needs compiling. What is no
compile is shown as assembling a file that holds its key, and the prefix program runs the real commands.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base import process
from rocbuild.base.resources import data_file, own_code
from rocbuild.compiler.depfile import listing_includes
from rocbuild.compiler.unit import Pass
from rocbuild.store import atomic_write, sha256_of

_PREFIX_NAME = "rocbuild-compile"
# With nothing to add it only fails, which makes the call a lookup.
# No `exec`: on seeing its child killed, ccache would run the compiler again at once, beside the others.
_PREFIX = b"""#!/bin/sh
[ -z "$ROCBUILD_INSTEAD" ] || { . "./$ROCBUILD_INSTEAD"; exit $?; }
[ -n "$ROCBUILD_EXTRA" ] || exit 1
eval "set -- \\"\\$@\\" $ROCBUILD_EXTRA"
"$@"
exit $?
"""


@dataclass(frozen=True)
class Recipe:
    """Commands that make one file. The key covers all that they read."""

    compiler: str
    key: str
    output: str
    commands: Sequence[Sequence[str]]


@dataclass(frozen=True)
class CompileCache:
    ccache: Path
    build: Path
    env: Mapping[str, str]
    heap: Mapping[str, str]
    """More variables for a compile. They would only slow a lookup."""

    def fetch(self, step: Pass) -> process.Result:
        """Succeeds, and writes the pass's output, if the cache has it."""
        return self._run(step, {"ROCBUILD_EXTRA": ""}, log=None)

    def compile(self, step: Pass, header: Path | None, log: Path) -> process.Result:
        extra = (*listing_includes(step.depfile), *(("-include-pch", str(header)) if header else ()))
        variables = {"ROCBUILD_EXTRA": shlex.join(extra), "CCACHE_RECACHE": "1", **self.heap}
        return self._run(step, variables, log)

    def fetch_made(self, recipe: Recipe) -> process.Result:
        return self._pretend(recipe, {}, log=None)

    def make(self, recipe: Recipe, log: Path | None) -> process.Result:
        script = f"{recipe.output}.sh"
        (self.build / script).write_text(" &&\n".join(map(shlex.join, recipe.commands)), encoding="utf-8")
        return self._pretend(recipe, {"ROCBUILD_INSTEAD": script, **self.heap}, log)

    def _pretend(self, recipe: Recipe, variables: Mapping[str, str], log: Path | None) -> process.Result:
        source = f"{recipe.output}.s"
        (self.build / source).write_text(f"# {recipe.key}\n")
        command = (self.ccache, recipe.compiler, "-x", "assembler", "-c", source, "-o", recipe.output)
        return process.run(command, env={**self.env, **variables}, cwd=self.build, log=log)

    def _run(self, step: Pass, variables: Mapping[str, str], log: Path | None) -> process.Result:
        # The embedded device code is no include, so the dependency file does not list it.
        env = {**self.env, **variables, "CCACHE_EXTRAFILES": step.bundle or ""}
        return process.run((self.ccache, *step.command), env=env, cwd=self.build, log=log)


def compiling_code() -> str:
    """Changes with whatever of rocbuild's own decides how a command is compiled."""
    return own_code("compiler", "project/cpp", "binary/names.py") + sha256_of(data_file("precompile.toml"))


def open_cache(
    ccache: Path,
    folder: Path,
    *,
    build: Path,
    top: Path,
    identity: str,
    env: Mapping[str, str],
    remote: str,
    heap: Mapping[str, str] = {},
) -> CompileCache:
    """`identity` covers whatever changes a result besides a pass's command and includes."""
    prefix = build / "rocbuild-bin" / _PREFIX_NAME
    atomic_write(prefix, _PREFIX)
    prefix.chmod(0o755)
    settings = {
        "DIR": str(folder),
        "TEMPDIR": env["TMPDIR"],
        "CONFIGPATH": str(folder / "ccache.conf"),
        "BASEDIR": str(top),
        "COMPILERCHECK": f"string:{identity}",
        "COMPILERTYPE": "clang",
        "DEPEND": "1",
        "NOHASHDIR": "1",
        "PREFIX": _PREFIX_NAME,  # found on PATH: ccache would split a path at its spaces
        # Sources were copied a moment ago. A header that is saved during the build gets no witness.
        "SLOPPINESS": "include_file_ctime,include_file_mtime,locale,time_macros",
        **({"REMOTE_STORAGE": remote, "RESHARE": "1"} if remote else {}),
    }
    variables = {f"CCACHE_{name}": value for name, value in settings.items()}
    return CompileCache(ccache, build, {**env, **variables, "PATH": f"rocbuild-bin:{env['PATH']}"}, heap)
