"""A wheel is a function of its inputs: nothing of an earlier build shows in a later one."""

import os
import random
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from rocbuild.compiler.run import compile_units
from rocbuild.driver import attempt
from rocbuild.driver.cmake import CMakeBuild
from tests.driver.marked import INSIDE, OUTSIDE, TOOL, Marked
from tests.driver.support import REAL_BUILDS

pytestmark = REAL_BUILDS

SEED = int(os.environ.get("ROCBUILD_TEST_SEED", "1"))


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Each test goes on from the state that the last one left."""
    made = Marked.create(tmp_path_factory.mktemp("marked"))
    made.build()
    return made


def was_reused(report):
    return not (report["compiles"]["cached"] or report["compiles"]["host"])


def test_the_same_command_has_the_same_wheel_again(marked):
    assert was_reused(marked.build())


@pytest.mark.parametrize("name", [*OUTSIDE, "linked"])
def test_a_change_outside_the_source_reaches_the_wheel(marked, name):
    marked.change(name, "outside")
    marked.build()


def test_all_that_is_generated_follows_its_inputs_and_goes_with_its_branch(marked):
    for name in (*INSIDE, "hidden", "variable"):
        marked.change(name, "edited")
    marked.change("arch", "gfx1100")
    marked.switch_branch()
    marked.build()

    marked.switch_branch()
    (marked.site.engine / TOOL).chmod(0o755)
    with zipfile.ZipFile(*marked.build()["wheels"]) as wheel:
        assert wheel.getinfo(TOOL).external_attr >> 16 & 0o100


def test_what_is_saved_during_a_build(marked, monkeypatch):
    """The source was read before, and counts next time. A header outside it counts at once."""
    marked.change("configured", "before")
    configure, saves = CMakeBuild.configure, ["meanwhile"]

    def save_and_configure(self):
        (marked.site.engine / INSIDE["configured"][0]).write_text("later")
        return configure(self)

    def compile_and_save(*arguments):
        failures = compile_units(*arguments)
        if saves:
            marked.expected["linked"] = saves.pop()
            (marked.outside / "current/linked.h").write_text('#define V "meanwhile"')
        return failures

    with monkeypatch.context() as patched:
        patched.setattr(CMakeBuild, "configure", save_and_configure)
        patched.setattr(attempt, "compile_units", compile_and_save)
        first = marked.build()
    marked.expected["configured"] = "later"
    assert marked.build()["wheels"] != first["wheels"]


def test_without_a_trace_nothing_is_reused(marked):
    untraced = replace(marked.site, traced=False)
    for value in ("first", "second"):
        marked.change("note", value)
        marked.build(untraced)


def test_after_any_series_of_changes_the_wheel_is_that_of_a_cold_build(marked, tmp_path):
    chance = random.Random(SEED)
    for step in range(3):
        names = [*INSIDE, *OUTSIDE, "linked", "hidden", "variable", "arch", "branch", "mode"]
        for name in chance.sample(names, chance.randint(1, 5)):
            if name == "branch":
                marked.switch_branch()
            elif name == "mode":
                (marked.site.engine / TOOL).chmod(chance.choice([0o644, 0o755]))
            else:
                marked.change(name, chance.choice(["gfx906", "gfx1100"] if name == "arch" else "0123"))
        (warm,), (cold,) = marked.build()["wheels"], marked.build_cold(tmp_path / str(step))["wheels"]
        assert (Path(warm).name, Path(warm).read_bytes()) == (Path(cold).name, Path(cold).read_bytes()), step
