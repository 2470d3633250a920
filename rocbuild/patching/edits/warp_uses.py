"""Find the code whose meaning depends on how many lanes run together, and what it says of their number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from rocbuild.patching.usage import Piece, Usage
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import arguments, line_of, skip_space, without_comments
from rocbuild.project.cpp.macros import parse_definition
from rocbuild.project.tree import Splice


class Sign(Enum):
    MASK_32 = auto()
    """A lane mask of 32 bits, which only code for 32 lanes has."""
    MASK_UNKNOWN = auto()
    FULL_MASK_32 = auto()
    """32 set bits, wherever they go."""
    CUDA_WIDTH = auto()
    """A function that takes 32 lanes under CUDA, and here the whole wave."""
    WAVE_WIDTH = auto()
    """One that takes the whole wave, and may be meant to."""
    ANY_WIDTH = auto()
    """One of CUDA's that gives the same for either size."""
    SIZE = auto()
    """The wave's size is asked for."""
    LANES_32 = auto()
    """A thread's index is split at 32, or 32 lanes are taken together."""
    AWARE = auto()
    """It provides for 64 lanes, in a way that holds for 32 as well."""
    LANES_64 = auto()
    """A thread's index is split at 64."""
    WHOLE_WAVE = auto()
    """It depends on the wave's real size, and cannot be changed."""


@dataclass(frozen=True)
class Use:
    sign: Sign
    file: File
    offset: int
    for_32: Splice | None = None
    """The edit that gives it warps of 32."""
    for_wave: Splice | None = None
    """The edit that gives it the whole wave, where it does not compile as it is."""

    @property
    def place(self) -> str:
        return f"{self.file.path}:{self.line}"

    @property
    def line(self) -> int:
        return line_of(self.file.text, self.offset)

    @property
    def key(self) -> tuple[str, int]:
        return self.file.path, self.offset


