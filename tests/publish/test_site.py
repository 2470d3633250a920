import shutil
import subprocess
import sys

import pytest

from tests.publish.wheels import make_wheel
from tests.store.support import read_tree, write_tree


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    make_wheel(folder / "old builds #1", "a", "gfx906 gfx908:sramecc+:xnack-")
    make_wheel(folder, "b", "gfx1100")
    make_wheel(folder, "c", rocm="6.4")
    make_wheel(folder, "d", torch="2.8.0")
    make_wheel(folder, "e", partial=True)
    return folder


def pip_install(server, site, index, target):
    server.files = {f"/{name.removesuffix('index.html')}": data for name, data in read_tree(site).items()}
    server.headers = {path: {"Content-Type": "text/html"} for path in server.files if path.endswith("/")}
    options = ["--no-cache-dir", "--disable-pip-version-check", "--no-compile", "--target", target]
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *options,
        "-i",
        f"{server.url}/{index}/",
        "Demo.Engine",
    ]
    return subprocess.run(command, capture_output=True, text=True)


def test_wheels_are_split_so_that_none_collide(cli, site):
    indexes = cli("index", site, "--json").json["indexes"]
    assert {index: [path.split("+")[1][0] for path in paths] for index, paths in indexes.items()} == {
        "rocm6.3/torch2.9.1/gfx906": ["a"],
        "rocm6.3/torch2.9.1/gfx908-sramecc-on-xnack-off": ["a"],
        "rocm6.3/torch2.9.1/gfx1100": ["b"],
        "rocm6.4/torch2.9.1/gfx906": ["c"],
        "rocm6.3/torch2.8.0/gfx906": ["d"],
        "rocm6.3/torch2.9.1/gfx906-partial": ["e"],
    }
    assert '<a href="demo-engine/">' in (site / "rocm6.4/torch2.9.1/gfx906/index.html").read_text()
    page = (site / "rocm6.4/torch2.9.1/gfx906/demo-engine/index.html").read_text()
    assert 'data-requires-python="&gt;=3.9"' in page


def test_pip_installs_the_wheel_for_its_index_and_checks_the_hash(cli, site, server, tmp_path):
    assert cli("index", site).code == 0
    result = pip_install(server, site, "rocm6.3/torch2.9.1/gfx906", tmp_path / "target")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "target/demo_engine.py").read_text() == "a"
    make_wheel(site, "b", "gfx1100", profile="replaced")
    result = pip_install(server, site, "rocm6.3/torch2.9.1/gfx1100", tmp_path / "other")
    assert "DO NOT MATCH THE HASHES" in result.stderr


def test_a_rerun_changes_only_what_the_wheels_changed(cli, site):
    write_tree(site, {"docs/index.html": "mine"})
    cli("index", site)
    before = read_tree(site)
    make_wheel(site, "f", rocm="7.0")
    cli("index", site)
    assert (site / "rocm7.0").is_dir()
    next(site.glob("*+f-*")).unlink()
    cli("index", site)
    assert read_tree(site) == before
    assert not (site / "rocm7.0").exists()


def test_a_foreign_wheel_is_left_out_with_a_warning(cli, site):
    make_wheel(site, "x", archs="", name="other")
    report = cli("index", site, "--json").json
    assert [finding["kind"] for finding in report["findings"]] == ["record-missing"]
    assert "other-1.0" not in str(report["indexes"])


def test_a_record_cannot_place_a_page_outside_or_write_markup(cli, tmp_path):
    make_wheel(tmp_path / "a/b/site", "a", ".. <script>", rocm="/../../..")
    assert cli("index", tmp_path / "a/b/site").code == 0
    assert all(name.startswith("a/b/site/") for name in read_tree(tmp_path))
    assert "<script>" not in (tmp_path / "a/b/site/index.html").read_text()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda site: write_tree(site, {"index.html": "mine"}), "was not written by rocbuild"),
        (lambda site: write_tree(site, {"x-1-py3-none-any.whl": "half"}), "is not a wheel"),
        (lambda site: make_wheel(site, "a", profile="twin"), "differ, but share a name"),
        (lambda site: [path.unlink() for path in list(site.rglob("*.whl"))], "holds no wheel"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_a_refusal_writes_nothing(cli, site, spoil, cause):
    spoil(site)
    before = read_tree(site)
    outcome = cli("index", site)
    assert outcome.code == 2
    assert cause in outcome.err
    assert read_tree(site) == before


def test_an_empty_name_is_not_the_current_folder(cli, site, monkeypatch):
    monkeypatch.chdir(site)
    before = read_tree(site)
    assert cli("index", "").code == 2
    assert read_tree(site) == before
