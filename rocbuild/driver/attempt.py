"""One attempt at a plan, inside its workspace: from the patched copy to unverified wheels."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path

from rocbuild.base.progress import Progress
from rocbuild.base.resources import own_code, replaced_data
from rocbuild.catalog.record import BuildRecord
from rocbuild.compiler.cache import compiling_code, open_cache
from rocbuild.compiler.heap import fast_heap
from rocbuild.compiler.includes import Includes
from rocbuild.compiler.precompiler import Precompiler
from rocbuild.compiler.run import CompileFailure, CompileSettings, Tally, compile_units
from rocbuild.compiler.unit import Unit
from rocbuild.driver import tools
from rocbuild.driver.backend import NativeBuild, NothingNative, unit_macros
from rocbuild.driver.cmake import CMakeBuild
from rocbuild.driver.cxx_standard import with_torchs_standard
from rocbuild.driver.flags import describe, include_folders, mend_flags
from rocbuild.driver.hipified import original_source, with_generated
from rocbuild.driver.partial_build import Absent, Compiled, Selection
from rocbuild.driver.pure_wheel import python_part
from rocbuild.driver.records import make_record
from rocbuild.driver.rpath import strip_outside_rpaths
from rocbuild.driver.scikit_build import ScikitBuild
from rocbuild.driver.setuptools import SetuptoolsBuild
from rocbuild.driver.stubs import Stubs
from rocbuild.driver.tracing import Access, Trace
from rocbuild.driver.wheel import WheelTree, write_wheels
from rocbuild.driver.workspace import Workspace, digest
from rocbuild.errors import CompileError
from rocbuild.fallbacks import add_fallbacks
from rocbuild.patching.compatibility import FOLDER
from rocbuild.plan.model import Plan
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.layout import Project
from rocbuild.project.listing import Configured, Listed
from rocbuild.project.tree import patched_paths
from rocbuild.source import copy_source
from rocbuild.store import Store, atomic_write
from rocbuild.toolchain.model import Toolchain
from rocbuild.wheels.embedded_profile import embed

_DRIVERS: dict[str, type[NativeBuild]] = {
    "cmake": CMakeBuild,
    "setuptools": SetuptoolsBuild,
    "scikit-build-core": ScikitBuild,
    "none": NothingNative,
}


@dataclass
class Attempt:
    plan: Plan
    toolchain: Toolchain
    workspace: Workspace
    store: Store
    progress: Progress
    reusable: bool
    """Whether to find out all that the wheels depend on, so that the next command may have them again."""
    units: Sequence[Unit] = field(default=(), init=False)
    saved_meanwhile: Sequence[str] = field(default=(), init=False)
    """Headers outside the source that changed while it was compiled."""

    def __post_init__(self) -> None:
        self.files = patched_paths(self.plan.source.files(), self.plan.patches.overlay)
        driver = _DRIVERS[self.plan.profile.build.driver]
        self._native = driver(self.plan, self.toolchain, self.workspace, self.files)
        self._absent = Absent()

    @property
    def record(self) -> BuildRecord:
        return make_record(self.plan, self.toolchain)

    @property
    def key(self) -> str:
        """Of all that rocbuild itself puts into the wheels."""
        plan, choice = self.plan, self.plan.toolchain
        return digest(
            *(self.record, plan.wheel_version, plan.profile.build, plan.cmake_args, plan.patches.overlay),
            *(
                plan.aborting,
                embed(plan.profile),
                self.workspace.settings,
                choice.target.version,
                choice.target.rocm_torch,
                choice.python_versions,
            ),
            *(own_code(), replaced_data(), metadata.version("wheel")),
        )

    def adopt(self, plan: Plan) -> None:
        """A plan with the same patched source, for which the configured build stands."""
        self.plan = self._native.plan = plan

    @cached_property
    def configured(self) -> Configured:
        """What the engine's build says of the patched source, in a fresh copy and a fresh build folder."""
        plan = self.plan
        with self.progress.stage("Patching and configuring"):
            self.workspace.clear(watch=self.reusable)
            copy_source(plan.source, self.workspace.source, plan.patches.overlay)
            extensions, compiles = self._native.configure()
        if plan.profile.build.driver != "none" and not extensions:
            raise CompileError(f"The engine's build defines no extension for ROCm. See {self.workspace.log}")
        sources, files = {}, with_generated(self.files, self.workspace.source)
        for target, unit in compiles:
            path = original_source(unit.source, files, plan.layout.native_dir)
            sources[path] = Listed(target, Reach.ALWAYS, unit_macros(unit))
        folders = include_folders(unit for _, unit in compiles)
        return Configured(tuple(extensions), sources, tuple(plan.layout.listing.sources), folders)

    def compile(
        self, tally: Tally, only_arch: str | None, headers: Sequence[str], *, keep_going: bool
    ) -> list[CompileFailure]:
        plan, workspace = self.plan, self.workspace
        title = "Translating to HIP" if plan.toolchain.torch and plan.extensions else "Packing Python"
        with self.progress.stage(title):
            units, translations = mend_flags(self._native.prepare(), plan.patches.overlay, headers)
            self.units = [with_torchs_standard(unit, self.toolchain) for unit in units]
            self._parts = [] if only_arch else [self._part(project) for project in plan.layout.projects]
        if headers:  # ccache's key says whether the folder exists
            (workspace.source / FOLDER).mkdir(exist_ok=True)
        if translations:
            self.progress.note((finding := describe(translations)).message)
            self.adopt(replace(plan, findings=(*plan.findings, finding)))

        identity = digest(self.toolchain.pins, compiling_code())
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
        settings = CompileSettings(
            build=workspace.build,
            env=workspace.env,
            log=workspace.log,
            jobs=plan.jobs,
            precompiler=Precompiler(self.store, {**workspace.env, **heap}, identity),
            cache=None if plan.plain else compile_cache,
            includes=Includes(workspace.build, workspace.top),
            only_arch=only_arch,
            keep_going=keep_going,
        )
        with self.progress.stage(f"Compiling for {only_arch or ', '.join(plan.archs)}"):
            failures = self._compile_needed(settings, tally)
        jobs = json.dumps([vars(job) for job in settings.timeline.jobs])
        atomic_write(workspace.log.with_name("jobs.json"), jobs.encode())
        includes = settings.includes
        workspace.inputs.add(Trace(set(map(Access, includes.consulted)), set(includes.consulted.items())))
        workspace.inputs.complete &= includes.complete
        self.saved_meanwhile = includes.changed()
        return failures

    def _compile_needed(self, settings: CompileSettings, tally: Tally) -> list[CompileFailure]:
        plan = self.plan
        if not (plan.needs or plan.aborting):
            return compile_units(self.units, settings, tally, self.progress)

        def compile(units: Sequence[Unit], dtypes: tuple[str, ...]) -> Compiled:
            own = replace(settings, omitted_dtypes=dtypes, absent={})
            return compile_units(units, own, tally, self.progress), own.absent

        selection = Selection(plan, self.configured, self.units, self.workspace)
        failures, self._absent = selection.compile(compile, objects=not settings.only_arch)
        tally.left_out = len(self._absent.units)
        return failures

    def package(self) -> list[Path]:
        with self.progress.stage("Linking and packaging"):
            self._write_wheels(self.workspace.wheels)
        return sorted(self.workspace.wheels.glob("*.whl"))

    def _part(self, project: Project) -> WheelTree:
        python = python_part(project, self.plan, self.toolchain, self.workspace, self.files, self._native.env)
        return WheelTree(python, self.workspace.root / "native" if project.native else None)

    def _write_wheels(self, out: Path) -> None:
        plan, workspace = self.plan, self.workspace
        native = workspace.root / "native"
        native.mkdir()
        out.mkdir()
        absent, stubs = self._absent, Stubs(self.record, self.toolchain, workspace)
        stubs.replace(absent.units, absent.functions, [op for each in plan.aborting for op in each.ops])
        for unit, kernels in absent.kernels.items():
            stubs.guard(unit, kernels)
        self._native.link(native)
        strip_outside_rpaths(native, workspace)
        schemas = {op: plan.patches.dropped_schemas[op] for op in self.record.fallback_ops}
        for package in sorted({library.parent for library in native.rglob("*.so")})[:1]:
            add_fallbacks(package, plan.extensions, schemas)
        record = self.record.model_copy(update={"absent_ops": absent.ops, "absent_dtypes": absent.dtypes})
        write_wheels(self._parts, self.units, record, plan, self.toolchain.python, out)
