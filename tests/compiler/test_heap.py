"""The loader and jemalloc both ignore a setting that is wrong, so only a real run can tell."""

import pytest

from rocbuild.base import process
from rocbuild.compiler.heap import fast_heap
from tests.toolchains import STORE, managed, share_downloads

pytestmark = pytest.mark.compiler


@pytest.mark.parametrize("rocm", [(), ("7.2", "2.13.0")], ids=["ROCm 6", "ROCm 7"])
def test_the_compiler_runs_on_jemalloc_in_a_cache_with_a_space(tmp_path, rocm):
    toolchain, store = managed(*rocm), share_downloads(tmp_path / "my cache")
    build = store.path("builds", "one") / "build"
    build.mkdir(parents=True)
    env = fast_heap(store.home / toolchain.jemalloc.relative_to(STORE.home), build)
    env["MALLOC_CONF"] += ",abort_conf:true,stats_print:true"
    result = process.run([toolchain.compiler, "--version"], env=env, cwd=build)
    assert result.ok, result.output
    assert 'opt.metadata_thp: "always"' in result.output
