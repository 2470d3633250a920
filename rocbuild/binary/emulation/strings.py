"""libstdc++'s two `std::string` layouts, and models of the members that it does not inline."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable

from rocbuild.binary.emulation.libc import order
from rocbuild.binary.emulation.machine import Cpu, Model, bounded, ignore

_MEMBER = re.compile(r"_ZNK?(?:Ss|St7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE)(.+)")
_SIGNATURE = re.compile(r"(?:(C)[12]|(aS|pL)|\d+([a-zA-Z_]+?))E(.*)")
_OTHER_STRING = re.compile(r"(RK|O)S(s|4_)")
_OPERANDS = re.compile(r"PKcm|PKc|Smm|S|mc|c")


class StringAbi(ABC):
    size: int
    """`sizeof(std::string)`. In both layouts the first word points to the characters."""

    @abstractmethod
    def length(self, machine: Cpu, string: int) -> int: ...

    @abstractmethod
    def write(self, machine: Cpu, string: int, text: bytes, capacity: int = 0) -> None:
        """Construct a string in place. Nothing is ever freed, so this serves for assignment too."""

    def read(self, machine: Cpu, string: int) -> bytes:
        return machine.read(machine.word(string), self.length(machine, string))

    def text(self, machine: Cpu, string: int) -> str:
        return self.read(machine, string).decode(errors="replace")


class _Cxx11(StringAbi):
    """Pointer, length, then 16 bytes that hold either a short text or the capacity."""

    size = 32

    def length(self, machine: Cpu, string: int) -> int:
        return machine.word(string + 8)

    def write(self, machine: Cpu, string: int, text: bytes, capacity: int = 0) -> None:
        capacity = max(capacity, len(text))
        characters = machine.allocate(capacity + 1) if capacity > 15 else string + 16
        machine.write_words(string, characters, len(text), capacity)
        machine.write(characters, text + b"\0")


class _CopyOnWrite(StringAbi):
    """A lone pointer; length, capacity and reference count lie just before the characters."""

    size = 8

    def length(self, machine: Cpu, string: int) -> int:
        return machine.word(machine.word(string) - 24)

    def write(self, machine: Cpu, string: int, text: bytes, capacity: int = 0) -> None:
        header = _new_header(machine, max(capacity, len(text)))
        machine.write_words(header, len(text))
        machine.write(header + 24, text)
        machine.write_words(string, header + 24)


CXX11, OLD = _Cxx11(), _CopyOnWrite()


def abi_of(symbol: str) -> StringAbi:
    """The ABI of the strings in a mangled function's parameters."""
    return CXX11 if "__cxx11" in symbol else OLD


def model(name: str) -> Model | None:
    found = _MEMBER.fullmatch(name)
    if found is None:
        return None
    abi = abi_of(name)
    member = _OTHER_STRING.sub("S", found[1]).removesuffix("RKSaIcE").removesuffix("RKS3_")
    if member in _INTERNALS[abi]:
        return _INTERNALS[abi][member]
    if member in _COMMON:
        return lambda machine: _COMMON[member](machine, abi, machine.argument(0))
    signature = _SIGNATURE.fullmatch(member)
    return (
        _public_member(abi, signature[1] or signature[2] or signature[3], signature[4]) if signature else None
    )


def _public_member(abi: StringAbi, verb: str, parameters: str) -> Model | None:
    """Most members take some positions and one operand: a text that is spelled in one of six ways."""
    if verb in _SEARCHES:
        return _search(abi, _SEARCHES[verb], parameters)
    positions = _POSITIONS.get(verb, 0) or (2 if verb == "compare" and parameters.startswith("mm") else 0)
    operand = parameters[positions:].removeprefix("v")
    if verb not in _POSITIONS or (operand and not _OPERANDS.fullmatch(operand)):
        return None

    def member(machine: Cpu) -> int:
        this, *span = machine.arguments(1 + positions)
        given = _operand(machine, abi, operand, 1 + positions)
        text = b"" if verb in ("C", "aS", "assign", "_M_assign") else abi.read(machine, this)
        start = span[0] if span else len(text)
        end = start + span[1] if len(span) == 2 else start
        if verb == "compare":
            return order(text[start:end] if span else text, given)
        abi.write(machine, this, text[:start] + given + text[end:])
        return this

    return member


