"""Sparing every HIP pass the loading of each function in its precompiled header.

A HIP header lists all its inline functions as "to be checked for deferred diagnostics", and clang loads
them, some 35,000 for torch, at the end of every source. That is half of a small source's time. The check
reports calls to the wrong side. It starts from functions that are sure to be emitted, and what it would
report of the header's own code is not stored in the header. The source's functions have a list of their own.

clang has no flag for this, but it skips a record whose code it does not know.
"""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from rocbuild.compiler.bitstream import BitstreamError, plain_records

# Upstream's own releases, on which the tests confirm the codes below. A vendor's clang has another banner.
_TESTED = re.compile(r"clang version (19|22)\.1\.\d+\s")
# From clang's ASTBitCodes.h.
_AST_BLOCK = 8
_DECLS_TO_CHECK_FOR_DEFERRED_DIAGS = 64
# Turns 64 into 1023, which is as long in the file: two chunks of five bits and a continuation bit.
_TO_UNKNOWN_CODE = 0b011111_011111


def forget_deferred_checks(header: Path, banner: str) -> None:
    """`banner` is its compiler's `--version`. A header that is left as it is only costs time."""
    if not _TESTED.match(banner):
        return
    with (
        suppress(BitstreamError, OSError),
        header.open("r+b") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as data,
    ):
        for record in plain_records(data, _AST_BLOCK):
            if record.code == _DECLS_TO_CHECK_FOR_DEFERRED_DIAGS:
                byte, shift = divmod(record.bit, 8)
                value = int.from_bytes(data[byte : byte + 3], "little") | _TO_UNKNOWN_CODE << shift
                os.pwrite(file.fileno(), value.to_bytes(3, "little"), byte)