NAMESPACE = "rocbuild::warp32::"
_FUNCTION = re.compile(
    r"\b__(?:(?:shfl(?:_up|_down|_xor)?|ballot|any|all)(?:_sync)?|activemask|syncwarp"
    r"|(?:match_a(?:ny|ll)|reduce_(?:add|min|max|and|or|xor)|uni)_sync)\b"
)
_TORCH_FUNCTION = re.compile(r"\bWARP_(SHFL(?:_UP|_DOWN|_XOR)?|BALLOT)(?=\s*\()")
_CUB_CLASS = re.compile(r"\bWarp(Reduce|Scan|Exchange|MergeSort|Load|Store)\s*<")
_CUB_WIDTH_AT = {"Reduce": 1, "Scan": 1, "Exchange": 2, "MergeSort": 2, "Load": 3, "Store": 3}
_CUB_FUNCTION = re.compile(r"\b(?:hip)?cub::(Lane|Warp)(Id|Mask[LG][te])(?=\s*\()")
_BUILTIN_SIZE = re.compile(r"(?<![.\w])(?<!->)(?:warpSize|CUB_PTX_WARP_THREADS)\b")
_OWN_SIZE = re.compile(r"\b(?:int|unsigned|auto|\w+_t)\s+warpSize\b")
_CARDS_SIZE = re.compile(
    r"(?<![\w:.>])[\w:]+(?:\([^()]*\))?(?:(?:\.|->)\w+(?:\([^()]*\))?)*(?:\.|->)warpSize\b(?!\s*=[^=])"
)
_PORTABLE_SIZE = re.compile(
    r"\b(?:C10_WARP_SIZE|HIPCUB_(?:DEVICE_|HOST_)?WARP_THREADS|__AMDGCN_WAVEFRONT_SIZE(?:__)?)\b"
    r"|\bat::cuda::warp_size\(\)"
)
_SIZE_NAME = r"(?i:\w*(?:warp|wave|wavefront)_?(?:size|width|threads|lanes)?|\w*lanes)"
_SAYS_SIZE = re.compile(r"(?i)wa(?:rp|ve|vefront)_?size")
_SIXTY_FOUR = re.compile(rf"(?:(#\s*define\s+)|\b)({_SIZE_NAME})(?(1)\s+\(?|\s*=\s*)(64)\b")
_THREAD = r"(?:threadIdx\.x|\b(?i:t(?:hread)?_?i?d?x?|lane\w*))\)?\s*"
_SPLIT_BY_NAME = re.compile(rf"{_THREAD}[%/&]\s*\(?([A-Za-z_]\w*)")
_GROUP_OF_32 = re.compile(r"\b(?:tiled_partition|thread_block_tile)\s*<\s*32\b")
_PATTERNS = {
    Sign.FULL_MASK_32: re.compile(r"(?i)\b0xf{8}u?\b|~0u\b"),
    Sign.LANES_32: re.compile(rf"{_THREAD}(?:[%/]\s*32|&\s*\(?(?:31|0x1[fF]|32\s*-\s*1)|>>\s*5)[uU]?\b"),
    Sign.LANES_64: re.compile(rf"{_THREAD}(?:[%/]\s*64|&\s*\(?(?:63|0x3[fF]|64\s*-\s*1)|>>\s*6)[uU]?\b"),
    Sign.AWARE: re.compile(r"\b__(?:popc|ffs|clz)ll\s*\(\s*__ballot"),
    Sign.WHOLE_WAVE: re.compile(
        r"""\b__builtin_amdgcn_(?:s?mfma|s?wmma|ds_b?permute|ds_swizzle|\w+_dpp|read\w*lane|mbcnt)
        | \b__builtin_amdgcn_(?:permlane|ballot|wavefrontsize) | \b__ockl_(?:wf|lane|activelane)
        | \b__(?:lane_id|lanemask_\w+|ballot64|hip_ds_\w+|hip_move_dpp|GFX9__)\b
        | \b(?:rocprim::\w*warp|rocwmma::|(?:cuda|hip)Dev\w*Attr\w*WarpSize\b)
        | \bcuda_utils::(?:Warp|Block)Reduce | (?:\bWARP|\bWAVE|\bLANE)_(?:SHIFT\s+6|MASK\s+63)\b""",
        re.VERBOSE,
    ),
}
_AMD_ASSEMBLY = re.compile(
    r"_dpp\b|\brow_(?:sh[lr]|ror|bcast)|\bds_(?:b?permute|swizzle)|\bv_(?:mfma|read\w*lane)"
)
_VOTES = {"__ballot", "__ballot_sync", "__activemask", "__match_any_sync"}
_GROUP_VOTE = re.compile(r"\b[\w:]+(?:<\w+>)?(?:\(\w*(?:\(\))?\))?\.ballot\b")
_INT = r"\b(?<!long )(?:unsigned|int|u?int32_t)\b"
_COUNTS_32_BITS = r"\b__(?:popc|ffs|clz|brev)[\s(~]+"
_WIDE = re.compile(r"(?i)int64|\blong\b|\b\d\w*ll?u?\b|\b0x[0-9a-f]{9}")
_NARROW = re.compile(r"(?i)\b(?:unsigned|u?int(?:32_t)?|uint(?:32)?_max|\d\w*)\b")
_LONG_32 = re.compile(r"(?i)\W*0xf{8}u?ll?u?\W*")


def size_macros(usage: Usage) -> set[str]:
    """The project's names for the wave's size: those that are 32 for CUDA and may be 64 here."""
    names = set()
    for piece in usage.pieces:
        if piece.declaration is None and re.fullmatch(_SIZE_NAME, piece.name):
            macro = parse_definition(piece.code.partition("define")[2].strip())[1]
            asks = _SAYS_SIZE.search(macro.body)
            if macro.parameters is None and (asks or _has_rival(piece.file, piece.name, macro.body)):
                names.add(piece.name)
    return names


