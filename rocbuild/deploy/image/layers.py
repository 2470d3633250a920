"""Layers whose bytes depend only on their files' names, contents and run bits."""

import gzip
import io
import json
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from rocbuild.base import process
from rocbuild.base.files import errors_name
from rocbuild.errors import UnavailableError

ROOT = PurePosixPath("/opt/rocbuild")
"""The environment's place in the image."""

# With no bytecode, every new container would compile torch and the engine again. Checked by the source's
# hash, it owes nothing to file times. Packages ship files that are not valid Python; those get none.
_COMPILE = """
import json, py_compile, sys
by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
if sys.version_info >= (3, 11):  # Before that, a set's order in bytecode depends on addresses.
    for source, compiled, shown in json.load(open(sys.argv[1])):
        py_compile.compile(source, compiled, shown, quiet=2, invalidation_mode=by_hash)
"""


@dataclass(frozen=True)
class Link:
    target: str


Content = Path | bytes | Link
Tree = Mapping[PurePosixPath, Content]
"""By each entry's path below ROOT."""


def read_tree(folder: Path, below: PurePosixPath) -> Iterator[tuple[PurePosixPath, Content]]:
    """Links are not followed. Bytecode is left out, since what there is depends on what was run."""
    for path in folder.iterdir():
        if path.is_symlink():
            yield below / path.name, Link(str(path.readlink()))
        elif path.is_file():
            yield below / path.name, path
        elif path.is_dir() and path.name != "__pycache__":
            yield below / path.name, path
            yield from read_tree(path, below / path.name)


def write_layer(tree: Tree, python: Path, file: Path) -> Path:
    """`python` is the image's interpreter, as this machine has it."""
    with TemporaryDirectory(dir=file.parent) as scratch:
        tree = {**tree, **_bytecode(tree, python, Path(scratch))}
        folders = {parent: Path(scratch) for name in tree for parent in name.parents}
        with (
            errors_name(file),
            file.open("wb") as raw,
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=raw, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w") as tar,
        ):
            for name, content in sorted({**folders, **tree}.items()):
                _add(tar, str(ROOT / name).lstrip("/"), content)
    return file


def _bytecode(tree: Tree, python: Path, scratch: Path) -> Tree:
    tag = "cpython-" + python.name.removeprefix("python").replace(".", "")
    names = sorted(name for name in tree if name.suffix == ".py" and _is_file(tree[name]))
    compiled = {name: scratch / f"{number}.pyc" for number, name in enumerate(names)}
    jobs = scratch / "jobs.json"
    jobs.write_text(json.dumps([(tree[name], compiled[name], ROOT / name) for name in names], default=str))
    # One process and one order: how strings are shared in a file depends on what was compiled before it.
    result = process.run(
        (python, "-SBWignore", "-c", _COMPILE, jobs), env={"PYTHONHASHSEED": "0"}, cwd=scratch
    )
    if not result.ok:
        raise UnavailableError(f"Cannot compile the environment's Python:\n{result.output[-2000:]}")
    return {
        name.parent / f"__pycache__/{name.stem}.{tag}.pyc": path
        for name, path in compiled.items()
        if path.exists()
    }


def _is_file(content: Content) -> bool:
    return isinstance(content, Path) and content.is_file()


def _add(tar: tarfile.TarFile, name: str, content: Content) -> None:
    """A new TarInfo is root's, and dated 1970."""
    entry = tarfile.TarInfo(name)
    if isinstance(content, Link):
        entry.type, entry.linkname, entry.mode = tarfile.SYMTYPE, content.target, 0o777
        tar.addfile(entry)
    elif isinstance(content, bytes):
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    elif content.is_dir():
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        tar.addfile(entry)
    else:
        status = content.stat()
        entry.size, entry.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
        with content.open("rb") as file:
            tar.addfile(entry, file)
