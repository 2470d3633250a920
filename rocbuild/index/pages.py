"""Reading an index's pages. This imports unearth, and with it all that speaks HTTP."""

from collections.abc import Iterator
from urllib.parse import urljoin

from unearth import Link
from unearth.collector import IndexHTMLParser, IndexPage, parse_json_response

from rocbuild.index.listing import IndexFile
from rocbuild.store.http import Client, TransferError, default_index
from rocbuild.store.settings import DEFAULT_INDEX, NetworkSettings
from rocbuild.store.urls import without_credentials

MAX_PAGE_BYTES = 128 << 20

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
            yield _file(
                Link(urljoin(base, href)), "data-yanked" in anchor, anchor.get("data-upload-time") or ""
            )


def _parse_json(page: bytes, url: str) -> Iterator[IndexFile]:
    for link in parse_json_response(IndexPage(Link(url), page, None, _JSON)):
        yield _file(link, bool(link.yank_reason), link.upload_time.isoformat() if link.upload_time else "")


def _file(link: Link, yanked: bool, uploaded: str) -> IndexFile:
    sha256 = (link.hash_option or {}).get("sha256", [""])[0]
    return IndexFile(link.url_without_fragment, sha256.lower(), yanked, uploaded)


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
