"""What a ROCm build compiles: as read from its CMake or setup.py, and as configuring corrects that."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile, pairwise, takewhile

from rocbuild.project.cmake import UNKNOWN, Call, Items, Script, place
from rocbuild.project.cpp.directives import Reach
from rocbuild.project.paths import matching
from rocbuild.project.setup_script import SetupScript
from rocbuild.project.tree import Tree

SOURCE_SUFFIXES = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")
TAKES_SOURCES = re.compile(r"\w*add_library|\w*add_module|target_sources")
_DEFINES_EXTENSION = re.compile(r"define_\w*extension\w*|python3?_add_library|(pybind11|nanobind)_add_module")
_FETCHES = ("fetchcontent_declare", "fetchcontent_populate", "externalproject_add", "cpmaddpackage", "file")
_ADDRESS_KEYS = ("GIT_REPOSITORY", "GITHUB_REPOSITORY", "URL", "DOWNLOAD")
_WITH_ROCM_TORCH = {
    **dict.fromkeys(("HIP_FOUND", "PYTORCH_FOUND_HIP", "USE_ROCM", "UNIX"), "TRUE"),
    **dict.fromkeys(("CUDA_FOUND", "WIN32", "MSVC", "APPLE"), "FALSE"),
}


@dataclass(frozen=True)
class Listed:
    target: str
    reach: Reach
    definitions: Mapping[str, str] | None = None
    """The macros on its command line; None until the build is configured."""


@dataclass(frozen=True)
class Download:
    what: str
    file: str
    reach: Reach


@dataclass(frozen=True)
class Listing:
    extensions: Mapping[str, Reach] = field(default_factory=dict)
    sources: Mapping[str, Listed] = field(default_factory=dict)
    complete: bool = True
    """False where the build may compile sources besides these."""
    downloads: tuple[Download, ...] = ()
    names_extensions: bool = True
    """False where setup.py computes names, so that only running it tells them all."""


@dataclass(frozen=True)
class Configured:
    """The build's own answer for a patched tree."""

    extensions: tuple[str, ...]
    sources: Mapping[str, Listed]
    guessed: tuple[str, ...]
    """The sources that reading the same tree gave."""
    include_folders: tuple[str, ...] = ()

    def correct(self, guess: Listing) -> Listing:
        """The guess for a tree with other patches, corrected wherever it was wrong for this one."""
        sources = {p: s for p, s in self.sources.items() if p in guess.sources or p not in self.guessed}
        alike = {(s.target, posixpath.splitext(path)[1]): s for path, s in self.sources.items()}
        targets = {target for target, _ in alike}
        for path, listed in guess.sources.items():
            was_dropped = path not in self.guessed and path not in self.sources
            if was_dropped and listed.target in targets:
                sibling = alike.get((listed.target, posixpath.splitext(path)[1]))
                sources[path] = sibling or replace(listed, reach=Reach.ALWAYS)
        return Listing(dict.fromkeys(self.extensions, Reach.ALWAYS), sources)


def follow_cmake(tree: Tree, folder: str, variables: Mapping[str, str]) -> Script:
    top = dict.fromkeys(("CMAKE_SOURCE_DIR", "PROJECT_SOURCE_DIR"), f"/{folder}/.")
    script = Script(tree.read, _WITH_ROCM_TORCH | top | dict(variables), tree.paths)
    return script.run(place(folder, "CMakeLists.txt"), folder)


def cmake_listing(script: Script, tree: Tree) -> Listing:
    extensions: dict[str, Reach] = {}
    sources: dict[str, Listed] = {}
    complete = not any(re.search(r"[\w}]\.cu$", text) for call in script.unread for text in call.arguments)
    for call in script.calls:
        if not call.items:
            continue
        target = call.arguments[0]
        is_module = call.name == "add_library" and "MODULE" in call.arguments
        if (is_module or _DEFINES_EXTENSION.fullmatch(call.name)) and UNKNOWN not in target:
            extensions[target] = max(call.reach, extensions.get(target, Reach.NEVER))
        for text, held in _source_arguments(call):
            complete &= UNKNOWN not in text and "$<" not in text
            path, reach = place(call.folder, text), min(call.reach, held)
            is_surer = path not in sources or sources[path].reach < reach
            if text.endswith(SOURCE_SUFFIXES) and path in tree.paths and is_surer:
                sources[path] = Listed(target, reach)
    downloads = (found for call in (*script.calls, *script.unread) for found in _downloads(call, script))
    return Listing(extensions, sources, complete, tuple(dict.fromkeys(downloads)))


def setup_listing(tree: Tree, folder: str, kernel_dir: str) -> Listing:
    """The sources that setup.py names, and every one that it may find where it searches for them."""
    script = SetupScript(tree.read(place(folder, "setup.py")))
    extensions = dict.fromkeys(script.extensions(), Reach.ALWAYS)
    target = next(iter(extensions), "_C")
    named = [place(folder, name) for name, _ in script.strings(SOURCE_SUFFIXES)]
    searches = not named or any(path not in tree.paths for path in named)
    # Where it names some, the others lie near them. The rest of the folder may be huge vendored libraries.
    folders = sorted({posixpath.dirname(path) for path in named if path in tree.paths}) or [kernel_dir]
    globs = [posixpath.join(f, f"**/*{suffix}") for f in folders for suffix in SOURCE_SUFFIXES if searches]
    sources = dict.fromkeys(matching(tree.paths, globs), Listed(target, Reach.MAYBE))
    sources |= {path: Listed(target, Reach.ALWAYS) for path in named if path in tree.paths}
    return Listing(extensions, sources, names_extensions=script.names_extensions())


def _source_arguments(call: Call) -> Items:
    if "SOURCES" in call.arguments and call.name not in ("set", "list"):
        _, *after = dropwhile(lambda item: item[0] != "SOURCES", call.items)
        return tuple(takewhile(lambda item: not re.fullmatch(r"[A-Z_]+", item[0]), after))
    takes_sources = TAKES_SOURCES.fullmatch(call.name) or _DEFINES_EXTENSION.fullmatch(call.name)
    return call.items[1:] if takes_sources else ()


def _downloads(call: Call, script: Script) -> Iterator[Download]:
    words = call.arguments
    if call.name == "execute_process" and re.search(r"\b(curl|wget|clone|submodule)\b", " ".join(words)):
        yield Download("what a command fetches", call.file, call.reach)
    if call.name not in _FETCHES:
        return
    for key, address in pairwise(words):
        name = words[1] if words[0] == "NAME" else words[0]
        if call.name == "file":
            name = "a file"
        is_local = address.startswith("/") or script.values(f"FETCHCONTENT_SOURCE_DIR_{name.upper()}")
        if key in _ADDRESS_KEYS and not is_local:
            yield Download(name if UNKNOWN in address else f"{name} from {address}", call.file, call.reach)
