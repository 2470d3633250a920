"""Completion in real shells, set up as the docs say."""

import os
import pty
import subprocess
import sysconfig
from contextlib import suppress

import pytest

from rocbuild.base.progress import SILENT
from rocbuild.catalog.pins import Package
from rocbuild.toolchain import packages
from tests.downloads import STORE

SHELLS = {
    "zsh-5.9-h30626fc_2": "92a4f7fde79a7645e92a02611748b48c94783e23b6dffec9e66d5be51bfccded",
    "fish-4.6.0-h5f5450b_0": "c189371acefe2ceadcfe8bb1207592e14279bbb2041bca5ded38d6a099a0527e",
    "ncurses-6.6-hdb14827_1": "5d46557214ed184381dafe835b7c94a474a1c3b307a08a250b1ea4779b44ffb3",
}
SET_UP = 'eval "$(rocbuild --show-completion)"'
COMPLETIONS = {
    "rocbuild aphr": "aphrodite",
    "rocbuild check": "check-model",
    "rocbuild aphrodite --arch gfx95": "gfx950",
    "rocbuild my.toml --arch 906,nat": "906,native",
    "rocbuild vllm --toolc": "--toolchain",
    "rocbuild plan ./my": "./my.toml",
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shells")
    pins = [Package(path=f"linux-64/{name}.conda", sha256=sha256) for name, sha256 in SHELLS.items()]
    packages.install(pins, folder, STORE, SILENT)
    return folder


@pytest.fixture
def home(tmp_path):
    (tmp_path / "my.toml").touch()
    return tmp_path


def environment(home):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    return {"HOME": str(home), "PATH": path, "TERM": "vt100", "LANG": "C.UTF-8"}


def press_tab(shell, home, **variables):
    """Type each line and a tab at the shell's prompt, and return what became of its last word."""
    keys = "".join(f"{line}\t\x01echo >>typed \r" for line in COMPLETIONS) + "exit\r"
    ours, theirs = pty.openpty()
    options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen([shell, "-i"], cwd=home, env=environment(home) | variables, **options):
        os.close(theirs)
        screen = b""
        while b"ready>" not in screen:  # until then, the terminal itself would edit the line
            screen += os.read(ours, 4096)
        os.write(ours, keys.encode())
        with suppress(OSError):  # how a terminal says that the shell has gone
            while os.read(ours, 4096):
                pass
    os.close(ours)
    return [line.split()[-1] for line in (home / "typed").read_text().splitlines()]


def test_bash(home):
    (home / ".bashrc").write_text(f"PS1='ready>'\n{SET_UP}\n")
    assert press_tab("bash", home) == list(COMPLETIONS.values())


@pytest.mark.network
def test_zsh(home, prefix):
    (home / ".zshrc").write_text(
        f"module_path=({prefix}/lib/zsh/*); fpath=({prefix}/share/zsh/*/functions); PS1='ready>'\n"
        f"autoload -Uz compinit; compinit -u\n{SET_UP}\n"
    )
    terminals = str(prefix / "share/terminfo")
    assert press_tab(prefix / "bin/zsh", home, TERMINFO=terminals) == list(COMPLETIONS.values())


@pytest.mark.network
def test_fish(home, prefix):
    script = "rocbuild --show-completion | source; for line in $argv; complete -C $line; end"
    command = [prefix / "bin/fish", "-c", script, *COMPLETIONS]
    done = subprocess.run(
        command, cwd=home, env=environment(home), capture_output=True, text=True, check=True
    )
    assert [line.partition("\t")[0] for line in done.stdout.splitlines()] == list(COMPLETIONS.values())
