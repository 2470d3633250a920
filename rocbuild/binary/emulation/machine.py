"""An x86-64 CPU with a heap and a stack, whose imported functions are Python callables."""

import gc
import struct
import time
from collections.abc import Callable, Iterator

from unicorn import UC_ARCH_X86, UC_HOOK_CODE, UC_HOOK_INSN, UC_MODE_64, Uc, UcError, x86_const

MAX_INSTRUCTIONS = 50_000_000
MAX_CALLS = 200_000
"""Both for each initialiser."""
MAX_CPU_SECONDS = 30
MAX_IMPORTS = 1 << 16
HEAP_BYTES = 128 << 20
MAX_TEXT_BYTES = 1 << 20
PAGE = 4096

_STACK, _STACK_BYTES = 0x7000_0000_0000, 8 << 20
_HEAP = 0x6000_0000_0000
_IMPORTS, _IMPORT_BYTES = 0x5000_0000_0000, 16
_EXIT = _IMPORTS - PAGE
_RETURN = b"\xc3"
_LOAD_NEXT_WORD = b"\xdf\x2d\x01\x00\x00\x00\xc3"  # fild qword [rip + 1]; ret
_WORD = (1 << 64) - 1
_ARGUMENT_REGISTERS = [
    getattr(x86_const, f"UC_X86_REG_{r}") for r in ("RDI", "RSI", "RDX", "RCX", "R8", "R9")
]

Model = Callable[["Cpu"], int | None]
"""Takes the place of an imported function: reads its arguments from the machine and returns its result."""


class EmulationError(Exception):
    """One initialiser could not be followed to its end. The text continues "an initialiser ..."."""


class LimitError(Exception):
    """Emulation was given up. The text continues "its initialisers ..."."""


