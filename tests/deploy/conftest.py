import os
import sys
from pathlib import Path

import pytest
import uv

from rocbuild.base.progress import SILENT
from rocbuild.deploy import smoke_test
from rocbuild.toolchain.python import ensure_managed_python
from rocbuild.verify import Report
from rocbuild.wheels.distribution import Distribution
from tests.deploy.sites import Site
from tests.deploy.standins import CUDA_TORCH, TORCH_PIN, Environment, publish, wheel
from tests.store.support import isolated, server  # noqa: F401
from tests.toolchains import STORE, managed_rocm


@pytest.fixture
def index(server, monkeypatch, tmp_path):  # noqa: F811
    """A loopback index that, like the general one, has only CUDA builds of torch and its companions."""

    class WithHead(server.RequestHandlerClass):
        def do_HEAD(self):  # noqa: N802
            """uv asks whether ranges are served, and gives up on a server that has no answer."""
            self.send_response(200)
            self.end_headers()

    server.RequestHandlerClass = WithHead
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PATH", str(Path(uv.find_uv_bin()).parent), prepend=os.pathsep)
    for variable in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.chdir(tmp_path)
    for version in ("2.9.1", "2.10.0"):
        publish(server, "torch", version, files={"torch/version.py": CUDA_TORCH.format(version)})
    publish(server, "triton", "3.5.1", files={"triton/__init__.py": "cuda"})
    publish(server, "torchvision", "0.24.1", ["torch==2.9.1"])
    publish(server, "grammar", "1.0", ["torch>=2", "triton", "torchvision"])
    publish(server, "wants_new_torch", "1.0", ["torch>=2.10"])
    return server


@pytest.fixture(params=["pip", "uv"])
def environment(request, index, tmp_path, monkeypatch):
    if request.param == "uv":
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
    return Environment(tmp_path / "my envé", request.param)


@pytest.fixture
def site(index, tmp_path, monkeypatch):
    """Wheels, their profile and both indexes, ready for `rocbuild install`."""
    # The stand-in wheels hold no library, so `verify` is told to find no fault in them.
    monkeypatch.setattr(smoke_test, "verify", lambda *_, **__: Report(True, (), ("_C::op",), (), ()))
    return Site(index, tmp_path)


@pytest.fixture
def installed(cli, site):
    outcome = cli(*site.arguments())
    assert outcome.code == 0, outcome.err
    return outcome


@pytest.fixture
def extra(site, tmp_path):
    """Writes the wheel of another package, with its record."""

    def write(torch="2.9.1", name="scan"):
        record = Distribution.in_wheel(next(site.dist.glob("engine*"))).record
        toolchain = record.toolchain.model_copy(update={"torch": torch})
        own = record.model_copy(update={"profile": name, "toolchain": toolchain}).model_dump_json()
        file, data = wheel(
            name, "2.0", [TORCH_PIN, "einops"], {f"{name}.py": "OK = 1"}, {"rocbuild.json": own}
        )
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_bytes(data)
        return tmp_path / name

    publish(site.index, "einops", "0.8")
    return write


@pytest.fixture(scope="session")
def managed_series():
    """A Python series that is not the tests' own. It is fetched while the real registries are in reach."""
    series = "3.13" if sys.version_info[:2] == (3, 12) else "3.12"
    ensure_managed_python(series, f"=={series}.*", STORE, SILENT)
    managed_rocm("6.3")
    return series
