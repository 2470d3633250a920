"""A registry on loopback, base images made of this machine's C library, and running an image in bwrap."""

import ctypes
import json
import re
import subprocess
import tarfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.toolchain.packages import ensure_tool
from tests.store.support import tarball
from tests.toolchains import STORE

LIBRARIES = "usr/lib/x86_64-linux-gnu"
GLIBC = {"c": 6, "m": 6, "mvec": 1, "dl": 2, "pthread": 0, "rt": 1, "util": 1}
# Only found, and never run: with them an image needs no managed compiler, which takes long to pack.
COMPILER = {"usr/bin/gcc": b"", "usr/include/stdlib.h": b""}


@cache
def _program():
    return ensure_tool("crane", STORE, SILENT)


def crane(*arguments, **options):
    return subprocess.check_output([_program(), *arguments], text=True, **options).strip()


@contextmanager
def serving_registry(folder):
    """Yields its host and port. The log is a file, since nobody would empty a pipe."""
    command = [_program(), "registry", "serve", "--address", "127.0.0.1:0", "--disk", folder]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while not (port := re.search(r"port (\d+)\n", (folder / "log").read_text())):
                with pytest.raises(subprocess.TimeoutExpired):
                    server.wait(0.05)
            yield f"127.0.0.1:{port[1]}"
        finally:
            server.kill()


def system_files():
    """What the smallest image of a distribution has for torch: glibc, libstdc++ and libgcc."""
    ctypes.CDLL("libstdc++.so.6")
    mapped = Path("/proc/self/maps").read_text()
    libc, cxx = (Path(re.search(rf"/.*/{name}.*", mapped)[0]) for name in (r"libc[.-]", r"libstdc\+\+"))
    names = [*(f"lib{name}.so.{version}" for name, version in GLIBC.items()), "libgcc_s.so.1"]
    files = {f"{LIBRARIES}/{name}": libc.with_name(name) for name in names}
    files |= {f"{LIBRARIES}/libstdc++.so.6": cxx, "lib64/loader.sh": Path("/lib64/ld-linux-x86-64.so.2")}
    loader = {"lib64/ld-linux-x86-64.so.2": (tarfile.SYMTYPE, "loader.sh")}  # `tarball` makes .sh runnable
    return {name: path.read_bytes() for name, path in files.items()} | loader


def push_base(reference, files, folder, platform="linux/amd64"):
    (folder / "base.tar").write_bytes(tarball(files, "w"))
    quiet = {"stderr": subprocess.DEVNULL}
    crane("append", "--oci-empty-base", "-f", folder / "base.tar", "-t", reference, **quiet)
    crane("mutate", reference, "--set-platform", platform, "--env", "PATH=/usr/bin:/from/base", **quiet)
    return reference


class Container:
    """An image's files and nothing of this machine's, for a user who is not root and cannot write to them."""

    def __init__(self, reference, folder):
        self.root = folder / "root"
        self.config = json.loads(crane("config", reference))["config"]
        for name in ("proc", "dev", "tmp"):
            (self.root / name).mkdir(parents=True)
        with subprocess.Popen([_program(), "export", reference, "-"], stdout=subprocess.PIPE) as export:
            subprocess.run(["tar", "-x", "-C", self.root], stdin=export.stdout, check=True)

    def run(self, *command):
        sandbox = ["bwrap", "--unshare-all", "--uid", "1000", "--ro-bind", self.root, "/", "--chdir", "/"]
        sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--clearenv"]
        for line in (*self.config["Env"], "HOME=/tmp", "USER=me"):
            sandbox += ["--setenv", *line.split("=", 1)]
        ran = subprocess.run([*sandbox, *command], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout
