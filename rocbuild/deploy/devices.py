"""Which of the machine's cards a server runs on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rocbuild.base.arch import Arch
from rocbuild.catalog.arches import known_gpus
from rocbuild.deploy.settings import Setting
from rocbuild.doctor.override import OVERRIDE, forced_arch
from rocbuild.errors import CheckError
from rocbuild.host.cards import Card
from rocbuild.host.visibility import HIP, VARIABLES, visible_cards


@dataclass(frozen=True)
class Devices:
    arch: str
    """The one whose code runs."""
    cards: tuple[Card, ...] = ()
    settings: tuple[Setting, ...] = ()


def choose_devices(cards: Sequence[Card], wanted: Sequence[str], environ: Mapping[str, str]) -> Devices:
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
