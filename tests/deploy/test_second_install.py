"""A second install into one folder loses nothing."""

import json
import os
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rocbuild.base.files import sha256_of
from rocbuild.deploy import users_packages
from rocbuild.deploy.companions import BuildStack, remembered
from rocbuild.deploy.folder import InstallFolder
from rocbuild.deploy.inventory import Inventory
from rocbuild.deploy.lock import Added, read_lock
from rocbuild.deploy.wheel_set import read_wheels
from rocbuild.errors import InputError
from tests.deploy.standins import publish, wheel
from tests.store.support import read_tree, write_tree

TOKEN = "Xq7f3kT9bZ2mW8cV"


def assert_lock_is_true(site):
    folder = InstallFolder(site.into)
    lock, packages = read_lock(folder.lock), Inventory(folder.venv).packages
    assert (lock.packages.keys(), Inventory(folder.venv).audit(lock.packages)) == (packages.keys(), [])
    for name, file in lock.wheels.items():
        installed_from = json.loads(packages[name].text("direct_url.json"))["url"]
        assert f"/{sha256_of(file)[:12]}/" in installed_from


@pytest.mark.usefixtures("installed")
def test_a_users_files_are_carried_over_or_set_aside(cli, site):
    site_folder = site.packages.relative_to(site.into)
    stale = next(site.into.glob("wheels/*/engine*")).parent.relative_to(site.into)
    own = [
        "bin/start.sh",
        "lib/a/b.txt",
        f"{site_folder}/torch/tuned.json",
        f"{stale}/notes",
        ".rocbuild/mine",
    ]
    write_tree(site.into, dict.fromkeys(own, "mine"))
    (site.into / "bin/start.sh").chmod(0o755)
    (site.into / "bin/link").symlink_to("start.sh")
    edited = ["bin/activate", f"{site_folder}/triton/__init__.py", f"{site_folder}/library.py"]
    write_tree(site.into, dict.fromkeys(edited, "EDITED = 1"))
    publish(site.index, "library", "1.0", files={"library.py": ""})
    site.build("library", name="second")

    outcome = cli(*site.arguments())

    assert [(site.into / name).read_text() for name in (*own, "bin/link")] == ["mine"] * 6
    assert os.access(site.into / "bin/start.sh", os.X_OK)
    (saved,) = site.into.glob("saved/*")
    assert read_tree(saved) == dict.fromkeys(edited, b"EDITED = 1")
    assert ("file-set-aside" in outcome.out, "Added: library 1.0" in outcome.out) == (True, True)
    assert_lock_is_true(site)


@pytest.mark.usefixtures("installed")
def test_packages_added_by_hand_join_the_lock_until_they_are_dropped(cli, site, index, tmp_path):
    publish(index, "helper", "1.0", files={"helper.py": "N = 7"})
    scripts = {"tool-1.0.data/scripts/plain": "#!python\nimport tool; tool.main()"}
    name, data = wheel(
        "tool",
        "1.0",
        ["helper"],
        {"tool.py": "import helper\ndef main(): print(helper.N)", **scripts},
        {"entry_points.txt": "[console_scripts]\ntool = tool:main\n"},
    )
    (tmp_path / name).write_bytes(data)
    fork, data = wheel("triton_fork", "1.0", files={"triton/__init__.py": "ROCM = 'fork'"})
    (tmp_path / fork).write_bytes(data)
    site.add_by_hand(tmp_path / name, tmp_path / fork, "triton")  # Both overwrite the stack's own.
    (tmp_path / name).unlink()
    del index.files["/simple/helper/"]

    answers = [cli(*site.arguments("--json")).json for _ in range(2)]

    assert [answer["removed"] for answer in answers] == [{"triton": "3.5.1", "triton-fork": "1.0"}, {}]
    assert [subprocess.check_output(site.into / "bin" / name) for name in ("tool", "plain")] == [b"7\n"] * 2
    assert site.evaluate("__import__('triton').ROCM") == 1
    assert [path.name for path in site.into.glob("saved/*/*")] == [fork]
    assert_lock_is_true(site)
    assert "Removed: tool 1.0\n" in cli(*site.arguments("--without", "Tool")).out
    assert_lock_is_true(site)


