"""Are a distribution's files those that its RECORD lists, with the hashes that it gives?"""

import csv
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO

from installer.records import InvalidRecordEntry, RecordEntry, parse_record_file

from rocbuild.findings import Finding
from rocbuild.verify.wording import some

Opener = Callable[[str], AbstractContextManager[BinaryIO]]
"""Opens a file by its name in RECORD, or raises `FileNotFoundError`."""

_SIGNATURES = ("/RECORD", "/RECORD.jws", "/RECORD.p7s")
_REFETCH = "Download, build or install it again."


def check_listing(
    origin: str,
    record: str,
    open_file: Opener,
    held: Collection[str] = (),
    excuse: Callable[[RecordEntry], str] = lambda _: "",
) -> Iterator[Finding]:
    """`held` is every file of a wheel. An install shares its folder with others, so it gives none."""
    try:
        rows = parse_record_file(line for line in record.splitlines() if line.strip())
        entries = [RecordEntry.from_elements(*row) for row in rows]
    except (InvalidRecordEntry, csv.Error) as error:
        yield damaged(f"The RECORD of {origin} is damaged: {error}.")
        return
    # Installers rewrite scripts, which lie outside the site folder, and bytecode comes and goes.
    own = [each for each in entries if not each.path.startswith(("/", "../")) and not each.path.endswith("/")]
    own = [each for each in own if "__pycache__/" not in each.path and not each.path.endswith(_SIGNATURES)]
    faults = defaultdict(list)
    for entry in own:
        if fault := _fault(entry, open_file):
            faults[fault, excuse(entry)].append(entry.path)
    listed = {each.path for each in entries}
    if unlisted := [name for name in held if name not in listed and not name.endswith(_SIGNATURES)]:
        faults["has files that its RECORD does not list", ""] = unlisted
    for (fault, reason), names in faults.items():
        file = names[0] if len(names) == 1 else None
        if reason:
            yield Finding("unchecked", "warning", f"{origin} {fault} ({reason}): {some(names)}.", file=file)
        else:
            yield damaged(f"{origin} {fault}: {some(names)}.", file)
    # Some tools write no hashes at all. A few that are missing among the rest have been lost.
    unhashed = [each.path for each in own if not each.hash_ and ".dist-info/" not in each.path]
    if unhashed and held and any(each.hash_ for each in own):
        yield damaged(f"The RECORD of {origin} gives no hash for {some(unhashed)}.")


def _fault(entry: RecordEntry, open_file: Opener) -> str:
    try:
        with suppress(TypeError, ValueError), open_file(entry.path) as file:  # a hash that cannot serve
            if entry.validate_stream(file):
                return ""
    except FileNotFoundError:
        return "lacks files that its RECORD lists"
    return "has files that differ from their hashes in its RECORD"


def damaged(message: str, file: str | None = None) -> Finding:
    return Finding("wheel-damaged", "error", message, _REFETCH, file=file)
