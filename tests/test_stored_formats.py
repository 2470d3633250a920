"""What users stored with release 0.1.0 (commit 7e0f4b3) opens whole. It wrote format-1."""

import json
import tomllib
from pathlib import Path

import pytest

import rocbuild.errors
from rocbuild.catalog.profiles import load_profile
from rocbuild.catalog.record import RecordedPatch
from rocbuild.driver.records import check_locked, load_record, locked_request
from rocbuild.plan.model import Request
from rocbuild.verify import verify
from tests.patching.engines import Engine
from tests.store.support import isolated, read_tree  # noqa: F401

STORED = Path(__file__).parent / "data/format-1"


def test_a_profile():
    profile = load_profile(STORED / "profile.toml")
    assert profile.model_dump(mode="json", exclude_unset=True) == tomllib.loads(
        (STORED / "profile.toml").read_text()
    )


def test_a_record_which_still_locks_a_build_that_records_more():
    record = load_record(STORED / "record.json")
    assert record.model_dump(mode="json", exclude_unset=True) == json.loads(
        (STORED / "record.json").read_text()
    )
    request = locked_request(Request("aphrodite"), record)
    assert (request.archs, request.version, request.torch) == (("gfx906",), "0.10.0", "2.9.0")
    check_locked(
        record, record.model_copy(update={"env": {"A": "1"}, "build_requirements": {"wheel==1": ""}})
    )


def test_a_record_locks_a_build_though_the_bundled_patches_have_changed_since():
    record = load_record(STORED / "record.json")

    def patched_by(name, release=record.rocbuild):
        patches = (*record.patches, RecordedPatch(id=name, digest="1"))
        return record.model_copy(update={"patches": patches, "rocbuild": release})

    assert len(check_locked(patched_by("warp-mask"), patched_by("warp-32"))) == 2
    for locked in (patched_by("mine"), patched_by("warp-32", rocbuild.__version__)):
        with pytest.raises(rocbuild.errors.InputError, match="the record has 1, this build has none"):
            check_locked(locked, record)


def test_patches_of_every_kind_of_edit(tmp_path):
    files = sorted(STORED.glob("patches/*.toml"))
    patches = Engine.named("tiny", tmp_path).select(names=(), files=files, archs=("gfx900",))
    assert patches.ids == ("arch-not-listed",)
    assert len(patches.skipped) == len(files) - 1


@pytest.mark.parametrize("name", ["drop-failing.toml", "printed.diff"])
def test_a_saved_drop(tmp_path, name):
    patches = Engine.named("tiny", tmp_path).select(names=(), files=[STORED / name])
    assert (patches.dropped_sources, patches.dropped_ops) == (
        ("csrc/soft_cap_kernels.cu",),
        ("_C::soft_cap",),
    )


def test_a_program_still_catches_the_documented_error(tmp_path):
    with pytest.raises(rocbuild.errors.InputError):
        verify([tmp_path / "absent.whl"])
