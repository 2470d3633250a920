"""`rocbuild install`: the folder that it makes, and what is left when it fails."""

import os
import subprocess
import sys
import time

import pytest

from rocbuild.binary.distribution import Distribution
from rocbuild.deploy import lending, proof
from rocbuild.verify import verify
from tests import builds
from tests.deploy.standins import TORCH_PIN, publish, wheel
from tests.toolchains import share_downloads


@pytest.fixture
def installed(cli, site):
    outcome = cli(*site.arguments())
    assert outcome.code == 0, outcome.err
    return outcome


def environments(site):
    return list(site.into.glob(".rocbuild/env-*"))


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
    assert (len(environments(site)), len(list(site.into.glob("wheels/*/engine*")))) == (1, 1)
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
        monkeypatch.setattr(proof, "verify", verify)
    outcome = cli(*site.arguments())
    assert (outcome.code, cause in outcome.err) == (1, True), outcome.err
    assert (site.evaluate("engine.BUILD"), site.lock(), len(environments(site))) == ("first", before, 1)


@pytest.mark.usefixtures("installed")
def test_a_kill_leaves_the_earlier_environment_and_the_next_run_clears_up(cli, site, tmp_path):
    reached = tmp_path / "reached"
    site.build(name="second", code=f"open({str(reached)!r}, 'w'); __import__('time').sleep(600)")
    with subprocess.Popen([sys.executable, "-m", "rocbuild", *site.arguments()]) as child:
        while not reached.exists() and child.poll() is None:
            time.sleep(0.05)
        child.kill()
    assert (site.evaluate("engine.BUILD"), len(environments(site))) == ("first", 2)

    site.build(name="third")
    assert cli(*site.arguments()).code == 0
    assert (site.evaluate("engine.BUILD"), len(environments(site))) == ("third", 1)


@pytest.mark.parametrize("name", ["pyvenv.cfg", ".profile", "pylock.toml"])
def test_a_folder_that_rocbuild_did_not_make_is_refused(cli, site, name):
    site.into.mkdir()
    (site.into / name).write_text("mine")
    outcome = cli(*site.arguments())
    assert (outcome.code, "rocbuild did not make it" in outcome.err) == (2, True)
    assert [path.name for path in site.into.iterdir()] == [name]


def test_a_named_python_that_does_not_suit_is_refused(cli, site):
    site.build(python="<3.11")
    outcome = cli(*site.arguments("--python", sys.executable))
    assert (outcome.code, "Leave out --python" in outcome.err) == (2, True)


@pytest.mark.compiler
def test_a_machine_without_a_suitable_python_or_a_compiler_is_lent_both(
    cli, site, tmp_path, monkeypatch, lent
):
    store = share_downloads(tmp_path / "cache")
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(store.root))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    site.build(python=f"=={lent}.*")

    outcome = cli(*site.arguments())

    assert outcome.code == 0, outcome.err
    include = "__import__('sysconfig').get_path('include')"
    version, *paths = site.evaluate(
        f"[sys.version, os.path.realpath(sys.executable), os.getenv('CC'), {include}]"
    )
    assert version.startswith(lent)
    assert [path.startswith(str(site.into)) for path in paths] == [True] * 3
    trial = ["-shared", f"-I{paths[2]}", "-include", "Python.h", "-xc", os.devnull, "-o", tmp_path / "x.so"]
    assert subprocess.run([paths[1], *trial], env={}).returncode == 0
    again = cli(*site.arguments("--python", site.into))  # whose own Python goes with the earlier environment
    assert again.code == 0, again.err
    assert site.evaluate("__import__('ssl').create_default_context().cert_store_stats()['x509_ca']") > 0


def test_a_compiler_that_cannot_link_counts_as_none(tmp_path):
    assert not lending.has_compiler(tmp_path, {"CC": "false", "PATH": os.defpath})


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


def test_with_adds_a_package_and_its_requirements_beside_the_same_torch(cli, site, extra):
    packages = cli(*site.arguments("--with", extra(), "--json")).json["packages"]
    assert (packages["scan"], packages["einops"], packages["torch"]) == ("2.0", "0.8", "2.9.1+rocm6.3")
    assert site.evaluate("__import__('scan').OK") == 1
    assert "scan" not in cli(*site.arguments("--json")).json["packages"]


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