def find_uses(piece: Piece, usage: Usage, sizes: set[str]) -> list[Use]:
    file, span = piece.file, (piece.start, piece.end)
    uses = list(_functions(piece, usage))
    if re.search("(?i)warp|wave|lane", " ".join(piece.words)):  # Most code has none of them.
        uses += [*_library_functions(piece, usage), *_sizes(piece, sizes)]
    uses += _groups_of_32(piece, usage, sizes)
    for sign, pattern in _PATTERNS.items():
        if found := pattern.search(file.possible, *span):
            uses.append(Use(sign, file, found.start()))
    if "asm" in piece.code and (found := _AMD_ASSEMBLY.search(without_comments(file.text), *span)):
        uses.append(Use(Sign.WHOLE_WAVE, file, found.start()))
    return uses


def _groups_of_32(piece: Piece, usage: Usage, sizes: set[str]) -> Iterator[Use]:
    file, code, span = piece.file, piece.file.possible, (piece.start, piece.end)
    for found in _SPLIT_BY_NAME.finditer(code, *span):
        if found[1] not in sizes and _is_always_32(found[1], piece, usage):
            yield Use(Sign.LANES_32, file, found.start())
    for found in _GROUP_OF_32.finditer(code, *span):
        yield from (Use(sign, file, found.start()) for sign in (Sign.LANES_32, Sign.ANY_WIDTH))
    # With a 32 beside it, the loop may be the end of a reduction over 64 lanes.
    if "32" not in re.findall(r"\b\d+", piece.code) and re.search(_halving(r"\w+", 16), piece.code):
        yield Use(Sign.LANES_32, file, piece.start)


def _functions(piece: Piece, usage: Usage) -> Iterator[Use]:
    file = piece.file
    # Where the project declares an overload, only the calls in its body count.
    start = piece.declaration.body if piece.declaration and piece.declaration.opening else piece.start
    for found in _FUNCTION.finditer(file.possible, start, piece.end):
        if found[0] not in file.macros.definitions:
            yield from _call(found, piece, usage)
    if "ballot" in piece.words:
        for found in _GROUP_VOTE.finditer(file.possible, start, piece.end):
            if _is_truncated(found.start(), piece):
                yield Use(Sign.MASK_32, file, found.start())


def _call(found: re.Match[str], piece: Piece, usage: Usage) -> Iterator[Use]:
    file, name, place, code = piece.file, found[0], found.start(), found.string
    opening = skip_space(code, found.end())
    parts = arguments(code, opening) if code.startswith("(", opening) else []
    values = [file.macros.expand(code[slice(*part)]).strip() for part in parts]
    for_32 = (*found.span(), NAMESPACE + name.removeprefix("__"))
    mask = None
    if name.endswith("_sync") or (name == "__syncwarp" and values):
        mask = _mask_sign(values.pop(0), piece, place, usage) if values else Sign.MASK_UNKNOWN
    distance, width = (*values[1:], "", "")[:2] if name.startswith("__shfl") else ("", "")
    is_relative = name.startswith("__shfl_") and name != "__shfl_sync"
    if width == "64" or (is_relative and _reaches_32(distance, piece)):
        yield Use(Sign.WHOLE_WAVE, file, place)
    stands_in = not mask and f"{name}_sync" in file.text
    if mask is Sign.AWARE:
        yield Use(mask, file, place)
    if name in _VOTES and _is_truncated(place, piece):
        yield Use(Sign.MASK_32, file, place, for_32)
    elif mask in (Sign.MASK_32, Sign.MASK_UNKNOWN):
        for_wave = None
        if len(parts) > 1 and name.startswith(("__shfl", "__any", "__all")):
            for_wave = place, skip_space(code, parts[1][0]), f"{name.removesuffix('_sync')}("
        yield Use(mask, file, place, for_32, for_wave)
    elif width or name.startswith(("__shfl_xor", "__syncwarp")):
        if mask:  # HIP asserts that all its lanes are active, and one warp of a wave may now run alone.
            yield Use(Sign.ANY_WIDTH, file, place, for_32)
        elif stands_in:
            yield Use(Sign.ANY_WIDTH, file, place)
    else:
        yield Use(Sign.CUDA_WIDTH if stands_in else Sign.WAVE_WIDTH, file, place, for_32)


