"""Writing the wheels, through scikit-build-core."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from packaging.specifiers import SpecifierSet

from rocbuild.base import process
from rocbuild.binary import Library, read_library
from rocbuild.catalog.record import RECORD_NAME, BuildRecord
from rocbuild.compiler.unit import Unit
from rocbuild.driver.failures import require
from rocbuild.driver.metadata import project_table
from rocbuild.driver.workspace import EPOCH, Workspace
from rocbuild.plan.model import Plan
from rocbuild.verify.baseline import lowest_manylinux
from rocbuild.wheels.distribution import Distribution
from rocbuild.wheels.embedded_profile import PROFILE_NAME, embed

_BUILD_WHEEL = (
    "import sys; from scikit_build_core.build import build_wheel;"
    "build_wheel(sys.argv[1], {'wheel.tags': sys.argv[2]})"
)
_PRINT_ABI = "import sysconfig; print(sysconfig.get_config_var('SOABI').split('-')[1])"
_DATA_TREES = ("data", "scripts", "headers")


@dataclass(frozen=True)
class Part:
    """What goes into one wheel."""

    python: Path
    """The engine's own wheel, unpacked."""
    native: Path | None
    """The installed extensions, if they belong here."""

    @property
    def dist_info(self) -> Path:
        return next(self.python.glob("*.dist-info"))


def write_wheels(
    parts: Sequence[Part],
    units: Sequence[Unit],
    record: BuildRecord,
    plan: Plan,
    workspace: Workspace,
    python: Path,
    out: Path,
) -> None:
    torch = [plan.toolchain.torch_requirement] if plan.toolchain.torch else []
    natives = (Distribution.in_folder(part.dist_info) for part in parts if part.native)
    siblings = [f"{native.name}=={plan.wheel_version}" for native in natives]
    embedded = embed(plan.profile)

    def write(number: int, part: Part) -> None:
        paths = sorted(part.native.rglob("*.so")) if part.native else []
        libraries = [read_library(path) for path in paths]
        ops = sorted({op for library in libraries for op in library.op_names})
        project = workspace.root / "tmp" / f"wheel-{number}"
        project.mkdir(exist_ok=True)
        own_record = record.model_copy(update={"ops": tuple(ops)})
        notes = {RECORD_NAME: own_record.as_json()}
        if embedded:
            notes[PROFILE_NAME] = embedded.model_dump_json(indent=2) + "\n"
        for name, text in notes.items():
            (project / name).write_text(text, encoding="utf-8")
        if (part.dist_info / "licenses").is_dir():  # the backend lists only licence files that it finds
            shutil.copytree(part.dist_info / "licenses", project, dirs_exist_ok=True)
        pinned = torch if part.native else [*torch, *siblings]
        (project / "pyproject.toml").write_text(
            tomli_w.dumps(_pyproject(part, plan, pinned, notes)), encoding="utf-8"
        )
        tag = _tag(libraries, units, plan, python) if paths else "py3-none-any"
        command = (sys.executable, "-I", "-c", _BUILD_WHEEL, out, tag)
        env = {"SOURCE_DATE_EPOCH": EPOCH, "TMPDIR": workspace.env["TMPDIR"], "LC_ALL": "C.UTF-8"}
        require(
            process.run(command, env=env, cwd=project, log=workspace.log), "Writing the wheel", workspace.log
        )

    with ThreadPoolExecutor(plan.jobs) as pool:
        try:
            list(pool.map(write, range(len(parts)), parts))
        except BaseException:
            process.kill_all()
            raise


def _pyproject(part: Part, plan: Plan, pinned: Sequence[str], notes: Iterable[str]) -> dict[str, object]:
    include = {name: f"${{SKBUILD_METADATA_DIR}}/{name}" for name in notes}
    for entry in (*sorted(part.python.iterdir()), *sorted(part.native.iterdir() if part.native else ())):
        if entry.suffix == ".data":
            trees = (name for name in _DATA_TREES if (entry / name).is_dir())
            include |= {str(entry / name): f"${{SKBUILD_{name.upper()}_DIR}}" for name in trees}
        elif entry.suffix == ".dist-info":
            kept = (path for path in sorted(entry.iterdir()) if path.name in ("licenses", "top_level.txt"))
            include |= {str(path): f"${{SKBUILD_METADATA_DIR}}/{path.name}" for path in kept}
        else:
            include[str(entry)] = entry.name
    wheel = {
        "cmake": False,
        "platlib": part.native is not None,
        "packages": [],
        "reproducible": True,
        "force-include": include,
    }
    return {
        "project": project_table(part.dist_info, plan.wheel_version, pinned),
        "tool": {"scikit-build": {"wheel": wheel}},
    }


def _tag(libraries: Sequence[Library], units: Sequence[Unit], plan: Plan, python: Path) -> str:
    platform = lowest_manylinux(libraries)
    if any(map(_needs_one_python, libraries)):
        abi = process.run((python, "-Ic", _PRINT_ABI), env={}).output.strip()
        return f"cp{abi.removesuffix('t')}-cp{abi}-{platform}"
    if not plan.toolchain.torch and not any(
        name.startswith("PyInit_") for each in libraries for name in each.exports
    ):
        return f"py3-none-{platform}"
    flags = " ".join(flag for unit in units for flag in unit.flags)
    limited = [int(minor, 16) for minor in re.findall(r"Py_LIMITED_API=0x0?3(\w\w)0000", flags)]
    supported = SpecifierSet(plan.toolchain.python_versions)
    oldest = next(
        minor for minor in range(8, 100) if f"3.{minor}" in supported or f"3.{minor}.99" in supported
    )
    return f"cp3{max([oldest, *limited])}-abi3-{platform}"


def _needs_one_python(library: Library) -> bool:
    calls_python = any(symbol.name.startswith(("Py", "_Py")) for symbol in library.imports)
    return ".cpython-" in library.name or (calls_python and ".abi3." not in library.name)
