"""Edits anchored on a pattern, inside named functions where asked."""

import re
from fnmatch import fnmatchcase

from rocbuild.base.text import count
from rocbuild.patching.build import Workspace
from rocbuild.patching.model import RemoveStatement, Replace
from rocbuild.patching.paths import matching
from rocbuild.patching.tree import Splice, whole_lines
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import Span, statement_end
from rocbuild.project.cpp.macros import Macros


def replace(edit: Replace, work: Workspace) -> list[str]:
    pattern, notes = re.compile(edit.pattern, re.MULTILINE), []
    for path in matching(work.tree.paths, edit.files):
        text = work.tree.read(path)
        splices = [
            (*found.span(), found.expand(edit.replacement))
            for span in _spans(File.alone(path, text, Macros()) if edit.within else text, edit.within)
            for found in pattern.finditer(text, *span)
        ]
        if splices:
            work.tree.splice(path, splices)
            notes.append(f"{path}: {count(len(splices), 'replacement')}")
    return notes


def remove_statement(edit: RemoveStatement, work: Workspace) -> list[str]:
    pattern, notes = re.compile(edit.starts_with), []
    for path in matching(work.tree.paths, edit.files):
        file = File.alone(path, work.tree.read(path), Macros())
        splices = [
            _removal(file, found.start())
            for span in _spans(file, edit.within)
            for found in pattern.finditer(file.code, *span)
        ]
        if splices:
            work.tree.splice(path, splices)
            notes.append(f"{path}: {count(len(splices), 'statement')} removed")
    return notes


def _spans(file: File | str, within: str) -> list[Span]:
    if isinstance(file, str) or not within:
        return [(0, len(file if isinstance(file, str) else file.text))]
    return [(found.start, found.end) for found in file.declarations if fnmatchcase(found.name, within)]


def _removal(file: File, start: int) -> Splice:
    end = statement_end(file.code, start)
    is_body = file.code[:start].rstrip().endswith((")", "else"))
    return (start, end, "{}") if is_body else (*whole_lines(file.text, start, end), "")
