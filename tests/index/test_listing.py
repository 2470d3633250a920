import json
import os

import pytest
from packaging.tags import Tag

from rocbuild.errors import InputError, UnavailableError
from rocbuild.index import Index
from rocbuild.store import Store
from tests.downloads import pinned
from tests.store.support import Notes, Server, read_tree, sha256, write_tree


def listed(store, progress=None):
    return [file.filename for file in Index(store, progress or Notes()).files("My.Engine")]


def age_listings(store):
    for path in (store.home / "listings").iterdir():
        os.utime(path, (0, 0))


def test_an_html_page(store, server):
    server.publish("my-engine", "my_engine-1.10+rocm63-1-cp311-abi3-linux_x86_64.whl", b"wheel")
    server.publish("my-engine", "my-engine-1.9.tar.gz", b"sdist", attributes="data-yanked")
    for other in ("my_engine_extras-1.0.tar.gz", "my_engine-nightly.zip", "my_engine-1.0.exe"):
        server.publish("my-engine", other, b"")
    sdist, wheel = Index(store).files("My.Engine")
    assert (str(sdist.version), sdist.is_wheel, sdist.yanked) == ("1.9", False, True)
    assert (str(wheel.version), wheel.tags) == ("1.10+rocm63", {Tag("cp311", "abi3", "linux_x86_64")})
    assert (wheel.sha256, wheel.yanked) == (sha256(b"wheel"), False)
    assert Index(store).download(wheel).read_bytes() == b"wheel"


def test_a_json_page(store, server, tmp_path):
    files = [
        {"url": "../../x/my_engine-1.0%2Ba.zip", "hashes": {"sha256": "A" * 64}, "yanked": "broken"},
        {"url": (tmp_path / "my_engine-2.0.zip").as_uri(), "hashes": {}},
    ]
    server.files["/simple/my-engine/"] = json.dumps({"files": files}).encode()
    server.headers["/simple/my-engine/"] = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    (file,) = Index(store).files("my-engine")
    assert (file.filename, file.sha256, file.yanked) == ("my_engine-1.0+a.zip", "a" * 64, True)
    assert file.url == f"{server.url}/x/my_engine-1.0%2Ba.zip"
    server.files["/simple/my-engine/"] = b"[]"
    with pytest.raises(UnavailableError, match="not a package listing"):
        Index(store).files("my-engine", max_age=0)


def test_every_configured_place_is_read(store, server, tmp_path, monkeypatch):
    server.publish("my-engine", "my_engine-1.tar.gz", b"")
    server.publish("my-engine", "my_engine-2.tar.gz", b"", index="extra")
    server.files["/links.html"] = b'<base href="/files/"><a href="my_engine-3.tar.gz">'
    page = f'<a href="../../my_engine-4.zip#sha256={sha256(b"four")}">'
    files = {"a b/my-engine/index.html": page, "my_engine-4.zip": "tampered", "flat/my_engine-5.zip": "five"}
    write_tree(tmp_path, files)
    extra = f"{server.url}/extra/ {server.url}/lacks-it {(tmp_path / 'a b').as_uri()}"
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{server.url}/links.html {tmp_path}/flat {tmp_path}/absent")
    index = Index(store)
    found = index.files("my-engine")
    assert [str(file.version) for file in found] == ["1", "2", "3", "4", "5"]
    assert found[2].url == f"{server.url}/files/my_engine-3.tar.gz"
    assert index.download(found[4]).read_text() == "five"
    with pytest.raises(UnavailableError, match="hash mismatch"):
        index.download(found[3])


def test_a_local_index_gives_only_what_its_page_links_to(store, tmp_path, monkeypatch):
    write_tree(
        tmp_path, {"my-engine/index.html": '<a href="my_engine-1.zip">', "my-engine/my_engine-1.zip": ""}
    )
    monkeypatch.setenv("PIP_INDEX_URL", tmp_path.as_uri())
    assert listed(store) == ["my_engine-1.zip"]


