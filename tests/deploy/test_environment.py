"""`rocbuild install`: the folder that it makes, and what is left when it fails."""

import errno
import io
import os
import shutil
import subprocess
import sys
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from rocbuild.deploy import bundled_tools, smoke_test
from rocbuild.deploy.folder import InstallFolder
from rocbuild.deploy.inventory import Inventory
from rocbuild.errors import UnavailableError
from rocbuild.index.uv import Uv
from rocbuild.verify import verify
from tests import builds
from tests.deploy.standins import publish, wheel
from tests.store.support import read_tree, write_tree
from tests.toolchains import share_downloads


def test_the_folder_is_a_virtual_environment_and_a_rebuild_replaces_it(cli, site, installed):
    assert "imported torch, engine" in installed.out
    assert f"rocbuild serve MODEL --python '{site.into}'" in installed.out
    assert site.evaluate("[sys.prefix, engine.BUILD]") == [str(site.into), "first"]
    (site.into / "notes.txt").write_text("mine")

    site.build(name="second")
    answer = cli(*site.arguments("--json")).json

    assert (answer["ok"], answer["python"]) == (True, str(site.into / "bin/python"))
    shell = (
        '. bin/activate && echo "$VIRTUAL_ENV" && python -c "import engine; print(engine.BUILD)" && engine'
    )
    said = subprocess.check_output(["bash", "-c", shell], cwd=site.into, text=True)
    assert said.splitlines()[:2] == [str(site.into), "second"]
    assert (len(site.environments()), len(list(site.into.glob("wheels/*/engine*")))) == (1, 1)
    assert (site.into / "notes.txt").read_text() == "mine"


@pytest.mark.usefixtures("installed")
def test_a_second_run_installs_from_the_lock_and_checks_its_hashes(cli, site, index, monkeypatch):
    index.requests.clear()
    assert (cli(*site.arguments()).code, index.requests) == (0, [])

    monkeypatch.setenv("UV_NO_CACHE", "1")
    assert cli(*site.arguments()).code == 0
    assert {path.split("/")[1] for path, *_ in index.requests} == {"files"}

    publish(index, "pytorch_triton_rocm", "3.5.1", files={"triton/__init__.py": "tampered"}, index="rocm")
    outcome = cli(*site.arguments())
    assert (outcome.code, "Hash mismatch" in outcome.err) == (3, True)
    assert site.evaluate("__import__('triton').ROCM") == 1


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import all_special_tokens", "No module named 'all_special_tokens'"),
        ("os.abort()", "Exit status -6"),
        ("sys.exit(0)", "engine does not import"),
        ("", "[no-library]"),
    ],
)
def test_a_failed_proof_leaves_the_earlier_environment(cli, site, code, cause, monkeypatch):
    before = site.lock()
    site.build(name="second", code=code)
    if not code:
        monkeypatch.setattr(smoke_test, "verify", verify)
    outcome = cli(*site.arguments())
    assert (outcome.code, cause in outcome.err) == (1, True), outcome.err
    assert (site.evaluate("engine.BUILD"), site.lock(), len(site.environments())) == ("first", before, 1)


@pytest.mark.usefixtures("installed")
def test_a_kill_leaves_the_earlier_environment_and_the_next_run_clears_up(cli, site, tmp_path):
    reached = tmp_path / "reached"
    site.build(name="second", code=f"open({str(reached)!r}, 'w'); __import__('time').sleep(600)")
    with subprocess.Popen([sys.executable, "-m", "rocbuild", *site.arguments()]) as child:
        while not reached.exists() and child.poll() is None:
            time.sleep(0.05)
        child.kill()
    assert (site.evaluate("engine.BUILD"), len(site.environments())) == ("first", 2)

    site.build(name="third")
    assert cli(*site.arguments()).code == 0
    assert (site.evaluate("engine.BUILD"), len(site.environments())) == ("third", 1)


@pytest.mark.parametrize(
    "name", ["pyvenv.cfg", ".profile", "pylock.toml", ".rocbuild/notes", ".rocbuild/scratch/a"]
)
def test_a_folder_that_rocbuild_did_not_make_is_refused(cli, site, name):
    write_tree(site.into, {name: "mine"})
    outcome = cli(*site.arguments())
    assert (outcome.code, "rocbuild did not make it" in outcome.err) == (2, True)
    assert read_tree(site.into) == {name: b"mine"}


@pytest.mark.usefixtures("installed")
def test_activate_selects_the_folder_after_it_has_moved(site, tmp_path):
    moved = site.into.rename(tmp_path / "new place")
    script = '. "$1/bin/activate" && python -c "import engine, sys; print(sys.prefix)"'
    assert subprocess.check_output(["bash", "-c", script, "-", moved], text=True).strip() == str(moved)
    lost = subprocess.run(["dash", "-c", script, "sh", moved], capture_output=True, text=True)
    assert (lost.returncode, "has moved" in lost.stderr) == (1, True)


@pytest.mark.usefixtures("installed")
def test_an_edit_reaches_no_other_environment_and_a_damaged_cache_is_mended(cli, site):
    assert {path.stat().st_nlink for path in site.packages.rglob("*.py")} == {1}
    (cached,) = Path.home().glob(".cache/uv/archive-*/*/triton/__init__.py")
    cached.write_text("ROCM = 'edited through a link of an older environment'")

    offline = cli(*site.arguments("--offline"))
    assert (offline.code, "differ from its RECORD: triton/__init__.py" in offline.err) == (1, True), (
        offline.err
    )
    assert cli(*site.arguments()).code == 0
    assert site.evaluate("__import__('triton').ROCM") == 1


