"""The AMD GPUs of this machine, from the kernel's KFD topology. No ROCm is needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocbuild.base.arch import Arch
from rocbuild.catalog.arches import known_gpus
from rocbuild.host import files

_TOPOLOGIES = ("sys/class/kfd/kfd/topology/nodes", "sys/devices/virtual/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class Card:
    index: int
    """Its place among the GPUs, as `HIP_VISIBLE_DEVICES` counts."""
    arch: str
    integrated: bool = False
    vram_bytes: int = 0
    render_minor: int | None = None
    """N in `/dev/dri/renderD<N>`."""
    name: str = ""
    """The product name, where the driver gives one."""
    uuid: str = ""
    """As `rocminfo` prints it. Empty for a GPU that has none, such as a built-in one."""


def offered_cards(root: Path = Path("/")) -> tuple[Card, ...]:
    """A container may be given some of the cards, and ROCm then numbers only those."""
    cards: list[Card] = []
    for node in _nodes(root):
        properties = files.read_numbers(node / "properties")
        if properties.get("gfx_target_version") and properties.get("simd_count") != 0:
            cards.append(_card(len(cards), node, properties, root))
    given = [card for card in cards if files.find(root, f"dev/dri/renderD{card.render_minor}")] or cards
    return tuple(replace(card, index=index) for index, card in enumerate(given))


def native_archs(cards: Sequence[Card]) -> tuple[str, ...]:
    """The archs worth building for: an integrated GPU counts only when it is the only kind."""
    wanted = [card for card in cards if not card.integrated] or cards
    return tuple(dict.fromkeys(card.arch for card in wanted))


def driver_exports(name: str, root: Path = Path("/")) -> bool:
    """Whether the kernel's driver lists a property, as only newer ones do."""
    return any(name in files.read_numbers(node / "properties") for node in _nodes(root))


def _nodes(root: Path) -> list[Path]:
    for topology in _TOPOLOGIES:
        if names := [name for name in files.names_in(root / topology) if name.isdecimal()]:
            return [root / topology / name for name in sorted(names, key=int)]
    return []


def _card(index: int, node: Path, properties: dict[str, int], root: Path) -> Card:
    version = properties["gfx_target_version"]
    arch = Arch.of_version(version // 10000, version // 100 % 100, version % 100)
    known = known_gpus().get(arch)
    minor = properties.get("drm_render_minor")
    banks = [files.read_numbers(bank) for bank in files.find(node, "mem_banks/*/properties")]
    return Card(
        index=index,
        arch=arch,
        integrated=known.integrated if known else bool(properties.get("cpu_cores_count")),
        vram_bytes=sum(bank.get("size_in_bytes", 0) for bank in banks),
        render_minor=minor,
        name=files.read(root / f"sys/class/drm/renderD{minor}/device/product_name").strip(),
        uuid=f"GPU-{properties['unique_id']:016x}" if properties.get("unique_id") else "",
    )
