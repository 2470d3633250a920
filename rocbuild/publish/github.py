"""Text for GitHub Actions: annotations and the step summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rocbuild.base.text import printable, redact
from rocbuild.catalog.record import BuildRecord
from rocbuild.findings import Finding
from rocbuild.store.units import format_size
from rocbuild.wheels.distribution import Distribution

_COMMANDS = {"error": "error", "warning": "warning", "info": "notice"}


def annotation(finding: Finding) -> str:
    """The workflow command that shows a finding on the run's page. It is always one line."""
    properties = {"title": f"rocbuild: {finding.kind}", "file": finding.file, "line": finding.line}
    listed = ",".join(f"{key}={_escape(str(value), ':,')}" for key, value in properties.items() if value)
    lines = (finding.message, finding.quote, finding.fix and f"Fix: {finding.fix}")
    message = _escape("\n".join(filter(None, lines)))
    return f"::{_COMMANDS[finding.severity]} {listed}::{message}"


def step_summary(wheels: Sequence[Path]) -> str:
    """Markdown: the wheels with their sizes and hashes, then each build's inputs, patches and losses."""
    read = [Distribution.in_wheel(path) for path in wheels]
    rows = [
        (_text(wheel.path.name), format_size(wheel.path.stat().st_size), f"`{wheel.sha256}`")
        for wheel in read
    ]
    # Sibling wheels come from one build, and differ only in what they hold.
    builds: dict[tuple[object, ...], list[BuildRecord]] = {}
    for record in filter(None, (wheel.record for wheel in read)):
        key = (record.profile, record.version, record.toolchain.rocm, record.toolchain.torch, record.archs)
        builds.setdefault(key, []).append(record)
    blocks = ["## Wheels", _table(("Wheel", "Size", "SHA-256"), rows)]
    blocks += [block for records in builds.values() for block in _describe(records)]
    return "\n\n".join(blocks) + "\n"


def _describe(records: Sequence[BuildRecord]) -> Iterator[str]:
    record = records[0]
    yield f"### {_text(f'{record.profile} {record.version}')}"
    ops = {op for sibling in records for op in sibling.ops}
    extensions = ", ".join(dict.fromkeys(name for sibling in records for name in sibling.extensions))
    facts = {
        "Archs": ", ".join(record.archs),
        "ROCm": record.toolchain.rocm,
        "torch": record.toolchain.torch or "none",
        "Extensions": extensions + (" (partial)" if record.partial else ""),
        "Ops": str(len(ops)),
        "Source": f"{record.source.kind} {record.source.digest[:12]}",
    }
    yield _table(tuple(facts), [tuple(map(_text, facts.values()))])
    patches = [(_text(patch.id), _text(patch.loss) or "nothing") for patch in record.patches]
    yield _table(("Patch", "What is lost"), patches) if patches else "No patches were applied."
    dropped = {op for sibling in records for op in sibling.dropped_ops}
    replaced = {op for sibling in records for op in sibling.fallback_ops}
    for title, names in (("Ops lost", dropped - replaced), ("Ops replaced by plain PyTorch", replaced)):
        if names:
            yield f"**{title}:** {_text(', '.join(sorted(names)))}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _text(text: str) -> str:
    """One line of Markdown that shows exactly this text."""
    return re.sub(r"[\\`*_\[\]<>|&~#$!]", r"\\\g<0>", " ".join(redact(printable(text)).split()))


def _escape(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda match: f"%{ord(match[0]):02X}", redact(printable(text)))
