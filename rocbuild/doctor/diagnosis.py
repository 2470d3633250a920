"""From a survey to the two answers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rocbuild.base.arch import processors
from rocbuild.catalog.arches import known_gpus, parse_archs
from rocbuild.catalog.stack import tritons_among
from rocbuild.doctor.building import check_building, system_toolchain
from rocbuild.doctor.cards import check_cards, target_archs
from rocbuild.doctor.rules import Problem, Question, problem, rules
from rocbuild.doctor.runtime import check_runtime
from rocbuild.doctor.survey import Survey
from rocbuild.findings import Finding, has_errors, worst_first
from rocbuild.host.cards import native_archs
from rocbuild.host.rocm import RocmInstall

_UNKNOWN_ARCH = ("arch-unknown", "arch-unknown-to-run")


@dataclass(frozen=True)
class Diagnosis:
    archs: tuple[str, ...]
    """The archs that the libraries were checked for."""
    system_toolchain: RocmInstall | None
    tritons: dict[str, str]
    problems: tuple[Problem, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return worst_first(self._with_arch(each.finding) for each in self.problems)

    def _with_arch(self, finding: Finding) -> Finding:
        """Name the card in a fix that builds for it."""
        known = ",".join(arch for arch in self.archs if arch in known_gpus()) or "ARCH"
        return replace(finding, fix=re.sub(r"(?<=PROFILE --arch )ARCH\b", known, finding.fix))

    def can(self, question: Question) -> bool | None:
        """None when nothing stands in the way, but something that could was not checked."""
        findings = [each.finding for each in self.problems if each.question == question]
        if has_errors(findings):
            return False
        return None if any(finding.kind == "unchecked" for finding in findings) else True


def examine(survey: Survey, archs: Sequence[str] = ()) -> Diagnosis:
    """`archs` are as typed after `--arch`. Without them, the machine's own cards are meant."""
    asked = processors(parse_archs(archs, native_archs(survey.cards)))
    wanted = target_archs(survey, asked)
    known = [arch for arch in wanted if arch in known_gpus()]
    # In this order a cause comes before its symptoms.
    problems = [
        *check_cards(survey, asked),
        *(problem(rule, arch=arch) for arch in wanted if arch not in known for rule in _UNKNOWN_ARCH),
        *check_runtime(survey, known),
        *check_building(survey, known),
    ]
    problems += _logged(survey, {each.finding.kind for each in problems if each.finding.severity == "error"})
    return Diagnosis(
        wanted, system_toolchain(survey), tritons_among(survey.python.distributions), tuple(problems)
    )


def _logged(survey: Survey, settled: set[str]) -> Iterator[Problem]:
    for question, kinds in rules().logged.items():
        for finding in survey.logged:
            if finding.kind in kinds and finding.kind not in settled:
                yield Problem(question, finding)
