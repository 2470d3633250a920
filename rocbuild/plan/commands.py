"""Writing a request back as the command that makes it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from rocbuild.base.text import redact
from rocbuild.plan.model import Request

_FLAGS = {"archs": "--arch", "extensions": "--ext", "patch_files": "--patch", "cmake_args": "--cmake-arg"}
"""Where an option is not named after its field."""


def command_line(request: Request, archs: Sequence[str]) -> str:
    verb, *own = request.command
    options = _options(replace(request, archs=(",".join(archs),)))
    return redact(shlex.join(["rocbuild", verb, request.profile, *options, *own]))


def _options(request: Request) -> Iterator[str]:
    for field in fields(request):
        value = getattr(request, field.name)
        flag = _FLAGS.get(field.name, f"--{field.name.replace('_', '-')}")
        if field.name in ("profile", "command", "needs", "drops") or value == field.default:
            continue
        if isinstance(value, bool):
            yield flag if value else flag.replace("--", "--no-", 1)
            continue
        for each in map(str, value if isinstance(value, tuple) else (value,)):
            yield from (f"{flag}={each}",) if each.startswith("-") else (flag, each)
