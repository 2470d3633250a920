import io
import random
import zipfile

import pytest

from rocbuild.errors import UnavailableError
from rocbuild.index import Index
from rocbuild.store import Store

NAME = "big-1-py3-none-any.whl"
noise = random.Random(0).randbytes
HEADERS = {f"include/{group}{number}.h": noise(9000) for group in "ab" for number in range(150)}


@pytest.fixture(scope="module")
def content():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, (name, data) in enumerate(HEADERS.items(), 1):
            archive.writestr(name, data)
            archive.writestr(f"python/{number}.py", "between two headers")
            if number % 150 == 0:
                archive.writestr(f"lib/{number}.so", bytes(10 << 20))
    return buffer.getvalue()


@pytest.fixture
def file(store, server, content):
    server.publish("big", NAME, content)
    (file,) = Index(store).files("big")
    server.requests.clear()
    return file


def read_headers(store, file, prefetch=True):
    with Index(store).open_wheel(file) as wheel:
        if prefetch:
            wheel.prefetch(reversed(HEADERS))
        return {name: wheel.read(name) for name in HEADERS}


@pytest.mark.parametrize(("prefetch", "requests", "megabytes"), [(True, 4, 5), (False, 6, 6)])
def test_members_come_in_few_requests(store, server, file, prefetch, requests, megabytes):
    assert read_headers(store, file, prefetch) == HEADERS
    assert len(server.requests) == requests
    assert server.sent < megabytes << 20


def test_a_failed_range_is_retried(store, server, file):
    server.faults = [None, 500, None, "cut"]
    assert read_headers(store, file) == HEADERS


@pytest.mark.parametrize("refusal", [[], [501]], ids=["ignored", "refused"])
def test_without_ranges_the_whole_wheel_is_downloaded_once(store, server, file, refusal):
    server.ranges, server.faults = False, refusal
    assert read_headers(store, file) == read_headers(Store(store.root, offline=True), file) == HEADERS
    assert read_headers(store, file) == HEADERS
    assert len(server.requests) == 2


@pytest.mark.parametrize(("ranges", "cause"), [(True, "Bad CRC-32"), (False, "hash mismatch")])
def test_changed_bytes_are_caught(store, server, file, content, ranges, cause):
    server.ranges = ranges
    server.files[f"/files/{NAME}"] = content[:1000] + bytes(8) + content[1008:]
    with pytest.raises(UnavailableError, match=cause):
        read_headers(store, file)


def test_a_wheel_replaced_in_mid_read_is_caught(store, server, file, content):
    with Index(store).open_wheel(file) as wheel:
        server.files[f"/files/{NAME}"] = content + b"more"
        with pytest.raises(UnavailableError, match="wrong range"):
            wheel.prefetch(HEADERS)
