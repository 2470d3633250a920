"""Edits anchored on a pattern, inside named functions where asked."""

import re
from fnmatch import fnmatchcase

from rocbuild.base.text import count
from rocbuild.patching.model import RemoveStatement, Replace
from rocbuild.patching.workspace import Workspace
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import Span, statement_end
from rocbuild.project.cpp.macros import Macros
from rocbuild.project.paths import matching
from rocbuild.project.tree import Splice, whole_lines


def replace(edit: Replace, work: Workspace) -> list[str]:
    pattern, notes = re.compile(edit.pattern, re.MULTILINE), []
    for path in matching(work.tree.paths, edit.files):
        text = work.tree.read(path)
        splices = [
            (*found.span(), found.expand(edit.replacement))
            for span in _spans(path, text, edit.within)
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
            for span in _spans(path, file.text, edit.within)
            for found in pattern.finditer(file.code, *span)
        ]
        if splices:
            work.tree.splice(path, splices)
            notes.append(f"{path}: {count(len(splices), 'statement')} removed")
    return notes


def _spans(path: str, text: str, within: str) -> list[Span]:
    declarations = File.alone(path, text, Macros()).declarations if within else ()
    named = [(found.start, found.end) for found in declarations if fnmatchcase(found.name, within)]
    return named if within else [(0, len(text))]


def _removal(file: File, start: int) -> Splice:
    end = statement_end(file.code, start)
    is_body = file.code[:start].rstrip().endswith((")", "else"))
    return (start, end, "{}") if is_body else (*whole_lines(file.text, start, end), "")
