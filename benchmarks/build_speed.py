"""Time an engine's build against `--plain`, and each kind of rebuild, in one run.

    python -m benchmarks.build_speed aphrodite --for-model DIR
    python -m benchmarks.build_speed vllm --version 0.35.0 --no-baseline

It works in a cache folder of its own, and borrows the downloads of the usual one. Keep the machine idle.
"""

import argparse
import json
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.comparison import differing_kernels, kernel_code, libraries
from benchmarks.schedule import Schedule
from benchmarks.turns import Timed, take_turns
from rocbuild.base.progress import SILENT
from rocbuild.binary import read_library
from rocbuild.driver.pure_wheel import build_requirements
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Request
from rocbuild.store import Store
from rocbuild.toolchain.prepare import prepare_toolchain

MAX_MEGABYTES = 300
FULL_RATIO = {"aphrodite": 4, "vllm": 2.5}
MODEL_RATIO = {"aphrodite": 8, "vllm": 4}
CORES = 16
MAX_CHAIN_SHARE = 1 / 8
MAX_COST_OF_PARTS = 0.1
COLD = "Empty compile cache"
SMALL_KERNELS = ("pos_encoding_kernels.cu", "arange.cu")
EDIT = "\n__global__ void added_by_the_benchmark(int* out) { *out = 1; }\n"


@dataclass(frozen=True)
class Scenario:
    name: str
    timed: Timed

    @property
    def answer(self) -> dict[str, Any]:
        text = self.timed.output.read_text()
        return json.loads(text) if text.startswith("{") else {}


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = borrowing(folder / "cache")
        self.missed: list[str] = []

    def scenario(
        self, name: str, *arguments: str | Path, own_cache: bool = False, module: str = "rocbuild"
    ) -> Scenario:
        place = self.folder / re.sub(r"\W+", "-", name).strip("-")
        store = borrowing(Path(f"{place}-cache")) if own_cache else self.store
        if arguments[0] == "build":
            arguments = (*arguments, "-o", place, "--json")
        env = {
            **os.environ,
            "ROCBUILD_CACHE_DIR": str(store.root),
            "ROCBUILD_REMOTE_CACHE": "",
        }
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return Scenario(name, Timed(command, env, Path(f"{place}.out")))

    def measure(self, turns: Mapping[Scenario, float]) -> None:
        take_turns({scenario.timed: seconds for scenario, seconds in turns.items()})
        for scenario in turns:
            timed = scenario.timed
            cost = f"{timed.wall:7.2f} s {timed.cpu:8.2f} CPU s {timed.megabytes:4.0f} MB"
            print(f"{scenario.name:32} {cost}", summary(scenario.answer.get("compiles", {})) or "")
            self.expect(timed.megabytes < MAX_MEGABYTES, f"{scenario.name}: under {MAX_MEGABYTES} MB")
        for failed in (scenario for scenario in turns if scenario.timed.code):
            sys.exit(f"{failed.timed.log.read_text()}{failed.timed.output.read_text()}\n{failed.name} failed")

    def run(self, name: str, *arguments: str | Path, seconds: float = math.inf) -> Scenario:
        scenario = self.scenario(name, *arguments)
        self.measure({scenario: math.inf})
        self.expect(scenario.timed.wall < seconds, f"{name}: under {seconds} s")
        return scenario

    def build(self, name: str, *arguments: str | Path, seconds: float = math.inf) -> Scenario:
        return self.run(name, "build", *arguments, seconds=seconds)

    def expect(self, met: bool, target: str) -> None:
        if not met:
            self.missed.append(target)


def borrowing(folder: Path) -> Store:
    store = Store(folder)
    store.home.mkdir(parents=True, exist_ok=True)
    for area in ("toolchains", "sources", "downloads"):
        if not (store.home / area).exists():
            shutil.copytree(Store.default().home / area, store.home / area, True, copy_function=link)
    return store


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copy2(source, target)


def summary(compiles: Mapping[str, Any]) -> dict[str, Any]:
    """Counts, without the jobs' wall times, which include the other builds' turns."""
    counts = {name: len(value) if isinstance(value, list) else value for name, value in compiles.items()}
    return {name: value for name, value in counts.items() if value and name != "seconds"}


def cold_builds(bench: Bench, options: list[str], arguments: argparse.Namespace) -> None:
    fast, partial, plain = bench.scenario(COLD, "build", *options), None, None
    # In proportion to the time that each is expected to take, so that they end together.
    turns = {fast: 12 / FULL_RATIO.get(arguments.profile, 1)}
    if arguments.for_model:
        for_model = (*options, "--for-model", arguments.for_model)
        partial = bench.scenario("--for-model", "build", *for_model, own_cache=True)
        turns[partial] = 12 / MODEL_RATIO.get(arguments.profile, 4)
    if arguments.unsplit:
        unsplit = bench.scenario(
            "Without parts", "build", *options, own_cache=True, module="benchmarks.unsplit"
        )
        turns[unsplit] = turns[fast]
    if not arguments.no_baseline:
        turns[plain := bench.scenario("--plain", "build", *options, "--plain")] = 12
    if arguments.compare:
        turns[bare := bench.scenario("--plain --no-debug", "build", *options, "--plain", "--no-debug")] = 10
    bench.measure(turns)
    for scenario, targets in ((fast, FULL_RATIO), (partial, MODEL_RATIO)):
        if scenario:
            profile(bench, scenario, limit=MAX_CHAIN_SHARE if scenario is fast else 1)
        if scenario and plain:
            cpu, wall = plain.timed.cpu / scenario.timed.cpu, plain.timed.wall / scenario.timed.wall
            print(f"  --plain takes {cpu:.2f} times the CPU, {wall:.2f} times the wall time")
            target = targets.get(arguments.profile, 1)
            bench.expect(cpu >= target, f"{scenario.name}: {target} times less CPU than --plain")
    if arguments.unsplit:
        profile(bench, unsplit, limit=1)
        cost = fast.timed.cpu / unsplit.timed.cpu - 1
        print(f"  Parts cost {cost:+.1%} CPU")
        bench.expect(cost <= MAX_COST_OF_PARTS, f"Parts: at most {MAX_COST_OF_PARTS:.0%} more CPU")
        compare(bench, fast, unsplit)
        check_left_out(bench, fast, unsplit)
    if plain:
        profile(bench, plain, limit=1)
        check_left_out(bench, fast, plain)
    if arguments.compare:
        compare(bench, fast, bare)


