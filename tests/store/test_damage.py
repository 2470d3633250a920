"""Whatever is damaged in the cache is made again, and nothing else is."""

import fcntl
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.catalog.profile import SourceSettings
from rocbuild.errors import UnavailableError
from rocbuild.source.release import fetch_release, unpacked
from rocbuild.store import Store, integrity, remove, sha256_of
from rocbuild.store.pruning import prune
from tests.store.support import Notes


def fill(folder):
    (folder / "bin").mkdir()
    (folder / "empty").mkdir()
    (folder / "bin/tool").write_text("right")
    (folder / "bin/tool").chmod(0o755)
    (folder / "link").symlink_to("bin/tool")
    time.sleep(integrity.SETTLED_NS / 1e9)


def never(_):
    pytest.fail("it was made again")


def disguise(entry):
    """Other bytes, with the size and the time of the right ones."""
    before = (entry / "bin/tool").stat()
    (entry / "bin/tool").write_text("wrong")
    os.utime(entry / "bin/tool", ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGES = {
    "truncated": lambda entry: (entry / "bin/tool").write_text(""),
    "disguised": disguise,
    "deleted": lambda entry: (entry / "bin/tool").unlink(),
    "not executable": lambda entry: (entry / "bin/tool").chmod(0o644),
    "link lost": lambda entry: (entry / "link").unlink(),
    "folder lost": lambda entry: (entry / "empty").rmdir(),
    "now a file": lambda entry: remove(entry) or entry.touch(),
    "seal too": lambda entry: disguise(entry) or integrity.seal_of(entry).write_text("{}"),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_entry_is_made_again_once(store, damage):
    entry = store.ensure("toolchains", "one", fill)
    damage(entry)
    store.ensure("toolchains", "one", fill)
    assert ((entry / "link").read_text(), os.access(entry / "link", os.X_OK)) == ("right", True)
    assert (entry / "empty").is_dir()
    assert list(store.ensure("toolchains", "one", never).parent.iterdir()) == [entry]


def test_an_untouched_entry_is_not_read(store, monkeypatch):
    store.ensure("toolchains", "one", fill)
    monkeypatch.setattr(integrity, "_checksum", never)
    assert store.has("toolchains", "one")


def test_a_copied_cache_and_added_files_are_no_damage(store, tmp_path):
    (store.ensure("toolchains", "one", fill) / "added").touch()
    copy = Store(shutil.copytree(store.root, tmp_path / "copy", symlinks=True, copy_function=shutil.copy))
    assert (copy.ensure("toolchains", "one", never) / "added").exists()


def test_a_folder_without_a_seal_is_made_again(store):
    (store.path("sources", "half") / "bin").mkdir(parents=True)
    assert (store.ensure("sources", "half", fill) / "link").read_text() == "right"


def test_caches_that_share_an_area_share_its_locks(store, tmp_path):
    store.ensure("toolchains", "first", fill)
    other = Store(tmp_path / "other")
    other.home.mkdir(parents=True)
    (other.home / "toolchains").symlink_to(store.home / "toolchains")
    progress, waiters = Notes(), []

    def fill_while_another_asks(folder):
        waiters.append(pool.submit(other.ensure, "toolchains", "one", never, progress))
        assert progress.noted.wait(60)
        fill(folder)

    with ThreadPoolExecutor() as pool:
        store.ensure("toolchains", "one", fill_while_another_asks)
    assert (waiters[0].result() / "link").read_text() == "right"


def test_a_half_made_entry_is_not_sealed_even_where_locks_fail(store, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def interrupted(folder):
        (folder / "first half").touch()
        store.ensure("toolchains", "one", fill)
        folder.mkdir(exist_ok=True)
        (folder / "second half").touch()

    with pytest.raises(UnavailableError, match="deleted while"):
        store.ensure("toolchains", "one", interrupted)
    entry = store.ensure("toolchains", "one", never)
    assert sorted(path.name for path in entry.iterdir()) == ["bin", "empty", "link"]


def test_a_small_file_that_was_changed_is_absent(store):
    store.write("listings", "one", b"[1]")
    assert store.read("listings", "one") == b"[1]"
    store.path("listings", "one").write_bytes(b"[2]")
    assert store.read("listings", "one") == b""


def test_another_programs_cache_loses_only_its_damaged_files(store):
    with store.lend("bytecode", "default") as folder:
        folder.mkdir(parents=True)
        fill(folder)
    disguise(folder)
    with store.lend("bytecode", "default"):
        assert sorted(path.name for path in folder.rglob("*")) == ["bin", "empty", "link"]


def test_a_prune_takes_the_seal_too(store):
    entry = store.ensure("toolchains", "one", fill)
    prune(store, max_age=0)
    assert not integrity.seal_of(entry).exists()


def test_a_pinned_release_is_unpacked_again(store, tmp_path, monkeypatch):
    (tmp_path / "demo-1.0").mkdir()
    (tmp_path / "demo-1.0/setup.py").write_text("right")
    (tmp_path / "files").mkdir()
    archive = tmp_path / shutil.make_archive(tmp_path / "files/demo-1.0", "gztar", tmp_path, "demo-1.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(archive.parent))
    (unpacked(sha256_of(archive), lambda: archive, store, SILENT) / "setup.py").write_text("wrong")
    source = fetch_release(
        SourceSettings(package="demo", sha256={"1.0": sha256_of(archive)}), "1.0", store, SILENT
    )
    assert (source.root / "setup.py").read_text() == "right"
