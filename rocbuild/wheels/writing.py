"""Writing a wheel, so that the same files always give the same bytes."""

import csv
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from installer.utils import copyfileobj_with_hashing


def pack(wheel: Path, metadata_folder: str, members: Mapping[str, Path | bytes]) -> Path:
    """The RECORD is added."""
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in members.items():
            with (
                content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source,
                archive.open(_entry(name, content), "w") as target,
            ):
                digest, size = copyfileobj_with_hashing(source, target, "sha256")  # type: ignore[arg-type]
            rows.writerow((name, f"sha256={digest}", size))
        rows.writerow((f"{metadata_folder}/RECORD", "", ""))
        text = record.getvalue().encode()
        archive.writestr(_entry(f"{metadata_folder}/RECORD", text), text)
    return wheel


def _entry(name: str, content: Path | bytes) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # dated 1980, whenever it is made
    is_program = os.access(content, os.X_OK) if isinstance(content, Path) else ".data/scripts/" in name
    entry.external_attr = (0o100755 if is_program else 0o100644) << 16
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.file_size = content.stat().st_size if isinstance(content, Path) else len(content)
    return entry
