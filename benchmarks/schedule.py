"""What a build's measured jobs say about more cores than the machine has. Its wall times are computed."""

import heapq
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from rocbuild.compiler.timeline import TimedJob


@dataclass(frozen=True)
class Schedule:
    jobs: list[TimedJob]
    """Each comes after those that it waits for."""

    @staticmethod
    def beside(log: str | Path) -> "Schedule":
        return Schedule([TimedJob(**job) for job in json.loads(Path(log).with_name("jobs.json").read_text())])

    @property
    def cpu(self) -> float:
        return sum(job.cpu_seconds for job in self.jobs)

    def by(self, attribute: str) -> Counter[str]:
        spent: Counter[str] = Counter()
        for job in self.jobs:
            spent[getattr(job, attribute)] += job.cpu_seconds
        return spent

    def longest_chain(self) -> list[TimedJob]:
        chains: list[tuple[float, list[TimedJob]]] = []
        for job in self.jobs:
            seconds, before = max((chains[each] for each in job.after), key=lambda c: c[0], default=(0, []))
            chains.append((seconds + job.cpu_seconds, [*before, job]))
        return max(chains, key=lambda chain: chain[0], default=(0, []))[1]

    def wall(self, cores: int) -> float:
        """By rocbuild's own rule: a free core takes the ready job of highest priority."""
        unmet = [len(job.after) for job in self.jobs]
        followers = defaultdict(list)
        for number, job in enumerate(self.jobs):
            for earlier in job.after:
                followers[earlier].append(number)
        ready = sorted((-job.priority, number) for number, job in enumerate(self.jobs) if not job.after)
        running: list[tuple[float, int]] = []
        now = 0.0
        while ready or running:
            while ready and len(running) < cores:
                number = heapq.heappop(ready)[1]
                heapq.heappush(running, (now + self.jobs[number].cpu_seconds, number))
            now, ended = heapq.heappop(running)
            for number in followers[ended]:
                unmet[number] -= 1
                if not unmet[number]:
                    heapq.heappush(ready, (-self.jobs[number].priority, number))
        return now
