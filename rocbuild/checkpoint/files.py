"""A model's files, wherever they are kept."""

import json
from pathlib import Path
from typing import Any, Protocol

from rocbuild.base.text import decode
from rocbuild.errors import InputError

MAX_JSON_BYTES = 100 << 20
"""safetensors' own limit for a header; the index of a large expert model comes near it."""
LFS_POINTER = b"version https://git-lfs"


class ModelFiles(Protocol):
    def locate(self, name: str) -> str:
        """How messages name the file."""

    def read(self, name: str, start: int, size: int) -> bytes | None:
        """At most `size` bytes from `start` on, or None when there is no such file."""

    def weight_files(self) -> list[str]:
        """The safetensors files to read when no index names them."""


class LocalFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    def locate(self, name: str) -> str:
        return str(self.root / name)

    def read(self, name: str, start: int, size: int) -> bytes | None:
        path = self.root / name
        try:
            if not path.is_file():
                return None
            with path.open("rb", buffering=0) as file:
                file.seek(start)
                return file.read(size)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    def weight_files(self) -> list[str]:
        names = sorted(path.name for path in self.root.glob("*.safetensors"))
        # Hidden files are macOS's resource forks. Mistral ships its weights twice, once as "consolidated".
        names = [name for name in names if not name.startswith((".", "adapter_"))]
        return [name for name in names if not name.startswith("consolidated")] or names


def read_json(files: ModelFiles, name: str) -> dict[str, Any] | None:
    data = files.read(name, 0, MAX_JSON_BYTES + 1)
    if data is None or data.startswith(LFS_POINTER):
        return None
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"{files.locate(name)} is larger than the limit of {MAX_JSON_BYTES >> 20} MB.")
    return parse_object(data, files.locate(name))


def parse_object(data: bytes, origin: str) -> dict[str, Any]:
    try:
        value = json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise InputError(f"{origin} must hold a JSON object.")
    return value
