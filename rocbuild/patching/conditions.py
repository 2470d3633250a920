"""Decide whether a patch applies: surely, perhaps, or surely not."""

import re
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocbuild.base.arch import Arch
from rocbuild.patching.model import Condition, SourceTest
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.paths import matching

Judgement = tuple[Reach, str]
"""Whether a condition holds and, unless it surely does, why."""


def judge(condition: Condition, work: WorkCopy) -> Judgement:
    context = work.context
    for name, version, wanted in (
        ("ROCm", context.rocm, condition.rocm),
        ("torch", context.torch, condition.torch),
    ):
        if wanted and not version:
            return Reach.NEVER, f"it is for {name} {wanted}, and this build has none"
        if wanted and Version(version).base_version not in SpecifierSet(wanted):
            return Reach.NEVER, f"it is for {name} {wanted}, not {version}"
    if condition.archs and not any(Arch(arch).matches(condition.archs) for arch in context.archs):
        return Reach.NEVER, f"it is for {', '.join(condition.archs)}"
    if condition.mixed_waves and len(context.waves) < 2:
        return Reach.NEVER, "it is for builds that hold both wave sizes"
    answers = (_judge_source(test, work) for test in condition.source)
    return min(answers, key=lambda answer: answer[0], default=(Reach.ALWAYS, ""))


def _judge_source(test: SourceTest, work: WorkCopy) -> Judgement:
    build, globs = work.build, " or ".join(test.files)
    paths = matching(build.files if test.compiled and build.complete else work.tree.paths, test.files)
    if not paths:
        return Reach.NEVER, f"{'the ROCm build' if test.compiled else 'the source'} has no {globs}"
    fault = re.compile(test.contains, re.MULTILINE)
    answers = [(Reach.NEVER, f"the fault is not in {paths[0] if len(paths) == 1 else globs}")]
    for path in paths:
        file = build.files.get(path) if test.compiled else None
        if fault.search(file.certain if file else work.tree.read(path)):
            if not test.compiled or any(path in build.units[source].reaches for source in build.sure_sources):
                return Reach.ALWAYS, ""
            answers.append((Reach.MAYBE, f"the build may or may not compile {path}"))
        elif file and fault.search(
            replace(file, reaches=tuple(Reach.of(bool(r)) for r in file.reaches)).certain
        ):
            answers.append((Reach.MAYBE, f"in {path} the fault is behind a macro whose value is not known"))
    return answers[-1]
