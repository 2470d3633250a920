"""`pylock.toml`: resolving an engine's dependencies as they were on a date, and reading the result again."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomli_w
from packaging.pylock import Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocbuild.base import process, schema
from rocbuild.base.errors import InputError, UnavailableError
from rocbuild.base.findings import Finding
from rocbuild.base.resources import data_file
from rocbuild.base.versions import parse_version
from rocbuild.catalog import stack
from rocbuild.deploy import uv
from rocbuild.deploy.engine import Engine
from rocbuild.deploy.limits import NO_SOLUTION, Limits
from rocbuild.deploy.network_facing import network_facing
from rocbuild.deploy.supplies import Supplies
from rocbuild.index import Index
from rocbuild.store.urls import without_credentials


class Origin(schema.Model):
    """The table `[tool.rocbuild]`."""

    inputs: str
    """A digest of the wheels and of all that was asked for beside them."""
    python: str
    as_of: date
    torch_index: str
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Lock:
    data: dict[str, Any]
    origin: Origin

    @property
    def packages(self) -> dict[str, str]:
        return {each["name"]: each.get("version", "") for each in self.data["packages"]}

    def write(self, path: Path) -> None:
        tool = {"rocbuild": self.origin.model_dump(exclude_none=True)}
        path.write_text(tomli_w.dumps({**self.data, "tool": tool}), encoding="utf-8")


@dataclass(frozen=True)
class Wanted:
    engine: Engine
    supplies: Supplies
    wheels: Sequence[Path]
    """The copies of the engine's wheels and the data wheels. Their paths hold their hashes."""

    def limits(self) -> Limits:
        limits = Limits.of(self.engine.install, self.supplies.excluded)
        limits.constraints += network_facing().ceilings_for(self.engine)
        return limits

    @property
    def digest(self) -> str:
        asked = (self.supplies.from_torch_index, self.supplies.from_package_index)
        stand_in = self.supplies.emulated and self.supplies.torch_index
        limits = self.limits()
        wheels = [wheel.parts[-2:] for wheel in self.wheels]
        inputs = (
            wheels,
            asked,
            stand_in,
            limits.excludes,
            limits.overrides,
            limits.constraints,
            *self.engine.install.extras,
            network_facing().packages,
        )
        return hashlib.sha256(repr(inputs).encode()).hexdigest()


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    try:
        data = schema.read_toml(path)
        Pylock.from_dict(data)
        return Lock(data, schema.validate(Origin, data.get("tool", {}).get("rocbuild"), "[tool.rocbuild]"))
    except (InputError, PylockValidationError) as error:
        raise InputError(f"The lock {path} is damaged: {error}", fix="Delete it to resolve anew.") from error


def today() -> date:
    return datetime.now(UTC).date()


def release_date(engine: Engine, index: Index) -> date | None:
    """The day on which the engine's release reached the package index, if that says."""
    source, version = engine.record.source, parse_version(engine.record.version)
    package = source.location if source.kind == "index" else engine.profile.source.package
    files = (
        index.find(package, lambda file: file.version == version and bool(file.uploaded)) if package else []
    )
    return min((date.fromisoformat(file.uploaded[:10]) for file in files), default=None)


