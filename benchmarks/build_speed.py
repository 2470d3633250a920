"""Time an engine's build against `--plain`, and each kind of rebuild, in one run.

    python -m benchmarks.build_speed aphrodite
    python -m benchmarks.build_speed vllm --no-baseline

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

from benchmarks.comparison import device_code, differences, libraries
from benchmarks.turns import Timed, take_turns
from rocbuild.base.progress import SILENT
from rocbuild.driver.python_part import build_requirements
from rocbuild.plan.gather import make_plan
from rocbuild.plan.model import Request
from rocbuild.store import Store
from rocbuild.toolchain.prepare import prepare_toolchain

MAX_MEGABYTES = 300
MIN_RATIO = 3
COLD = "Empty compile cache"
SMALL_KERNEL = "pos_encoding_kernels.cu"
EDIT = "\n__global__ void added_by_the_benchmark(int* out) { *out = 1; }\n"


@dataclass(frozen=True)
class Case:
    name: str
    timed: Timed

    @property
    def answer(self) -> dict[str, Any]:
        text = self.timed.output.read_text()
        return json.loads(text) if text.startswith("{") else {}


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = Store(folder / "cache")
        self.missed: list[str] = []
        self.store.home.mkdir(parents=True, exist_ok=True)
        for area in ("toolchains", "sources", "downloads"):
            if not (self.store.home / area).exists():
                shutil.copytree(Store.default().home / area, self.store.home / area, True, copy_function=link)

    def case(self, name: str, *arguments: str | Path) -> Case:
        place = self.folder / re.sub(r"\W+", "-", name).strip("-")
        if arguments[0] == "build":
            arguments = (*arguments, "-o", place, "--json")
        env = {**os.environ, "ROCBUILD_CACHE_DIR": str(self.store.root), "ROCBUILD_REMOTE_CACHE": ""}
        command = [sys.executable, "-m", "rocbuild", *map(str, arguments)]
        return Case(name, Timed(command, env, Path(f"{place}.out")))

    def measure(self, turns: Mapping[Case, float]) -> None:
        take_turns({case.timed: seconds for case, seconds in turns.items()})
        for failed in (case for case in turns if case.timed.code):
            sys.exit(f"{failed.timed.log.read_text()}{failed.timed.output.read_text()}\n{failed.name} failed")
        for case in turns:
            timed = case.timed
            cost = f"{timed.wall:7.2f} s {timed.cpu:8.2f} CPU s {timed.megabytes:4.0f} MB"
            print(f"{case.name:32} {cost}", summary(case.answer.get("compiles", {})) or "")
            self.expect(timed.megabytes < MAX_MEGABYTES, f"{case.name}: under {MAX_MEGABYTES} MB")

    def run(self, name: str, *arguments: str | Path, seconds: float = math.inf) -> Case:
        case = self.case(name, *arguments)
        self.measure({case: math.inf})
        self.expect(case.timed.wall < seconds, f"{name}: under {seconds} s")
        return case

    def build(self, name: str, *arguments: str | Path, seconds: float = math.inf) -> Case:
        return self.run(name, "build", *arguments, seconds=seconds)

    def expect(self, met: bool, target: str) -> None:
        if not met:
            self.missed.append(target)


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copy2(source, target)


def summary(compiles: Mapping[str, Any]) -> dict[str, Any]:
    """The jobs' times as shares, since they include the other builds' turns."""
    seconds = compiles.get("seconds", {})
    shares = {kind: f"{spent / (sum(seconds.values()) or 1):.0%}" for kind, spent in seconds.items()}
    return {name: value for name, value in {**compiles, "seconds": None, "shares": shares}.items() if value}


def against_plain(bench: Bench, options: list[str]) -> None:
    fast = bench.case(COLD, "build", *options)
    plain = bench.case("--plain", "build", *options, "--plain")
    bare = bench.case("--plain --no-debug", "build", *options, "--plain", "--no-debug")
    # In proportion to the time that each is expected to take, so that they end together.
    bench.measure({fast: 4, plain: 12, bare: 10})
    for case in (plain, bare):
        cpu, wall = case.timed.cpu / fast.timed.cpu, case.timed.wall / fast.timed.wall
        print(f"{case.name} takes {cpu:.2f} times the CPU, {wall:.2f} the wall time")
        bench.expect(case is bare or min(cpu, wall) >= MIN_RATIO, f"{MIN_RATIO} times --plain")
    ordinary = libraries(bare.answer["wheels"])
    for name, library in libraries(fast.answer["wheels"]).items():
        found = differences(library, ordinary[name])
        print(
            f"{name}: {len(device_code(library))} code objects,", "; ".join(found) or "the same as ordinary"
        )
        bench.expect(not found, f"{name}: the same as an ordinary compile")


def rebuilds(bench: Bench, options: list[str], source: Path) -> None:
    bench.build("The same command again", *options, seconds=10)
    shutil.rmtree(bench.store.home / "builds")
    bench.build("Build folder deleted", *options, seconds=60)
    tree = shutil.copytree(source, bench.folder / "tree", symlinks=True)
    bench.build("The source at another path", *options, "--source", tree, seconds=60)
    kernel = min(tree.rglob(SMALL_KERNEL), key=lambda path: len(path.parts))
    kernel.write_text(kernel.read_text() + EDIT)
    bench.build("One kernel edited", *options, "--source", tree, seconds=30)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("profile")
    parser.add_argument("--arch", default="gfx906")
    parser.add_argument("--second-arch", default="gfx1100", help="empty to leave that case out")
    parser.add_argument("--no-baseline", action="store_true", help="leave out the two --plain builds")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and keep it")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    options = [arguments.profile, "--arch", arguments.arch, "--toolchain", "managed"]
    plan = make_plan(Request(arguments.profile, (arguments.arch,), toolchain="managed"), Store.default())
    prepare_toolchain(plan.toolchain, build_requirements(plan), Store.default(), SILENT)
    print(f"{plan.profile.name} {plan.wheel_version}, {plan.jobs} jobs")

    with tempfile.TemporaryDirectory(dir=Store.default().root) as temporary:
        bench = Bench((arguments.keep or Path(temporary)).resolve())
        bench.run("plan, the first time", "plan", *options)
        bench.run("plan", "plan", *options, seconds=1)
        bench.run("--help", "--help", seconds=0.3)
        if arguments.no_baseline:
            bench.build(COLD, *options)
        else:
            against_plain(bench, options)
        rebuilds(bench, options, plan.source.root)
        if arguments.second_arch:
            both = bench.build(f"Adding {arguments.second_arch}", *options, "--arch", arguments.second_arch)
            bench.expect(arguments.arch not in both.answer["compiles"]["device"], "no arch compiled twice")
    for target in bench.missed:
        print("MISSED", target)
    return int(bool(bench.missed))


if __name__ == "__main__":
    sys.exit(main())
