"""The Python files and metadata of each wheel, exactly as the engine's own backend packs them."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocbuild.base.resources import data_file
from rocbuild.base.schema import read_text, read_toml
from rocbuild.driver.failures import require
from rocbuild.driver.step_cache import run_or_replay
from rocbuild.driver.workspace import Workspace
from rocbuild.errors import InputError
from rocbuild.plan.model import Plan
from rocbuild.project.layout import Project
from rocbuild.project.setup_script import SetupScript
from rocbuild.store import remove, unpack
from rocbuild.toolchain.model import Toolchain

SCRIPTS = Path(__file__).with_name("scripts")
# rocbuild supplies the first three. torch's cpp_extension imports the others.
_SUPPLIED = ("torch", "cmake", "ninja")
_ALWAYS = ("setuptools>=70.1", "packaging", "typing-extensions")


def build_requirements(plan: Plan) -> list[str]:
    systems = (_build_system(plan, project) for project in plan.layout.projects)
    listed = [text for system in systems for text in system.get("requires", ())]
    if plan.profile.build.driver == "setuptools":
        listed += _undeclared(plan)
    try:
        parsed = [Requirement(text) for text in (*listed, *_ALWAYS)]
    except (InvalidRequirement, TypeError) as error:
        raise InputError(f"The engine's build-system.requires is not valid: {error}") from error
    return sorted({str(need) for need in parsed if canonicalize_name(need.name) not in _SUPPLIED})


def _undeclared(plan: Plan) -> list[str]:
    """What setup.py expects to find installed."""
    script = SetupScript(read_text(plan.source.root / plan.layout.native_dir / "setup.py"))
    known = read_toml(data_file("setup-imports.toml"))
    return [*script.setup_requires(), *(known[module] for module in script.imports() if module in known)]


def python_part(
    project: Project,
    plan: Plan,
    toolchain: Toolchain,
    workspace: Workspace,
    files: Sequence[str],
    env: Mapping[str, str],
) -> Path:
    """A folder that holds the project's wheel, unpacked and without libraries."""
    prefix = posixpath.join(project.path, "")
    own = [name for name in files if name.startswith(prefix)]
    system = _build_system(plan, project)
    name = f"python-{canonicalize_name(project.name)}"
    folder, scratch = workspace.root / name, workspace.root / "tmp" / name
    folder.mkdir()
    (output := scratch / "wheel").mkdir(parents=True)
    from_git = "PKG-INFO" not in files and "scm" in str(system.get("requires"))
    (scratch / "tracked").write_text("\n".join(name.removeprefix(prefix) for name in own if from_git))
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")
    script = (SCRIPTS / "python_wheel.py", backend, output, scratch / "build", scratch / "tracked")
    cwd = workspace.source / project.path
    command = (toolchain.python, *script)
    result = run_or_replay(workspace, name, command, cwd, output, SKBUILD_WHEEL_CMAKE="false", **env)
    require(result, f"Packing the Python files of {project.name}", workspace.log)
    unpack(next(output.glob("*.whl")), folder)
    remove(scratch)
    return folder


def _build_system(plan: Plan, project: Project) -> dict[str, Any]:
    path = plan.source.root / project.path / "pyproject.toml"
    return dict(read_toml(path).get("build-system", {})) if path.is_file() else {}
