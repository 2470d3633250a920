"""A file's conditionals, each with its branches: the preprocessor's, and the `if` statements."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rocbuild.project.cpp.directives import BRANCHES, OPENERS, Directive, Reach
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import Span, arguments, closing, statement_end
from rocbuild.project.cpp.macros import Macros

_TEST = re.compile(
    r"\b(?:(if)\s*(?:constexpr\s*)?|(?:static_)?assert\s*|[A-Z_]*(?:CHECK|ASSERT)[A-Z_]*\s*)\("
)


@dataclass(frozen=True)
class Branch:
    condition: str
    """As `#if` would take it; empty for `else`."""
    head: Span
    """The text that spells the condition."""
    keyword: str
    """`#if` or `#elif`, which the head includes; empty in a statement."""
    body: Span
    fails: bool = False
    """Whether it is the failure of an assertion."""


@dataclass(frozen=True)
class Conditional:
    branches: tuple[Branch, ...]
    """The last is an `else`, which may be empty."""
    start: int
    end: int

    @property
    def is_directive(self) -> bool:
        return bool(self.branches[0].keyword)

    def taken(self, macros: Macros, unlike: Macros) -> Branch:
        """The branch that these macros select. What is unknown is supposed such that the others matter."""
        for branch in self.branches[:-1]:
            truth = macros.holds(branch.condition)
            if truth or (truth is None and unlike.holds(branch.condition) is False):
                return branch
        return self.branches[-1]


def directive_conditionals(file: File) -> Iterator[Conditional]:
    """Those that the compiler may reach."""
    groups: list[tuple[Reach, list[Directive]]] = []
    for (directive, _), before in zip(file.directives, file.reaches, strict=False):
        if directive.name in OPENERS:
            groups.append((before, [directive]))
        elif directive.name in BRANCHES and groups:
            groups[-1][1].append(directive)
        elif directive.name == "endif" and groups:
            reach, heads = groups.pop()
            if reach:
                yield _from_directives(heads, directive)


def statement_conditionals(file: File) -> Iterator[Conditional]:
    """The `if` statements and the assertions."""
    code = file.possible
    for found in _TEST.finditer(code):
        parts, start = arguments(code, found.end() - 1), closing(code, found.end() - 1)
        if not parts or code[: found.start()][-8:].rstrip(" \t").endswith("#"):
            continue
        end = stop = statement_end(code, start) if found[1] else start
        other = end, end
        if found[1] and (otherwise := re.compile(r"\s*else\b").match(code, end)):
            stop = statement_end(code, otherwise.end())
            other = otherwise.end(), stop
        first = Branch(code[slice(*parts[0])].replace("\\\n", " "), parts[0], "", (start, end))
        yield Conditional((first, Branch("", other, "", other, fails=not found[1])), found.start(), stop)


def _from_directives(heads: list[Directive], endif: Directive) -> Conditional:
    branches = []
    for head, following in zip(heads, [*heads[1:], endif], strict=True):
        condition = head.argument
        if head.name.endswith("def"):
            condition = f"{'!' if head.name.endswith('ndef') else ''}defined({head.argument})"
        keyword = "#if" if head.name in OPENERS else "#elif"
        span = head.start, head.end
        branches.append(
            Branch("" if head.name == "else" else condition, span, keyword, (head.end, following.start))
        )
    if heads[-1].name != "else":
        branches.append(Branch("", (endif.start, endif.start), "", (endif.start, endif.start)))
    return Conditional(tuple(branches), heads[0].start, endif.end)
