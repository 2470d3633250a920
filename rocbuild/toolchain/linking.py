"""Link stubs: libraries that give a link their soname and symbols, and are never loaded."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from rocbuild.base import process
from rocbuild.errors import UnavailableError


def link_stub(
    compiler: Path, path: Path, soname: str, functions: Iterable[str] = (), env: Mapping[str, str] = {}
) -> None:
    source = path.with_suffix(".c")
    source.parent.mkdir(exist_ok=True)
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in sorted(set(functions))))
    compile_file(compiler, source, path, "-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-xc", env=env)


def compile_file(compiler: Path, source: Path, output: Path, *flags: str, env: Mapping[str, str]) -> None:
    """The source is removed. It is named without its folder, which must not reach the output."""
    command: process.Command = (compiler, *flags, source.name, "-o", output)
    result = process.run(command, env={**env, "TMPDIR": str(source.parent)}, cwd=source.parent)
    if not result.ok:
        raise UnavailableError(
            f"The compiler cannot make {output.name} on this machine:\n{result.output.strip()}",
            fix="It needs x86-64 Linux, glibc 2.28 or newer, and a cache folder where programs may run.",
        )
    source.unlink()
