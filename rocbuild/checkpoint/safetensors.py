"""The names, types and shapes of a model's tensors, from the safetensors headers alone."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from rocbuild.checkpoint.files import LFS_POINTER, MAX_JSON_BYTES, ModelFiles, parse_object, read_json
from rocbuild.errors import InputError

INDEX = "model.safetensors.index.json"
MAX_SHARDS = 4096
_LENGTH_BYTES = 8
_READERS = 8
_BITS = re.compile(r"\d{1,3}")


@dataclass(frozen=True, slots=True)
class Tensor:
    dtype: str
    """As safetensors spells it: `BF16`, `I32`, `F8_E4M3`."""
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        bits = _BITS.search(self.dtype)
        return math.prod(self.shape) * (int(bits[0]) if bits else 8) // 8


@dataclass(frozen=True)
class TensorHeaders:
    tensors: dict[str, Tensor]
    missing_files: tuple[str, ...]
    unread: frozenset[str]
    """The tensors that the index places in the missing files."""
    indexed_size: int | None


def read_headers(files: ModelFiles) -> TensorHeaders:
    places, size = _read_index(files)
    names = sorted(set(places.values())) or files.weight_files()
    if len(names) > MAX_SHARDS:
        raise InputError(f"The model has {len(names)} safetensors files; the limit is {MAX_SHARDS}.")
    with ThreadPoolExecutor(_READERS) as pool:
        headers = dict(zip(names, pool.map(lambda name: _read_header(files, name), names), strict=True))
    tensors = {name: tensor for header in headers.values() for name, tensor in (header or {}).items()}
    missing = tuple(name for name, header in headers.items() if header is None)
    return TensorHeaders(tensors, missing, frozenset(places.keys() - tensors.keys()), size)


def _read_index(files: ModelFiles) -> tuple[dict[str, str], int | None]:
    index = read_json(files, INDEX)
    if index is None:
        return {}, None
    places = index.get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise InputError(f"{files.locate(INDEX)}: `weight_map` must give each tensor's file name.")
    for name in set(places.values()):
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not name.isprintable():
            raise InputError(f"{files.locate(INDEX)} names {name!r}, which is outside the model's folder.")
    metadata = index.get("metadata")
    size = metadata.get("total_size") if isinstance(metadata, dict) else None
    return places, int(size) if isinstance(size, int | float) and 0 < size < 1 << 60 else None


def _read_header(files: ModelFiles, name: str) -> dict[str, Tensor] | None:
    """None when the file is not there, or is only the pointer that a clone without Git LFS leaves."""
    start = files.read(name, 0, _LENGTH_BYTES)
    if not start or start == LFS_POINTER[:_LENGTH_BYTES]:
        return None
    origin = files.locate(name)
    length = int.from_bytes(start, "little")
    data = files.read(name, _LENGTH_BYTES, length) if 0 < length <= MAX_JSON_BYTES else None
    if data is None or len(data) < length:
        raise InputError(f"{origin} has no whole safetensors header.", fix="Download the file again.")
    header = parse_object(data, f"The header of {origin}")
    return {key: _tensor(key, entry, origin) for key, entry in header.items() if key != "__metadata__"}


def _tensor(name: str, entry: Any, origin: str) -> Tensor:
    try:
        return _checked_tensor(entry["dtype"], *entry["shape"])
    except (TypeError, KeyError, ValueError) as error:
        raise InputError(f"{origin}: the tensor `{name}` has no valid dtype and shape.") from error


@lru_cache(maxsize=1024, typed=True)
def _checked_tensor(dtype: str, *shape: int) -> Tensor:
    """Cached, since an expert model has hundreds of thousands of tensors and a few dozen shapes."""
    sizes_are_valid = len(shape) <= 8 and all(isinstance(size, int) and 0 <= size < 1 << 40 for size in shape)
    if not (isinstance(dtype, str) and sizes_are_valid):
        raise ValueError
    return Tensor(dtype, shape)