def _reaches_32(distance: str, piece: Piece) -> bool:
    """No lane of a warp is that far from another."""
    if distance.isdigit():
        return int(distance) >= 32
    return distance.isidentifier() and bool(re.search(_halving(distance, 32), piece.code))


def _halving(variable: str, start: int) -> str:
    """The head of a loop that halves a variable."""
    return rf"\b({variable})\s*=\s*{start}[uU]?\s*;[^;]*;\s*\1\s*(?:/|>>)="


def _mask_sign(mask: str, piece: Piece, offset: int, usage: Usage) -> Sign:
    if mask.rpartition("::")[2].isidentifier():
        name = mask.rpartition("::")[2]
        declaration = re.compile(rf"((?:[\w:]+\s+)+){name}\s*(?:[,)]|[={{]([^;]*);)")
        nearest = declaration.findall(piece.file.possible, piece.start, offset)[-1:]
        outer = (found for other in usage.named.get(name, ()) for found in declaration.findall(other.code))
        enumerator = re.search(rf"\benum\b[^;]*\b{name}\s*=([^,}}]*)", piece.file.possible)
        kind, value = next(iter(nearest or outer), (enumerator[1] if enumerator else mask, ""))
        mask = value if "auto" in kind.split() and not _FUNCTION.search(value) else kind
        aliases = (other for word in kind.split() for other in usage.named.get(word, ()))
        mask = " ".join([mask, *(other.code for other in aliases)])
    if _WIDE.search(mask) and not _LONG_32.fullmatch(mask):
        return Sign.AWARE
    return Sign.MASK_32 if _NARROW.search(mask) else Sign.MASK_UNKNOWN


def _is_truncated(offset: int, piece: Piece) -> bool:
    """Whether only 32 bits of the vote at this offset are kept."""
    code = piece.file.possible
    before = code[max(piece.start, code.rfind(";", 0, offset)) : offset]
    if ">>" in code[offset : code.find(";", offset)]:
        return False
    if re.search(rf"(?:{_COUNTS_32_BITS}|{_INT}\s*[>)(][\s(]*)$", before):
        return True
    if re.search(r"\breturn[\s(~]+$", before):
        return bool(re.search(rf"{_INT}\s+{re.escape(piece.name)}\s*\(", piece.code))
    if variable := re.search(r"(\w+)\s*[={][\s(~]*$", before):
        narrow = rf"(?:{_INT}\s+(?:const\s+)?|{_COUNTS_32_BITS}){variable[1]}\b(?!\s*>>)"
        return bool(re.search(narrow, piece.code))
    return False


