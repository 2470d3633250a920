"""Runs a library's static initialisers on an emulated CPU, and notes what they register.

The library's imports are answered by small models written in Python. Nothing in it reaches the host.
"""

from dataclasses import dataclass

from rocbuild.binary.elf import Elf
from rocbuild.binary.emulation import libc, libstdcxx
from rocbuild.binary.emulation.loader import load
from rocbuild.binary.emulation.machine import Cpu, EmulationError, LimitError, Model
from rocbuild.binary.emulation.registry import Registry, can_register
from rocbuild.binary.emulation.strings import abi_of
from rocbuild.binary.names import readable

MAX_GAPS = 5


@dataclass(frozen=True)
class Emulation:
    registry: Registry
    gaps: tuple[str, ...]
    """Why the registry may lack something; empty when it is exact."""


def emulate(elf: Elf) -> Emulation:
    entries = [
        symbol.name for symbol in elf.dynamic_symbols if not symbol.defined and can_register(symbol.name)
    ]
    registry = Registry(abi_of(" ".join(entries)))
    unknown: dict[str, None] = {}

    def model_for(name: str) -> Model:
        known = registry.model(name) or libc.model(name) or libstdcxx.model(name)
        return known or (lambda _: unknown.setdefault(name))

    machine = Cpu()
    faults = []
    try:
        for address in load(elf, machine, model_for):
            try:
                machine.call(address)
            except EmulationError as fault:
                faults.append(f"an initialiser {fault}")
    except LimitError as limit:
        return Emulation(registry, (f"its initialisers {limit}",))
    finally:
        machine.close()
    # A library that cannot reach torch's or HIP's registry hides nothing, whatever else it calls.
    if unknown and not entries:
        return Emulation(registry, ())
    calls = [f"an initialiser calls {readable(name)}, whose answer is not known here" for name in unknown]
    return Emulation(registry, tuple(dict.fromkeys(calls + faults))[:MAX_GAPS])
