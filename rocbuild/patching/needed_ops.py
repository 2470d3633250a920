"""Which ops a build may lose unasked."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from rocbuild.base.arch import processors
from rocbuild.base.schema import Model, data_table
from rocbuild.catalog.profile import OpsSettings


class _Needs(Model):
    models: dict[str, tuple[str, ...]]


def why_needed(lost: Iterable[str], ops: OpsSettings, archs: Sequence[str]) -> str:
    """Empty if the build can do without these ops."""
    required = {op for group in ops.required.values() for op in group}
    if not required:
        return "the profile does not say which ops are required"
    for op in sorted(lost):
        if op in required:
            return f"the engine needs its {op}"
        is_called = any(ops.is_called(op, processor) for processor in processors(archs))
        for models, globs in ops_of_models().items():
            if is_called and any(fnmatchcase(op, glob) for glob in globs):
                return f"{models} models need its {op}"
    return ""


def ops_of_models() -> dict[str, tuple[str, ...]]:
    return data_table(_Needs, "needed-ops.toml").models
