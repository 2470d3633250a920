"""Which cards a process would get, as which arch, and what stands in the way."""

from collections.abc import Iterator, Sequence

from rocbuild.doctor.override import OVERRIDE, forced_arch, may_run_as
from rocbuild.doctor.rules import Problem, problem
from rocbuild.doctor.survey import Survey
from rocbuild.host.cards import Card, native_archs
from rocbuild.host.visibility import CUDA, HIP, ROCR, visible_cards


def target_archs(survey: Survey, asked: Sequence[str]) -> tuple[str, ...]:
    """The archs that the libraries need code for. An override counts only where it can work."""
    if asked:
        return tuple(asked)
    forced = forced_arch(survey.environ)
    archs = native_archs(_visible(survey)[0] or survey.cards)
    return tuple(dict.fromkeys(forced if may_run_as(arch, forced) else arch for arch in archs))


def check_cards(survey: Survey, asked: Sequence[str]) -> Iterator[Problem]:
    if not survey.cards:
        yield problem(survey.absence, asked)
        return
    yield from _access(survey)
    visible, variable = _visible(survey)
    if not visible:
        yield problem("all-hidden", variable=variable, value=survey.environ[variable])
    yield from _integrated(survey, visible)
    yield from _override(survey, native_archs(visible or survey.cards))
    present = {forced_arch(survey.environ), *(card.arch for card in survey.cards)}
    for arch in asked:
        if arch not in present:
            yield problem("other-arch", arch=arch, cards=", ".join(native_archs(survey.cards)))


def _access(survey: Survey) -> Iterator[Problem]:
    absent = [device.path for device in survey.closed_devices if not device.exists]
    if absent:
        yield problem("devices-not-passed-in" if survey.container else "devices-absent", paths=_some(absent))
    closed = [device for device in survey.closed_devices if device.exists]
    if not closed:
        return
    paths = _some([device.path for device in closed])
    groups = list(dict.fromkeys(device.group for device in closed))
    if survey.container:
        yield problem("container-group", paths=paths)
    elif "root" in groups:
        yield problem("devices-of-root", paths=paths)
    elif all(device.member for device in closed):
        yield problem("group-not-in-force", paths=paths, group=groups[0])
    else:
        yield problem("not-in-group", paths=paths, groups=",".join(groups))


def _some(paths: Sequence[str]) -> str:
    return " and ".join(paths) if len(paths) < 3 else f"{paths[0]} and {len(paths) - 1} more devices"


def _visible(survey: Survey) -> tuple[Sequence[Card], str]:
    # The card in a report is one that torch saw.
    return visible_cards(survey.cards, {} if survey.pasted else survey.environ)


def _integrated(survey: Survey, visible: Sequence[Card]) -> Iterator[Problem]:
    integrated = next((card for card in visible if card.integrated), None)
    if integrated is None:
        return
    if survey.unnamed_cards:
        yield problem("igpu-in-report", arch=integrated.arch, others=survey.unnamed_cards)
    elif numbers := ",".join(str(card.index) for card in survey.cards if not card.integrated):
        others = [name for name in (ROCR, CUDA) if name in survey.environ]
        command = "".join(f"unset {name}; " for name in others) + f"export {HIP}={numbers}"
        rule = "igpu-first" if visible[0].integrated else "igpu-visible"
        yield problem(rule, arch=integrated.arch, command=command)


def _override(survey: Survey, archs: Sequence[str]) -> Iterator[Problem]:
    value, forced = survey.environ.get(OVERRIDE), forced_arch(survey.environ)
    if value and not forced:
        yield problem("override-malformed", value=value)
    for arch in archs:
        if forced and arch != forced:
            rule = "override-kin" if may_run_as(arch, forced) else "override-wrong"
            yield problem(rule, value=value, arch=arch, forced=forced)
    for name in survey.environ:
        if name.startswith(f"{OVERRIDE}_"):
            yield problem("override-per-card", variable=name)
