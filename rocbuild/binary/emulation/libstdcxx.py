"""Models of the parts of libstdc++ that static containers and streams call."""

import re
import zlib

from rocbuild.binary.emulation import strings
from rocbuild.binary.emulation.machine import (
    MAX_CALLS,
    Cpu,
    EmulationError,
    Model,
    first_argument,
    ignore,
)

_NO_BEARING = re.compile(
    r"_ZNSt8ios_base4Init[CD][12]Ev|_ZSt21ios_base_library_initv|_ZNSaIcE[CD][12]E.*"
    r"|_ZNSt18condition_variable[CD][12]Ev"
    r"|_ZNKSt8__detail20_Prime_rehash_policy14_M_need_rehashEmmm"  # A table that never grows still works.
)
_PRINTS = re.compile(
    r"_ZSt16__ostream_insertIc.*|_ZStlsISt11char_traitsIcEE.*|_ZNSo(ls|9_M_insert|3put|5flush).*"
)
_PARENT, _LEFT, _RIGHT = 8, 16, 24
_BLACK = 1


def model(name: str) -> Model | None:
    if _NO_BEARING.fullmatch(name):
        return ignore
    if _PRINTS.fullmatch(name):
        return first_argument
    return _MODELS.get(re.sub(r"PK?St18_Rb_tree_node_base.*", "", name)) or strings.model(name)


def _insert(machine: Cpu) -> None:
    """Link a node into a `std::map`. An unbalanced tree gives the same answers, so none is rotated."""
    on_left, node, parent, header = machine.arguments(4)
    machine.write_words(node, _BLACK, parent, 0, 0)
    if parent == header:
        machine.write_words(header + _PARENT, node, node, node)
        return
    side = _LEFT if on_left & 0xFF else _RIGHT
    machine.write_words(parent + side, node)
    if machine.word(header + side) == parent:
        machine.write_words(header + side, node)


def _step(machine: Cpu, forward: int, back: int) -> int:
    """The next node in one direction. The tree's header, which is its end, is the only red node."""
    node = machine.argument(0)
    if _is_header(machine, node):
        return machine.word(node + back)
    child = machine.word(node + forward)
    for _ in range(MAX_CALLS):
        if child:
            node, child = child, machine.word(child + back)
            if not child:
                return node
        else:
            parent = machine.word(node + _PARENT)
            if _is_header(machine, parent) or machine.word(parent + forward) != node:
                return parent
            node = parent
    raise EmulationError("walks a tree that has no end")


def _is_header(machine: Cpu, node: int) -> bool:
    return machine.read(node, 1)[0] != _BLACK


def _hook(machine: Cpu) -> None:
    node, successor = machine.arguments(2)
    predecessor = machine.word(successor + 8)
    machine.write_words(node, successor, predecessor)
    machine.write_words(predecessor, node)
    machine.write_words(successor + 8, node)


_MODELS: dict[str, Model] = {
    "_ZSt29_Rb_tree_insert_and_rebalanceb": _insert,
    "_ZSt18_Rb_tree_increment": lambda m: _step(m, _RIGHT, _LEFT),
    "_ZSt18_Rb_tree_decrement": lambda m: _step(m, _LEFT, _RIGHT),
    "_ZSt11_Hash_bytesPKvmm": lambda m: zlib.crc32(m.read(*m.arguments(2))),
    "_ZNKSt8__detail20_Prime_rehash_policy11_M_next_bktEm": lambda m: max(m.argument(1), 13),
    "_ZNSt8__detail15_List_node_base7_M_hookEPS0_": _hook,
    "__once_proxy": lambda m: m.continue_in(m.word(m.thread_variable("_ZSt11__once_call"))),
}
