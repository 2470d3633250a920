"""Fixtures that every test folder shares."""

import gc
import json
import os
import signal
import sys
from dataclasses import dataclass

import pytest

from rocbuild import cli as command_line
from rocbuild.base import process


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, which the processes under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # On a busy machine it would add lines to what the tests compare.
    os.environ["ROCBUILD_NO_HEARTBEAT"] = "1"
    # Idle OpenMP threads spin, on cores that other tests need.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    # Every full collection would search torch's modules and thousands of tests again.
    gc.freeze()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a rocbuild command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        code = command_line.run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def aphrodite_wheels(tmp_path_factory):
    """The README's main job. For tests marked `engine`."""
    dist = tmp_path_factory.mktemp("dist")
    command = ["aphrodite", "--arch", "gfx906", "--toolchain", "managed", "-o", dist]
    built = process.run([sys.executable, "-m", "rocbuild", *command], env=os.environ)
    assert built.ok, built.output
    return sorted(dist.glob("*.whl"))
