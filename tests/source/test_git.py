import pytest

from rocbuild.catalog.profile import SourceSettings
from rocbuild.errors import InputError, UnavailableError
from rocbuild.source import fetch_source
from rocbuild.source.version import from_tag
from rocbuild.store import Store
from tests.store.support import commit, git, read_tree, write_tree


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "my engine"
    commit(folder, {"file": "released", ".gitignore": "*.hip\n*.log\nmodels/\n"})
    git(folder, "tag", "-am", "Release", "v1.0.0")
    commit(folder, {"file": "later"})
    return folder


@pytest.fixture
def fetch(store):
    def run(source, store=store, **options):
        return fetch_source(SourceSettings(), source=str(source), store=store, **options)

    return run


@pytest.fixture
def serve(server, repository):
    """Publish the repository over git's plain HTTP protocol."""

    def run():
        git(repository, "update-server-info")
        server.files |= {f"/engine.git/{name}": data for name, data in read_tree(repository / ".git").items()}
        return f"{server.url}/engine.git"

    return run


@pytest.mark.parametrize(
    ("options", "content", "version"),
    [
        ({}, "later", "1.0.1.dev1"),
        ({"ref": "main"}, "later", "1.0.1.dev1"),
        ({"ref": "v1.0.0"}, "released", "1.0.0"),
        ({"version": "1.0.0"}, "released", "1.0.0"),
        ({"ref": "main", "version": "7"}, "later", "7"),
    ],
)
def test_refs(fetch, repository, options, content, version):
    source = fetch(f"git+{repository.as_uri()}", **options)
    assert (source.kind, source.version, (source.root / "file").read_text()) == ("git", version, content)
    assert source.digest == git(repository, "rev-parse", "HEAD" if content == "later" else "HEAD~")
    assert not (source.root / ".git").exists()


def test_a_commit_in_full_abbreviated_or_on_no_branch(fetch, repository):
    first = git(repository, "rev-parse", "HEAD~")
    assert fetch(repository, ref=first).digest == fetch(repository, ref=first[:8]).digest == first
    git(repository, "checkout", "-q", "--detach")
    proposed = commit(repository, {"file": "proposed"})
    git(repository, "update-ref", "refs/pull/7/head", proposed)
    git(repository, "checkout", "-q", "main")
    assert fetch(repository, ref="pull/7/head").digest == proposed


def test_a_ref_alone_takes_the_profiles_repository(store, repository):
    settings = SourceSettings(package="demo", version="9", git=repository.as_uri())
    assert fetch_source(settings, ref="v1.0.0", store=store).version == "1.0.0"
    with pytest.raises(InputError, match="does not name a git repository"):
        fetch_source(SourceSettings(package="demo"), ref="main", store=store)


def test_submodules_come_along_and_links_to_the_outside_do_not(fetch, repository, tmp_path):
    commit(tmp_path / "library", {"lib.h": "header"})
    git(repository, "submodule", "-q", "add", "../library", "third_party/library")
    (repository / "secret").symlink_to(write_tree(tmp_path, {"secret": "mine"}) / "secret")
    (repository / "alias").symlink_to("file")
    commit(repository, {})
    files = fetch(repository, ref="main").files()
    assert files == (".gitignore", ".gitmodules", "alias", "file", "third_party/library/lib.h")


def test_a_dirty_checkout_is_built_as_it_is_and_never_written(fetch, repository):
    clean = fetch(repository)
    write_tree(repository, {"run.log": "", "models/weights.py": ""})
    assert fetch(repository) == clean
    write_tree(repository, {"file": "edited", "new.py": "", "kernels/by_hand.hip": ""})
    before = read_tree(repository)
    dirty = fetch(repository)
    assert (dirty.kind, dirty.version) == ("tree", "1.0.1.dev1")
    assert dirty.files() == (".gitignore", "file", "kernels/by_hand.hip", "new.py")
    assert dirty.digest != clean.digest
    assert read_tree(repository) == before