def test_a_retry_starts_afresh_and_a_package_that_is_not_whole_fails(cli, site, monkeypatch):
    run, syncs = Uv.run, []

    def with_a_full_disk(self, *arguments, **options):
        if arguments[:2] != ("pip", "sync"):
            return run(self, *arguments, **options)
        result = run(replace(self, offline=False), *arguments, **options)
        syncs.append(self.offline)
        if self.offline or loses_always:
            next(arguments[3].glob("lib/*/site-packages/triton/__init__.py")).unlink()
        return replace(result, code=2) if self.offline else result

    monkeypatch.setattr(Uv, "run", with_a_full_disk)
    loses_always = False
    assert (cli(*site.arguments()).code, syncs) == (0, [True, False])
    loses_always = True
    outcome = cli(*site.arguments())
    assert (outcome.code, "lacks files that its RECORD lists" in outcome.err) == (1, True)
    assert site.evaluate("__import__('triton').ROCM") == 1


def test_a_wheel_that_was_published_with_a_wrong_record_is_unchecked_and_fetched_once(cli, site, index):
    name, data = wheel("sloppy", "1.0", files={"sloppy.py": "A = 1"})
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(edited := io.BytesIO(), "w") as target:
        for member in source.namelist():
            target.writestr(member, source.read(member).replace(b"A = 1", b"A = 2"))
    index.publish("sloppy", name, edited.getvalue(), attributes='data-upload-time="2025-01-01T00:00:00Z"')
    index.headers["/simple/sloppy/"] = {"Content-Type": "text/html"}
    site.build("sloppy")
    for _ in range(2):
        index.requests.clear()
        answer = cli(*site.arguments("--json")).json
        assert [each["kind"] for each in answer["findings"] if "sloppy.py" in each["message"]] == [
            "unchecked"
        ]
    assert (index.requests, Inventory(InstallFolder(site.into).venv).audit(answer["packages"])) == ([], [])


@pytest.mark.parametrize("command", ["install", "selftest"])
@pytest.mark.parametrize(
    ("member", "size", "cause"), [("../x", 1, "escapes"), ("x", 65 << 20, "would expand")]
)
def test_a_wheel_that_escapes_or_explodes_is_refused(cli, site, command, member, size, cause):
    built = site.build()
    with zipfile.ZipFile(built[0], "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(member, bytes(size))
    outcome = cli(*site.arguments()) if command == "install" else cli("selftest", *built, "--emulate")
    assert (outcome.code, cause in outcome.err, site.into.exists()) == (2, True, False), outcome.err


def test_a_full_disk_while_bundling_is_one_short_line(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_tree(tmp_path / "python", {f"lib/{number}.py": "" for number in range(300)})
    monkeypatch.setattr(bundled_tools, "ensure_managed_python", lambda *_: tmp_path / "python/bin/python")
    monkeypatch.setattr(shutil, "copyfile", refuse)
    with pytest.raises(UnavailableError, match="No space left") as caught:
        bundled_tools.bundle_python("3.12", tmp_path / "env", None, None)
    assert len(caught.value.message) < 300


def test_a_named_python_that_does_not_suit_is_refused(cli, site):
    site.build(python="<3.11")
    outcome = cli(*site.arguments("--python", sys.executable))
    assert (outcome.code, "Leave out --python" in outcome.err) == (2, True)


@pytest.mark.compiler
def test_a_machine_without_a_suitable_python_or_a_compiler_gets_both(
    cli, site, tmp_path, monkeypatch, managed_series
):
    store = share_downloads(tmp_path / "cache")
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(store.root))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    site.build(python=f"=={managed_series}.*")

    outcome = cli(*site.arguments())

    assert outcome.code == 0, outcome.err
    include = "__import__('sysconfig').get_path('include')"
    version, *paths = site.evaluate(
        f"[sys.version, os.path.realpath(sys.executable), os.getenv('CC'), {include}]"
    )
    assert version.startswith(managed_series)
    assert [path.startswith(str(site.into)) for path in paths] == [True] * 3
    trial = ["-shared", f"-I{paths[2]}", "-include", "Python.h", "-xc", os.devnull, "-o", tmp_path / "x.so"]
    assert subprocess.run([paths[1], *trial], env={}).returncode == 0
    assert {path.stat().st_nlink for path in site.into.glob("lib/*/bin/*")} == {1}

    site.into = site.into.rename(tmp_path / "moved")
    assert site.evaluate("os.__file__").startswith(str(site.into))
    again = cli(*site.arguments("--python", site.into))  # whose own Python goes with the earlier environment
    assert again.code == 0, again.err
    assert site.evaluate("__import__('ssl').create_default_context().cert_store_stats()['x509_ca']") > 0


def test_a_compiler_that_cannot_link_counts_as_none(tmp_path):
    assert not bundled_tools.has_compiler(tmp_path, {"CC": "false", "PATH": os.defpath})


@pytest.mark.network
@pytest.mark.compiler
def test_a_profile_is_built_and_its_wheel_locked(tmp_path):
    site = builds.Site.create(tmp_path)
    (tmp_path / "index").mkdir()
    for name, version in (("torch", "2.9.1+rocm6.3"), ("pytorch_triton_rocm", "3.5.1")):
        file, data = wheel(name, version)
        (tmp_path / "index" / file).write_bytes(data)
    options = ["--arch", "MI50", "--into", tmp_path / "env", "--torch-index", tmp_path / "index"]

    outcome = site.run("install", site.profile, *options, "--lock-only", "--json")

    assert outcome.code == 0, outcome.err
    (built,) = tmp_path.glob("env/wheels/*/*.whl")
    assert built.name.startswith(f"tiny_engine-{outcome.json['packages']['tiny-engine']}-")
    assert built.name.count("gfx906") == 1
