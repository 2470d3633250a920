"""Plain PyTorch replacements for dropped ops, shipped inside the engine's wheel."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocbuild.errors import CheckError
from rocbuild.fallbacks.signatures import understood

MODULE_NAME = "_rocbuild_fallbacks"
"""The module that holds the replacements, in the same package as the extensions."""
SCHEMAS_FILE = f"{MODULE_NAME}.json"
"""Beside that module: an object from each `namespace::name` that it registers to its schema."""

_SHIPPED = Path(__file__).with_name("shipped")


def replaceable(dropped_schemas: Mapping[str, str]) -> tuple[str, ...]:
    """Of the given `namespace::name` and their schemas, the ops that a fallback can stand in for."""
    return tuple(sorted(op for op, schema in dropped_schemas.items() if understood(op, schema)))


def add_fallbacks(package_dir: Path, extensions: Sequence[str], schemas: Mapping[str, str]) -> None:
    """Make importing any of `extensions`, libraries in `package_dir`, register the ops in `schemas` too."""
    if not schemas:
        return
    if refused := sorted(schemas.keys() - replaceable(schemas)):
        raise CheckError("\n".join(f"No fallback fits {op} as `{schemas[op]}`." for op in refused))
    built = [name for name in extensions if any(package_dir.glob(f"{name}.*so"))]
    if not built:
        raise CheckError(f"{package_dir.name} holds no extension whose import could register the fallbacks.")

    (package_dir / f"{MODULE_NAME}.py").write_bytes((_SHIPPED / "ops.py").read_bytes())
    (package_dir / SCHEMAS_FILE).write_text(json.dumps(dict(schemas), indent=2, sort_keys=True) + "\n")
    for name in built:
        (package_dir / name).mkdir(exist_ok=True)
        (package_dir / name / "__init__.py").write_bytes((_SHIPPED / "loader.py").read_bytes())