def profile(bench: Bench, scenario: Scenario, limit: float) -> None:
    schedule, total = Schedule.beside(scenario.answer["log"]), scenario.timed.cpu
    chain, serial = schedule.longest_chain(), total - schedule.cpu
    length = sum(job.cpu_seconds for job in chain)
    kinds = ", ".join(f"{kind} {seconds:.0f}" for kind, seconds in schedule.by("kind").most_common())
    files = ", ".join(
        f"{Path(name).name} {seconds:.0f}" for name, seconds in schedule.by("name").most_common(8)
    )
    steps = ", ".join(f"{job.kind} {job.cpu_seconds:.0f}" for job in chain if job.cpu_seconds >= 1)
    print(f"{scenario.name}\n  CPU seconds: {kinds}; {serial:.0f} outside the jobs\n  Most for: {files}")
    print(f"  Longest chain of jobs: {length:.0f} s, 1/{total / length:.1f} of the CPU time")
    print(f"    {chain[-1].name}: {steps}")
    print(f"  Wall time on {CORES} cores, computed from the jobs: {schedule.wall(CORES) + serial:.0f} s")
    bench.expect(length <= limit * total, f"{scenario.name}: a chain of at most {limit:.3f} of the CPU time")


def check_left_out(bench: Bench, fast: Scenario, other: Scenario) -> None:
    """A full build may lack only kernels that cannot work."""
    ours = libraries(fast.answer["wheels"])
    for name, path in libraries(other.answer["wheels"]).items():
        whole = read_library(path)
        if absent := whole.kernels - read_library(ours[name]).kernels:
            working = {kernel for code in whole.code for kernel in absent & code.kernels - code.flaws.keys()}
            print(f"{name}: {len(absent)} kernels left out, of which {len(working)} work in {other.name!r}")
            bench.expect(not working, f"{name}: only kernels that cannot work are left out")


def compare(bench: Bench, fast: Scenario, other: Scenario) -> None:
    ordinary = libraries(other.answer["wheels"])
    for name, library in libraries(fast.answer["wheels"]).items():
        kernels = kernel_code(library)
        found = differing_kernels(kernels, kernel_code(ordinary[name]))
        print(f"{name}: {len(found)} of {len(kernels)} kernels differ in {other.name!r}", *found[:3])
        bench.expect(not found, f"{name}: the same kernels as {other.name!r}")


def rebuilds(bench: Bench, options: list[str], source: Path) -> None:
    bench.build("The same command again", *options, seconds=10)
    shutil.rmtree(bench.store.home / "builds")
    bench.build("Build folder deleted", *options, seconds=60)
    tree = shutil.copytree(source, bench.folder / "tree", symlinks=True)
    bench.build("The source at another path", *options, "--source", tree, seconds=60)
    small = (path for name in SMALL_KERNELS for path in tree.rglob(name))
    kernel = min(small, key=lambda path: len(path.parts))
    kernel.write_text(kernel.read_text() + EDIT)
    bench.build("One kernel edited", *options, "--source", tree, seconds=45)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("profile")
    parser.add_argument("--arch", default="gfx906")
    parser.add_argument("--version")
    parser.add_argument("--for-model", type=Path, metavar="DIR", help="time a build for this model too")
    parser.add_argument("--unsplit", action="store_true", help="time and compare a build without parts too")
    parser.add_argument("--no-baseline", action="store_true", help="leave out the --plain build")
    parser.add_argument("--compare", action="store_true", help="compare each kernel with --plain --no-debug")
    parser.add_argument("--no-rebuilds", action="store_true", help="time only builds with an empty cache")
    parser.add_argument("--second-arch", help="time adding this arch")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and keep it")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    options = [arguments.profile, "--arch", arguments.arch, "--toolchain", "managed"]
    options += ["--version", arguments.version] if arguments.version else []
    request = Request(arguments.profile, (arguments.arch,), arguments.version, toolchain="managed")
    plan = make_plan(request, Store.default())
    prepare_toolchain(plan.toolchain, build_requirements(plan), Store.default(), SILENT)
    print(f"{plan.profile.name} {plan.wheel_version}, {plan.jobs} jobs")

    with tempfile.TemporaryDirectory(dir=Store.default().root) as temporary:
        bench = Bench((arguments.keep or Path(temporary)).resolve())
        bench.run("plan, the first time", "plan", *options)
        bench.run("plan", "plan", *options, seconds=1)
        bench.run("--help", "--help", seconds=0.3)
        cold_builds(bench, options, arguments)
        if not arguments.no_rebuilds:
            rebuilds(bench, options, plan.source.root)
        if arguments.second_arch:
            both = bench.build(f"Adding {arguments.second_arch}", *options, "--arch", arguments.second_arch)
            print("  Device jobs:", both.answer["compiles"]["device"])
    for target in bench.missed:
        print("MISSED", target)
    return int(bool(bench.missed))


if __name__ == "__main__":
    sys.exit(main())
