"""Time the whole emulated selftest of one build's wheels, with torch and the emulator already in the cache.

python benchmarks/selftest_speed.py dist/aphrodite_*.whl

The target, for one arch on two cores: 5 minutes.
"""

import json
import os
import subprocess
import sys
import time

MAX_SECONDS = 300


def main() -> int:
    command = [sys.executable, "-m", "rocbuild", "selftest", "--emulate", "--json"]
    command += sys.argv[1:] or sys.exit(__doc__)
    subprocess.run([*command, "--op", "rms_norm"], capture_output=True, check=False)  # fills the cache
    before = os.times()
    started = time.monotonic()
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    wall, after = time.monotonic() - started, os.times()
    if not (report["ok"] and report["complete"]):
        sys.exit(f"Not every op passed, so the time means nothing: {report['findings'][0]['message']}")

    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    passed = [row for row in report["ops"] if row["status"] == "passed"]
    archs = {row["arch"] for row in passed}
    met = wall < MAX_SECONDS * len(archs)
    work = f"{len(passed)} ops, {sum(row['launches'] for row in passed)} launches"
    print(f"{', '.join(sorted(archs))}: {work}, {wall:.0f} s, {cpu:.0f} CPU s {'' if met else 'MISSED'}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
