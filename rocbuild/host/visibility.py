"""Which cards a HIP program gets, by the rules of ROCr's `RvdFilter` and then of HIP's `Device::init`.

GPU_DEVICE_ORDINAL has no part in it: only OpenCL reads that.
"""

from collections.abc import Mapping, Sequence

from rocbuild.host.cards import Card

ROCR, HIP, CUDA = VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def visible_cards(cards: Sequence[Card], environ: Mapping[str, str]) -> tuple[Sequence[Card], str]:
    """The cards in the program's order, and the last variable that chose among them."""
    last = ""
    for variable in (ROCR, HIP if HIP in environ else CUDA):
        if cards and variable in environ:
            cards, last = _listed(cards, environ[variable], by_rocr=variable == ROCR), variable
    return cards, last


def _listed(cards: Sequence[Card], value: str, by_rocr: bool) -> list[Card]:
    """The list ends at the first entry that names no card, so `-1` and an empty value hide them all."""
    chosen: list[Card] = []
    for entry in value.split(","):
        if by_rocr:  # HIP forgives neither spaces nor the wrong case.
            entry = entry.strip().lower().replace("gpu-", "GPU-")
        named = [card for number, card in enumerate(cards) if _is_named(card, number, entry)]
        # HIP takes the first card of an ambiguous UUID, and passes over a repeat. ROCr stops at both.
        if not named or (by_rocr and (len(named) > 1 or named[0] in chosen)):
            break
        if named[0] not in chosen:
            chosen.append(named[0])
    return chosen


def _is_named(card: Card, number: int, entry: str) -> bool:
    return entry == str(number) or (entry.startswith("GPU-") and card.uuid.startswith(entry))