def _operand(machine: Cpu, abi: StringAbi, shape: str, first: int) -> bytes:
    value = machine.argument(first) if shape else 0
    match shape:
        case "PKc":
            return machine.c_string(value)
        case "PKcm":
            return machine.read(value, machine.argument(first + 1))
        case "S":
            return abi.read(machine, value)
        case "Smm":
            return abi.read(machine, value)[machine.argument(first + 1) :][: machine.argument(first + 2)]
        case "mc":
            return bytes([machine.argument(first + 1) & 0xFF]) * bounded(value)
        case "c":
            return bytes([value & 0xFF])
    return b""


def _search(abi: StringAbi, search: Callable[[bytes, bytes, int], int], parameters: str) -> Model | None:
    if parameters not in ("cm", "Sm", "PKcm", "PKcmm"):
        return None

    def member(machine: Cpu) -> int:
        this, needle, position, length = machine.arguments(4)
        counted = parameters == "PKcmm"
        wanted = machine.read(needle, length) if counted else _operand(machine, abi, parameters[:-1], 1)
        text = abi.read(machine, this)
        return search(text, wanted, min(position, len(text) + 1))

    return member


def _new_header(machine: Cpu, capacity: int) -> int:
    header = machine.allocate(24 + capacity + 1)
    machine.write_words(header + 8, capacity)
    return header


def _mutate_old(machine: Cpu) -> None:
    this, start, removed, added = machine.arguments(4)
    text = OLD.read(machine, this)
    OLD.write(machine, this, text[:start] + bytes(bounded(added)) + text[start + removed :])


def _mutate_cxx11(machine: Cpu) -> None:
    this, start, removed, source, added = machine.arguments(5)
    text = CXX11.read(machine, this)
    given = machine.read(source, added) if source else bytes(bounded(added))
    # The caller sets the new length itself, and counts on storage outside the object.
    CXX11.write(machine, this, text[:start] + given + text[start + removed :], capacity=2 * len(text) + 16)
    machine.write_words(this + 8, len(text))


def _clone(machine: Cpu) -> int:
    header, _, extra = machine.arguments(3)
    text, holder = machine.read(header + 24, machine.word(header)), machine.allocate(8)
    OLD.write(machine, holder, text, len(text) + extra)
    return machine.word(holder)


def _set_length(machine: Cpu) -> None:
    this, length = machine.arguments(2)
    machine.write_words(this + 8, length)
    machine.write(machine.word(this) + length, b"\0")


def _set_old_length(machine: Cpu) -> None:
    header, length = machine.arguments(2)
    machine.write_words(header, length)
    machine.write(header + 24 + length, b"\0")


def _capacity(machine: Cpu) -> int:
    this = machine.argument(0)
    return 15 if machine.word(this) == this + 16 else machine.word(this + 16)


def _copy_characters(machine: Cpu) -> None:
    destination, start, end = machine.arguments(3)
    machine.write(destination, machine.read(start, end - start))


def _swap(machine: Cpu, abi: StringAbi, this: int) -> None:
    other = machine.argument(1)
    ours, theirs = abi.read(machine, this), abi.read(machine, other)
    abi.write(machine, this, theirs)
    abi.write(machine, other, ours)


def _substring(machine: Cpu, abi: StringAbi, result: int) -> int:
    abi.write(machine, result, _operand(machine, abi, "Smm", 1))
    return result


