import errno
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rocbuild.errors import InputError
from rocbuild.store import Store, atomic_write
from rocbuild.store.units import format_size, parse_age, parse_size
from tests.store.support import Notes, python, write_tree

MB = 1_000_000


def add(store, area, name, days):
    entry = store.ensure(area, name, lambda folder: (folder / "data").write_bytes(os.urandom(MB)))
    for path in (entry, entry / "data", store.stamp(area, name)):
        os.utime(path, (time.time() - days * 86400,) * 2)


def names(cli):
    return [entry["name"] for entry in cli("cache", "--json").json["entries"]]


@pytest.fixture
def filled(store):
    add(store, "sources", "old", 40)
    add(store, "toolchains", "middle", 10)
    add(store, "sources", "new", 1)


def test_the_environment_places_the_cache(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", "here")
    monkeypatch.setenv("ROCBUILD_OFFLINE", "0")
    assert Store.default() == Store(tmp_path / "here", offline=False)
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("ROCBUILD_OFFLINE", "1")
    assert Store.default() == Store(tmp_path / "rocbuild", offline=True)
    assert Store.default().path("a", "b") == tmp_path / "rocbuild/v1/a/b"
    assert list(tmp_path.iterdir()) == []


def test_a_cache_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is not a folder"):
        Store(tmp_path / "file").ensure("a", "b", print)


def test_a_full_disk_is_named_and_leaves_no_entry(store):
    def fill(folder):
        (folder / "file").symlink_to("/dev/full")
        (folder / "file").write_bytes(b"x")

    with pytest.raises(OSError, match="cuda cäche") as caught:
        store.ensure("area", "name", fill)
    assert caught.value.errno == errno.ENOSPC
    assert list(store.path("area", "name").parent.iterdir()) == []


def test_a_failed_write_keeps_the_old_content(tmp_path):
    atomic_write(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        atomic_write(tmp_path / "file", None)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


HOLDER = """
import sys
from rocbuild.store import Store
with Store.default().lock("builds", "one"):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def holder(isolated):
    with subprocess.Popen(python(HOLDER), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_a_lock_waits_for_its_holder_and_ends_with_it(store, holder):
    progress = Notes()

    def take():
        with store.lock("builds", "one", progress):
            return store.ensure("builds", "one", lambda _: None)

    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(take)
        waited = progress.noted.wait(60) and not waiter.done()
        holder.kill()
        assert waited
        assert waiter.result().is_dir()


def test_prune_removes_nothing_during_a_build(cli, filled, holder):
    outcome = cli("cache", "prune", "--all", "--json")
    assert (outcome.code, outcome.json["findings"][0]["kind"]) == (0, "cache-in-use")
    assert names(cli) == ["old", "middle", "new"]
    holder.kill()
    holder.wait()
    cli("cache", "prune", "--all")
    assert names(cli) == []


def test_sizes_are_shown_by_area(cli, filled):
    areas = cli("cache", "--json").json["areas"]
    assert areas == {"sources": pytest.approx(2 * MB, rel=0.1), "toolchains": pytest.approx(MB, rel=0.1)}
    assert cli("cache").out.splitlines()[-1].split() == ["toolchains", "1", "1.0", "MB", "10", "days", "ago"]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ("", ["middle", "new"]),
        ("--older-than 1w", ["new"]),
        ("--max-size 2.5MB", ["middle", "new"]),
        ("--max-size 1GB", ["old", "middle", "new"]),
        ("--older-than 20 --max-size 1.5M", ["new"]),
        ("--all", []),
        ("--all --dry-run", ["old", "middle", "new"]),
    ],
)
def test_prune(cli, filled, options, left):
    assert cli("cache", "prune", *options.split()).code == 0
    assert names(cli) == left


def test_using_an_entry_or_writing_in_it_keeps_it(cli, store, filled):
    store.ensure("sources", "old", pytest.fail)
    add(store, "ccache", "default", 50)
    write_tree(store.path("ccache", "default"), {"data": "a new result"})
    cli("cache", "prune", "--older-than", "1h")
    assert sorted(names(cli)) == ["default", "old"]


def test_prune_clears_what_a_killed_run_left_and_follows_no_link(cli, store, filled, tmp_path):
    outside = write_tree(tmp_path, {"keep": bytes(MB)})
    partial = write_tree(store.path("sources", ".x.partial"), {"locked/half": "x"})
    (partial / "link").symlink_to(outside)
    (partial / "locked").chmod(0o500)
    (store.home / "borrowed").symlink_to(outside)
    report = cli("cache", "prune", "--max-size", "1GB", "--json").json
    assert [entry["name"] for entry in report["removed"]] == [".x.partial"]
    assert report["freed"] < MB
    assert not partial.exists()
    cli("cache", "prune", "--all")
    assert (outside / "keep").exists()


def test_a_folder_that_is_no_cache_is_left_alone(cli, store):
    write_tree(store.root, {"v1/photos/cat.jpg": "x"})
    assert cli("cache", "prune", "--all", "--json").json["freed"] == 0
    assert [path.name for path in store.home.rglob("*")] == ["photos", "cat.jpg"]


@pytest.mark.parametrize(
    "arguments", ["prune --max-size 10", "prune --max-size=-1G", "prune --older-than 3m", "--all", "purge"]
)
def test_unclear_options_remove_nothing(cli, filled, arguments):
    assert cli("cache", *arguments.split()).code == 2
    assert len(names(cli)) == 3


def test_units():
    assert [parse_size(text) for text in ("0", "10G", "1.5 gb", "2KiB")] == [0, 10**10, 15 * 10**8, 2048]
    assert [parse_age(text) for text in ("0", "2", "12h", "3 Days")] == [0, 172800, 43200, 259200]
    assert [format_size(size) for size in (999, 999_999, 5 * 10**12)] == ["999 B", "1.0 MB", "5000.0 GB"]
