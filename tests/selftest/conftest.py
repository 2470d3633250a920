import sys
from pathlib import Path

import pytest
import torch

from rocbuild.host.python import probe_python


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of distributions that this Python's subprocesses see."""
    folder = tmp_path / "site é"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


@pytest.fixture
def python(site):
    return lambda: probe_python(Path(sys.executable))


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Beside other tests, torch's idle threads would spin for longer than these small tensors take."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