_POSITIONS = {
    **dict.fromkeys(
        ("C", "aS", "assign", "_M_assign", "pL", "append", "_M_append", "push_back", "compare"), 0
    ),
    "insert": 1,
    **dict.fromkeys(("replace", "_M_replace", "_M_replace_aux", "_M_replace_safe", "erase", "_M_erase"), 2),
}
_SEARCHES: dict[str, Callable[[bytes, bytes, int], int]] = {
    "find": lambda text, wanted, start: text.find(wanted, start),
    "rfind": lambda text, wanted, start: text.rfind(wanted, 0, start + len(wanted)),
}
_COMMON: dict[str, Callable[[Cpu, StringAbi, int], int | None]] = {
    "D1Ev": lambda m, abi, this: None,
    "D2Ev": lambda m, abi, this: None,
    "4sizeEv": lambda m, abi, this: abi.length(m, this),
    "6lengthEv": lambda m, abi, this: abi.length(m, this),
    "5emptyEv": lambda m, abi, this: abi.length(m, this) == 0,
    "5c_strEv": lambda m, abi, this: m.word(this),
    "4dataEv": lambda m, abi, this: m.word(this),
    "7_M_dataEv": lambda m, abi, this: m.word(this),
    "5beginEv": lambda m, abi, this: m.word(this),
    "3endEv": lambda m, abi, this: m.word(this) + abi.length(m, this),
    "ixEm": lambda m, abi, this: m.word(this) + m.argument(1),
    "7reserveEm": lambda m, abi, this: abi.write(m, this, abi.read(m, this), m.argument(1)),
    "4swapERSs": _swap,
    "4swapERS4_": _swap,
    "6substrEmm": _substring,
}
_INTERNALS: dict[StringAbi, dict[str, Model]] = {
    OLD: {
        "4_Rep9_S_createEmm": lambda m: _new_header(m, m.argument(0)),
        "4_Rep8_M_cloneERKSaIcEm": _clone,
        "4_Rep10_M_destroyE": ignore,
        "4_Rep10_M_disposeE": ignore,
        "4_Rep10_M_refdataEv": lambda m: m.argument(0) + 24,
        "4_Rep26_M_set_length_and_sharableEm": _set_old_length,
        "8capacityEv": lambda m: m.word(m.word(m.argument(0)) - 16),
        "9_M_mutateEmmm": _mutate_old,
        "12_Alloc_hiderC1EPc": lambda m: m.write_words(*m.arguments(2)),
        "12_S_empty_repEv": lambda m: m.empty_string,
        "13_S_copy_charsEPcPKcS1_": _copy_characters,
        "13_S_copy_charsEPcS_S_": _copy_characters,
        "12_M_leak_hardEv": lambda m: OLD.write(m, m.argument(0), OLD.read(m, m.argument(0))),
    },
    CXX11: {
        "8capacityEv": _capacity,
        "9_M_createERmm": lambda m: m.allocate(m.word(m.argument(1)) + 1),
        "9_M_mutateEmmPKcm": _mutate_cxx11,
        "12_M_constructEmc": lambda m: CXX11.write(m, m.argument(0), _operand(m, CXX11, "mc", 1)),
        "10_M_disposeEv": ignore,
        "10_M_destroyEm": ignore,
        "13_M_local_dataEv": lambda m: m.argument(0) + 16,
        "12_Alloc_hiderC1EPc": lambda m: m.write_words(*m.arguments(2)),
        "12_Alloc_hiderC1EPcOS3_": lambda m: m.write_words(*m.arguments(2)),
        "7_M_dataEPc": lambda m: m.write_words(*m.arguments(2)),
        "9_M_lengthEm": lambda m: m.write_words(m.argument(0) + 8, m.argument(1)),
        "11_M_capacityEm": lambda m: m.write_words(m.argument(0) + 16, m.argument(1)),
        "13_M_set_lengthEm": _set_length,
        "13_S_copy_charsEPcPKcS7_": _copy_characters,
        "13_S_copy_charsEPcS5_S5_": _copy_characters,
    },
}