@pytest.mark.usefixtures("installed")
def test_the_files_of_a_package_that_lost_its_record_do_not_pass_for_the_users(cli, site):
    next(site.packages.glob("torch-*/RECORD")).unlink()
    (site.packages / "torch/of_the_old_release.py").touch()
    assert cli(*site.arguments()).code == 0
    assert [path.parts[len(site.into.parts)] for path in site.into.rglob("of_the_old*")] == ["saved"]


def test_a_package_added_by_hand_that_cannot_work_is_not_called_sound(cli, site, tmp_path):
    assert cli(*site.arguments()).code == 0
    name, data = wheel("mine", "1.0", files={"mine/a.py": "", "mine/b.py": "", "mine/_C.so": "libtorch.so"})
    (tmp_path / name).write_bytes(data)
    site.add_by_hand(tmp_path / name)
    lock = SimpleNamespace(packages={"torch": "2.10.0+rocm7.0"})
    with pytest.raises(InputError, match=r"compiled for torch 2\.9\.1"):
        users_packages._require_torch("mine", Inventory(InstallFolder(site.into).venv), lock)

    next(site.into.glob("lib/*/site-packages/mine/b.py")).unlink()
    refused = cli(*site.arguments())
    assert (refused.code, "has lost mine/b.py" in refused.err) == (2, True)


def test_with_and_the_torch_index_are_remembered_and_no_token_is_kept(cli, site, extra, monkeypatch):
    site.hide_torch_behind(TOKEN)
    site.torch_index += f"?key={TOKEN}"
    first = cli(*site.arguments("--with", extra(), "--json"))
    packages = first.json["packages"]
    assert (packages["scan"], packages["einops"], packages["torch"]) == ("2.0", "0.8", "2.9.1+rocm6.3")

    site.torch_index = None
    monkeypatch.setenv("UV_NO_CACHE", "1")
    second = cli(*site.arguments("--json"))
    assert second.code == 0, second.out
    assert (second.json["packages"], site.evaluate("__import__('scan').OK")) == (packages, 1)
    everything = [first.out, first.err, second.out, second.err, *map(repr, read_tree(site.into).values())]
    assert TOKEN not in "".join(everything)
    (memory,) = Path.home().glob(".local/state/rocbuild/*/*")
    assert memory.stat().st_mode & 0o077 == 0

    third = cli(*site.arguments("--without", "scan", "--json")).json
    assert third["removed"] == {"einops": "0.8", "scan": "2.0"}
    memory.unlink()
    assert "Pass --torch-index again" in cli(*site.arguments()).err


def test_a_remembered_package_is_built_again_only_for_another_stack(site, extra):
    (file,) = extra(name="mamba_ssm").glob("*.whl")
    lock = SimpleNamespace(wheels={"mamba-ssm": file})
    added = Added(name="mamba-ssm", profile="mamba-ssm", distributions=("mamba-ssm",))
    engine = BuildStack.of(read_wheels(site.build()))
    assert [each.path for each in remembered(added, lock, engine).distributions] == [file]
    assert remembered(added, lock, replace(engine, torch="2.10.0")) == "mamba-ssm"


def test_with_refuses_what_cannot_share_the_environment(cli, site, extra):
    for added, said in (
        (extra(torch="2.8.0"), "are for torch 2.8.0"),
        (extra(name="kernels"), "twice"),
        ("llama-cpp", "uses none"),
        ("mamba", "Unknown profile"),
    ):
        refused = cli(*site.arguments("--with", added))
        assert (refused.code, said in refused.err) == (2, True), refused.err
    assert not site.into.exists()


def test_another_engine_or_an_added_package_that_no_longer_fits_must_be_dropped_by_name(cli, site, extra):
    assert cli(*site.arguments("--with", extra())).code == 0
    site.build(archs=("gfx1030", "gfx1100"))
    assert "--without scan" in cli(*site.arguments()).err

    site.dist = extra(name="engine2")
    site.profile.write_text('distributions = ["engine2"]')
    refused = cli(*site.arguments("--without", "scan"))
    assert (refused.code, "--without engine" in refused.err, site.evaluate("engine.BUILD")) == (
        2,
        True,
        "first",
    )
    answer = cli(*site.arguments("--without", "scan", "--without", "engine", "--json")).json
    assert answer["removed"].keys() == {"engine", "kernels", "scan"}