def _library_functions(piece: Piece, usage: Usage) -> Iterator[Use]:
    file, code, span = piece.file, piece.file.possible, (piece.start, piece.end)
    for found in _TORCH_FUNCTION.finditer(code, *span):
        if found[0] not in usage.named and len(arguments(code, skip_space(code, found.end()))) <= 2:
            sign = Sign.ANY_WIDTH if "XOR" in found[0] else Sign.CUDA_WIDTH
            yield Use(sign, file, found.start(), (*found.span(), NAMESPACE + found[1].lower()))
    for found in _CUB_FUNCTION.finditer(code, *span):
        name = f"{found[1]}_id" if found[2] == "Id" else f"lanemask_{found[2][-2:]}"
        yield Use(Sign.CUDA_WIDTH, file, found.start(), (*found.span(), NAMESPACE + name.lower()))
    for found in _CUB_CLASS.finditer(code, *span):
        is_cubs = code.endswith("cub::", 0, found.start()) or (
            f"Warp{found[1]}" not in usage.named and re.search(r"\bnamespace\s[\w\s=:]*cub\s*;", code)
        )
        if not is_cubs and not re.search(rf"\busing\s+(?:hip)?cub::Warp{found[1]}\s*;", code):
            continue
        given, end = _template_arguments(code, found.end())
        missing = _CUB_WIDTH_AT[found[1]] - len(given)
        if missing >= 0:
            algorithm = f", hipcub::WARP_{found[1].upper()}_DIRECT" if missing else ""
            yield Use(Sign.CUDA_WIDTH, file, found.start(), (end, end, f"{algorithm}, 32"))
        elif given[_CUB_WIDTH_AT[found[1]]] == "64":
            yield Use(Sign.WHOLE_WAVE, file, found.start())
        elif given[_CUB_WIDTH_AT[found[1]]] == "32":
            yield from (Use(sign, file, found.start()) for sign in (Sign.LANES_32, Sign.ANY_WIDTH))


def _template_arguments(code: str, start: int) -> tuple[list[str], int]:
    """Those that begin at `start`, and the offset of the `>` after them."""
    given, depth = [], 0
    for mark in re.compile(r"[(<),]|(?<!-)>").finditer(code, start):
        if mark[0] in ",>" and depth == 0:
            given.append(code[start : mark.start()].strip())
            start = mark.end()
            if mark[0] == ">":
                break
        elif mark[0] != ",":
            depth += 1 if mark[0] in "(<" else -1
    return given, start - 1


def _sizes(piece: Piece, names: set[str]) -> Iterator[Use]:
    file, code, span = piece.file, piece.file.possible, (piece.start, piece.end)
    patterns = [_PORTABLE_SIZE] + [re.compile(rf"\b{name}\b") for name in names.intersection(piece.words)]
    if "warpSize" in piece.words:
        patterns.append(_CARDS_SIZE)
    if not ("warpSize" in piece.words and _OWN_SIZE.search(piece.code)):
        patterns.append(_BUILTIN_SIZE)
    for pattern in patterns:
        for found in pattern.finditer(code, *span):
            before = code[max(found.start() - 20, 0) : found.start()]
            if not re.search(r"(?:defined[\s(]*|def(?:ine)?\s+)$", before):
                yield Use(Sign.SIZE, file, found.start(), (*found.span(), "32"))
            if pattern is _PORTABLE_SIZE:
                yield Use(Sign.AWARE, file, found.start())
    if "64" in piece.code:
        for found in _SIXTY_FOUR.finditer(code, *span):
            if _has_rival(file, found[2], "64"):
                yield Use(Sign.SIZE, file, found.start(3), (*found.span(3), "32"))
            else:
                sign = Sign.WHOLE_WAVE if _SAYS_SIZE.search(found[2]) else Sign.LANES_64
                yield Use(sign, file, found.start(3))
    gives_size = _SAYS_SIZE.search(piece.name)
    if gives_size and (found_64 := re.compile(r"\breturn\s+64\b").search(code, *span)):
        yield Use(Sign.WHOLE_WAVE, file, found_64.start())


def _has_rival(file: File, name: str, value: str) -> bool:
    """Whether the name is 64 here, and 32 in another branch."""
    rivals = re.finditer(rf"\b{name}[\s=(]+32\b", without_comments(file.text))
    return value.strip("()") == "64" and any(file.certain[found.start()] == " " for found in rivals)


def _is_always_32(name: str, piece: Piece, usage: Usage) -> bool:
    if re.search(rf"\bconst(?:expr)?\s[\w\s]+\b{name}\s*=\s*32[uU]?\s*;", piece.code):
        return True
    definitions = usage.named.get(name, ())
    is_32 = (re.search(rf"\b{name}[\s=(]+32[uU]?[\s);]*$", each.code) for each in definitions)
    return bool(definitions) and all(is_32)
