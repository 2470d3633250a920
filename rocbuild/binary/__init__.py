"""Facts read from shared libraries, without running them. Verdicts belong to `rocbuild.verify`."""

from rocbuild.binary.elf import ElfSymbol, FormatError
from rocbuild.binary.library import Library, read_library
from rocbuild.binary.linkage import Linkage, read_linkage
from rocbuild.binary.ops import Op

__all__ = ["ElfSymbol", "FormatError", "Library", "Linkage", "Op", "read_library", "read_linkage"]
