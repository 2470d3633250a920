"""Reading parts of a remote wheel with HTTP range requests."""

import io
import re
import zipfile
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rocbuild.store.http import Client

BLOCK = 1 << 20
"""The least that one request asks for, and the widest gap that is cheaper to read than to skip."""


class RangeFile(io.RawIOBase):
    """A remote file that fetches, and keeps, the blocks that are read."""

    def __init__(self, client: "Client", url: str, size: int) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._position = 0
        self._blocks: dict[int, bytes] = {}

    @classmethod
    def connect(cls, client: "Client", url: str) -> "RangeFile | None":
        """None when the server does not do ranges."""
        from rocbuild.store.http import TransferError

        def probe() -> str:
            with client.get(url, _headers(0, 1)) as response:
                return response.headers.get("Content-Range", "") if response.status_code == 206 else ""

        try:
            match = re.fullmatch(r"bytes 0-0/(\d+)", client.retrying(probe))
        except TransferError as error:
            if error.status not in (400, 405, 416, 501):
                raise
            return None
        return cls(client, url, int(match[1])) if match else None

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = end = self._size if size < 0 else min(start + size, self._size)
        return b"".join(self._blocks[at][max(start - at, 0) : end - at] for at in self.load(start, end))

    def load(self, start: int, end: int) -> range:
        """Fetch what is missing of a span, a run of blocks to a request. Returns where its blocks start."""
        places = range(start - start % BLOCK, end, BLOCK)
        for is_loaded, run in groupby(places, self._blocks.__contains__):
            if not is_loaded:
                missing = list(run)
                data = self._fetch(missing[0], min(missing[-1] + BLOCK, self._size))
                self._blocks |= {at: data[at - missing[0] : at - missing[0] + BLOCK] for at in missing}
        return places

    def _fetch(self, start: int, end: int) -> bytes:
        from rocbuild.store.http import TransferError

        def attempt() -> bytes:
            with self._client.get(self._url, _headers(start, end)) as response:
                if response.headers.get("Content-Range") == f"bytes {start}-{end - 1}/{self._size}":
                    data = response.read()
                    if len(data) == end - start:
                        return data
            raise TransferError(self._url, "the server sent the wrong range", passing=True)

        return self._client.retrying(attempt)


class Wheel(zipfile.ZipFile):
    """A wheel on disk or on a server."""

    def prefetch(self, names: Iterable[str]) -> None:
        """Fetch these members ahead of reading them, in as few requests as their places allow."""
        if not isinstance(self.fp, RangeFile):
            return
        ends = dict(pairwise([*sorted(info.header_offset for info in self.infolist()), self.start_dir]))
        spans: list[list[int]] = []
        for start in sorted(self.getinfo(name).header_offset for name in names):
            if spans and start - spans[-1][1] <= BLOCK:
                spans[-1][1] = ends[start]
            else:
                spans.append([start, ends[start]])
        for start, end in spans:
            self.fp.load(start, end)


def _headers(start: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
