"""One attempt at a plan, inside its workspace: from the patched copy to unverified wheels."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocbuild.base.progress import Progress
from rocbuild.base.resources import own_code
from rocbuild.catalog.record import BuildRecord
from rocbuild.compiler.cache import compiling_code, open_cache
from rocbuild.compiler.depfile import locate, read_depfile
from rocbuild.compiler.heap import fast_heap
from rocbuild.compiler.precompiler import Precompiler
from rocbuild.compiler.run import Failure, Settings, Tally, compile_units
from rocbuild.compiler.unit import Unit
from rocbuild.driver import tools
from rocbuild.driver.cmake import CMakeBuild
from rocbuild.driver.native import NativeBuild, header_names
from rocbuild.driver.python_part import python_part
from rocbuild.driver.rpath import strip_outside_rpaths
from rocbuild.driver.setuptools import SetuptoolsBuild
from rocbuild.driver.wheel import Part, write_wheels
from rocbuild.driver.workspace import Workspace, content_digest, digest
from rocbuild.fallbacks import add_fallbacks
from rocbuild.plan.model import Plan
from rocbuild.project.layout import Project
from rocbuild.source import mirror
from rocbuild.store import Store, remove
from rocbuild.toolchain.model import Toolchain

_DRIVERS: dict[str, Callable[..., NativeBuild]] = {"cmake": CMakeBuild, "setuptools": SetuptoolsBuild}
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass
class Attempt:
    plan: Plan
    toolchain: Toolchain
    record: BuildRecord
    workspace: Workspace
    store: Store
    progress: Progress
    units: Sequence[Unit] = field(default=(), init=False)

    def __post_init__(self) -> None:
        overlay = self.plan.patches.overlay
        listed = {*self.plan.source.files(), *overlay}
        self.files = sorted(name for name in listed if overlay.get(name, b"") is not None)
        driver = _DRIVERS[self.plan.profile.build.driver]
        self._native = driver(self.plan, self.toolchain, self.workspace, self.files)
        settings = {name: value for name, value in self.plan.env.items() if name != "MAX_JOBS"}
        target = self.plan.toolchain.target
        self._key = digest(
            *(self.record, self.plan.wheel_version, self.plan.profile.build, self.plan.cmake_args, settings),
            *(target.version, target.rocm_torch, self.toolchain.python_path, own_code()),
        )

    def earlier_wheels(self) -> list[Path]:
        """The wheels of an identical build, unless a header outside the source has changed since."""
        if not self.workspace.is_done("wheels", self._key):
            return []
        made = self.workspace.stamp("wheels").stat().st_mtime_ns
        headers = map(Path, json.loads((self.workspace.root / "wheels/headers.json").read_bytes()))
        unchanged = all(path.exists() and path.stat().st_ctime_ns <= made for path in headers)
        return sorted(self.workspace.root.glob("wheels/*.whl")) if unchanged else []

    def compile(self, tally: Tally, *, only_arch: str | None, keep_going: bool) -> list[Failure]:
        plan, workspace = self.plan, self.workspace
        with self.progress.stage("Patching and configuring"):
            remove(workspace.stamp("wheels"))
            mirror(plan.source, workspace.source, plan.patches.overlay)
            self.units = self._native.prepare()
            self._parts = [] if only_arch else [self._part(project) for project in plan.layout.projects]

        headers = header_names(self.files)
        search_paths = {name: value for name, value in plan.env.items() if name in _INCLUDE_VARIABLES}
        compiler = digest(self.toolchain.pins, compiling_code())
        identity = digest(compiler, headers, search_paths)
        heap = fast_heap(self.toolchain.jemalloc, workspace.build)
        self.store.mark_used("ccache", "default")
        compile_cache = open_cache(
            tools.ccache(),
            self.store.path("ccache", "default"),
            build=workspace.build,
            top=workspace.top,
            identity=identity,
            env=workspace.env,
            heap=heap,
            remote=os.environ.get("ROCBUILD_REMOTE_CACHE", ""),
        )
        settings = Settings(
            build=workspace.build,
            env=workspace.env,
            log=workspace.log,
            jobs=plan.jobs,
            precompiler=Precompiler(self.store, {**workspace.env, **heap}, compiler),
            cache=None if plan.plain else compile_cache,
            # An ordinary compile does not list the headers that only its device passes include.
            identity=digest(identity, content_digest(plan, headers)) if plan.plain else identity,
            only_arch=only_arch,
            keep_going=keep_going,
        )
        with self.progress.stage(f"Compiling for {only_arch or ', '.join(plan.archs)}"):
            return compile_units(self.units, settings, tally, self.progress)

    def package(self) -> list[Path]:
        with self.progress.stage("Linking and packaging"):
            folder = self.workspace.make("wheels", self._key, self._write_wheels)
        return sorted(folder.glob("*.whl"))

    def _part(self, project: Project) -> Part:
        python = python_part(project, self.plan, self.toolchain, self.workspace, self.files)
        return Part(python, self.workspace.root / "native" if project.native else None)

    def _write_wheels(self, out: Path) -> None:
        plan, workspace = self.plan, self.workspace
        native = workspace.root / "native"
        remove(native)
        native.mkdir()
        self._native.link(native)
        strip_outside_rpaths(native, workspace)
        schemas = {op: plan.patches.dropped_schemas[op] for op in self.record.fallback_ops}
        for package in sorted({library.parent for library in native.rglob("*.so")})[:1]:
            add_fallbacks(package, plan.extensions, schemas)
        write_wheels(self._parts, self.units, self.record, plan, workspace, self.toolchain.python, out)
        (out / "headers.json").write_text(json.dumps(self._outside_headers()))

    def _outside_headers(self) -> list[str]:
        """What the compiles read besides the source, which the record's digest covers."""
        build = self.workspace.build
        steps = [step for unit in self.units for step in (unit.whole(), *map(unit.device, unit.archs))]
        depfiles = (path for step in steps if (path := build / step.depfile).exists())
        paths = locate({name for path in depfiles for name in read_depfile(path)}, build)
        own = f"{self.workspace.root.resolve()}/"
        return sorted({path for path in paths if not path.startswith(own)})