def test_a_folder_inside_a_repository_does_not_take_its_tags(fetch, repository, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(repository / ".git"))
    assert fetch(write_tree(repository / "models", {"x/_version.py": "__version__ = '3'"})).version == "3"


def test_a_branch_or_tag_is_followed_and_offline_needs_no_server(fetch, store, server, serve, repository):
    url, offline = serve(), Store(store.root, offline=True)
    tagged, old = fetch(url, ref="v1.0.0"), fetch(url, ref="main")
    new = commit(repository, {"file": "newest"})
    serve()
    server.requests.clear()
    assert (fetch(url, offline, ref="v1.0.0"), fetch(url, offline, ref="main")) == (tagged, old)
    for unknown in ("other", new):
        with pytest.raises(UnavailableError, match="offline"):
            fetch(url, offline, ref=unknown)
    assert server.requests == []
    assert fetch(url, ref="main").digest == new
    git(repository, "tag", "--force", "v1.0.0")
    assert fetch(serve(), ref="v1.0.0").digest == new


def test_a_tag_that_is_added_later_gives_the_version(fetch, repository):
    assert fetch(repository, ref="main").version == "1.0.1.dev1"
    git(repository, "tag", "v2.0.0")
    assert fetch(repository, ref="main").version == "2.0.0"


@pytest.mark.parametrize("ref", [None, "main"])
def test_what_is_committed_is_source_whatever_it_looks_like(fetch, repository, ref):
    banner = "// !!! This is a file automatically generated by hipify!!!\n"
    committed = {
        "setup.py": "",
        "a.h": "",
        "a_hip.h": banner + "edited",
        "dist/x.py": "",
        "env/pyvenv.cfg": "",
    }
    commit(repository, committed)
    write_tree(repository, {"dist/index.html": "", "env/lib.py": "", "of_another_branch.hip": banner})
    assert set(fetch(repository, ref=ref).files()) == {".gitignore", "file", *committed}


def test_credentials_reach_the_server_only(fetch, store, server, serve):
    serve()
    server.login = "me:s3cret"
    with pytest.raises(UnavailableError, match="Authentication failed") as caught:
        fetch(f"{server.with_login('me:wr0ng')}/engine.git")
    assert "wr0ng" not in caught.value.message
    assert fetch(f"{server.with_login(server.login)}/engine.git").location == f"{server.url}/engine.git"
    assert "s3cret" not in str(read_tree(store.root))


def test_a_stalled_server_ends_the_fetch(fetch, server, serve, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    server.faults = ["stall"]
    with pytest.raises(UnavailableError, match="too slow"):
        fetch(serve())


@pytest.mark.parametrize("ref", ["absent", "abcdef123", "a" * 40])
def test_an_unknown_ref_is_named(fetch, repository, ref):
    with pytest.raises(UnavailableError, match=f"has no branch.* {ref}"):
        fetch(repository, ref=ref)


@pytest.mark.parametrize(
    ("source", "ref"),
    [
        ("{repository}", "--upload-pack=touch"),
        ("{repository}", "-b"),
        ("{repository}", "main:other"),
        ("{repository}", ""),
        ("--upload-pack=touch ran", "main"),
        ("ssh://-oProxyCommand=touch/x", "main"),
        ("ext::touch ran", "main"),
        ("{server}/engine.git#main", None),
    ],
)
def test_what_git_could_take_for_an_option_never_reaches_it(
    fetch, repository, server, source, ref, monkeypatch
):
    monkeypatch.setattr("rocbuild.base.process.run", lambda command, **_: pytest.fail(f"ran {command}"))
    with pytest.raises(InputError):
        fetch(source.format(repository=repository, server=server.url), ref=ref)


def test_versions_after_a_tag():
    tags = ("v0.10.0", "0.6.3.post1", "v1.0rc1", "v2.dev0", "nightly")
    assert [from_tag(tag, 5) for tag in tags] == [
        "0.10.1.dev5",
        "0.6.3.post2.dev5",
        "1.0rc2.dev5",
        "2.dev5",
        None,
    ]
