"""Time `rocbuild verify` on the wheels of one build, and on ten copies of their contents.

python benchmarks/verify_speed.py dist/aphrodite_*.whl

The targets, for the Aphrodite wheels: 5 s and 300 MB, and at most ten times as long at ten times the size.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MAX_SECONDS, MAX_MEGABYTES = 5, 300
COPIES = 10


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    libraries: int


def enlarge(wheel: Path, folder: Path) -> Path:
    """The wheel with each of its packages repeated under new names."""
    large = folder / wheel.name
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(large, "w", zipfile.ZIP_DEFLATED, True, 1) as copy:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".dist-info/RECORD"):
                rows = [row for row in data.splitlines(keepends=True) if b".dist-info/" not in row]
                data += b"".join(b"copy%d_%s" % (number, row) for number in range(1, COPIES) for row in rows)
            for number in range(1 if ".dist-info/" in name else COPIES):
                copy.writestr(f"copy{number}_{name}" if number else name, data)
    return large


def measure(wheels: Sequence[Path]) -> Cost:
    started = time.monotonic()
    command = [sys.executable, "-m", "rocbuild", "verify", "--json", *map(str, wheels)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        report = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    if not report.get("complete"):
        sys.exit(f"The wheels were not read completely: {report['findings'][0]['message']}")
    wall, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    return Cost(wall, cpu, usage.ru_maxrss / 1024, len(report["libraries"]))


def main() -> int:
    wheels = [Path(argument) for argument in sys.argv[1:]] or sys.exit(__doc__)
    plain = measure(wheels)
    with tempfile.TemporaryDirectory() as folder:
        large = measure([enlarge(wheel, Path(folder)) for wheel in wheels])
    rows = (
        ("as built", plain, plain.wall < MAX_SECONDS and plain.megabytes < MAX_MEGABYTES),
        (f"{COPIES} times", large, large.cpu < COPIES * plain.cpu),
    )
    for name, cost, met in rows:
        figures = f"{cost.wall:5.1f} s {cost.cpu:5.1f} CPU s {cost.megabytes:4.0f} MB"
        print(f"{name:9} {cost.libraries:3} libraries {figures} {'' if met else 'MISSED'}")
    return int(not all(met for _, _, met in rows))


if __name__ == "__main__":
    sys.exit(main())
