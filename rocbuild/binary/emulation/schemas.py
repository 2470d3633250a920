"""Just enough of `c10::FunctionSchema` for the code in torch's headers to move, inspect and destroy one."""

from rocbuild.binary.emulation.machine import Cpu
from rocbuild.binary.emulation.strings import StringAbi


def schema_size(abi: StringAbi) -> int:
    """Name, overload name, two vectors of arguments, and a word of flags."""
    return 2 * abi.size + 56


def write_schema(machine: Cpu, abi: StringAbi, address: int, name: bytes) -> None:
    machine.write(address, bytes(schema_size(abi)))
    abi.write(machine, address, name)
    abi.write(machine, address + abi.size, b"")


def write_arguments(machine: Cpu, abi: StringAbi, schema: int, counts: tuple[int, int], of_type: int) -> None:
    """Give a schema so many nameless arguments and results."""
    size = abi.size + 80
    for number, count in enumerate(counts):
        start = machine.allocate(count * size)
        end = start + count * size
        for argument in range(start, end, size):
            abi.write(machine, argument, b"")
            machine.write_words(argument + abi.size, of_type, 0, of_type, 0)
        machine.write_words(schema + 2 * abi.size + 24 * number, start, end, end)
