"""HTTP with the user's certificates, proxy and credentials, and with bounded retries."""

import random
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Self, TypeVar

import httpx2
from unearth import PackageFinder
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from rocbuild import __version__
from rocbuild.base.progress import SILENT, Progress
from rocbuild.base.text import count
from rocbuild.errors import InputError, UnavailableError
from rocbuild.store.settings import NetworkSettings
from rocbuild.store.urls import Secrets, shown

T = TypeVar("T")

_THROTTLED = (429, 503)
_LONGEST_PAUSE = 60
_LONGEST_ASKED_PAUSE = 300
_NETWORK_FIX = "Check the network, and pip's index, proxy and cert settings."


class TransferError(UnavailableError):
    """One URL could not be read."""

    def __init__(
        self, url: str, reason: str, *, status: int = 0, passing: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(f"{shown(url)}: {reason}.", fix=_NETWORK_FIX)
        self.url = url
        self.reason = reason
        self.status = status
        self.passing = passing
        """Whether another try may succeed."""
        self.retry_after = retry_after
        """The seconds for which the server asked to be left alone."""


def default_index() -> str:
    return PackageFinder().sources[0]["url"]


class Client:
    def __init__(self, settings: NetworkSettings) -> None:
        self._settings = settings
        remote = [url for url in (*settings.indexes, *settings.find_links) if url.startswith("http")]
        self._secrets = Secrets(remote)
        proxy = settings.proxy and (settings.proxy if "://" in settings.proxy else f"http://{settings.proxy}")
        try:
            self._session = PyPIClient(
                trusted_hosts=settings.trusted_hosts,
                verify=_certificates(settings),
                proxy=proxy or None,
                mounts={"file://": None},  # no redirect may lead to a local file
                timeout=settings.timeout,
                auth=MultiDomainBasicAuth(prompting=False, index_urls=remote),
                headers={"User-Agent": f"rocbuild/{__version__}"},
            )
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise InputError("The proxy that is set is not a usable http or https URL.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    @contextmanager
    def get(self, url: str, headers: Mapping[str, str]) -> Iterator[httpx2.Response]:
        """One request. Whatever fails, in reading the body too, becomes a TransferError."""
        try:
            with self._session.stream("GET", url, headers=headers, follow_redirects=True) as response:
                if not response.is_success:
                    raise _refusal(url, response)
                yield response
        except httpx2.TimeoutException:
            reason = f"the server stalled (timed out after {self._settings.timeout:g} s)"
            raise TransferError(url, reason, passing=True) from None
        except httpx2.RemoteProtocolError as error:
            raise TransferError(url, f"the transfer was cut short ({error})", passing=True) from None
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, UnicodeError):
            raise TransferError(url, "this is not a valid http or https URL") from None
        except httpx2.RequestError as error:
            passing = "CERTIFICATE" not in str(error)
            raise TransferError(url, str(error).rstrip(".") or "connection lost", passing=passing) from None

    def retrying(self, attempt: Callable[[], T], progress: Progress = SILENT) -> T:
        tries = 1
        while True:
            try:
                return attempt()
            except TransferError as error:
                error.message = self._secrets.hidden_in(error.message)
                if not error.passing:
                    raise
                if tries > self._settings.retries:
                    reason = f"{error.reason}; gave up after {count(tries, 'attempt')}"
                    url = self._secrets.hidden(error.url)
                    raise TransferError(url, reason, status=error.status) from None
                pause = _pause(error, tries)
                progress.note(f"{error.message} Trying again in {pause:.1f} s")
            time.sleep(pause)
            tries += 1


def _pause(error: TransferError, tries: int) -> float:
    """A rate limit outlasts a dropped connection. The jitter keeps parallel jobs from returning together."""
    first, growth = (2, 4) if error.status in _THROTTLED else (0.25, 2)
    backoff: float = min(first * growth ** (tries - 1), _LONGEST_PAUSE)
    return max(backoff, error.retry_after) + random.uniform(0, backoff / 4)


def _refusal(url: str, response: httpx2.Response) -> TransferError:
    status = response.status_code
    reason = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    if status in (401, 403):
        reason += " (credentials are missing or wrong)"
    passing = (status >= 500 and status != 501) or status in (408, 429)
    retry_after = _retry_after(response.headers)
    if passing and retry_after > _LONGEST_ASKED_PAUSE:
        return TransferError(url, f"{reason}; the server asks to wait {retry_after:.0f} s", status=status)
    return TransferError(url, reason, status=status, passing=passing, retry_after=retry_after)


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date. A date is read by the server's clock, since ours may be wrong."""
    asked = headers.get("Retry-After", "")
    if asked.isdecimal():
        return float(asked)
    then, now = parsedate_tz(asked), parsedate_tz(headers.get("Date", ""))
    try:
        return mktime_tz(then) - (mktime_tz(now) if now else time.time()) if then else 0
    except (ValueError, OverflowError):
        return 0


def _certificates(settings: NetworkSettings) -> ssl.SSLContext:
    context = httpx2.create_ssl_context()
    path = Path()
    try:
        if settings.cert:
            path = Path(settings.cert).expanduser()
            if path.is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        if settings.client_cert:
            path = Path(settings.client_cert).expanduser()
            context.load_cert_chain(path)
    except OSError as error:
        raise InputError(f"Cannot load the certificate {path}: {error.strerror}.") from error
    return context
