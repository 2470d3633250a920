"""Whatever a script uses outside the cache, and however, is among the build's inputs."""

import sys

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.driver.step_cache import run_or_replay
from rocbuild.driver.tracing import find_strace
from rocbuild.driver.workspace import Workspace
from rocbuild.store import Store
from tests.store.support import Server, read_tree, write_tree
from tests.toolchains import STORE

pytestmark = pytest.mark.network


@pytest.fixture
def outside(tmp_path):
    folder = write_tree(tmp_path / 'a <"naïve"> folder', {"file": "1", "sub/one": "", "other/one": ""})
    (folder / "link").symlink_to("sub")
    (folder / "tool").write_text("#!/bin/sh\n")
    (folder / "tool").chmod(0o755)
    return folder


@pytest.fixture
def fresh(tmp_path, outside):
    def make(files=()):
        store = Store(tmp_path / "cache")
        env = {"PATH": "/usr/bin:/bin", "O": str(outside)}
        made = Workspace(store.path("builds", "one"), store, env, SILENT)
        made.root.mkdir(parents=True, exist_ok=True)
        made.log.touch()
        made.clear(watch=False)
        made.strace = find_strace(STORE, SILENT)
        write_tree(made.source, dict(files))
        return made

    return make


USES = {
    "read": ('cat "$O/file"', 'echo 2 > "$O/file"'),
    "read with an empty environment": ('env -i /bin/cat "$O/file"', 'echo 2 > "$O/file"'),
    "read from its folder": ('cd "$O" && cat file', 'echo 2 > "$O/file"'),
    "run from its folder": ('cd "$O" && ./tool', 'echo >> "$O/tool"'),
    "read through a link of the build's": ('ln -s "$O" mine && cat mine/file', 'echo 2 > "$O/file"'),
    "missed": ('test ! -e "$O/new"', 'touch "$O/new"'),
    "listed": ('ls "$O/sub"', 'touch "$O/sub/two"'),
    "swapped": ('cat "$O/sub/one"', 'cd "$O" && mv sub old && mv other sub'),
    "repointed": ('cat "$O/link/one"', 'ln -sfn other "$O/link"'),
}


@pytest.mark.parametrize(("script", "change"), USES.values(), ids=USES)
def test_a_change_to_what_was_used_is_noticed(fresh, script, change):
    workspace = fresh()
    assert workspace.run("/bin/sh", "-c", script).ok
    observed = workspace.inputs.observed()
    assert observed.still_hold()
    assert workspace.run("/bin/sh", "-c", change).ok
    assert not observed.still_hold()
    assert workspace.inputs.observed() is None  # had it come during the build


def test_a_download_leaves_the_inputs_unknown(fresh):
    workspace = fresh()
    with Server() as server:
        script = f"import socket; socket.create_connection(('127.0.0.1', {server.server_port}))"
        assert workspace.run(sys.executable, "-IBc", script).ok
    assert workspace.inputs.observed() is None


def test_a_step_is_replayed_until_something_that_it_used_changes(fresh, outside):
    script = (
        'echo ran kernel/*; test -f kernel -a -f a.py; (cat used "$O/file"; ls data) > ../tmp/out; mv old new'
    )
    files = {"a.py": "", "kernel": "1", "used": "1", "old": "", "data/a": ""}

    def run(**changed):
        workspace = fresh(files | changed)
        output, command = workspace.root / "tmp", ("/bin/sh", "-c", script)
        ran = run_or_replay(workspace, "step", command, workspace.source, output).output != ""
        assert {"old", "new"} & read_tree(workspace.source).keys() == {"new"}
        return ran, (output / "out").read_text(), workspace.inputs.observed()

    assert run()[:2] == (True, "11a\n")
    ran, text, observed = run(kernel="edited")
    assert (ran, text) == (False, "11a\n")
    assert run(**{"a.py": "as if its bytecode had been read"})[0]
    assert run(used="2")[:2] == (True, "21a\n")
    assert run(used="2", **{"data/b": ""})[:2] == (True, "21a\nb\n")
    (outside / "file").write_text("3")
    assert run(used="2", **{"data/b": ""})[:2] == (True, "23a\nb\n")
    assert not observed.still_hold()
