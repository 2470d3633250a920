"""The root causes in a build or server log."""

import io
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from rocbuild.base.errors import InputError
from rocbuild.base.findings import Finding
from rocbuild.explain.diagnosis import diagnose
from rocbuild.explain.errors import ErrorSearch
from rocbuild.explain.reading import check_size, plain_pieces, read_log
from rocbuild.explain.scanning import scan


def explain_text(text: str) -> tuple[Finding, ...]:
    """Every fault in a log, causes first. A log that no signature explains yields its first error."""
    return diagnose(_pieces(text))


def explain_file(path: Path) -> tuple[Finding, ...]:
    try:
        with path.open("rb") as file:
            check_size(os.fstat(file.fileno()).st_size, str(path))
            findings = explain_stream(file, str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return tuple(replace(finding, file=str(path)) for finding in findings)


def explain_stream(stream: IO[bytes], name: str) -> tuple[Finding, ...]:
    return diagnose(read_log(stream, name))


def first_error(text: str) -> str | None:
    """The first line that reports an error of its own, not the failure of something else."""
    search = ErrorSearch()
    scan(_pieces(text), search.probes)
    hit = search.first()
    return hit.quote if hit else None


def _pieces(text: str) -> Iterator[str]:
    return plain_pieces(io.StringIO(text, newline=None), "The log")
