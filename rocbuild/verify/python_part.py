"""Does the engine's Python import, and does it reach the extensions that hold the ops?"""

import configparser
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rocbuild.binary import Library
from rocbuild.fallbacks import MODULE_NAME
from rocbuild.findings import Finding
from rocbuild.verify.artifact import Artifact
from rocbuild.verify.expected import Expectations
from rocbuild.verify.imports import ImportFault, import_faults, importers
from rocbuild.verify.wording import some
from rocbuild.wheels.python_index import PythonIndex, extension_module
from rocbuild.wheels.python_module import Import

_REBUILD = "Build or install it again."


def check_python(
    artifacts: Sequence[Artifact],
    libraries: Sequence[Library],
    index: PythonIndex,
    expect: Expectations,
    *,
    whole: str,
) -> Iterator[Finding]:
    """`whole` is the engine's main distribution, if all of its distributions are among the packages.

    Each fault is an error if the profile shows that the engine cannot work with it, and else `unchecked`.
    """
    installed = [artifact for artifact in artifacts if {"RECORD", "WHEEL"} & artifact.files.keys()]
    held = {name for artifact in installed for name in artifact.binaries}
    native = [each for each in libraries if each.name in held and (each.ops or each.bundles)]
    if not any(map(_is_extension, native)):
        return
    loaders: set[str] = set()
    imports = list(importers(index, {_stem(library) for library in native}))
    for library in native:
        own = [(module, each) for module, each in imports if each.module.rpartition(".")[2] == _stem(library)]
        if not (own or _is_extension(library)):
            continue  # Another library loads it.
        vital = not expect.required.isdisjoint(op.name for op in library.ops)
        loaders.update(module for module, each in own if each.module == extension_module(library.name))
        if problem := _unreachable(library, [each for _, each in own], index, vital and bool(whole)):
            kind = "import-broken" if expect.required else "unchecked"
            yield Finding(kind, "error" if vital else "warning", problem, _REBUILD, file=library.name)
    tops = ((module, module.partition(".")[0]) for module in expect.settings.modules)
    roots = [module for module, top in tops if index.has(top) or whole.startswith(top)]
    left_out = set(expect.settings.required) - set(expect.extensions) if expect.extensions else ()
    for fault in dict.fromkeys(
        import_faults(index, [*(roots or sorted(loaders)), *_commands(installed)], left_out)
    ):
        # A package for a newer Python may use syntax that the running one does not know.
        parses_here = all(platform.python_version() in each.requires_python for each in installed)
        certain = bool(expect.required) and (parses_here or not fault.is_syntax)
        yield _broken(fault, certain)
    if whole:
        yield from _lost_wrappers(index, expect)


def check_python_alone(index: PythonIndex, expect: Expectations) -> Iterator[Finding]:
    """For a package whose kernels are compiled when they first run."""
    for fault in dict.fromkeys(import_faults(index, expect.settings.modules, ())):
        yield _broken(fault, True)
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


def _unreachable(library: Library, imports: Sequence[Import], index: PythonIndex, vital: bool) -> str:
    stem, module = _stem(library), extension_module(library.name)
    if module and any(each.module == module for each in imports):
        hiding = index.sources.get(module, "")
        if hiding.endswith("/__init__.py") and MODULE_NAME.encode() not in index.text(module):
            return f"{library.name} is hidden by {hiding}, which Python imports in its place."
        if f"PyInit_{stem}" not in library.exports:
            return f"{library.name} cannot be imported: it does not define PyInit_{stem}."
    elif astray := [each for each in imports if not index.has(each.module)]:
        return f"{astray[0].place.file} imports {astray[0].module}, but that library lies at {library.name}."
    elif library.ops and (vital or stem.startswith("_")) and not imports:  # Without ops, its users import it.
        by_path = map(index.text, index.mentioning(r"load_library\(|spec_from_file_location\("))
        if not any(stem.strip("_").partition("_")[0].encode() in text for text in by_path):
            return f"{library.name} is imported by no Python file, so its ops are never registered."
    elif vital:
        return f"{library.name} is not what Python imports as {imports[0].module}."
    return ""


def _lost_wrappers(index: PythonIndex, expect: Expectations) -> Iterator[Finding]:
    """Engines call an op through a function of its name, which a file that was cut short may have lost."""
    named = set().union(*index.after_ops.values())
    ops = [op.split("::") for op in expect.required.difference(expect.demanded) if "::" in op]
    # A namespace with no op after it has been given another name.
    unused = [(space, name) for space, name in ops if named.isdisjoint([(space, name), (space, "")])]
    if lost := [name for space, name in unused if name != space and (name, "") in named]:
        message = (
            f"Python calls ops.{min(lost)}(), but no function leads to the op of that name: {some(lost)}."
        )
        yield Finding("import-broken", "error", message, _REBUILD)
    # A package of kernels alone names none of its ops, and leaves the calls to others.
    elif len(unused) < len(ops) and (
        unnamed := [name for _, name in unused if not any(index.mentioning(re.escape(name)))]
    ):
        message = f"No Python file names {some(unnamed)}, which the profile requires. One may be cut short."
        yield Finding("unchecked", "warning", message, _REBUILD)


def _broken(fault: ImportFault, certain: bool) -> Finding:
    subject = f"{fault.place.file} cannot be imported" if fault.place.file else "The engine cannot start"
    return Finding(
        "import-broken" if certain else "unchecked",
        "error" if certain else "warning",
        f"{subject}: {fault.problem}.",
        _REBUILD if certain else "Name the engine's profile with --profile, to learn whether that matters.",
        file=fault.place.file or None,
        line=fault.place.line or None,
    )


def _commands(artifacts: Sequence[Artifact]) -> Iterator[str]:
    """The module of each command that has the name of its package, as `vllm` has."""
    for artifact in artifacts:
        with suppress(configparser.Error):
            for command, target in artifact.entry_points.get("console_scripts", {}).items():
                if re.match(rf"{re.escape(command.replace('-', '_'))}[.:]", target):
                    yield target.partition(":")[0].strip()


def _stem(library: Library) -> str:
    return library.name.rpartition("/")[2].partition(".")[0]
