"""Write the patch files with which a build that had to drop code can be repeated."""

from collections.abc import Mapping, Sequence

import tomli_w

from rocbuild.base.text import printable
from rocbuild.project.paths import escape


def drop_sources_patch(
    paths: Sequence[str],
    reasons: Mapping[str, str],
    functions: Sequence[str] = (),
    *,
    patch_id: str = "drop-failing",
) -> str:
    """A patch that drops `paths` (from the source's root), then unbinds the undefined `functions`."""
    paths, functions = sorted(set(paths)), sorted(set(functions))
    causes = [f"{path} does not compile for ROCm" + _detail(reasons.get(path, "")) for path in paths]
    causes += [f"{function} has no definition on ROCm." for function in functions]
    edits: list[dict[str, object]] = []
    if paths:
        edits.append({"kind": "drop-sources", "files": [escape(path) for path in paths]})
    if functions:
        edits.append({"kind": "unbind", "functions": functions})
    loss = f"The ops that need {', '.join([*paths, *functions])}."
    head = {"format": 1, "id": patch_id, "reason": "\n".join(causes), "loss": loss}
    return "\n[[edits]]\n".join(tomli_w.dumps(table, multiline_strings=True) for table in (head, *edits))


def _detail(reason: str) -> str:
    return f": {' '.join(printable(reason).split())}" if reason else "."
