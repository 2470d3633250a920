"""What a mangled C++ symbol says: its qualified name, and the type that a kernel's instance is for."""

import re
from functools import lru_cache

_PREFIX = re.compile(r"_Z(?:T[VISTHW]|GV|Z)*(N[rVKRO]*)?")
_PART = re.compile(r"L?(\d{1,4})|(S[tsaiod])|([CD])[0-3]")
_STANDARD = {"St": "std", "Ss": "std::string", "Sa": "std::allocator", "So": "std::ostream"}
_FIRST_TYPE = {
    "float32": re.compile(r"If"),
    "float16": re.compile(r"I(N3c104HalfE|6__half|DF16_)"),
    "bfloat16": re.compile(r"I(N3c108BFloat16E|14__hip_bfloat16|DF16b)"),
}


@lru_cache(maxsize=1 << 16)
def qualified(symbol: str) -> tuple[str, ...]:
    """`_ZN4vllm8rms_normIfEEvPT_` gives `("vllm", "rms_norm")`. A C name is its own only part."""
    prefix = _PREFIX.match(symbol)
    if prefix is None:
        return (symbol,)
    parts: list[str] = []
    position = prefix.end()
    while part := _PART.match(symbol, position):
        position = part.end() + int(part[1] or 0)
        if part[1]:
            parts.append(symbol[part.end() : position])
        elif part[2]:
            parts += _STANDARD.get(part[2], "std::iostream").split("::")
        elif parts:
            parts.append(("~" if part[3] == "D" else "") + parts[-1])
        if not prefix[1] and part[2] != "St":
            break
    return tuple(part for part in parts if not part.startswith("_GLOBAL__N")) or (symbol,)


def readable(symbol: str) -> str:
    return "::".join(qualified(symbol))


def after_name(kernel: str) -> str:
    name = qualified(kernel)[-1]
    return kernel.partition(f"{len(name)}{name}")[2]


def dtype_of(kernel: str) -> str:
    """Its first template argument, if that is one of the types that models compute in."""
    arguments = after_name(kernel)
    return next((dtype for dtype, first in _FIRST_TYPE.items() if first.match(arguments)), "")
