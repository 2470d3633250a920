"""Add archs to an engine's allow-list."""

from fnmatch import fnmatchcase

from rocbuild.base.arch import Arch
from rocbuild.findings import Finding
from rocbuild.patching.model import ListArchs
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.build import cmake_files
from rocbuild.project.cmake import read_commands
from rocbuild.project.tree import Splice


def list_archs(edit: ListArchs, work: WorkCopy) -> list[str]:
    notes = []
    for path in cmake_files(work.tree):
        text = work.tree.read(path)
        if "gfx" not in text:
            continue
        splices: list[Splice] = []
        for name, words in read_commands(text):
            values = [word for word in words[1:] if "gfx" in word.text]
            if name != "set" or not values or not fnmatchcase(words[0].text, edit.variable):
                continue
            listed = {arch for word in values for arch in word.text.split(";")}
            missing = [arch for arch in work.context.archs if arch not in listed]
            end = values[-1].span[1] - values[-1].quoted
            splices.append((end, end, "".join(f";{arch}" for arch in missing)))
            work.findings += [_warning(arch, listed, path) for arch in missing]
            notes.append(f"{path}: {', '.join(missing) or 'nothing'} added to {words[0].text}")
        work.tree.splice(path, splices)
    return notes


def _warning(arch: str, listed: set[str], path: str) -> Finding:
    if (processor := Arch(arch).processor) in listed:
        message = f"The engine lists {processor} but would discard {arch}, so that spelling was added."
    else:
        message = (
            f"The engine does not list {arch} as supported, so it was added; its kernels may not suit it."
        )
    fix = "Run `rocbuild selftest` on the card before relying on the build."
    return Finding("arch-not-listed", "warning", message, fix, arch=arch, file=path)
