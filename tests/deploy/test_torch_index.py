"""torch's index: its secrets, its refusals, and the room that its torch needs."""

import shutil
from types import SimpleNamespace

import pytest

from rocbuild.catalog.stack import stack_for
from rocbuild.deploy.environment import InstallOptions, check_before_compiling
from rocbuild.deploy.torch_index import for_rocm
from rocbuild.errors import UnavailableError
from rocbuild.store import Store
from rocbuild.store.urls import Secrets
from tests.deploy.standins import publish

DIGEST = "ab/cd/" + "0123456789" * 6


@pytest.mark.parametrize(
    ("index", "link", "kept"),
    [
        (
            "https://h.test/whl/rocm6.3",
            "/whl/rocm6.3/pytorch-triton-rocm/a-1%2Brocm6.3-py3-none-any.whl",
            None,
        ),
        (
            "https://h.test/repository/pypi-proxy/simple/",
            f"/repository/pypi-proxy/packages/{DIGEST}/a.whl",
            None,
        ),
        ("https://h.test/hunter2/simple", "/hunter2/a.whl", "/***/a.whl"),
        ("https://h.test/t/abc/simple", "/t/abc/a.whl", "/t/***/a.whl"),
        ("https://h.test/my-secret/simple", "/my-secret/a.whl", "/***/a.whl"),
        ("https://me:pw@h.test/simple?k=v", "/a.whl?X-Amz-Signature=1#2", "/a.whl"),
        ("https://h.test/simple", "/9f8e7d6c5b4a39281706f5e4/a.whl", "/***/a.whl"),
    ],
)
def test_a_link_keeps_only_what_is_plainly_public(index, link, kept):
    assert Secrets([index]).hidden_in(f"(https://h.test{link}).") == f"(https://h.test{kept or link})."


def test_a_mirror_follows_the_stack_to_another_rocm():
    assert for_rocm("https://h.test/rocm6.3/?k", "6.3", "7.2") == "https://h.test/rocm7.2/?k"
    assert for_rocm("https://h.test/rocm6.3/all", "6.3", "7.2") == "https://h.test/rocm6.3/all"


def test_an_index_that_refuses_or_lacks_torch_is_named_as_the_cause(cli, site, index):
    def failure(url):
        site.torch_index = url
        outcome = cli(*site.arguments("--lock-only", "--as-of", "now"))
        assert (outcome.code, "do not resolve" in outcome.err, "Wr0ng" in outcome.err) == (3, False, False)
        return outcome.err

    assert "404" in failure(f"{index.url}/Wr0ng/rocm?k=Wr0ng")
    assert "has no torch==2.9.1+rocm6.3. Its newest is 2.10.0" in failure(f"{index.url}/simple")
    index.login = "me:right"
    assert "401" in failure(f"{index.with_login('me:Wr0ng')}/rocm")


def test_a_token_in_pips_own_index_is_not_shown_either(cli, site, index, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/S3cret/simple")
    index.faults = [None, 403]
    outcome = cli(*site.arguments("--lock-only"))
    assert (outcome.code, "/***/simple" in outcome.err, "S3cret" in outcome.err) == (0, True, False)


def test_too_little_room_and_a_wrong_index_are_found_before_compiling(
    cli, site, index, tmp_path, monkeypatch
):
    def check(name):
        options = InstallOptions(site.into, torch_index=f"{index.url}/{name}")
        check_before_compiling(stack_for("2.9.0", "6.3", ["gfx906"]), options, tmp_path, Store.default())

    def leave_free(size):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))

    publish(index, "torch", "2.9.0+rocm6.3", files={"torch/big": bytes(3_000_000)}, index="rocm")
    with pytest.raises(UnavailableError, match="404"):
        check("absent")
    leave_free(7_000_000)
    check("rocm")
    leave_free(5_000_000)  # for the environment, but not for uv's cache as well
    with pytest.raises(UnavailableError, match=r"needs at least 6\.\d MB, and 5\.\d MB is free"):
        check("rocm")
    assert not site.into.exists()

    publish(index, "big", "1.0", files={"big.bin": bytes(3_000_000)})
    site.build("big")
    assert cli(*site.arguments()).code == 0
    leave_free(2_000_000)
    outcome = cli(*site.arguments())
    assert (outcome.code, "not enough room" in outcome.err, len(site.environments())) == (3, True, 1)
