"""Edits anchored on a pattern, inside named functions where asked."""

import re
from fnmatch import fnmatchcase

from rocbuild.base.text import count
from rocbuild.patching.model import RemoveStatement, Replace
from rocbuild.patching.work_copy import WorkCopy
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import Span, statement_end
from rocbuild.project.cpp.macros import Macros
from rocbuild.project.paths import matching
from rocbuild.project.tree import Splice, whole_lines


def replace(edit: Replace, work: WorkCopy) -> list[str]:
    pattern, notes = re.compile(edit.pattern, re.MULTILINE), []
    compiled = work.build.files if edit.compiled else {}
    for path in matching(compiled if edit.compiled else work.tree.paths, edit.files):
        text = work.tree.read(path)
        splices = [
            (*found.span(), _replacement(found, edit.replacement, text))
            for span in _spans(path, text, edit.within)
            for found in pattern.finditer(compiled[path].possible if edit.compiled else text, *span)
        ]
        if splices:
            work.tree.splice(path, splices)
            notes.append(f"{path}: {count(len(splices), 'replacement')}")
    return notes


def remove_statement(edit: RemoveStatement, work: WorkCopy) -> list[str]:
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


def _replacement(found: re.Match[str], template: str, text: str) -> str:
    """The groups are taken from the text itself, since the match may be in a view that hides parts of it."""
    if found.string is text:
        return found.expand(template)
    whole = found.re.match(text, found.start())
    return (whole if whole and whole.span() == found.span() else found).expand(template)


def _spans(path: str, text: str, within: str) -> list[Span]:
    if not within:
        return [(0, len(text))]
    declarations = File.alone(path, text, Macros()).declarations
    return [(found.start, found.end) for found in declarations if fnmatchcase(found.name, within)]


def _removal(file: File, start: int) -> Splice:
    end = statement_end(file.code, start)
    is_body = file.code[:start].rstrip().endswith((")", "else"))
    return (start, end, "{}") if is_body else (*whole_lines(file.text, start, end), "")
