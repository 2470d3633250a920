"""Turning a tool's output into a short error that names the cause."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocbuild.base import process
from rocbuild.compiler.run import CompileFailure
from rocbuild.compiler.scheduler import ran_out_of_memory
from rocbuild.errors import CompileError, RocbuildError, UnavailableError
from rocbuild.explain import explain_text, first_error, known_faults
from rocbuild.explain.kinds import blames_source
from rocbuild.findings import Finding
from rocbuild.store.units import format_size

_DISK_FULL = ("No space left on device", "Disk quota exceeded")
NEARLY_FULL = 50_000_000
"""Bytes free. A tool that fails removes its output, and so makes some room again."""


def require(result: process.Result, doing: str, log: Path) -> str:
    """The output of a step that had to succeed."""
    if not result.ok:
        raise _error(f"{doing} failed", result, log)
    return result.output


def compile_error(failure: CompileFailure, source: str, log: Path, fix: str = "") -> RocbuildError:
    return _error(f"{source} does not compile", failure.result, log, fix)


def is_source_fault(failure: CompileFailure, log: Path) -> bool:
    """Otherwise the toolchain, the disk or memory is to blame, and dropping the file would hide that."""
    result = failure.result
    if ran_out_of_memory(result) or _disk_trouble(result, log):
        return False
    return blames_source(explain_text(result.output))


def reason(result: process.Result) -> str:
    if ran_out_of_memory(result):
        return "the compiler was killed, most likely for memory"
    last = result.output.strip().rpartition("\n")[2]
    return first_error(result.output) or last or f"exit status {result.code}"


def _error(what: str, result: process.Result, log: Path, fix: str = "") -> RocbuildError:
    if trouble := _disk_trouble(result, log):
        return UnavailableError(
            f"{what}: {trouble}\nThe full log is {log}",
            fix="Free some space (rocbuild cache prune), or move the cache with ROCBUILD_CACHE_DIR.",
        )
    return CompileError(f"{what}: {reason(result)}\nThe full log is {log}", fix=fix, findings=_causes(result))


def _causes(result: process.Result) -> Sequence[Finding]:
    if ran_out_of_memory(result):
        return explain_text("clang++: error: unable to execute command: Killed")
    # The error itself shows the line, and a line number within one tool's output would mislead.
    return [replace(found, line=None) for found in known_faults(result.output)]


def _disk_trouble(result: process.Result, log: Path) -> str:
    if said := [message for message in _DISK_FULL if message in result.output]:
        return f"{said[0]}."
    # A tool may not notice: the linker maps its output into memory, and crashes.
    if (free := shutil.disk_usage(log.parent).free) < NEARLY_FULL:
        return f"the disk is probably to blame, with {format_size(free)} left.\n{reason(result)}"
    return ""
