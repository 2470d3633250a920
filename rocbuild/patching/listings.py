"""Taking sources out of the lists in CMake files and setup.py."""

import posixpath
import re
from collections.abc import Iterator

from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.build import DROPPED, cmake_files
from rocbuild.project.cmake import place, read_commands
from rocbuild.project.listing import SOURCE_SUFFIXES, TAKES_SOURCES
from rocbuild.project.setup_script import SetupScript
from rocbuild.project.tree import Splice, whole_lines

_OWN_FOLDER = re.compile(r"^\$\{(?:CMAKE|PROJECT)\w*_DIR\}/")


def unlist(work: WorkCopy, paths: set[str]) -> None:
    """A source that no list spells out, as when a glob finds it, is emptied instead."""
    tree, folder, listed = work.tree, work.context.layout.native_dir, work.build.guess.sources
    seen = paths & listed.keys()  # Taking any other out would hide from the next reading that it was there.
    for file in cmake_files(tree):
        tree.splice(file, _cmake_mentions(tree.read(file), {folder, posixpath.dirname(file)}, seen))
    if (setup := place(folder, "setup.py")) in tree.paths:
        text = tree.read(setup)
        named = SetupScript(text).strings(SOURCE_SUFFIXES)
        spans = [span for name, span in named if span and place(folder, name) in seen]
        tree.splice(setup, [(*whole_lines(text, *span), "") for span in spans])
    for path in paths - (listed.keys() - work.build.guess.sources.keys()):
        # hipify writes no output for a file in which it has nothing to change, and the build then misses it.
        tree.write(path, f"{DROPPED}#include <cuda_runtime.h>\n" if path.endswith(".cu") else DROPPED)


def _cmake_mentions(text: str, folders: set[str], paths: set[str]) -> Iterator[Splice]:
    for name, words in read_commands(text):
        texts = [word.text for word in words]
        is_list = name == "set" or texts[:1] in (["APPEND"], ["PREPEND"]) or "SOURCES" in texts
        if is_list or TAKES_SOURCES.fullmatch(name):
            sources = [word for word in words if word.text.endswith(SOURCE_SUFFIXES) or "${" in word.text]
            gone = [w for w in sources if paths & {place(f, _OWN_FOLDER.sub("", w.text)) for f in folders}]
            # An empty list is an error to many commands, so a list's last source stays, to be emptied.
            if len(gone) < len(sources) or name == "list":
                yield from ((*whole_lines(text, *word.span), "") for word in gone)
