"""Does the engine's Python import, and does it reach the extensions that hold the ops?"""

import configparser
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rocbuild.binary import Library
from rocbuild.fallbacks import MODULE_NAME
from rocbuild.findings import Finding
from rocbuild.verify.expected import Expectations
from rocbuild.verify.imports import Breach, Import, Modules, extension_module
from rocbuild.verify.metadata import supports
from rocbuild.verify.package import Package
from rocbuild.verify.wording import some

_REBUILD = "Build or install it again."


def check_python(
    packages: Sequence[Package], libraries: Sequence[Library], expect: Expectations, *, whole: str
) -> Iterator[Finding]:
    """`whole` is the engine's main distribution, if all of its distributions are among the packages.

    Each fault is an error if the profile shows that the engine cannot work with it, and else `unchecked`.
    """
    installed = [package for package in packages if {"RECORD", "WHEEL"} & package.metadata.files.keys()]
    held = {name for package in installed for name in package.libraries}
    native = [each for each in libraries if each.name in held and (each.ops or each.bundles)]
    if not any(map(_is_extension, native)):
        return
    modules = Modules({name: read for each in installed for name, read in each.files.items()}, held)
    loaders: set[str] = set()
    importers_of = modules.importers({_stem(library) for library in native})
    for library in native:
        importers = importers_of[_stem(library)]
        if not (importers or _is_extension(library)):
            continue  # Another library loads it.
        vital = not expect.required.isdisjoint(op.name for op in library.ops)
        loaders.update(module for module, each in importers if each.module == extension_module(library.name))
        if problem := _unreachable(library, [each for _, each in importers], modules, vital and bool(whole)):
            kind = "import-broken" if expect.required else "unchecked"
            yield Finding(kind, "error" if vital else "warning", problem, _REBUILD, file=library.name)
    tops = ((module, module.partition(".")[0]) for module in expect.settings.modules)
    roots = [module for module, top in tops if modules.has(top) or whole.startswith(top)]
    left_out = set(expect.settings.required) - set(expect.extensions) if expect.extensions else ()
    for breach in dict.fromkeys(
        modules.breaches([*(roots or sorted(loaders)), *_commands(installed)], left_out)
    ):
        # A package for a newer Python may use syntax that the running one does not know.
        parses_here = all(supports(each, platform.python_version()) for each in installed)
        certain = bool(expect.required) and (parses_here or not breach.is_syntax)
        yield _broken(breach, certain)
    if whole:
        yield from _lost_wrappers(modules, expect)


def check_python_alone(packages: Sequence[Package], expect: Expectations) -> Iterator[Finding]:
    """For a package whose kernels are compiled when they first run."""
    modules = Modules({name: read for each in packages for name, read in each.files.items()}, set())
    yield from (
        _broken(breach, True) for breach in dict.fromkeys(modules.breaches(expect.settings.modules, ()))
    )
    message = "There is no compiled code, so only the package's files and imports were checked."
    yield Finding(
        "unchecked", "info", message, "rocbuild install --with compiles its attention for the card."
    )


def _is_extension(library: Library) -> bool:
    """Only an extension module calls Python's C interface, or offers it an entry."""
    names = (*library.exports, *(each.name for each in library.imports))
    return any(name.startswith(("PyInit_", "PyModule_")) for name in names) or (
        library.name.endswith(".abi3.so") and library.cxx11_abi is not None
    )


def _unreachable(library: Library, imports: Sequence[Import], modules: Modules, vital: bool) -> str:
    stem, module = _stem(library), extension_module(library.name)
    if module and any(each.module == module for each in imports):
        hiding = modules.sources.get(module, "")
        if hiding.endswith("/__init__.py") and MODULE_NAME.encode() not in modules.text(module):
            return f"{library.name} is hidden by {hiding}, which Python imports in its place."
        if f"PyInit_{stem}" not in library.exports:
            return f"{library.name} cannot be imported: it does not define PyInit_{stem}."
    elif astray := [each for each in imports if not modules.has(each.module)]:
        return f"{astray[0].file} imports {astray[0].module}, but that library lies at {library.name}."
    elif library.ops and (vital or stem.startswith("_")) and not imports:  # Without ops, its users import it.
        if stem.strip("_").partition("_")[0].encode() not in modules.loading_by_path:
            return f"{library.name} is imported by no Python file, so its ops are never registered."
    elif vital:
        return f"{library.name} is not what Python imports as {imports[0].module}."
    return ""


def _lost_wrappers(modules: Modules, expect: Expectations) -> Iterator[Finding]:
    """Engines call an op through a function of its name, which a file that was cut short may have lost."""
    called: set[str] = set()
    named = set()
    for module in modules.sources:
        for owner, name in re.findall(rb"ops\.(\w+)(?:\.(\w+)|\(|\n)", modules.text(module)):
            named.add((owner.decode(), name.decode()))
            called.update(() if name else [owner.decode()])
    ops = [op.split("::") for op in expect.required.difference(expect.demanded) if "::" in op]
    # A namespace with no op after it has been given another name.
    unused = [(space, name) for space, name in ops if named.isdisjoint([(space, name), (space, "")])]
    if lost := [name for space, name in unused if name in called - {space}]:
        message = (
            f"Python calls ops.{min(lost)}(), but no function leads to the op of that name: {some(lost)}."
        )
        yield Finding("import-broken", "error", message, _REBUILD)
    # A package of kernels alone names none of its ops, and leaves the calls to others.
    elif len(unused) < len(ops) and (
        unnamed := [name for _, name in unused if not any(modules.mentions(re.escape(name)))]
    ):
        message = f"No Python file names {some(unnamed)}, which the profile requires. One may be cut short."
        yield Finding("unchecked", "warning", message, _REBUILD)


def _broken(breach: Breach, certain: bool) -> Finding:
    subject = f"{breach.file} cannot be imported" if breach.file else "The engine cannot start"
    return Finding(
        "import-broken" if certain else "unchecked",
        "error" if certain else "warning",
        f"{subject}: {breach.problem}.",
        _REBUILD if certain else "Name the engine's profile with --profile, to learn whether that matters.",
        file=breach.file or None,
        line=breach.line or None,
    )


def _commands(packages: Sequence[Package]) -> Iterator[str]:
    """The module of each command that has the name of its package, as `vllm` has."""
    for package in packages:
        with suppress(configparser.Error):
            for command, target in package.metadata.entry_points.get("console_scripts", {}).items():
                if re.match(rf"{re.escape(command.replace('-', '_'))}[.:]", target):
                    yield target.partition(":")[0].strip()


def _stem(library: Library) -> str:
    return library.name.rpartition("/")[2].partition(".")[0]
