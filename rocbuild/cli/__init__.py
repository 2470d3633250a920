"""The command line: every run ends in an exit code and, with `--json`, in one JSON object."""

import errno
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from rocbuild.cli import output, streams
from rocbuild.cli.application import application
from rocbuild.cli.heartbeat import heartbeat
from rocbuild.errors import (
    InputError,
    InternalError,
    ReaderGoneError,
    RocbuildError,
    StoppedError,
    UnavailableError,
)


def main() -> NoReturn:
    gc.set_threshold(50_000)  # By default a tenth of a short run goes to looking for garbage.
    streams.guard()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(run(sys.argv[1:]))
    except Exception as error:
        # Python's own report would show credentials, and exit 1 as if a check had failed.
        output.line(traceback.format_exc().rstrip(), err=True)
        bug = InternalError(
            f"{type(error).__name__}: {error}", fix="This is a bug in rocbuild. Please report it."
        )
        sys.exit(_report(bug, sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        return _dispatch(arguments)
    except RocbuildError as error:
        return _report(error, arguments)


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        with heartbeat.beating():
            code = application().main(arguments or ["--help"], prog_name="rocbuild", standalone_mode=False)
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        code = StoppedError.exit_code
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "rocbuild"
        raise InputError(error.format_message(), fix=f"See {command} --help.") from error
    except OSError as error:
        raise _from_system(error) from error
    if code == StoppedError.exit_code:  # typer turns Ctrl-C inside a command into this code
        raise StoppedError("Interrupted.")
    return int(code or 0)


def _report(error: RocbuildError, arguments: Sequence[str]) -> int:
    if not isinstance(error, ReaderGoneError):
        try:
            output.failure(error, as_json="--json" in arguments)
        except RocbuildError as unwritten:
            _report(unwritten, ())
    return error.exit_code


def _from_system(error: OSError) -> RocbuildError:
    place, fix = str(error.filename or ""), ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        place, fix = _full_place(place)
    return UnavailableError(f"{error.strerror or error}{place and ': '}{place}", fix=fix)


def _full_place(path: str) -> tuple[str, str]:
    """The place that is full, and the remedy. A failed `write` names none, so then the disks are asked."""
    import tempfile

    from rocbuild.store import Store

    temporary = Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp").resolve()
    remedies = {
        Store.default().root: " (rocbuild cache prune), or move the cache with ROCBUILD_CACHE_DIR",
        temporary: " there, or name another folder with TMPDIR",
    }
    for folder in sorted(remedies, reverse=True):  # One may lie inside the other.
        with suppress(OSError):
            if Path(path).resolve().is_relative_to(folder) if path else not os.statvfs(folder).f_bavail:
                return path or str(folder), f"Free some space{remedies[folder]}."
    return path, "Free some space there."