def resolve(wanted: Wanted, python: Path, series: str, as_of: date, output: Path, run: uv.Uv) -> Lock:
    """`output` is a scratch file in the folder that the lock's paths are to be relative to."""
    (run.cwd / "pyproject.toml").write_text(tomli_w.dumps(_project(wanted)), encoding="utf-8")
    limits = wanted.limits()
    options = ["--python", str(python), "--quiet", *_cutoff(wanted, as_of)]
    if wanted.supplies.index_has_more:  # Its old copies of common packages must not hide the newer ones.
        options.append("--index-strategy=unsafe-best-match")

    def compile_once() -> process.Result:
        output.unlink(missing_ok=True)  # uv would prefer the versions in it.
        return run.run("pip", "compile", "pyproject.toml", "-o", output, *options, *limits.options(run.cwd))

    while True:
        result = limits.attempt(compile_once, wanted.engine.requirements)
        if not result.ok:
            raise _unresolved(result, wanted, as_of)
        data = schema.read_toml(output)
        if not (unwanted := list(_for_cuda_only(data))):
            break
        limits.excludes += unwanted
        message = f"Left out, as they serve only NVIDIA's cards: {', '.join(unwanted)}."
        limits.findings.append(Finding("package-left-out", "info", message))

    _make_portable(data, wanted.wheels, output.parent)
    origin = Origin(
        inputs=wanted.digest,
        python=series,
        as_of=as_of,
        torch_index=without_credentials(wanted.supplies.torch_index),
        findings=tuple(limits.findings),
    )
    return Lock({**data, "created-by": "rocbuild", "requires-python": f"=={series}.*"}, origin)


def _project(wanted: Wanted) -> dict[str, Any]:
    """Only a project can tie packages to an index. The general one has CUDA builds under the same names."""
    supplies = wanted.supplies
    extras = {
        each.name: ",".join(build.profile.install.extras)
        for build in wanted.engine.builds
        for each in build.wheels
    }
    local = [f"{w.name.partition('-')[0]}[{extras.get(w.name, '')}] @ {w.as_uri()}" for w in wanted.wheels]
    needs = [*local, *supplies.from_torch_index, *supplies.from_package_index]
    if wanted.engine.needs.needs_triton:
        needs.append("setuptools")  # Old Tritons import it without requiring it.
    index = {"name": "torch", "url": supplies.torch_index, "explicit": not supplies.index_has_more}
    index["exclude-newer"] = False  # It may give no dates.
    if Path(supplies.torch_index).is_dir() and any(Path(supplies.torch_index).glob("*.whl")):
        index["format"] = "flat"
    sources = {Requirement(text).name: {"index": "torch"} for text in supplies.from_torch_index}
    return {
        "project": {"name": "rocbuild-environment", "version": "0", "dependencies": needs},
        "tool": {"uv": {"index": [index], "sources": sources} if supplies.torch_index else {}},
    }


def _cutoff(wanted: Wanted, as_of: date) -> Iterator[str]:
    if as_of < today():
        yield f"--exclude-newer={as_of + timedelta(days=1)}T00:00:00Z"
        # The first are chosen for the card, whatever their age, and the others need their security fixes.
        for text in (*wanted.supplies.from_package_index, *network_facing().packages):
            yield f"--exclude-newer-package={Requirement(text).name}=false"


def _unresolved(result: process.Result, wanted: Wanted, as_of: date) -> UnavailableError:
    if NO_SOLUTION not in result.output:
        index = wanted.supplies.torch_index
        fix = f"torch comes from {index}, and --torch-index names a mirror. The rest follows pip's settings."
        fix = fix if index else "The packages follow pip's settings."
        return uv.failure("uv could not read the dependencies", result, fix)
    later = "Try a later --as-of, or --as-of now. " if as_of < today() else ""
    fix = f"{later}A profile's [install] table can exclude or override a package."
    return uv.failure(f"The dependencies do not resolve as of {as_of}", result, fix)


def _for_cuda_only(data: dict[str, Any]) -> Iterator[str]:
    patterns = schema.read_toml(data_file("cuda-only.toml"))["packages"]
    names = [canonicalize_name(each["name"]) for each in data["packages"]]
    yield from (name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns))
    # A torch that rocbuild does not know brings a Triton of its own, whose files this one would overwrite.
    if len({*names} & {*stack.table().tritons}) > 1 and "triton" in names:
        yield "triton"


def _make_portable(data: dict[str, Any], wheels: Sequence[Path], folder: Path) -> None:
    relative = {wheel.name: wheel.relative_to(folder).as_posix() for wheel in wheels}
    for archive in (each["archive"] for each in data["packages"] if "path" in each.get("archive", ())):
        archive["path"] = relative.get(Path(archive["path"]).name, archive["path"])
