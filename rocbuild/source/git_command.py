"""Running git so that it never prompts, never hangs, and never shows or stores a password."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from rocbuild.base import process
from rocbuild.errors import UnavailableError
from rocbuild.store.settings import load_settings
from rocbuild.store.urls import local_path, shown, without_credentials

TIME_LIMIT = 3600

# Set inside a git hook, these would point every command at the repository of that hook.
_REPOSITORY_VARIABLE = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|NAMESPACE)")


class Remote:
    """A repository to fetch from."""

    def __init__(self, url: str) -> None:
        is_http = url.startswith(("http://", "https://"))
        self.url = without_credentials(url) if is_http else re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)
        self.is_local = url.startswith(("/", "file:")) and local_path(url) is not None
        self._secrets: list[str] = []
        self._config = {
            "core.autocrlf": "false",
            "core.hooksPath": os.devnull,
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": str(max(1, round(load_settings().timeout))),
        }
        if self.is_local:  # git refuses local submodules unless told; a remote repository gets no such trust
            self._config["protocol.file.allow"] = "always"
        if is_http and (match := re.match(r"\w+://([^/]*)@[^/]*/", url)):
            self._config[f"url.{match[0]}.insteadOf"] = without_credentials(match[0])
            self._secrets = [match[1], unquote(match[1])]

    def git(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        result = _run(arguments, cwd, self._config)
        if result.ok:
            return result.output.strip()
        reason = "It took too long." if result.timed_out else result.errors.strip()
        for secret in self._secrets:
            reason = reason.replace(f"{secret}@", "")
        raise UnavailableError(f"git {arguments[0]} failed for {shown(self.url)}.\n{reason}")


def ask(root: Path, *arguments: str) -> str:
    """What git says of a checkout; nothing if the folder is not the top of one, or git cannot answer."""
    if not (root / ".git").exists() or not shutil.which("git"):
        return ""
    result = _run(arguments, root, {"core.fsmonitor": "false"})
    return result.output if result.ok else ""


def tracked_paths(root: Path) -> list[str]:
    return ask(root, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1]


def ignored_paths(root: Path) -> list[str]:
    """What the checkout's ignore rules match. Folders end in a slash."""
    status = ask(root, "status", "--porcelain", "-z", "--ignored=matching", "--untracked-files=all")
    return [entry[3:] for entry in status.split("\0") if entry.startswith("!! ")]


def _run(arguments: tuple[str | Path, ...], cwd: Path | None, config: Mapping[str, str]) -> process.Result:
    env = {name: value for name, value in os.environ.items() if not _REPOSITORY_VARIABLE.fullmatch(name)}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    env = {"SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force"} | env
    # Through the environment, a setting is neither in the process list nor on disk.
    given = env.get("GIT_CONFIG_COUNT", "")
    for number, (key, value) in enumerate(config.items(), int(given) if given.isdecimal() else 0):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    return process.run(["git", *arguments], env=env, cwd=cwd, timeout=TIME_LIMIT, separate_errors=True)
