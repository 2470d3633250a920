"""One attempt at a plan, inside its workspace: from the patched copy to unverified wheels."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from rocbuild.base.errors import CompileError
from rocbuild.base.files import remembered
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
from rocbuild.driver.hipified import original_source, with_generated
from rocbuild.driver.leaving_out import Absent, Selection
from rocbuild.driver.native import NativeBuild, NothingNative, header_names, supplied_folders, unit_macros
from rocbuild.driver.python_part import python_part
from rocbuild.driver.records import make_record
from rocbuild.driver.rpath import strip_outside_rpaths
from rocbuild.driver.scikit_build import ScikitBuild
from rocbuild.driver.setuptools import SetuptoolsBuild
from rocbuild.driver.stand_ins import StandIns
from rocbuild.driver.wheel import Part, write_wheels
from rocbuild.driver.workspace import Workspace, content_digest, digest
from rocbuild.fallbacks import add_fallbacks
from rocbuild.plan.model import Plan
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.layout import Project
from rocbuild.project.listing import Configured, Listed
from rocbuild.project.tree import patched_paths
from rocbuild.source import mirror
from rocbuild.store import Store, atomic_write, remove
from rocbuild.toolchain.model import Toolchain

_DRIVERS: dict[str, type[NativeBuild]] = {
    "cmake": CMakeBuild,
    "setuptools": SetuptoolsBuild,
    "scikit-build-core": ScikitBuild,
    "none": NothingNative,
}
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


@dataclass
class Attempt:
    plan: Plan
    toolchain: Toolchain
    workspace: Workspace
    store: Store
    progress: Progress
    units: Sequence[Unit] = field(default=(), init=False)

    def __post_init__(self) -> None:
        self.files = patched_paths(self.plan.source.files(), self.plan.patches.overlay)
        driver = _DRIVERS[self.plan.profile.build.driver]
        self._native = driver(self.plan, self.toolchain, self.workspace, self.files)
        self._absent = Absent()

    @property
    def record(self) -> BuildRecord:
        return make_record(self.plan, self.toolchain)

    @property
    def _key(self) -> str:
        plan, target = self.plan, self.plan.toolchain.target
        settings = {name: value for name, value in plan.env.items() if name != "MAX_JOBS"}
        asked = (self.record, plan.wheel_version, plan.profile.build, plan.cmake_args, plan.patches.overlay)
        return digest(
            *asked,
            plan.aborting,
            settings,
            target.version,
            target.rocm_torch,
            self.toolchain.python_path,
            own_code(),
        )

    def configured(self) -> Configured:
        """What the engine's build says of the patched source."""
        return remembered(self.workspace.root / "answers" / self._key, lambda: self._configuration)

    @cached_property
    def _configuration(self) -> Configured:
        plan = self.plan
        with self.progress.stage("Patching and configuring"):
            mirror(plan.source, self.workspace.source, plan.patches.overlay)
            extensions, compiles = self._native.configure()
        if plan.extensions and not extensions:
            raise CompileError(f"The engine's build defines no extension for ROCm. See {self.workspace.log}")
        sources, files = {}, with_generated(self.files, self.workspace.source)
        for target, unit in compiles:
            path = original_source(unit.source, files, plan.layout.native_dir)
            sources[path] = Listed(target, Reach.ALWAYS, unit_macros(unit))
        return Configured(tuple(extensions), sources, tuple(plan.layout.listing.sources))

    def earlier_wheels(self) -> list[Path]:
        """The wheels of an identical build, unless a header outside the source has changed since."""
        if not self.workspace.is_done("wheels", self._key):
            return []
        made = self.workspace.stamp("wheels").stat().st_mtime_ns
        headers = map(Path, json.loads((self.workspace.root / "wheels/headers.json").read_bytes()))
        unchanged = all(path.exists() and path.stat().st_ctime_ns <= made for path in headers)
        return sorted(self.workspace.root.glob("wheels/*.whl")) if unchanged else []

    def compile(self, tally: Tally, only_arch: str | None, *, keep_going: bool) -> list[Failure]:
        plan, workspace = self.plan, self.workspace
        remove(workspace.stamp("wheels"))
        _ = self._configuration
        with self.progress.stage(
            "Translating to HIP" if plan.toolchain.torch and plan.extensions else "Packing Python"
        ):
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
            failures = self._compile_needed(settings, tally)
        jobs = json.dumps([vars(job) for job in settings.timeline.jobs])
        atomic_write(workspace.log.with_name("jobs.json"), jobs.encode())
        return failures

    def _compile_needed(self, settings: Settings, tally: Tally) -> list[Failure]:
        plan = self.plan
        if not (plan.needs or plan.aborting):
            return compile_units(self.units, settings, tally, self.progress)

        def compile(
            units: Sequence[Unit], dtypes: tuple[str, ...]
        ) -> tuple[list[Failure], dict[Unit, set[str]]]:
            own = replace(settings, omitted_dtypes=dtypes, absent={})
            return compile_units(units, own, tally, self.progress), own.absent

        selection = Selection(plan, self._configuration, self.units, self.workspace)
        failures, self._absent = selection.compile(compile, objects=not settings.only_arch)
        tally.left_out = len(self._absent.units)
        return failures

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
        absent, stand_ins = self._absent, StandIns(self.record, self.toolchain, workspace)
        stand_ins.replace(absent.units, absent.functions, [op for each in plan.aborting for op in each.ops])
        for unit, kernels in absent.kernels.items():
            stand_ins.guard(unit, kernels)
        self._native.link(native)
        strip_outside_rpaths(native, workspace)
        schemas = {op: plan.patches.dropped_schemas[op] for op in self.record.fallback_ops}
        for package in sorted({library.parent for library in native.rglob("*.so")})[:1]:
            add_fallbacks(package, plan.extensions, schemas)
        record = self.record.model_copy(update={"absent_ops": absent.ops, "absent_dtypes": absent.dtypes})
        write_wheels(self._parts, self.units, record, plan, workspace, self.toolchain.python, out)
        (out / "headers.json").write_text(json.dumps(self._outside_headers()))

    def _outside_headers(self) -> list[str]:
        """What the build read besides the source, which the record's digest covers."""
        build = self.workspace.build
        steps = [step for unit in self.units for step in unit.passes]
        depfiles = (path for step in steps if (path := build / step.depfile).exists())
        paths = locate({name for path in depfiles for name in read_depfile(path)}, build)
        own = f"{self.workspace.root.resolve()}/"
        supplied = (str(path) for folder in supplied_folders(self.plan) for path in folder.rglob("*.py"))
        return sorted({path for path in (*paths, *supplied) if not path.startswith(own)})
