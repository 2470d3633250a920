"""Registries and image files, through a pinned crane."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rocbuild.base import process
from rocbuild.errors import InputError, UnavailableError

_LOG_IN = "Check the name, and log in with docker, podman or crane: rocbuild uses their credentials."


@dataclass(frozen=True)
class Additions:
    """What an image has beyond its base."""

    layers: Sequence[Path]
    entrypoint: Sequence[str]
    env: Mapping[str, str]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Crane:
    program: Path

    def pin(self, reference: str) -> str:
        """The x86-64 image that a tag means now, by its digest."""
        return self._run(f"read {reference}", "digest", "--full-ref", "--", reference)

    def config(self, reference: str) -> dict[str, Any]:
        return dict(json.loads(self._run(f"read {reference}", "config", "--", reference)))

    def export(self, reference: str, files: Path) -> None:
        self._run(f"read {reference}", "export", "--", reference, files)

    def push(self, base: str, additions: Additions, tag: str) -> str:
        """Returns the digest. Layers that the registry has are not sent again."""
        return self._run(f"push {tag}", *_mutation(base, additions, tag)).rpartition("@")[2]

    def save(self, base: str, additions: Additions, tag: str, file: Path) -> str:
        self._run("write the image", *_mutation(base, additions, tag, f"--output={file}"))
        return self._run("read the image back", "digest", f"--tarball={file}")

    def _run(self, job: str, *arguments: str | Path) -> str:
        # The whole environment, for the user's credential helpers, proxy and certificates.
        command = (self.program, "--platform=linux/amd64", *arguments)
        result = process.run(command, env=os.environ, separate_errors=True)
        if result.ok:
            return result.output.strip()
        cause = result.errors.rpartition("Error: ")[2].strip()
        if "could not parse reference" in cause:
            raise InputError(f"Cannot {job}: that is not the name of an image.")
        refused = re.search("UNAUTHORIZED|DENIED|_UNKNOWN|status code 40[134]", cause)
        raise UnavailableError(f"Cannot {job}: {cause}", fix=_LOG_IN if refused else "")


def _mutation(base: str, additions: Additions, tag: str, *more: str) -> list[str]:
    return [
        "mutate",
        f"--tag={tag}",
        *(f"--append={_cell(str(layer))}" for layer in additions.layers),
        *(f"--entrypoint={_cell(word)}" for word in additions.entrypoint),
        *(f"--env={name}={value}" for name, value in additions.env.items()),
        *(f"--label={name}={value}" for name, value in additions.labels.items()),
        *more,
        "--",
        base,
    ]


def _cell(text: str) -> str:
    """crane reads a list option as a line of CSV."""
    return '"' + text.replace('"', '""') + '"'