def test_a_listing_is_kept_for_hours_and_for_ever_without_a_network(store, server):
    server.publish("my-engine", "my_engine-1.zip", b"")
    listed(store)
    server.publish("my-engine", "my_engine-2.zip", b"")
    assert listed(store) == ["my_engine-1.zip"]
    age_listings(store)
    assert listed(Store(store.root, offline=True)) == ["my_engine-1.zip"]
    assert len(server.requests) == 1
    server.faults, progress = [500, 500], Notes()
    assert listed(store, progress) == ["my_engine-1.zip"]
    assert "older listing" in progress.notes[0]
    assert listed(store) == ["my_engine-1.zip", "my_engine-2.zip"]


def test_find_asks_the_server_only_for_what_it_lacks(store, server):
    def find(version):
        return Index(store).find("my-engine", lambda file: str(file.version) == version)

    server.publish("my-engine", "my_engine-1.zip", b"")
    assert find("1")
    server.publish("my-engine", "my_engine-2.zip", b"")
    assert find("2")
    age_listings(store)
    assert find("1")
    assert len(server.requests) == 2


def test_a_damaged_listing_is_read_again(store, server):
    server.publish("my-engine", "my_engine-1.zip", b"")
    listed(store)
    next((store.home / "listings").iterdir()).write_text("[1")
    assert listed(store) == ["my_engine-1.zip"]


def test_an_index_that_is_down_matters_only_if_no_other_has_the_project(store, server, monkeypatch):
    server.faults = [500] * 4
    with Server() as other:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{other.url}/simple")
        with pytest.raises(UnavailableError, match="HTTP 500"):
            Index(store).files("unknown")
        other.publish("my-engine", "my_engine-1.zip", b"")
        progress = Notes()
        assert listed(store, progress) == ["my_engine-1.zip"]
    assert "HTTP 500" in progress.notes[0]


def test_offline_without_a_listing(store, server):
    with pytest.raises(UnavailableError, match="offline"):
        listed(Store(store.root, offline=True))
    assert server.requests == []


@pytest.mark.parametrize("place", ["url", "netrc"])
def test_credentials_reach_the_server_and_not_the_cache(store, server, place, monkeypatch, tmp_path):
    server.login = "me:s3cret"
    server.publish("my-engine", "my_engine-1.zip", b"content")
    if place == "url":
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.with_login(server.login)}/simple")
    else:
        write_tree(tmp_path, {"netrc": "machine 127.0.0.1 login me password s3cret"})
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    (file,) = Index(store).files("my-engine")
    assert Index(store).download(file).read_bytes() == b"content"
    assert "s3cret" not in f"{file}{read_tree(store.root)}"


def test_a_file_without_a_hash_is_reported_as_unchecked(store, server):
    server.publish("my-engine", "my_engine-1.zip", b"content", hashed=False)
    index = Index(store, progress := Notes())
    assert index.download(index.files("my-engine")[0]).read_bytes() == b"content"
    assert "unchecked" in progress.notes[0]


def test_a_name_cannot_leave_the_index(store):
    with pytest.raises(InputError, match="not a package name"):
        Index(store).files("../admin")


@pytest.mark.network
def test_the_users_real_index():
    digest = "0aae6ddd5348f86bf20e4f323c09e77d5ad2638d77f0d69323c5a63a40f8c143"
    assert pinned("vllm", "vllm-0.6.3.post1.tar.gz", digest).stat().st_size == 2738972


def test_what_is_no_hash_or_time_counts_as_not_given(store, server):
    files = [
        {"url": "my_engine-1.zip#sha256=None", "hashes": {"sha256": None}, "upload-time": "yesterday"},
        {
            "url": f"my_engine-2.zip#sha256={'b' * 64}",
            "hashes": {"md5": "0"},
            "upload-time": "2025-01-02T03Z",
        },
    ]
    server.files["/simple/my-engine/"] = json.dumps({"files": files}).encode()
    server.headers["/simple/my-engine/"] = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    found = [(file.sha256, file.uploaded[:10]) for file in Index(store).files("my-engine")]
    assert found == [("", ""), ("b" * 64, "2025-01-02")]
