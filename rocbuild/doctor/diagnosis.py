"""From a survey to the two answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rocbuild.base.arch import processors
from rocbuild.catalog.arches import known_gpus, parse_archs
from rocbuild.catalog.profile import Profile
from rocbuild.catalog.stack import ANY_ENGINE, tritons_among
from rocbuild.doctor.building import check_building
from rocbuild.doctor.cards import check_cards, target_archs
from rocbuild.doctor.fixes import FixCommands
from rocbuild.doctor.rules import Problem, Question, problem, rules
from rocbuild.doctor.runtime import check_runtime
from rocbuild.doctor.survey import Survey
from rocbuild.findings import Finding, has_errors, worst_first
from rocbuild.host.cards import native_archs
from rocbuild.host.rocm import RocmInstall
from rocbuild.plan.facts import Notes
from rocbuild.plan.model import Request
from rocbuild.plan.runtime import choose_runtime
from rocbuild.plan.stack_query import ANY_TORCH, StackQuery
from rocbuild.plan.toolchain import system_toolchain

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
        return worst_first(each.finding for each in self.problems)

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
    known = processors(arch for arch in wanted if arch in known_gpus())
    query = StackQuery(Request("PROFILE"), Profile(build=ANY_ENGINE), survey, known, ANY_TORCH)
    runtime = choose_runtime(query, Notes())
    # A report does not say whether its ROCm is complete.
    toolchain = None if survey.pasted else system_toolchain(query, runtime)[0]
    fixes = FixCommands(survey, query, runtime)
    # In this order a cause comes before its symptoms.
    problems = [
        *check_cards(survey, asked),
        *(problem(rule, arch=arch) for arch in wanted if arch not in known for rule in _UNKNOWN_ARCH),
        *check_runtime(survey, fixes),
        *check_building(survey, fixes, toolchain),
    ]
    problems += _logged(survey, {each.finding.kind for each in problems if each.finding.severity == "error"})
    return Diagnosis(wanted, toolchain, tritons_among(survey.python.distributions), tuple(problems))


def _logged(survey: Survey, settled: set[str]) -> Iterator[Problem]:
    for question, kinds in rules().logged.items():
        for finding in survey.logged:
            if finding.kind in kinds and finding.kind not in settled:
                yield Problem(question, finding)
