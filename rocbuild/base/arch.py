"""An AMD GPU target, as clang and the ROCm runtime spell it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


class Arch(str):
    """A clang target id, such as `gfx906` or `gfx908:sramecc+:xnack-`. It is stored and printed as that."""

    __slots__ = ()

    @classmethod
    def of(cls, processor: str, features: Iterable[str]) -> "Arch":
        return cls(":".join([processor, *sorted(features)]))

    @classmethod
    def of_version(cls, major: int, minor: int, stepping: int) -> "Arch":
        return cls(f"gfx{major}{minor:x}{stepping:x}")

    @property
    def processor(self) -> "Arch":
        return Arch(self.partition(":")[0])

    @property
    def features(self) -> frozenset[str]:
        """The settings that it names, such as `xnack-`."""
        return frozenset(self.split(":")[1:])

    @property
    def version(self) -> tuple[int, int, int]:
        """Major, minor and stepping: (9, 0, 10) for gfx90a."""
        digits = self.processor.removeprefix("gfx")
        return int(digits[:-2]), int(digits[-2], 16), int(digits[-1], 16)

    @property
    def override(self) -> str:
        """The value of `HSA_OVERRIDE_GFX_VERSION` that names it."""
        return ".".join(map(str, self.version))

    def matches(self, globs: Iterable[str]) -> bool:
        """Whether a pattern such as `gfx9*` fits it, with or without its features."""
        return any(fnmatchcase(self, glob) or fnmatchcase(self.processor, glob) for glob in globs)


def processors(archs: Iterable[str]) -> tuple[Arch, ...]:
    """The archs without their features, each once, in order."""
    return tuple(dict.fromkeys(Arch(arch).processor for arch in archs))
