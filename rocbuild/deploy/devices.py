"""Which of the machine's cards a server runs on."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rocbuild.base.arch import Arch, processors
from rocbuild.binary.targets import runs_on
from rocbuild.catalog.arches import known_gpus, parse_archs
from rocbuild.deploy.torch_archs import rocm_for_several_ranks, serves_several_ranks
from rocbuild.doctor.override import OVERRIDE, forced_arch
from rocbuild.engines.command_line import Setting
from rocbuild.errors import CheckError, InputError
from rocbuild.host.cards import Card
from rocbuild.host.python import TorchFacts
from rocbuild.host.visibility import HIP, VARIABLES, visible_cards


@dataclass(frozen=True)
class Devices:
    arch: str
    """The one whose code runs."""
    cards: tuple[Card, ...] = ()
    settings: tuple[Setting, ...] = ()


def find_devices(
    cards: Sequence[Card], built: Sequence[str], named: str | None, environ: Mapping[str, str], dry_run: bool
) -> Devices:
    """For an engine with code for the archs `built`, if it says, and the user's `--arch`."""
    present = [card.arch for card in cards]
    asked = () if named is None else parse_archs([named], present)
    for arch in asked:
        if built and not any(runs_on(target, arch) for target in built):
            raise CheckError(f"The engine is for {', '.join(built)}, and not for {arch}.")
    wanted = processors(asked or built)
    # Without a card there is still a command to show, and under WSL the kernel lists none.
    if len(wanted) == 1 and (dry_run or asked) and wanted[0] not in present:
        if not cards or (dry_run and asked):
            return Devices(wanted[0])
    elif not cards and dry_run:
        raise InputError("This machine has no AMD card to choose the settings for.", fix="Pass --arch.")
    return _choose(cards, wanted, environ)


def require_rccl(ranks: int, torch: TorchFacts, arch: str, profile: str) -> None:
    if ranks <= 1 or serves_several_ranks(torch, arch):
        return
    fix = "Serve from one card."
    if rocm := rocm_for_several_ranks(arch):
        install = ("rocbuild", "install", profile, "--arch", arch, "--rocm", rocm, "--into", "NEW_DIR")
        fix = f"Serve from one card, or install for ROCm {rocm}, whose RCCL has it: {shlex.join(install)}"
    raise CheckError(
        f"{ranks} ranks need RCCL, and that of torch {torch.full_version} has no code for {arch}.", fix=fix
    )


def _choose(cards: Sequence[Card], wanted: Sequence[str], environ: Mapping[str, str]) -> Devices:
    """The cards of one wanted arch, or of any if none is named. A separate card beats a built-in one."""

    def runs_as(card: Card) -> str:
        known = known_gpus().get(card.arch)
        borrowed = known.runs_as if known and card.arch not in wanted and known.runs_as in wanted else ""
        return forced_arch(environ) or borrowed or card.arch

    visible, variable = visible_cards(cards, environ)
    if cards and not visible:
        raise CheckError(f"{variable}={environ[variable]} hides every card.", fix=f"unset {variable}")
    fitting = [card for card in visible if not wanted or runs_as(card) in wanted]
    if not fitting:
        shown = ", ".join(dict.fromkeys(map(runs_as, visible))) or "no card"
        raise CheckError(
            f"The engine is for {', '.join(wanted) or 'an AMD card'}, and this machine offers {shown}.",
            fix="Install for this machine with --arch native. rocbuild doctor checks what hides a card.",
        )
    best = max(fitting, key=lambda card: (not card.integrated, card.vram_bytes))
    chosen = tuple(card for card in fitting if card.arch == best.arch)
    settings = []
    if len(chosen) < len(cards):
        others = ", ".join(dict.fromkeys(card.arch for card in cards if card not in chosen))
        numbers = {HIP: ",".join(str(card.index) for card in chosen)}
        settings.append(Setting(f"keeps the engine off {others}", env=numbers, unless=VARIABLES))
    if runs_as(best) != best.arch:
        reason = f"{best.arch} is reported to run the code of {runs_as(best)}"
        settings.append(Setting(reason, env={OVERRIDE: Arch(runs_as(best)).override}))
    return Devices(runs_as(best), chosen, tuple(settings))
