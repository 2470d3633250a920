"""What a resolution is told beyond the wheels' own requirements, and giving up extras until it succeeds."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocbuild.base import process
from rocbuild.catalog.profile import InstallSettings
from rocbuild.findings import Finding
from rocbuild.index.uv import NO_SOLUTION


@dataclass
class Constraints:
    excludes: list[str]
    overrides: list[str]
    constraints: list[str]
    optional: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    """What the user loses by them."""

    @classmethod
    def of(
        cls, profile: InstallSettings, excluded: Iterable[str], pinned: Iterable[str] = ()
    ) -> "Constraints":
        return cls(
            [*excluded, *profile.exclude],
            [*profile.override],
            [*pinned, *profile.constrain],
            {**profile.optional},
        )

    def options(self, scratch: Path) -> Iterator[str]:
        for name in ("excludes", "overrides", "constraints"):
            if lines := getattr(self, name):
                (scratch / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
                yield f"--{name}={(scratch / f'{name}.txt').as_uri()}"  # uv would split a path at its spaces.

    def attempt(self, resolve: Callable[[], process.Result], needs: Sequence[Requirement]) -> process.Result:
        """Resolve, and while uv blames an optional package or an extra, do so again without it."""
        needs = [Requirement(str(need)) for need in needs if "extra ==" not in str(need.marker)]
        while not (result := resolve()).ok and NO_SOLUTION in result.output:
            blamed = [(_name(n), e) for n in needs for e in n.extras if f"{_name(n)}[{e}]" in result.output]
            if spare := [
                name for name in self.optional if re.search(rf"\b{re.escape(name)}\b", result.output)
            ]:
                self._drop_package(min(spare))
            elif blamed:
                self._drop_extra(*min(blamed), needs)
            else:
                break
        return result

    def _drop_package(self, name: str) -> None:
        self.excludes.append(name)
        message = f"{name} does not resolve on this machine, and is left out: {self.optional.pop(name)}."
        self.findings.append(Finding("package-left-out", "warning", message))

    def _drop_extra(self, name: str, extra: str, needs: Sequence[Requirement]) -> None:
        asking = [need for need in needs if _name(need) == name]
        for need in asking:
            need.extras.discard(extra)
        others = [line for line in self.overrides if _name(Requirement(line)) != name]
        self.overrides = [*others, *map(str, asking)]
        message = f"{name} is installed without its optional part `{extra}`, which does not resolve."
        self.findings.append(Finding("package-left-out", "warning", message))


def _name(need: Requirement) -> str:
    return canonicalize_name(need.name)
