"""The ops that should be there: those required, those of optional features, and those that Python calls."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from rocbuild.base.text import count, did_you_mean
from rocbuild.binary import Library
from rocbuild.catalog.profile import OpsSettings, OptionalOps
from rocbuild.findings import Finding, Severity
from rocbuild.verify.callsites import CallSites
from rocbuild.verify.wording import some
from rocbuild.wheels.python_index import PythonIndex
from rocbuild.wheels.python_module import Location

_REBUILD = "Build the op, or guard the call."


@dataclass(frozen=True)
class Expectations:
    settings: OpsSettings
    demanded: tuple[str, ...] = ()
    """The ops given with `--require`."""
    extensions: tuple[str, ...] | None = None
    """The extensions of a partial build."""
    absent: tuple[str, ...] = ()
    """The ops that the record says were not compiled."""
    dropped: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()

    @property
    def required(self) -> set[str]:
        lists = self.settings.required.items()
        built = (ops for name, ops in lists if self.extensions is None or name in self.extensions)
        return {*self.demanded, *(op for ops in built for op in ops if op not in self.absent)}

    def feature_of(self, op: str) -> OptionalOps | None:
        groups = self.settings.optional
        return next((group for group in groups if any(fnmatchcase(op, each) for each in group.ops)), None)

    def severity(self, op: str) -> Severity:
        """How much it matters that the op does not work."""
        return "error" if op in self.required else "info" if self.feature_of(op) else "warning"


def check_ops(
    libraries: Sequence[Library], index: PythonIndex, expect: Expectations, *, complete: bool
) -> Iterator[Finding]:
    native = {op for library in libraries for op in library.op_names}
    present = native | set(expect.fallbacks)
    optional = (op for group in expect.settings.optional for op in group.ops)
    namespaces = {op.partition("::")[0] for op in (*present, *expect.required, *expect.dropped, *optional)}
    sites = CallSites(index, namespaces, present)
    missing = expect.required - present - sites.defined
    for file in sites.unparsed:
        message = f"{file} is not valid for the Python that runs rocbuild, so its calls were not checked."
        yield Finding("unchecked", "warning", message, file=file)
    if expect.fallbacks:
        message = f"Present as plain PyTorch, which is slower than a kernel: {some(expect.fallbacks, 8)}."
        yield Finding("op-fallback", "info", message)
    if not complete:
        if missing:
            yield Finding("unchecked", "warning", f"Not found, but perhaps only not read: {some(missing)}.")
        return
    fatal = {finding.op: finding for finding in _fatal(missing, present, sites, expect)}
    yield from fatal.values()
    for op in sorted({*expect.demanded} & {*expect.absent}):
        yield Finding(
            "op-missing", "error", f"{op} is required, but this build left it out.", "Build the op.", op
        )
    yield from _half_registered(libraries, sites, expect, namespaces)
    if dropped := set(expect.dropped) - present - set(fatal):
        yield Finding("op-dropped", "info", f"Dropped by patches: {some(dropped, 8)}.")
    if expect.extensions is None:
        yield from _tolerated(sites.absent.keys() - fatal.keys() - dropped, sites, expect)


def _fatal(
    missing: Collection[str], present: Collection[str], sites: CallSites, expect: Expectations
) -> Iterator[Finding]:
    """For each op, the last finding is the most telling."""
    callers = sites.callers(missing)
    for op in sorted(missing):
        why = "a patch dropped it" if op in expect.dropped else "no library defines it"
        finding = _missing(op, "error", f"{op} is required, but {why}.", sites, callers.get(op))
        # An op that only --require knows of may be mistyped.
        unknown = (
            op not in callers and op not in expect.dropped and op not in replace(expect, demanded=()).required
        )
        hint = did_you_mean(op, present) if unknown else ""
        yield replace(finding, fix=f"{hint} If not, build the op.") if hint else finding
    if expect.extensions is not None:
        return  # Python's other calls go to the extensions that were left out.
    for op, site in sorted(sites.at_import().items()):
        message = f"{op} is looked up when {site.file} is imported, but no library defines it."
        yield _missing(op, "error", message, sites, site)
    for op, (flag, site) in sorted(sites.behind_dead_switches().items()):
        message = (
            f"{op} is called whatever {flag} says, but no library defines it: "
            "the flag is a bool, so `is not None` is always true."
        )
        yield _missing(op, "error", message, sites, site, f"Test the flag's truth instead: `if {flag}:`")


def _tolerated(absent: Collection[str], sites: CallSites, expect: Expectations) -> Iterator[Finding]:
    features = defaultdict(list)
    for op in sorted(absent):
        if group := expect.feature_of(op):
            features[group.feature, group.reason].append(op)
        else:
            site = min(sites.absent[op], key=lambda site: site.guarded)
            yield _missing(op, "warning", f"Python names {op}, which no library defines.", sites, site)
    for (feature, reason), ops in sorted(features.items(), key=lambda item: item[0][0].casefold()):
        yield Finding("op-optional", "info", f"{feature}: {reason} ({count(len(ops), 'op')})")


def _half_registered(
    libraries: Sequence[Library], sites: CallSites, expect: Expectations, namespaces: Collection[str]
) -> Iterator[Finding]:
    ops = [(op, library.name) for library in libraries for op in library.ops]
    # A Meta kernel only works out shapes, and a CPU one is never given the tensors of an op with GPU kernels.
    idle = {op: {"Meta", "CPU"} for op in expect.settings.kernels}
    working = {(op.name, op.overload) for op, _ in ops if set(op.keys) - idle.get(op.name, {"Meta"})}
    defined = {op.name for op, _ in ops if op.defined} | sites.defined
    for op, file in ops:
        if op.defined and (op.name, op.overload) not in working and op.name not in sites.implemented:
            where = " for the GPU" if "CPU" in op.keys else ""
            message = f"{op.name} is defined with no implementation{where}, so calling it fails."
            severity = expect.severity(op.name)
            fix = "" if severity == "info" else "Build the source file that implements it."
            yield Finding("op-unimplemented", severity, message, fix, op=op.name, file=file)
        elif op.name not in defined and op.name.partition("::")[0] in namespaces:
            message = f"{op.name} is implemented but never defined, so Python cannot find it."
            severity = "warning" if expect.severity(op.name) != "info" else "info"
            yield Finding("op-undefined", severity, message, op=op.name, file=file)


def _missing(
    op: str, severity: Severity, message: str, sites: CallSites, site: Location | None, fix: str = _REBUILD
) -> Finding:
    if site is None:
        return Finding("op-missing", severity, message, "Build the op.", op=op)
    quote = sites.index.quote(site)
    return Finding("op-missing", severity, message, fix, op, file=site.file, line=site.line, quote=quote)
