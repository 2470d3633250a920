"""The root causes in a build or server log."""

import io
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from rocbuild.errors import InputError
from rocbuild.explain.diagnosis import diagnose
from rocbuild.explain.grammar import grammar
from rocbuild.explain.reading import check_size, plain_pieces, read_log
from rocbuild.explain.roots import root_of
from rocbuild.explain.scanning import blocks
from rocbuild.explain.structure import FailureReader
from rocbuild.findings import Finding


def explain_text(text: str) -> tuple[Finding, ...]:
    """Every fault in a log, causes first. A log that no signature explains yields its root failure."""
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


def known_faults(text: str) -> tuple[Finding, ...]:
    """The errors whose cause is known, without those that only say where something failed."""
    unexplained = {"source-error", *(shape.kind for shape in grammar().shapes)}
    return tuple(
        each for each in explain_text(text) if each.severity == "error" and each.kind not in unexplained
    )


def first_error(text: str) -> str | None:
    """The message of the root failure: one of its own, not the failure of something else."""
    reader = FailureReader()
    for block in blocks(_pieces(text)):
        reader.read(block)
    root = root_of(reader.failures())
    return root.failure.message if root else None


def _pieces(text: str) -> Iterator[str]:
    return plain_pieces(io.StringIO(text, newline=None), "The log")
