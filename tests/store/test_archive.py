import io
import os
import random
import stat
import zipfile
from tarfile import FIFOTYPE, LNKTYPE, SYMTYPE

import pytest
import zstandard

from rocbuild.errors import InputError
from rocbuild.store import unpack
from tests.store.support import read_tree, tarball

FILES = {"p/a b/ü.txt": b"text", "p/noise": random.Random(0).randbytes(50_000), "p/run.sh": b"#!/bin/sh"}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            info, link = zipfile.ZipInfo(name), isinstance(content, tuple)
            info.external_attr = (stat.S_IFLNK if link else 0o755 if name.endswith(".sh") else 0o644) << 16
            archive.writestr(info, content[1] if link else content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


FORMATS = {
    "tar": lambda files: tarball(files, "w"),
    "gz": tarball,
    "xz": lambda files: tarball(files, "w:xz"),
    "bz2": lambda files: tarball(files, "w:bz2"),
    "zst": lambda files: zstandard.compress(tarball(files, "w")),
    "zip": zipped,
}


@pytest.fixture
def unpacked(tmp_path):
    def run(data):
        (tmp_path / "archive").write_bytes(data)
        unpack(tmp_path / "archive", tmp_path / "in/out")
        return tmp_path / "in/out"

    return run


@pytest.mark.parametrize("pack", FORMATS.values(), ids=FORMATS)
def test_files_modes_and_links_are_unpacked(unpacked, pack):
    out = unpacked(pack({"p/a b/link": (SYMTYPE, "../run.sh"), **FILES}))
    assert read_tree(out) == {**FILES, "p/a b/link": b"#!/bin/sh"}
    assert (out / "p/a b/link").is_symlink()
    assert os.access(out / "p/run.sh", os.X_OK)
    assert (out / "p/noise").stat().st_mode & 0o700 == 0o600


def test_hard_links_are_unpacked(unpacked):
    assert read_tree(unpacked(tarball({"a": b"1", "d/b": (LNKTYPE, "a")}))) == {"a": b"1", "d/b": b"1"}


@pytest.mark.parametrize("pack", FORMATS.values(), ids=FORMATS)
def test_a_truncated_archive_is_refused(unpacked, pack):
    with pytest.raises(InputError, match="damaged, cut short"):
        unpacked(pack(FILES)[:30_000])


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>404</html>", tarball(FILES, "w")[:2048], tarball(FILES)[:-8] + bytes(8)],
    ids=["empty", "html", "cut-between-members", "wrong-checksum"],
)
def test_quiet_damage_is_refused(unpacked, data):
    with pytest.raises(InputError, match="damaged"):
        unpacked(data)


@pytest.mark.parametrize("pack", [tarball, zipped])
@pytest.mark.parametrize(
    "files",
    [
        {"../victim": b"x"},
        {"a/../../victim": b"x"},
        {"{outside}/victim": b"x"},
        {"link": (SYMTYPE, "../victim")},
        {"link": (SYMTYPE, "{outside}/victim")},
        {"link": (SYMTYPE, ".."), "link/victim": b"x"},
        {"here": (SYMTYPE, "."), "here/up": (SYMTYPE, "../victim")},
        {"late": (SYMTYPE, "here/.."), "here": (SYMTYPE, "."), "late/victim": (SYMTYPE, "out")},
        {"late": (SYMTYPE, "here/../victim"), "here": (SYMTYPE, ".")},
        {"hard": (LNKTYPE, "../victim")},
    ],
    ids=lambda files: "+".join(files),
)
def test_nothing_escapes(unpacked, tmp_path, pack, files):
    victim = tmp_path / "in/victim"
    victim.parent.mkdir()
    victim.write_text("mine")

    def placed(value):
        return (value[0], value[1].format(outside=victim.parent)) if isinstance(value, tuple) else value

    with pytest.raises(InputError, match="escapes the archive"):
        unpacked(pack({name.format(outside=victim.parent): placed(value) for name, value in files.items()}))
    assert victim.read_text() == "mine"
    assert {path.name for path in victim.parent.iterdir()} == {"victim", "out"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pipe": (FIFOTYPE, "")}, "device or a pipe"),
        ({"a": b"", "a/b": b""}, "both a file and a folder"),
        ({"a": (LNKTYPE, "b")}, "has no target"),
        ({"big": bytes(2000)}, "more than the limit"),
    ],
)
def test_unusable_members_are_named(unpacked, files, cause, monkeypatch):
    monkeypatch.setattr("rocbuild.store.archive.MAX_BYTES", 1000)
    with pytest.raises(InputError, match=cause):
        unpacked(tarball(files))
