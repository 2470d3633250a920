"""Mamba's scan gets its barrier wherever the code stands, and however it is spelled."""

import pytest

from tests.patching.engines import Engine, release, select

SCAN = """__global__ void scan() {{
  for (int r = 0; r < kNRows; ++r) {{
    if (r > 0) {{ __syncthreads(); }}
    load(r);
    {}
    {}[kNItems];
  }}
}}
"""
BARRIERS = {
    "csrc/a.cu": ("if (r > 0) { __syncthreads(); }", "scan_t thread_data"),
    "csrc/b.cuh": ("if(r>0){__syncthreads();}", "float2 thread_data"),
    "csrc/c.hip": ("if (r != 0) __syncthreads();", "/* one each; */ scan_t items"),
    "csrc/d.h": (
        "if (row) {\n  __syncthreads();  // shared {}\n}",
        "// the same; memory\nscan_t thread_data",
    ),
    "other/e.hpp": ("if (0 < r)\n  __syncthreads ();", "Traits::scan_t thread_data"),
}


def test_each_spelling_in_each_kind_of_file(tmp_path):
    engine = Engine(tmp_path / "engine", {path: SCAN.format(*parts) for path, parts in BARRIERS.items()})
    patches = engine.select(names=["mamba-scan-race"])
    assert {path: text.decode().replace(" ()", "()") for path, text in patches.overlay.items()} == {
        path: SCAN.format("__syncthreads();", items) for path, (_, items) in BARRIERS.items()
    }
    assert engine.patched(patches).select(names=["mamba-scan-race"]).ids == ()


@pytest.mark.network
@pytest.mark.parametrize("engine", ["aphrodite 0.10.0", "vllm 0.6.3.post1", "vllm 0.16.0"])
def test_one_line_of_each_engines_copy_changes(engine):
    patches = select(release(*engine.split()), names=["mamba-scan-race"])
    assert [path.rpartition("/")[2] for path in patches.overlay] == ["selective_scan_fwd.cu"]
    (added,) = (line for line in patches.diff().splitlines() if line.startswith("+ "))
    assert added.split()[1] == "__syncthreads();"
