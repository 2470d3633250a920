"""One commit of a git repository, with its submodules, as a plain folder in the cache."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rocbuild.base.errors import InputError, UnavailableError
from rocbuild.base.progress import Progress
from rocbuild.source.git_command import Remote
from rocbuild.source.model import Source
from rocbuild.source.version import detect_version, from_tag, undetected
from rocbuild.store import Store, remove
from rocbuild.store.archive import leads_outside
from rocbuild.store.cache import offline_error
from rocbuild.store.urls import shown

_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")


def fetch_git(url: str, ref: str | None, version: str | None, store: Store, progress: Progress) -> Source:
    """Without a ref, the tag of `version`, or else the default branch."""
    if ref is not None and not re.fullmatch(r"[^-\s~^:?*\[\\\0][^\s~^:?*\[\\\0]*", ref):
        raise InputError(f"--ref {ref!r} is not the name of a branch, tag or commit.")
    remote = Remote(url)
    names = [ref] if ref else [f"v{version}", version] if version else ["HEAD"]
    commit, tag = _resolve(remote, names, store)

    def fill(folder: Path) -> None:
        if store.offline and not remote.is_local:
            raise offline_error(f"{names[0]} of {shown(remote.url)}")
        with progress.stage(f"Cloning {names[0]} of {shown(remote.url)}"):
            _check_out(remote, commit, folder)

    entry = store.ensure("sources", f"git-{_key(remote.url)}-{commit}", fill, progress)
    facts = json.loads((entry / "commit.json").read_bytes())
    version = version or from_tag(tag) or facts["version"]
    if not version:
        raise undetected(shown(remote.url))
    return Source(entry / "tree", "git", remote.url, version, facts["commit"])


def _resolve(remote: Remote, names: Sequence[str], store: Store) -> tuple[str, str]:
    """The commit, perhaps abbreviated, and the tag that named it if one did."""
    if _COMMIT.fullmatch(names[0]) and len(names[0]) >= 40:
        return names[0].lower(), ""
    entry = f"ref-{_key(remote.url, *names)}.json"
    commit = tag = ""
    with suppress(OSError, ValueError, TypeError):
        commit, tag = json.loads(store.read("listings", entry))
    if not remote.is_local:
        if commit and (tag or commit == names[0] or store.offline):  # only a branch moves
            store.mark_used("listings", entry)
            return commit, tag
        if store.offline:
            raise offline_error(f"{names[0]} of {shown(remote.url)}")
    commit, tag = _look_up(remote, names)
    store.write("listings", entry, json.dumps([commit, tag]).encode())
    return commit, tag


def _look_up(remote: Remote, names: Sequence[str]) -> tuple[str, str]:
    patterns = [pattern for name in names for pattern in (name, f"{name}^{{}}")]
    lines = remote.git("ls-remote", "--", remote.url, *patterns).splitlines()
    commits = {ref: commit for commit, _, ref in (line.partition("\t") for line in lines)}
    for name in names:
        for ref in (name, f"refs/{name}", f"refs/tags/{name}", f"refs/heads/{name}"):
            if ref in commits:
                tag = ref.removeprefix("refs/tags/") if ref.startswith("refs/tags/") else ""
                return commits.get(f"{ref}^{{}}", commits[ref]), tag
    if _COMMIT.fullmatch(names[0]):
        return names[0], ""
    raise UnavailableError(f"{shown(remote.url)} has no branch or tag {' or '.join(names)}.")


def _check_out(remote: Remote, commit: str, folder: Path) -> None:
    tree = folder.resolve() / "tree"
    # History without file contents: enough to count the commits since the last tag.
    remote.git("clone", "-q", "--no-checkout", "--filter=blob:none", "-o", "origin", "--", remote.url, tree)
    with suppress(UnavailableError):  # needed only for a commit on no branch, such as a pull request's
        remote.git("fetch", "-q", "origin", commit, cwd=tree)
    try:
        commit = remote.git("rev-parse", "--verify", f"{commit}^{{commit}}", cwd=tree)
    except UnavailableError as error:
        raise UnavailableError(f"{shown(remote.url)} has no branch, tag or commit {commit}.") from error
    remote.git("checkout", "-q", "--detach", commit, cwd=tree)
    if (tree / ".gitmodules").exists():
        remote.git("submodule", "update", "-q", "--init", "--recursive", cwd=tree)
    for path in list(tree.rglob("*")):
        if path.is_symlink() and leads_outside(path, tree):
            path.unlink()  # it would put a file of this machine into the wheel
    (folder / "commit.json").write_text(json.dumps({"commit": commit, "version": detect_version(tree)}))
    for path in list(tree.rglob(".git")):
        remove(path)


def _key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
