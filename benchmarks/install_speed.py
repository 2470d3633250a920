"""Time a warm `rocbuild install` of the wheels of one build: into a new folder, and again from its lock.

python -m benchmarks.install_speed dist [TORCH_INDEX]

Warm means that uv's cache and rocbuild's hold every download. The target is 60 s. Without TORCH_INDEX, torch
comes from the tests' stand-in for PyTorch's ROCm index.
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from rocbuild.store import Store

MAX_SECONDS = 60


def measure(wheels: Path, into: Path, index: str) -> tuple[float, float]:
    """Wall and CPU seconds."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.monotonic(), cpu()
    options = ["--into", str(into), "--torch-index", index]
    command = [sys.executable, "-m", "rocbuild", "install", str(wheels.absolute()), *options]
    if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(result.stderr)
    return time.monotonic() - started, cpu() - used


def main() -> int:
    from tests.deploy.rocm_index import rocm_index, serving

    folder, *named = sys.argv[1:] or sys.exit(__doc__)
    wheels = Path(folder)
    source = nullcontext(named[0]) if named else serving(rocm_index(sorted(wheels.glob("*.whl"))))
    # On the caches' disk, where uv links files and does not copy them.
    with source as index, tempfile.TemporaryDirectory(dir=Store.default().root.parent) as scratch:
        measure(wheels, Path(scratch, "first"), index)
        rows = {
            name: measure(wheels, Path(scratch, "second"), index) for name in ("new folder", "from the lock")
        }
    for name, (wall, cpu) in rows.items():
        print(f"{name:13} {wall:5.1f} s {cpu:5.1f} CPU s {'' if wall < MAX_SECONDS else 'MISSED'}")
    return int(any(wall >= MAX_SECONDS for wall, _ in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
