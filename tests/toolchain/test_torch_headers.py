"""Where torch's ROCm headers come from."""

import io
import os
import zipfile

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.errors import UnavailableError
from rocbuild.index import Index
from rocbuild.toolchain.torch_headers import choose_wheel, copy_torch, fetch_torch
from tests.store.support import read_tree, write_tree
from tests.toolchains import managed

HEADERS = {
    # hipify would change this line.
    "torch/include/c10/cuda/CUDAMacros.h": b"cudaStream_t stream;\n",
    "torch/include/ATen/hip/HIPConfig.h": b"#define AT_CUDNN_ENABLED() 1\n",
    "torch/utils/hipify/hipify_python.py": b"raise SystemExit('must not run')\n",
    "torch/share/cmake/Torch/TorchConfig.cmake": b"",
}


def publish(server, version, files=HEADERS, platform="manylinux_2_28_x86_64", **options):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    server.publish("torch", f"torch-{version}-cp312-cp312-{platform}.whl", wheel.getvalue(), **options)


def test_a_rocm_wheels_headers_are_taken_as_they_are_and_nothing_else_is_fetched(server, store, tmp_path):
    publish(server, "2.9.1", {})
    publish(server, "2.9.1+rocm6.4", {})
    publish(server, "2.9.1+rocm6.3", {**HEADERS, "torch/lib/libtorch_hip.so": os.urandom(20 << 20)})
    fetch_torch("2.9.1", "6.3", tmp_path, Index(store), SILENT)
    assert read_tree(tmp_path) == HEADERS
    assert server.sent < 3 << 20


def test_an_installed_torch_gives_the_same_files_and_digest_as_its_wheel(server, store, tmp_path):
    publish(server, "2.9.1+rocm6.3")
    extras = {
        "torch/utils/hipify/__pycache__/hipify_python.cpython-312.pyc": b"",
        "torch/nn/__init__.py": b"",
    }
    site = write_tree(tmp_path / "site", HEADERS | extras)
    digest = copy_torch(site / "torch", tmp_path / "copied", SILENT)
    assert read_tree(tmp_path / "copied") == HEADERS
    assert digest == fetch_torch("2.9.1", "6.3", tmp_path / "fetched", Index(store), SILENT)


def test_a_rocm_index_that_was_added_later_wins_over_a_cached_listing(server, store, monkeypatch):
    publish(server, "2.9.1")
    publish(server, "2.9.1+rocm6.3", index="rocm")
    assert choose_wheel(Index(store), "2.9.1", "6.3").version.local is None
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{server.url}/rocm")
    assert choose_wheel(Index(store), "2.9.1", "6.3").version.local == "rocm6.3"


def test_a_release_newer_than_the_cached_listing_is_found(server, store):
    publish(server, "2.9.0")
    choose_wheel(Index(store), "2.9.0", "6.3")
    publish(server, "2.9.1+cu128")
    assert str(choose_wheel(Index(store), "2.9.1", "6.3").version) == "2.9.1+cu128"


def test_wheels_without_gpu_headers_are_refused(server, store, tmp_path):
    publish(server, "2.9.1+cpu")
    publish(server, "2.9.1", platform="manylinux_2_28_aarch64")
    with pytest.raises(UnavailableError, match=r"no Linux x86-64 wheel of torch 2\.9\.1"):
        fetch_torch("2.9.1", "6.3", tmp_path, Index(store), SILENT)
    publish(server, "2.9.1", {"torch/include/torch/library.h": b""})
    with pytest.raises(UnavailableError, match="it is a CPU build"):
        fetch_torch("2.9.1", "6.3", tmp_path, Index(store), SILENT)


@pytest.mark.network
@pytest.mark.parametrize(("rocm", "torch", "namespace"), [("6.3", "2.9.1", "hip"), ("7.2", "2.13.0", "cuda")])
def test_derived_headers_are_those_of_a_rocm_build(rocm, torch, namespace):
    include = managed(rocm, torch).torch / "include"
    stream = (include / "c10/hip/HIPStream.h").read_text()
    assert f"namespace c10::{namespace}" in stream
    assert "hipStream_t" in stream
    assert "#define AT_ROCM_ENABLED() 1" in (include / "ATen/hip/HIPConfig.h").read_text()
