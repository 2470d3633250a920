"""Standard streams that are closed, full or no longer read, and disks that are full."""

import errno
import os
import subprocess
import sys
import tempfile

import pytest


def shell(line, **options):
    command = ["sh", "-c", f'"$0" -m rocbuild {line}', sys.executable]
    return subprocess.run(
        command, stderr=subprocess.PIPE, text=True, **{"stdout": subprocess.PIPE, **options}
    )


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("arches --json >/dev/full", 3, "standard output (/dev/full): No space left"),
        ("--help >/dev/full", 3, "standard output (/dev/full): No space left"),
        ("arches --jsno --json >/dev/full", 2, "standard output (/dev/full): No space left"),
        ("arches >&-", 3, "standard output: it is closed"),
        ("explain - <&-", 2, "standard input: it is closed"),
    ],
)
def test_the_stream_is_named(line, code, said):
    done = shell(line)
    assert (done.returncode, said in done.stderr) == (code, True)
    assert not any(word in done.stderr for word in ("Traceback", "Exception", "cache"))


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- <&-"])
def test_lost_messages_change_neither_the_result_nor_the_exit_code(redirection):
    done = shell(f"arches --jsno --json {redirection}")
    assert (done.returncode, '"exit_code": 2' in done.stdout) == (2, True)


def test_a_reader_that_stops_early_is_no_failed_check():
    reading, writing = os.pipe()
    os.close(reading)
    done = shell("arches", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize(
    ("file", "remedy"),
    [
        ("tmp/a", "with TMPDIR"),
        ("tmp/cache/a", "ROCBUILD_CACHE_DIR"),
        ("dist/a", "space there.\n"),
        (None, "with TMPDIR"),
    ],
)
def test_a_full_disk_gets_its_own_remedy(cli, monkeypatch, tmp_path, file, remedy):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device", file and str(tmp_path / file))

    def statvfs(path):
        return os.statvfs_result([path != tmp_path / "tmp"] * 10)

    monkeypatch.setattr("rocbuild.cli.arches.offered_cards", fail)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(os, "statvfs", statvfs)
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(tmp_path / "tmp/cache"))
    said = cli("arches").err
    assert (f"on device: {tmp_path / (file or 'tmp')}\n" in said, remedy in said) == (True, True)
