"""Remember a selection, since reading a large engine's C++ takes longer than `plan` may."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rocbuild.base.findings import Finding
from rocbuild.base.resources import own_code
from rocbuild.patching.catalogue import PatchFile
from rocbuild.patching.result import AppliedPatch, PatchSet, SkippedPatch


def cache_key(facts: object, files: Sequence[PatchFile]) -> str:
    """Covers the code that patches, too, so that an upgrade or a local change never meets a stale result."""
    patches = [(file.path.name, file.is_bundled, file.data) for file in files]
    return hashlib.sha256(repr((facts, patches, own_code("patching", "project"))).encode()).hexdigest()


def dump(patches: PatchSet) -> bytes:
    return json.dumps(asdict(patches), default=lambda data: data.decode("latin-1")).encode()


def load(path: Path) -> PatchSet | None:
    """None for an entry that is absent or damaged."""
    try:
        data = json.loads(path.read_bytes())
        return PatchSet(
            applied=tuple(
                AppliedPatch(**p | {"dropped_ops": tuple(p["dropped_ops"])}) for p in data["applied"]
            ),
            overlay=_files(data["overlay"]),
            dropped_ops=tuple(data["dropped_ops"]),
            dropped_schemas=data["dropped_schemas"],
            dropped_sources=tuple(data["dropped_sources"]),
            findings=tuple(Finding(**finding) for finding in data["findings"]),
            skipped=tuple(SkippedPatch(**patch) for patch in data["skipped"]),
            originals=_files(data["originals"]),
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _files(texts: dict[str, Any]) -> dict[str, bytes | None]:
    return {path: None if text is None else text.encode("latin-1") for path, text in texts.items()}