@pytest.mark.usefixtures("installed")
def test_lock_only_leaves_the_installed_lock_and_the_next_install_takes_its_own(cli, site, index):
    publish(index, "library", "1.0")
    site.build("library", name="second")
    answer = cli(*site.arguments("--lock-only", "--json")).json
    assert (answer["lock"], answer["added"]) == (str(site.into / "pylock.next.toml"), {"library": "1.0"})
    assert_lock_is_true(site)

    publish(index, "library", "1.1")
    assert cli(*site.arguments("--json")).json["packages"]["library"] == "1.0"
    assert not Path(answer["lock"]).exists()


@pytest.mark.usefixtures("installed")
def test_the_lock_is_true_wherever_the_switch_is_cut_short(cli, site, monkeypatch):
    link, steps = InstallFolder._link, []

    def checked(folder, place, target):
        link(folder, place, target)
        assert_lock_is_true(site)
        steps.append(site.evaluate("engine.BUILD"))

    monkeypatch.setattr(InstallFolder, "_link", checked)
    site.build(name="second")
    assert (cli(*site.arguments()).code, {*steps}) == (0, {"first", "second"})


@pytest.mark.usefixtures("installed")
def test_a_running_program_keeps_its_environment_until_it_ends(cli, site):
    script = "print(flush=True); input(); import engine; print(engine.BUILD)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    site.build(name="second")
    with subprocess.Popen([site.into / "bin/python", "-c", script], **pipes) as running:
        running.stdout.readline()
        assert "environment-in-use" in cli(*site.arguments()).out
        assert (running.communicate("\n")[0], site.evaluate("engine.BUILD")) == ("first\n", "second")
    with InstallFolder(site.into).held() as held:
        assert cli(*site.arguments()).code == 0
        assert {*site.environments()} == {held, InstallFolder(site.into).venv}


@pytest.fixture
def old_folder(site):
    """As 353506b installed it, with `--with` and a token. uv's scripts for the shells were emptied."""
    with tarfile.open(Path(__file__).parents[1] / "data/format-1/installed-folder.tar.gz") as archive:
        archive.extractall(site.into, filter="fully_trusted")
    # Only what names the machine that wrote it is changed.
    (site.into / "lib/python3.11").rename(site.into / "lib/python{}.{}".format(*sys.version_info))
    (site.into / "bin/python").unlink()
    (site.into / "bin/python").symlink_to(python := Path(sys.executable).resolve())
    for name, old, new in (
        ("pyvenv.cfg", "/usr/bin", python.parent),
        ("pylock.toml", "http://127.0.0.1:38687", site.index.url),
        ("lib/rocbuild.toml", "/tmp/rocbuild-fixture/engine.toml", site.profile),
    ):
        (site.into / name).write_text((site.into / name).read_text().replace(old, str(new)))
    site.hide_torch_behind(TOKEN)
    site.torch_index = None


@pytest.mark.usefixtures("old_folder", "extra")
def test_a_folder_of_an_earlier_rocbuild_is_served_and_upgraded_with_nothing_lost(cli, site):
    assert_lock_is_true(site)
    serve = [
        "serve",
        "model",
        "--python",
        site.into,
        "--no-check",
        "--arch",
        "gfx1100",
        "--dry-run",
        "--json",
    ]
    started = subprocess.check_output(cli(*serve).json["command"])
    assert "model" in json.loads(started)["arguments"]
    publish(site.index, "tool", "1.0", files={"tool.py": "N = 7"})
    site.add_by_hand("tool")
    write_tree(site.into, {"bin/start.sh": "mine", "bin/activate": "export MINE=1"})
    site.build(name="second")

    with subprocess.Popen([InstallFolder(site.into).venv / "bin/python"], stdin=subprocess.PIPE):
        answer = cli(*site.arguments("--json")).json
        assert len(site.environments()) == 2
    assert cli(*site.arguments()).code == 0

    assert (answer["added"], answer["removed"], answer["changed"]) == ({}, {}, {})
    assert site.evaluate("[engine.BUILD, __import__('scan').OK, __import__('tool').N]") == ["second", 1, 7]
    assert (site.into / "bin/start.sh").read_text() == "mine"
    assert [*read_tree(site.into / "saved").values()] == [b"export MINE=1"]
    assert TOKEN not in "".join(map(repr, read_tree(site.into).values()))
    assert_lock_is_true(site)
