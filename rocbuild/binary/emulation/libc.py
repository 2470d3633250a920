"""Models of the C library and of the C++ language runtime."""

import math
import re

from rocbuild.binary.emulation.machine import Cpu, EmulationError, Model, bounded, ignore

_LONG_DOUBLE_BIAS = 16383
_NO_BEARING = re.compile(
    r"free|__cxa_(thread_)?atexit|atexit|__cxa_guard_abort|__register_frame_info|_Zd[la]Pv.*"
    r"|pthread_(mutex|mutexattr|cond|rwlock)_(init|destroy|lock|unlock|rdlock|wrlock|settype)|pthread_atfork"
    r"|(__)?f?printf(_chk)?|f?puts|putchar|fputc|fwrite|fflush"
)
_FATAL = re.compile(
    r"abort|_?exit|__assert_fail|__stack_chk_fail|__cxa_(re)?throw|__cxa_allocate_exception|_Unwind_Resume"
    r"|_ZSt9terminatev|_ZSt\d+__throw_.*|_ZN3c106detail\d+torch(Check|InternalAssert)Fail.*"
)


def model(name: str) -> Model | None:
    if _NO_BEARING.fullmatch(name):
        return ignore
    if _FATAL.fullmatch(name):
        return _fail
    if name.startswith(("_Znwm", "_Znam")):
        return _malloc
    return _MODELS.get(re.sub(r"^__(\w+)_chk$", r"\1", name))


def order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _fail(_machine: Cpu) -> None:
    raise EmulationError("throws an exception or aborts")


def _malloc(machine: Cpu) -> int:
    return machine.allocate(machine.argument(0))


def _realloc(machine: Cpu) -> int:
    old, size = machine.arguments(2)
    new = machine.allocate(size)
    machine.write(new, machine.read(old, min(size, machine.block_sizes.get(old, 0))))
    return new


def _memmove(machine: Cpu) -> int:
    destination, source, size = machine.arguments(3)
    machine.write(destination, machine.read(source, size))
    return destination


def _memset(machine: Cpu) -> int:
    destination, value, size = machine.arguments(3)
    machine.write(destination, bytes([value & 0xFF]) * bounded(size))
    return destination


def _memcmp(machine: Cpu) -> int:
    left, right, size = machine.arguments(3)
    return order(machine.read(left, size), machine.read(right, size))


def _memchr(machine: Cpu) -> int:
    start, value, size = machine.arguments(3)
    return _pointer(start, machine.read(start, size).find(value & 0xFF))


def _strchr(machine: Cpu) -> int:
    start, value = machine.arguments(2)
    return _pointer(start, (machine.c_string(start) + b"\0").find(value & 0xFF))


def _strncmp(machine: Cpu) -> int:
    left, right, size = machine.arguments(3)
    return order(machine.c_string(left)[:size], machine.c_string(right)[:size])


def _strcpy(machine: Cpu) -> int:
    destination, source = machine.arguments(2)
    machine.write(destination, machine.c_string(source) + b"\0")
    return destination


def _strdup(machine: Cpu) -> int:
    text = machine.c_string(machine.argument(0))
    copy = machine.allocate(len(text) + 1)
    machine.write(copy, text)
    return copy


def _once(machine: Cpu) -> None:
    flag, function = machine.arguments(2)
    if machine.read(flag, 1) == b"\0":
        machine.write(flag, b"\2")
        machine.continue_in(function)


def _ceil(value: float) -> float:
    return float(math.ceil(value)) if math.isfinite(value) else value


def _ceil_long(machine: Cpu) -> None:
    """Hash tables size themselves with this, so only small counts are followed."""
    mantissa, exponent = machine.stack_argument(0), machine.stack_argument(1) & 0xFFFF
    shift = _LONG_DOUBLE_BIAS + 63 - exponent
    if shift < 2:
        raise EmulationError("rounds a number that is negative or very large")
    machine.return_long_double(-(-mantissa >> shift))


def _pointer(start: int, index: int) -> int:
    return start + index if index >= 0 else 0


_MODELS: dict[str, Model] = {
    "malloc": _malloc,
    "calloc": lambda m: m.allocate(m.argument(0) * m.argument(1)),
    "realloc": _realloc,
    "memcpy": _memmove,
    "memmove": _memmove,
    "memset": _memset,
    "memcmp": _memcmp,
    "bcmp": _memcmp,
    "memchr": _memchr,
    "strlen": lambda m: len(m.c_string(m.argument(0))),
    "strchr": _strchr,
    "strcmp": lambda m: order(m.c_string(m.argument(0)), m.c_string(m.argument(1))),
    "strncmp": _strncmp,
    "strcpy": _strcpy,
    "strdup": _strdup,
    "ceil": lambda m: m.map_double(_ceil),
    "ceill": _ceil_long,
    "pthread_once": _once,
    "__cxa_guard_acquire": lambda m: m.read(m.argument(0), 1) == b"\0",
    "__cxa_guard_release": lambda m: m.write(m.argument(0), b"\1"),
    "__tls_get_addr": lambda m: m.thread_storage + m.word(m.argument(0) + 8),
}
