"""Running uv with the network settings that the rest of rocbuild obeys. uv itself knows nothing of pip's."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from uv import find_uv_bin

from rocbuild.base import process
from rocbuild.errors import UnavailableError
from rocbuild.store.settings import DEFAULT_INDEX, NetworkSettings
from rocbuild.store.urls import Secrets, local_path

NO_SOLUTION = "No solution found"
"""How uv says that the requirements conflict, or that no release meets them."""
_LINES_SHOWN = 25
# These would choose another torch, another Python or another kind of environment.
_OVERRULED = ("UV_TORCH_BACKEND", "UV_SYSTEM_PYTHON", "UV_VENV_SEED", "UV_VENV_RELOCATABLE", "UV_PROJECT")


@dataclass(frozen=True)
class Uv:
    settings: NetworkSettings
    cwd: Path
    """uv obeys any project that it finds itself in."""
    offline: bool = False
    torch_index: str = field(default="", repr=False)

    @property
    def secrets(self) -> Secrets:
        return Secrets((self.torch_index, *self.settings.indexes, *self.settings.find_links))

    def run(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> process.Result:
        options = ["--color", "never", "--no-python-downloads", *(["--offline"] if self.offline else [])]
        command = [find_uv_bin(), *options, *arguments]
        result = process.run(command, env={**variables(self.settings), **(env or {})}, cwd=self.cwd)
        return replace(result, output=self.secrets.hidden_in(result.output))


def variables(settings: NetworkSettings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Variables and not options, which any user of the machine could read, passwords and all.

    What pip was not told is left to uv's own files. An index that uv was given keeps its name.
    """
    # uv has no variable for pip's `no-index`. A folder that holds no packages does the same.
    main, *extra = settings.indexes or (Path(__file__).parent.as_uri(),)
    extra = [index for index in extra if index not in environ.get("UV_INDEX", "")]
    proxy = settings.proxy and (settings.proxy if "://" in settings.proxy else f"http://{settings.proxy}")
    defaults = {
        # pip takes the best release on any index, and uv by default only looks at the first with the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra and "UV_EXTRA_INDEX_URL" not in environ else "",
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_HTTP_RETRIES": str(settings.retries),
        "UV_KEYRING_PROVIDER": "subprocess" if shutil.which("keyring", path=environ.get("PATH")) else "",
    }
    is_known = main == DEFAULT_INDEX or main in environ.get("UV_DEFAULT_INDEX", "")
    chosen = {
        "UV_LINK_MODE": "copy",  # An edit to a linked file would reach the cache and every environment.
        "UV_NO_WRAP": "1",  # A URL that is cut in two could not be hidden.
        "UV_DEFAULT_INDEX": "" if is_known else main,
        "UV_EXTRA_INDEX_URL": " ".join(extra),
        "UV_FIND_LINKS": ",".join(_reachable(settings.find_links)),
        "SSL_CERT_DIR" if Path(settings.cert).is_dir() else "SSL_CERT_FILE": settings.cert,
        "SSL_CLIENT_CERT": settings.client_cert,
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy),
    }
    kept = {name: value for name, value in environ.items() if name not in _OVERRULED}
    return {**_filled(defaults), **kept, **_filled(chosen)}


def failure(what: str, result: process.Result, fix: str = "") -> UnavailableError:
    said = [line for line in result.output.splitlines() if line.strip() and not line.startswith("warning:")]
    return UnavailableError("\n".join([f"{what}:", *said[-_LINES_SHOWN:]]), fix=fix)


def _filled(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}


def _reachable(links: Iterable[str]) -> Iterator[str]:
    """pip skips a folder that is not there, and uv would stop."""
    for link in links:
        if (path := local_path(link)) is None or path.exists():
            yield path.absolute().as_uri() if path else link
