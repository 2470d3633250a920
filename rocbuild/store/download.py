"""Downloading one file: from each mirror in turn, resuming where it broke off, and checking the hash."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from rocbuild.base.files import sha256_of
from rocbuild.base.progress import Progress
from rocbuild.errors import UnavailableError
from rocbuild.store.http import Client, TransferError
from rocbuild.store.settings import load_settings
from rocbuild.store.urls import local_path

MAX_DOWNLOAD_BYTES = 8 << 30


def download(urls: Sequence[str], sha256: str, target: Path, progress: Progress) -> None:
    failures: list[UnavailableError] = []
    with Client(load_settings()) as client:
        for url in urls:
            target.unlink(missing_ok=True)
            try:
                _transfer(client, url, target, progress)
                _check(url, target, sha256)
            except TransferError as error:
                failures.append(error)
            else:
                return
    lines = [f"Could not download {target.name}.", *(failure.message for failure in failures)]
    raise UnavailableError("\n".join(lines), fix=failures[0].fix if failures else "")


def _transfer(client: Client, url: str, target: Path, progress: Progress) -> None:
    path = local_path(url)
    if path is None:
        client.retrying(lambda: _receive(client, url, target, progress), progress)
    elif path.is_file():
        shutil.copyfile(path, target)
    else:
        raise TransferError(url, "no such file")


def _receive(client: Client, url: str, target: Path, progress: Progress) -> None:
    done = target.stat().st_size if target.exists() else 0
    # The raw bytes: a server that labels a .tar.gz as gzip-encoded must not get it unpacked on the way.
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={done}-"} if done else {})}
    with client.get(url, headers) as response:
        if not response.headers.get("Content-Range", "").startswith(f"bytes {done}-"):
            done = 0
        total = done + int(response.headers.get("Content-Length", 0))
        with target.open("ab" if done else "wb") as file:
            for chunk in response.iter_raw():
                before, done = done, done + file.write(chunk)
                if max(done, total) > MAX_DOWNLOAD_BYTES:
                    raise TransferError(url, f"larger than the limit of {MAX_DOWNLOAD_BYTES >> 30} GB")
                if done >> 20 > before >> 20 and done <= total:
                    progress.advance(done >> 20, total >> 20, f"MB of {target.name}")


def _check(url: str, target: Path, sha256: str) -> None:
    if sha256 and (found := sha256_of(target)) != sha256:
        size = target.stat().st_size
        error = TransferError(url, f"hash mismatch: its {size} bytes have SHA-256 {found}, not {sha256}")
        error.fix = "The file was damaged or replaced. Try another mirror, or correct the pinned hash."
        raise error
