"""What a profile asks of libraries that register no torch ops: exports, links and kernels."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import filter as matches
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from rocbuild.binary import Library
from rocbuild.catalog.profile import LibraryNeeds
from rocbuild.findings import Finding
from rocbuild.verify.kernels import check_named_kernels
from rocbuild.verify.wording import some

_OPTIONS = "Look for a build option that turns it off. If it was renamed, correct the profile's [libraries]."


def check_libraries(
    libraries: Sequence[Library], wanted: Mapping[str, LibraryNeeds], archs: Sequence[str], *, whole: bool
) -> Iterator[Finding]:
    """Only of the `whole` engine can a library be said to be missing."""
    for pattern, needs in wanted.items():
        found = [each for each in libraries if fnmatchcase(PurePosixPath(each.name).name, pattern)]
        if whole and not found:
            yield Finding(
                "library-missing", "error", f"The engine needs {pattern}, and the build has none.", _OPTIONS
            )
        for library in found:
            name = library.name
            if lacking := set(needs.exports) - library.exports:
                yield Finding(
                    "export-missing", "error", f"{name} does not export {some(lacking)}.", _OPTIONS, file=name
                )
            if unlinked := [each for each in needs.links if not matches(library.needed, each)]:
                yield Finding(
                    "library-missing", "error", f"{name} does not load {some(unlinked)}.", _OPTIONS, file=name
                )
            yield from check_named_kernels(library, needs.kernels, archs or library.archs)
