"""Reading an index's pages. This imports unearth, and with it all that speaks HTTP."""

import json
import re
from collections.abc import Iterator
from urllib.parse import parse_qs, urljoin

from unearth.collector import IndexHTMLParser

from rocbuild.index.listing import IndexFile
from rocbuild.store.http import Client, TransferError, default_index
from rocbuild.store.settings import DEFAULT_INDEX, NetworkSettings
from rocbuild.store.urls import without_credentials

MAX_PAGE_BYTES = 128 << 20

_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])")
_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"


def read_page(url: str, settings: NetworkSettings) -> list[IndexFile]:
    """The page's links; none if there is no such page."""
    if url.startswith(DEFAULT_INDEX):
        url = default_index().rstrip("/") + url.removeprefix(DEFAULT_INDEX)
    with Client(settings) as client:
        try:
            return client.retrying(lambda: _read(client, url))
        except TransferError as error:
            if error.status in (404, 410):
                return []
            raise


def parse_html(page: bytes, url: str) -> Iterator[IndexFile]:
    """unearth's `parse_html_page` would lose the upload times, and a `data-yanked` that has no value."""
    parser = IndexHTMLParser()
    parser.feed(page.decode(errors="replace"))
    base = urljoin(url, parser.base_url)
    for anchor in parser.anchors:
        if href := anchor.get("href"):
            yield _file(urljoin(base, href), None, "data-yanked" in anchor, anchor.get("data-upload-time"))


def _parse_json(page: bytes, url: str) -> Iterator[IndexFile]:
    """unearth's `parse_json_response` would refuse the whole page for one odd upload time."""
    for file in json.loads(page).get("files", ()):
        if href := file.get("url"):
            sha256 = (file.get("hashes") or {}).get("sha256")
            yield _file(urljoin(url, href), sha256, bool(file.get("yanked")), file.get("upload-time"))


def _file(link: str, sha256: object, yanked: bool, uploaded: object) -> IndexFile:
    """What is no hash, or no time, counts as not given."""
    url, _, fragment = link.partition("#")
    stated = (str(each).lower() for each in (sha256, *parse_qs(fragment).get("sha256", ())))
    digest = next((each for each in stated if re.fullmatch("[0-9a-f]{64}", each)), "")
    return IndexFile(url, digest, yanked, str(uploaded) if _DATE.match(str(uploaded)) else "")


def _read(client: Client, url: str) -> list[IndexFile]:
    body = bytearray()
    with client.get(url, {"Accept": _ACCEPT}) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_PAGE_BYTES:
                raise TransferError(url, f"the page is larger than the limit of {MAX_PAGE_BYTES >> 20} MB")
    parse = _parse_json if response.headers.get("Content-Type", "").startswith(_JSON) else parse_html
    try:
        links = list(parse(bytes(body), without_credentials(str(response.url))))
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError):
        raise TransferError(url, "the answer is not a package listing") from None
    # A remote page has no business naming files on this machine.
    return [link for link in links if link.url.startswith(("http://", "https://"))]
