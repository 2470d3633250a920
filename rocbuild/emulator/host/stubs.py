"""Libraries that stand where the GPU's are missing, so that the code which links to them still loads.

A call into one throws an exception that names the function, and that torch turns into a Python error.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rocbuild.binary import ElfSymbol, Linkage
from rocbuild.binary.names import qualified, readable
from rocbuild.emulator.host.linking import link

GPU_LIBRARY = re.compile(
    r"lib(torch_(cuda|nvshmem|hip)|c10_(cuda|hip)|caffe2_nvrtc|cu(?!rl)|nv|nccl|hip|roc|rccl)[\w.-]*"
)

_TORCH_NAMESPACES = ("at", "c10", "c10d", "sdp", "torch")
_NVIDIA_FUNCTION = re.compile(r"_*(cu(da|dnn|pti|blas|sparse|[A-Z])|nccl|nv)\w*")
_OTHER_FUNCTION = re.compile(r"(aoti_torch_|torch_|hip|roc)\w*")
# torch's bindings call these as they load, to store a callback or to count the cards.
_HOLDS_A_CALLBACK = ("c10d::get_gil_checker", "c10d::get_cpp_trace_dumper")
_COUNTS_CARDS = ("c10::cuda::device_count",)
# From torch 2.14 they also make one of these, as a default argument.
_MAKES_A_DEFAULT = ("c10d::ProcessGroupNCCL::Options::Options",)
_NO_DEVICE = 100
_PRELUDE = """
#include <cstring>
#include <malloc.h>
#include <new>
#include <stdexcept>
namespace { struct Blank { virtual ~Blank() {} }; }
[[noreturn]] static void refuse(const char* message) { throw std::runtime_error(message); }
extern const char* const class_info[] asm("_ZTVN10__cxxabiv117__class_type_infoE");
extern "C" {
"""


def write_stubs(
    libraries: Sequence[Linkage], present: Sequence[Linkage], folder: Path, compiler: Path
) -> None:
    """Write each GPU library that `libraries` need and that neither they nor `present` are."""
    known = (*libraries, *present)
    exports = frozenset().union(*(library.exports for library in known))
    sonames = {library.soname for library in known}
    contents: dict[str, dict[str, ElfSymbol]] = {}
    for library in libraries:
        absent = [name for name in library.needed if GPU_LIBRARY.fullmatch(name) and name not in sonames]
        if not absent:
            continue
        # torch's own come first, and take the imports that name no provider: a wheel may bundle the others.
        absent.sort(key=lambda name: not name.startswith(("libc10", "libtorch")))
        for name in absent:
            contents.setdefault(name, {})
        for symbol in _unprovided(library, exports, absent):
            contents[symbol.provider or absent[0]][symbol.name] = symbol
    for name, symbols in contents.items():
        write_stub(folder / name, symbols.values(), compiler)


def write_stub(library: Path, symbols: Collection[ElfSymbol], compiler: Path) -> None:
    versions = defaultdict(list)
    for symbol in symbols:
        versions[symbol.version].append(f"{symbol.name};")
    versions.pop("", None)
    with TemporaryDirectory(dir=library.parent) as scratch:
        source, script = Path(scratch, "stubs.cpp"), Path(scratch, "versions")
        source.write_text("\n".join([_PRELUDE, *map(_definition, symbols), "}"]) if symbols else "")
        script.write_text("".join(f"{name} {{ {' '.join(names)} }};\n" for name, names in versions.items()))
        link(compiler, library, ("-w", source, *([f"-Wl,--version-script={script}"] if versions else [])))


def _unprovided(library: Linkage, exports: Collection[str], absent: Sequence[str]) -> Iterable[ElfSymbol]:
    for symbol in library.imports:
        # An import with no version may still be the C++ library's or Python's, which a stub would hide.
        is_loose = not symbol.provider and symbol.name not in exports and _is_the_gpus(symbol.name)
        if (is_loose or symbol.provider in absent) and not symbol.weak and re.fullmatch(r"\w+", symbol.name):
            yield symbol


def _is_the_gpus(name: str) -> bool:
    is_function = _NVIDIA_FUNCTION.fullmatch(name) or _OTHER_FUNCTION.fullmatch(name)
    return bool(is_function) or qualified(name)[0] in _TORCH_NAMESPACES


def _definition(symbol: ElfSymbol) -> str:
    name, shown = symbol.name, readable(symbol.name)
    if name.startswith("_ZTI"):  # pybind11 reads the name of each class that it binds
        return f'const void* {name}[] = {{class_info + 2, "{name.removeprefix("_ZTI")}"}};'
    if symbol.is_data:
        return f"void* {name}[64];"
    if shown in _HOLDS_A_CALLBACK:
        return f"void* {name}() {{ static void* slot[64]; return slot; }}"
    if shown in _MAKES_A_DEFAULT:
        return f"void {name}(void* self) {{ new (memset(self, 0, malloc_usable_size(self))) Blank; }}"
    if shown in _COUNTS_CARDS:
        return f"int {name}() {{ return 0; }}"
    if _NVIDIA_FUNCTION.fullmatch(name):
        return f"int {name}() {{ return {_NO_DEVICE}; }}"
    return f'void {name}() {{ refuse("{shown} is not emulated"); }}'
