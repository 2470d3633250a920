"""`rocbuild cache`"""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from rocbuild.cli import output
from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.store import Store
from rocbuild.store.cache import CACHE_FORMAT
from rocbuild.store.pruning import Entry, Pruned, entries, prune
from rocbuild.store.units import format_size, parse_age, parse_size

_DEFAULT_AGE = "30d"
_BUSY = Finding(
    "cache-in-use",
    "warning",
    "Nothing was removed, because another rocbuild is using the cache.",
    "Prune again when it has finished.",
)


def command(
    action: Annotated[Literal["show", "prune"], typer.Argument(help="What to do.")] = "show",
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help=f"Prune what is unused for this long. [default: {_DEFAULT_AGE}]"),
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Prune the least recently used, down to this size.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Prune everything.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what a prune would remove.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Show what rocbuild keeps, or prune it: rocbuild cache prune --max-size 10GB"""
    store = Store.default()
    limited = older_than is not None or max_size is not None or everything
    if action == "show":
        if limited or dry_run:
            raise InputError("These options belong to a prune.", fix="Run rocbuild cache prune with them.")
        _show(store, entries(store), as_json)
        return
    older_than = older_than if limited else _DEFAULT_AGE
    age = math.inf if older_than is None else parse_age(older_than)
    size = math.inf if max_size is None else parse_size(max_size)
    _report(prune(store, max_age=0 if everything else age, max_size=size, dry_run=dry_run), dry_run, as_json)


def _show(store: Store, found: Sequence[Entry], as_json: bool) -> None:
    areas = {area: [e for e in found if e.area == area] for area in sorted({e.area for e in found})}
    if as_json:
        sizes = {area: _size(inside) for area, inside in areas.items()}
        place = {"ok": True, "root": store.root, "format": CACHE_FORMAT}
        output.json_object(place | {"size": _size(found), "areas": sizes, "entries": [*map(asdict, found)]})
        return
    output.line(f"{store.root}: {format_size(_size(found))}")
    rows = [
        (area, str(len(inside)), format_size(_size(inside)), _ago(inside[-1].last_used))
        for area, inside in areas.items()
    ]
    if rows:
        output.table(rows, header=("Area", "Entries", "Size", "Last used"), indent="  ")


def _report(pruned: Pruned, dry_run: bool, as_json: bool) -> None:
    findings = [_BUSY] if pruned.busy else []
    freed, left = _size(pruned.removed), _size(pruned.kept)
    if as_json:
        sizes = {"ok": True, "dry_run": dry_run, "freed": freed, "size": left}
        output.json_object(sizes | {"removed": [*map(asdict, pruned.removed)], "findings": findings})
        return
    output.findings(findings, err=True)
    output.table((f"{e.area}/{e.name}", format_size(e.size), _ago(e.last_used)) for e in pruned.removed)
    output.line(f"{'Would free' if dry_run else 'Freed'} {format_size(freed)}, leaving {format_size(left)}.")
    if left and not freed and not pruned.busy:
        output.line("To remove more, pass --older-than, --max-size or --all.")


def _size(found: Sequence[Entry]) -> int:
    return sum(entry.size for entry in found)


def _ago(when: float) -> str:
    days = int((time.time() - when) // 86400)
    return "today" if days < 1 else "yesterday" if days == 1 else f"{days} days ago"
