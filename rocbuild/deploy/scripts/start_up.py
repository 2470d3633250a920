"""Run as each Python of an environment starts. It keeps the process on the environment that it started in.

The folder's `lib` is a link, which the next `rocbuild install` points elsewhere.
"""

import fcntl
import os
import sys

# pathlib would slow every start.
ROOT = os.path.realpath(os.path.join(os.path.realpath(__file__), "../../../.."))  # noqa: PTH118


def hold() -> None:
    try:  # noqa: SIM105
        fcntl.flock(os.open(ROOT, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:  # a file system without locks
        pass
    if not sys.flags.isolated:  # That is how uv asks for the paths, and it caches the answer.
        linked = f"{sys.prefix}/lib/"
        sys.path[:] = [path.replace(linked, f"{ROOT}/lib/", 1) for path in sys.path]