class Cpu:
    def __init__(self) -> None:
        self._cpu = Uc(UC_ARCH_X86, UC_MODE_64)
        self._cpu.ctl_set_tcg_buffer_size(64 << 20)
        self._models: list[Model] = []
        self._free = _HEAP
        self._calls = 0
        self._deadline = time.thread_time() + MAX_CPU_SECONDS
        self.block_sizes: dict[int, int] = {}
        self.map(_STACK, _STACK_BYTES)
        self.map(_HEAP, HEAP_BYTES)
        self.map(_EXIT, PAGE + MAX_IMPORTS * _IMPORT_BYTES)
        self.write(_IMPORTS, _RETURN * MAX_IMPORTS * _IMPORT_BYTES)
        last = _IMPORTS + MAX_IMPORTS * _IMPORT_BYTES
        self._cpu.hook_add(UC_HOOK_CODE, self._on_import, begin=_IMPORTS, end=last)
        self._cpu.hook_add(UC_HOOK_INSN, self._on_system_call, aux1=x86_const.UC_X86_INS_SYSCALL)
        self._return_zero = self.function(ignore)
        self.thread_storage = 0
        self._thread_pointer = 0
        self._thread_imports: dict[str, int] = {}
        self.empty_string = self.allocate(32)
        """The representation that all empty strings of the old ABI share."""

    def close(self) -> None:
        """Free the emulator's 12 MB now. Its hooks hold it in a cycle, even once they are deleted."""
        del self._cpu
        gc.collect(1)

    def map(self, address: int, size: int) -> None:
        self._cpu.mem_map(address, -(-size // PAGE) * PAGE)

    def set_thread_storage(self, image: bytes, size: int) -> None:
        """Lay out thread-local storage just below the thread pointer."""
        self.thread_storage = self.allocate(size + PAGE + MAX_IMPORTS * _IMPORT_BYTES)
        self.write(self.thread_storage, image[:size])
        self._thread_pointer = self.thread_storage + size
        self.write_words(self._thread_pointer, self._thread_pointer)
        self._cpu.reg_write(x86_const.UC_X86_REG_FS_BASE, self._thread_pointer)

    def thread_variable(self, name: str) -> int:
        """The address of another library's thread-local variable."""
        number = self._thread_imports.setdefault(name, len(self._thread_imports))
        return self._thread_pointer + PAGE + number * _IMPORT_BYTES

    def function(self, model: Model) -> int:
        """An address at which emulated code can call the model."""
        if len(self._models) == MAX_IMPORTS:
            raise LimitError(f"use more than {MAX_IMPORTS:,} imports")
        self._models.append(model)
        return _IMPORTS + (len(self._models) - 1) * _IMPORT_BYTES

    def call(self, address: int) -> None:
        self._calls = 0
        self._check_time()
        top = _STACK + _STACK_BYTES - PAGE - 8
        self.write_words(top, _EXIT)
        self._cpu.reg_write(x86_const.UC_X86_REG_RSP, top)
        try:
            self._cpu.emu_start(address, _EXIT, count=MAX_INSTRUCTIONS)
        except UcError as error:
            raise EmulationError(f"stopped: {error}") from None
        if self._cpu.reg_read(x86_const.UC_X86_REG_RIP) != _EXIT:
            raise LimitError(f"do not end within {MAX_INSTRUCTIONS:,} instructions")

    def continue_in(self, function: int) -> None:
        """Make the running model return into `function`, which then returns to the model's caller."""
        top = self._cpu.reg_read(x86_const.UC_X86_REG_RSP) - 24
        # Two more words keep the stack aligned, and make the result zero.
        self.write_words(top, function, self._return_zero, self._return_zero)
        self._cpu.reg_write(x86_const.UC_X86_REG_RSP, top)

    def arguments(self, count: int) -> Iterator[int]:
        return (self.argument(number) for number in range(count))

    def argument(self, number: int) -> int:
        return int(self._cpu.reg_read(_ARGUMENT_REGISTERS[number]))

    def stack_argument(self, number: int) -> int:
        return self.word(self._cpu.reg_read(x86_const.UC_X86_REG_RSP) + 8 + 8 * number)

    def map_double(self, function: Callable[[float], float]) -> None:
        """Answer a call that takes a `double` and returns one."""
        bits = self._cpu.reg_read(x86_const.UC_X86_REG_XMM0) & _WORD
        result = struct.pack("<d", function(*struct.unpack("<d", bits.to_bytes(8, "little"))))
        self._cpu.reg_write(x86_const.UC_X86_REG_XMM0, int.from_bytes(result, "little"))

    def return_long_double(self, value: int) -> None:
        """The result belongs on the x87 stack, where only an instruction can put it."""
        code = self.allocate(16)
        self.write(code, _LOAD_NEXT_WORD + struct.pack("<q", value))
        self.continue_in(code)

    def allocate(self, size: int) -> int:
        """Zeroed memory that is never reused."""
        address = self._free
        self._free += (size + 31) & ~15
        if self._free > _HEAP + HEAP_BYTES:
            raise LimitError(f"allocate more than {HEAP_BYTES >> 20} MB")
        self.block_sizes[address] = size
        return address

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, bounded(size))) if size else b""

    def write(self, address: int, data: bytes) -> None:
        if data:
            self._cpu.mem_write(address, data)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def write_words(self, address: int, *values: int) -> None:
        self.write(address, struct.pack(f"<{len(values)}Q", *(value & _WORD for value in values)))

    def c_string(self, address: int) -> bytes:
        text = bytearray()
        while len(text) < MAX_TEXT_BYTES:
            position = address + len(text)
            piece, end, _ = self.read(position, min(512, PAGE - position % PAGE)).partition(b"\0")
            text += piece
            if end:
                return bytes(text)
        raise EmulationError("passes a string that has no end")

    def _on_import(self, cpu: Uc, address: int, _size: int, _data: object) -> None:
        number, inside = divmod(address - _IMPORTS, _IMPORT_BYTES)
        if inside or number >= len(self._models):
            raise EmulationError("jumps to an address that holds no code")
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise LimitError(f"do not end within {MAX_CALLS:,} calls to other libraries")
        self._check_time()
        cpu.reg_write(x86_const.UC_X86_REG_RAX, (self._models[number](self) or 0) & _WORD)

    def _on_system_call(self, _cpu: Uc, _data: object) -> None:
        raise EmulationError("makes a system call")

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise LimitError(f"take more than {MAX_CPU_SECONDS} seconds to emulate")


def bounded(size: int) -> int:
    if not 0 <= size <= HEAP_BYTES:
        raise EmulationError(f"handles a block of {size:,} bytes")
    return size


def ignore(_machine: Cpu) -> None:
    """The model of a function that has no bearing on what is registered, and returns zero."""


def first_argument(machine: Cpu) -> int:
    return machine.argument(0)
