import gzip
import random
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from unittest import mock

import pytest

from rocbuild.errors import InputError, UnavailableError
from rocbuild.store import Store
from rocbuild.store.pruning import entries
from tests.store.support import Notes, Server, sha256

DATA = random.Random(0).randbytes(200_000)
HASH = sha256(DATA)


@pytest.fixture
def url(server):
    server.files["/f.bin"] = DATA
    return f"{server.url}/f.bin"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Noted, and not waited for."""
    noted = []
    monkeypatch.setattr("rocbuild.store.http.time", mock.Mock(sleep=noted.append, time=time.time))
    return noted


def failure(store, *urls):
    with pytest.raises(UnavailableError) as caught:
        store.download(urls, HASH, "f.bin")
    assert entries(store) == []
    return caught.value.message


def test_a_file_is_downloaded_once_among_all_comers_and_then_works_offline(store, server, url):
    with ThreadPoolExecutor() as pool:
        (path,) = set(pool.map(lambda _: store.download([url], HASH, "f.bin"), range(4)))
    assert path.read_bytes() == DATA
    assert Store(store.root, offline=True).download([url], HASH.upper(), "f.bin") == path
    assert len(server.requests) == 1


def test_offline_sends_no_request_but_reads_a_local_mirror(store, server, url, tmp_path):
    offline = Store(store.root, offline=True)
    assert failure(offline, url) == "f.bin is not in the cache, and rocbuild is offline."
    (tmp_path / "a b").write_bytes(DATA)
    assert offline.download([url, (tmp_path / "a b").as_uri()], HASH, "f.bin").read_bytes() == DATA
    assert server.requests == []


@pytest.mark.parametrize("fault", [500, 503, 429, "cut", "stall"])
def test_a_passing_fault_is_retried(store, server, url, fault, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    server.faults = [fault]
    assert store.download([url], HASH, "f.bin").read_bytes() == DATA


@pytest.mark.parametrize(
    ("status", "least"), [(429, [2, 8, 32, 60]), (503, [2, 8, 32, 60]), (502, [0.25, 0.5, 1, 2])]
)
def test_pauses_grow_and_are_longest_for_a_rate_limit(store, server, url, pauses, status, least, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "4")
    server.faults, progress = [status] * 4, Notes()
    store.download([url], HASH, "f.bin", progress)
    assert all(low < pause <= 1.25 * low for pause, low in zip(pauses, least, strict=True))
    assert sum(f"HTTP {status}" in note and "Trying again in" in note for note in progress.notes) == 4


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("120", 120),
        (lambda: formatdate(time.time() + 90, usegmt=True), 90),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 2),
        *((unusable, 2) for unusable in ("0", "-5", "soon", "nan", "1 Jan 99999 00:00:00 GMT")),
    ],
)
def test_retry_after_is_honoured(store, server, url, pauses, asked, seconds):
    server.faults, server.fault_headers = [429], {"Retry-After": asked() if callable(asked) else asked}
    store.download([url], HASH, "f.bin")
    assert pauses == [pytest.approx(seconds, abs=1.5 if callable(asked) else 0.5)]


def test_a_server_that_asks_for_an_hour_is_left_for_the_next_mirror(store, server, url, pauses):
    server.faults, server.fault_headers = [503, 503], {"Retry-After": "3600"}
    assert "the server asks to wait 3600 s" in failure(store, url)
    assert store.download([url, f"{url}?mirror"], HASH, "f.bin").read_bytes() == DATA
    assert pauses == []


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_transfer_resumes_where_the_server_allows(store, server, url, ranges):
    server.faults, server.ranges = ["cut"], ranges
    assert store.download([url], HASH, "f.bin").read_bytes() == DATA
    assert [request[1] for request in server.requests] == [None, "bytes=100000-"]


@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [(500, "HTTP 500", 2), ("cut", "cut short", 2), ("stall", "stalled", 2), (404, "HTTP 404", 1)],
)
def test_a_lasting_fault_ends_with_its_cause(store, server, url, fault, cause, attempts, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    server.faults = [fault] * 10
    message = failure(store, url)
    assert cause in message
    assert url in message
    assert len(server.requests) == attempts


@pytest.mark.parametrize("served", [DATA[:-1], b"x" + DATA[1:]], ids=["truncated", "tampered"])
def test_wrong_content_is_refused_and_the_next_mirror_is_tried(store, server, url, served):
    server.files["/bad"] = served
    assert f"SHA-256 {sha256(served)}, not {HASH}" in failure(store, f"{server.url}/bad")
    mirrors = [f"{server.url}/gone", f"{server.url}/bad", url]
    assert store.download(mirrors, HASH, "f.bin").read_bytes() == DATA


def test_a_file_damaged_in_the_cache_is_downloaded_again(store, url):
    store.download([url], HASH, "f.bin").write_bytes(b"rot")
    assert store.download([url], HASH, "f.bin").read_bytes() == DATA


def test_an_archive_labelled_as_gzip_encoded_arrives_as_it_is(store, server):
    server.files["/a.tar.gz"] = packed = gzip.compress(DATA)
    server.headers["/a.tar.gz"] = {"Content-Encoding": "gzip"}
    assert store.download([f"{server.url}/a.tar.gz"], sha256(packed), "a.tar.gz").read_bytes() == packed


def test_a_download_past_the_limit_is_refused(store, url, monkeypatch):
    monkeypatch.setattr("rocbuild.store.download.MAX_DOWNLOAD_BYTES", 1000)
    assert "larger than the limit" in failure(store, url)


def test_credentials_are_sent_and_never_shown(store, server, url):
    server.login = "me:s3@cret"
    message = failure(store, f"{server.with_login('me:wr0ng')}/f.bin?X-Sig=t0ken")
    assert message.endswith(f"{url}: HTTP 401 Unauthorized (credentials are missing or wrong).")
    assert store.download([f"{server.with_login('me:s3%40cret')}/f.bin"], HASH, "f.bin").exists()


def test_credentials_do_not_follow_a_redirect_to_another_server(store, server, url):
    with Server() as front:
        front.files["/f"], front.headers["/f"], front.login = b"", {"Location": url}, "me:pw"
        store.download([f"{front.with_login('me:pw')}/f"], HASH, "f.bin")
    assert server.requests == [("/f.bin", None, None)]


def test_a_redirect_cannot_lead_to_a_local_file(store, server, url, tmp_path):
    (tmp_path / "f").write_bytes(DATA)
    server.headers["/f.bin"] = {"Location": (tmp_path / "f").as_uri()}
    assert "not a valid http" in failure(store, url)


@pytest.mark.parametrize("setting", ["PIP_CERT", "PIP_TRUSTED_HOST"])
def test_a_private_certificate_needs_pips_cert_or_trusted_host(store, setting, tmp_path, monkeypatch):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with Server(context) as server:
        server.files["/f"] = DATA
        assert "CERTIFICATE_VERIFY_FAILED" in failure(store, f"{server.url}/f")
        monkeypatch.setenv(setting, str(cert) if setting == "PIP_CERT" else "127.0.0.1")
        assert store.download([f"{server.url}/f"], HASH, "f.bin").read_bytes() == DATA


def test_pips_proxy_is_used(store, server, url, monkeypatch):
    with Server() as proxy:
        proxy.files[url] = DATA
        monkeypatch.setenv("PIP_PROXY", proxy.url)
        assert store.download([url], HASH, "f.bin").read_bytes() == DATA
    assert server.requests == []


@pytest.mark.parametrize(("digest", "name"), [("abc", "f.bin"), (HASH, "../f.bin"), (HASH, "..")])
def test_a_bad_hash_or_name_is_refused(store, server, url, digest, name):
    with pytest.raises(InputError):
        store.download([url], digest, name)
    assert server.requests == []
