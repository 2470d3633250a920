"""A model on the Hugging Face Hub, read with range requests."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from rocbuild.base.text import decode
from rocbuild.checkpoint.files import Folder, ModelFiles
from rocbuild.engines.vllm.rules import rules
from rocbuild.errors import InputError, UnavailableError
from rocbuild.store.http import Client, TransferError
from rocbuild.store.settings import load_settings
from rocbuild.store.urls import shown

_TRUE = ("1", "on", "yes", "true")


class Hub:
    def __init__(self, client: Client, endpoint: str, model: str, revision: str, token: str) -> None:
        self._client = client
        self._model = model
        self._base = f"{endpoint}/{model}/resolve/{quote(revision, safe='')}"
        # The client drops this header when a redirect leaves the origin.
        self._authorization = {"Authorization": f"Bearer {token}"} if token else {}

    def locate(self, name: str) -> str:
        return shown(f"{self._base}/{name}")

    def weight_files(self) -> list[str]:
        return ["model.safetensors"] if self.read("model.safetensors", 0, 1) else []

    def read(self, name: str, start: int, size: int) -> bytes | None:
        try:
            return self._client.retrying(lambda: self._read(f"{self._base}/{quote(name)}", start, size))
        except TransferError as error:
            if error.status == 416:
                return b""
            if error.status == 404 and name != "config.json":
                return None
            if error.status in (401, 403, 404):
                raise InputError(
                    f"There is no folder `{self._model}`, and the hub refuses that id: {error.message}",
                    fix="Check the name. For a gated or private model, set HF_TOKEN.",
                ) from error
            raise UnavailableError(error.message, fix="Check the network and HF_ENDPOINT.") from error

    def _read(self, url: str, start: int, size: int) -> bytes:
        wanted = {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        with self._client.get(url, wanted | self._authorization) as response:
            # A server that ignores the range sends the whole file: hang up once past the part.
            skip = 0 if response.status_code == 206 else start
            data = bytearray()
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > skip + size:
                    break
        return bytes(data[skip : skip + size])


@contextmanager
def open_hub(model: str, revision: str, environ: Mapping[str, str]) -> Iterator[ModelFiles]:
    for variable in ("HF_HUB_OFFLINE", "ROCBUILD_OFFLINE"):
        if environ.get(variable, "").lower() in _TRUE:
            yield _cached(model, revision, environ, variable)
            return
    endpoint = (environ.get("HF_ENDPOINT") or rules().hub).rstrip("/")
    # pip's certificates and proxy apply; its indexes' passwords and exemptions do not.
    settings = replace(load_settings(environ), indexes=(), find_links=(), trusted_hosts=())
    with Client(settings) as client:
        yield Hub(client, endpoint, model, revision, _token(environ))


def _cached(model: str, revision: str, environ: Mapping[str, str], offline: str) -> Folder:
    """Where the hub's client keeps what it has downloaded, and where the engines look."""
    named = environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE")
    cache = Path(os.path.expanduser(named or _home(environ) / "hub"))  # noqa: PTH111 - never raises
    repository = cache / f"models--{model.replace('/', '--')}"
    reference = repository / "refs" / revision
    commit = decode(reference.read_bytes()).strip() if reference.is_file() else revision
    if not (repository / "snapshots" / commit / "config.json").is_file():
        raise UnavailableError(
            f"`{model}` is neither a folder nor in {cache}, and {offline} forbids asking the hub.",
            fix=f"Pass the model's folder, or unset {offline}.",
        )
    return Folder(repository / "snapshots" / commit)


def _home(environ: Mapping[str, str]) -> Path:
    cache = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME") or "~", ".cache")
    return Path(environ.get("HF_HOME") or Path(cache, "huggingface"))


def _token(environ: Mapping[str, str]) -> str:
    token = environ.get("HF_TOKEN") or environ.get("HUGGING_FACE_HUB_TOKEN") or _saved_token(environ)
    if not re.fullmatch(r"[!-~]*", token.strip()):
        raise InputError("The Hugging Face token holds a space or a character that no token has.")
    return token.strip()


def _saved_token(environ: Mapping[str, str]) -> str:
    try:
        return decode(
            Path(environ.get("HF_TOKEN_PATH") or _home(environ) / "token").expanduser().read_bytes()
        )
    except (OSError, RuntimeError):
        return ""
