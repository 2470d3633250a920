"""What selftest expects of an engine, and where it finds its extensions."""

from dataclasses import dataclass
from pathlib import Path

from rocbuild.errors import InputError
from rocbuild.findings import Finding
from rocbuild.verify.records import wrongly_absent
from rocbuild.wheels.engine import InstalledEngine


@dataclass(frozen=True)
class Subject:
    engine: InstalledEngine

    @property
    def versions(self) -> dict[str, str]:
        return {each.key: each.version for each in self.engine.distributions}

    @property
    def libraries(self) -> list[Path]:
        return [each.path.parent / file for each in self.engine.distributions for file in each.libraries]

    @property
    def packages(self) -> tuple[str, ...]:
        """The top-level packages in which to look for its extensions."""
        names: set[str] = set()
        for each in self.engine.distributions:
            # A library outside any folder is a module itself. An editable install lists none of its files.
            holding = {file.partition("/" if "/" in file else ".")[0] for file in each.libraries}
            names.update(holding or (each.text("top_level.txt") or each.key.replace("-", "_")).split())
        return tuple(sorted(filter(str.isidentifier, names)))

    @property
    def suite(self) -> str:
        return "ggml" if any(path.name == "libggml.so" for path in self.libraries) else "torch_ops"

    @property
    def recorded(self) -> frozenset[str]:
        record = self.engine.record
        return frozenset((*record.ops, *record.fallback_ops) if record else ())

    @property
    def required(self) -> frozenset[str]:
        """The ops that every model needs. With no profile to tell them apart, all that were built."""
        required = {op for group in self.engine.profile.ops.required.values() for op in group}
        return frozenset(op for op in required or self.recorded if not self.lacks(op))

    @property
    def promised(self) -> frozenset[str]:
        """The ops that must be registered. A build of some extensions promises only theirs."""
        if self.engine.record and self.engine.record.lacks_extensions:
            return self.recorded
        return self.recorded | self.required

    def lacks(self, op: str) -> bool:
        """Whether the build has left it out, though it is registered."""
        record = self.engine.record
        return bool(record and op in {*record.absent_ops} - wrongly_absent(record, self.engine.profile.ops))


def no_engine(error: InputError) -> Finding:
    return Finding("no-engine", "error", error.message, error.fix)
