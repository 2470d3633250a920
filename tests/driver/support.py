"""Looking at wheels, trees and processes, and holding a build at a chosen point."""

import json
import os
import sys
import tempfile
import time
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from rocbuild.catalog.record import RECORD_NAME
from tests.builds import Site, finish

REAL_BUILDS = [pytest.mark.network, pytest.mark.compiler]
ROCBUILD = (sys.executable, "-m", "rocbuild")
# Without its capabilities, root is bound by permission bits as any user is.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
NVIDIA_ONLY = '  asm volatile("tanh.approx.f32 %0, %0;" : "+f"(cap));\n'


@dataclass(frozen=True)
class Reference:
    name: str
    content: bytes


@cache
def reference():
    """The wheel of the unedited small engine, built on a good day."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site.create(Path(folder))
        succeeded(site.build())
        return Reference(site.wheel().name, site.wheel().read_bytes())


def succeeded(run):
    assert run.code == 0, run.err
    return run


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def member(wheel, name):
    (content,) = (content for path, content in members(wheel).items() if path.endswith(f"/{name}"))
    return content


def record_of(wheel):
    return json.loads(member(wheel, RECORD_NAME))


def listing(folder):
    """Hidden files too."""
    return sorted(path.name for path in folder.iterdir()) if folder.exists() else []


def snapshot(tree):
    """Any write, even of the same bytes, changes a ctime."""
    return {path: path.lstat().st_ctime_ns for path in (tree, *tree.rglob("*"))}


def processes_in(folder):
    """The command lines of the live processes that work in a folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_bytes().decode(errors="replace"))
    return found


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


@contextmanager
def held(gate, start):
    """Start a build, and enter once it is stuck reading `gate`: a pipe for now, else an empty file."""
    gate.unlink()
    os.mkfifo(gate)

    def open_once_read():
        assert build.poll() is None, f"never came to {gate.name}: {finish(build).err}"
        with suppress(OSError):
            return os.open(gate, os.O_WRONLY | os.O_NONBLOCK)

    build = start()
    try:
        writer = wait_for(open_once_read)
        assert writer, f"never came to {gate.name}"
        gate.with_suffix(".empty").touch()
        gate.with_suffix(".empty").replace(gate)
        try:
            yield build
        finally:
            os.close(writer)
    except BaseException:
        build.kill()
        finish(build)
        raise
