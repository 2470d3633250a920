"""Running uv with the network settings that the rest of rocbuild obeys. uv itself knows nothing of pip's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from rocbuild.base import process
from rocbuild.base.errors import UnavailableError
from rocbuild.store.settings import DEFAULT_INDEX, Settings

_LINES_SHOWN = 25
# These would choose another torch, another place, or links into a cache that may be cleaned.
_OVERRULED = ("UV_TORCH_BACKEND", "UV_SYSTEM_PYTHON", "UV_VENV_SEED", "UV_VENV_RELOCATABLE", "UV_PROJECT")


@dataclass(frozen=True)
class Uv:
    settings: Settings
    cwd: Path
    """uv obeys any project that it finds itself in."""
    offline: bool = False

    def run(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> process.Result:
        options = ["--color", "never", "--no-python-downloads", *(["--offline"] if self.offline else [])]
        command = [find_uv_bin(), *options, *arguments]
        return process.run(command, env={**variables(self.settings), **(env or {})}, cwd=self.cwd)


def variables(settings: Settings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Variables and not options, which any user of the machine could read, passwords and all.

    What the user has told uv directly wins, and what pip was not told is left to uv's own files.
    """
    main, *extra = settings.indexes or ("",)
    proxy = settings.proxy and (settings.proxy if "://" in settings.proxy else f"http://{settings.proxy}")
    named = environ.get("UV_INDEX", "")
    extra = [index for index in extra if index not in named]
    links = [link if "://" in link else Path(link).expanduser().absolute() for link in settings.find_links]
    links = [link for link in links if isinstance(link, str) or link.exists()]  # pip skips those
    defaults = {
        "UV_DEFAULT_INDEX": "" if main == DEFAULT_INDEX else main,
        # pip takes the best release on any index, and uv by default only looks at the first with the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra and "UV_EXTRA_INDEX_URL" not in environ else "",
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_HTTP_RETRIES": str(settings.retries),
        "SSL_CLIENT_CERT": settings.client_cert,
    }
    merged = {
        "UV_EXTRA_INDEX_URL": " ".join(extra),
        "UV_FIND_LINKS": ",".join(link if isinstance(link, str) else link.as_uri() for link in links),
        "SSL_CERT_DIR" if Path(settings.cert).is_dir() else "SSL_CERT_FILE": settings.cert,
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy),
    }
    kept = {name: value for name, value in environ.items() if name not in _OVERRULED}
    return {**_filled(defaults), **kept, **_filled(merged)}


def index_options(settings: Settings) -> list[str]:
    """pip's `no-index`, for which uv has no variable."""
    return [] if settings.indexes else ["--no-index"]


def failure(what: str, result: process.Result, fix: str = "") -> UnavailableError:
    said = [line for line in result.output.splitlines() if line.strip() and not line.startswith("warning:")]
    return UnavailableError("\n".join([f"{what}:", *said[-_LINES_SHOWN:]]), fix=fix)


def _filled(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}
