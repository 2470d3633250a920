"""Search paths that a system's compiler adds are removed, and an engine's own are kept."""

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.binary import read_linkage
from rocbuild.driver.rpath import strip_outside_rpaths
from rocbuild.driver.workspace import Workspace
from rocbuild.store import Store
from tests.toolchains import clang

pytestmark = [pytest.mark.compiler, pytest.mark.network]


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"], ids=["RUNPATH", "RPATH"])
@pytest.mark.parametrize(
    ("linked", "kept"),
    [
        ("/opt/rocm/lib", ()),
        ("/opt/rocm/lib:$ORIGIN/../torch/lib:/home/me/my env/lib", ("$ORIGIN/../torch/lib",)),
        ("${ORIGIN}:lib", ("${ORIGIN}",)),
    ],
)
def test_only_paths_below_origin_stay(tmp_path, tag, linked, kept):
    library = tmp_path / "build/a; b/_C.so"
    library.parent.mkdir(parents=True)
    (tmp_path / "tmp").mkdir()
    made = clang("-shared", f"-Wl,{tag},-rpath,{linked}", "-xc", "/dev/null", "-o", library)
    assert made.ok, made.output
    before = read_linkage(library)

    strip_outside_rpaths(tmp_path / "build", Workspace(tmp_path, Store(tmp_path), {}, SILENT))

    after = read_linkage(library)
    assert (before.rpaths, after.rpaths) == (tuple(linked.split(":")), kept)
    assert (after.needed, after.imports) == (before.needed, before.imports)
