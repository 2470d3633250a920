"""Write the patch files with which a build that had to drop code can be repeated."""

from collections.abc import Iterable, Mapping

import tomli_w

from rocbuild.base.text import printable
from rocbuild.project.paths import escape


def drop_sources_patch(reasons: Mapping[str, str], functions: Iterable[str], patch_id: str) -> str:
    """A patch that drops each source that has a reason, then unbinds the undefined `functions`."""
    paths, functions = sorted(reasons), sorted(functions)
    causes = [f"{path} does not compile for ROCm" + _detail(reasons[path]) for path in paths]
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
