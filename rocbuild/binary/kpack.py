"""GPU code that was moved out of a library into `.kpack` archives beside it."""

import glob
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack

from rocbuild.binary.bundles import Bundle, CodeObject, expand_zstd, read_code_object
from rocbuild.binary.elf import FormatError, Span, mapped

MAX_INDEX_BYTES = 64 << 20
MAX_SEARCH_PATHS = 256


def read_kpacks(marker: Span, library: Path) -> list[Bundle]:
    """The bundles that a `.rocm_kpack_ref` section points to; none when no archive is found."""
    bundles: dict[str, list[CodeObject]] = defaultdict(list)
    try:
        reference = _unpack(marker)
        for archive in _archives(reference["kpack_search_paths"], library.parent):
            with mapped(archive) as data:
                for key, code in _code_objects(data, reference["kernel_name"]):
                    bundles[key].append(code)
    except (msgpack.UnpackException, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"its .kpack reference or archive is damaged ({error!r})") from error
    return [tuple(objects) for objects in bundles.values()]


def _archives(patterns: list[str], folder: Path) -> list[Path]:
    found: set[Path] = set()
    for pattern in patterns[:MAX_SEARCH_PATHS]:
        wildcard = glob.escape(pattern).replace("@GFXARCH@", "gfx*", 1)
        found.update((folder / name).resolve() for name in glob.glob(wildcard, root_dir=folder))  # noqa: PTH207
    return sorted(found)


def _code_objects(data: Span, owner: str) -> Iterator[tuple[str, CodeObject]]:
    magic, version, index_at = data.unpack("<4sIQ")
    if (magic, version) != (b"KPAK", 1):
        raise FormatError("its .kpack archive is not one of version 1")
    index = _unpack(data.part(index_at))
    compressed = index.get("compression_scheme", "none") != "none"
    if compressed:
        blobs = list(_frames(data.part(index["zstd_offset"], index["zstd_size"])))
    else:
        blobs = [data.part(blob["offset"], blob["size"]) for blob in index["blobs"]]
    for key, targets in index["toc"].items():
        # Each source file of the library has its own key: the library's name, `#` and a number.
        if key.partition("#")[0] != owner:
            continue
        for target, entry in targets.items():
            blob = blobs[entry["ordinal"]]
            code = Span.of(expand_zstd(blob, entry["original_size"])) if compressed else blob
            yield key, read_code_object(target, code)


def _frames(data: Span) -> Iterator[Span]:
    position = 4
    for _ in range(data.unpack("<I")[0]):
        (size,) = data.unpack("<I", position)
        if not size:
            raise FormatError("its .kpack archive holds an empty frame")
        yield data.part(position + 4, size)
        position += 4 + size


def _unpack(data: Span) -> Any:
    """The first MessagePack value; a section may be padded after it."""
    head = data.part(0, min(data.size, MAX_INDEX_BYTES)).read()
    unpacker = msgpack.Unpacker(max_buffer_size=max(len(head), 1))
    unpacker.feed(head)
    return unpacker.unpack()
