"""The command line: every run ends in an exit code and, with `--json`, in one JSON object."""

import errno
import gc
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import typer

from rocbuild.base.errors import InputError, InternalError, RocbuildError, StoppedError, UnavailableError
from rocbuild.cli import output
from rocbuild.cli.application import application


def main() -> NoReturn:
    gc.set_threshold(50_000)  # By default a tenth of a short run goes to looking for garbage.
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
        code = application().main(arguments or ["--help"], prog_name="rocbuild", standalone_mode=False)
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
    output.failure(error, as_json="--json" in arguments)
    return error.exit_code


def _from_system(error: OSError) -> RocbuildError:
    place = f": {error.filename}" if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = "Free some space (rocbuild cache prune), or move the cache with ROCBUILD_CACHE_DIR." if full else ""
    return UnavailableError(f"{error.strerror or error}{place}", fix=fix)
