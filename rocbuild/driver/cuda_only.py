"""Whether a compile failed on something that only CUDA has."""

import re
from functools import cache

from rocbuild.base.resources import data_file
from rocbuild.base.schema import Model, data_table
from rocbuild.explain import explain_text

_ERROR = re.compile(r"(?m)^.*\berror: .*$")
_MISSING_NAME = re.compile(r"error: (?:use of undeclared identifier|unknown type name|no \w+ named) '(\w+)'")
_MISSING_HEADER = re.compile(r"error: '([^']+)' file not found")
_PREFIXES = {"hip": ("cuda", "cu", "CU"), "HIP": ("CUDA", "CU"), "__hip": ("__nv",)}


class _Rules(Model):
    names: str
    headers: str


def cuda_only_cause(output: str) -> str:
    """What the first error misses, if only CUDA has it. Later errors may merely follow from the first."""
    errors = list(_ERROR.finditer(output))
    if not errors:
        return ""
    rules = data_table(_Rules, "cuda-only-sources.toml")
    if header := _MISSING_HEADER.search(errors[0][0]):
        return f"<{header[1]}>" if re.fullmatch(rules.headers, header[1]) else ""
    if missing := _MISSING_NAME.search(errors[0][0]):
        # Against the real names, since a misspelt one looks just as much like CUDA's.
        for name in as_cuda(missing[1]):
            if name in _names() or re.fullmatch(rules.names, name):
                return f"`{name}`"
        return ""
    first = output[errors[0].start() : errors[1].start() if errors[1:] else None]
    return "PTX assembly" if any(found.kind == "inline-ptx" for found in explain_text(first)) else ""


def as_cuda(name: str) -> list[str]:
    """The name, and what it may have been before hipify, which also renames some that HIP lacks."""
    renamed = (
        prefix + name.removeprefix(hip)
        for hip, prefixes in _PREFIXES.items()
        for prefix in prefixes
        if name.startswith(hip)
    )
    return [name, *renamed]


@cache
def _names() -> frozenset[str]:
    return frozenset(data_file("cuda-only-names.txt").read_text().split())
