"""Comments, literals, brackets and statements."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import (
    arguments,
    statement_end,
    statements,
    without_comments,
    without_literals,
)
from rocbuild.project.cpp.macros import Macros


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a // b\nc", "a c"),
        ("a // b \\\n still b\nc", "a c"),
        ("a /* b\n// */ c", "a c"),
        ("a /* never closed", "a"),
        ('a "// \\" b" c', 'a " " c'),
        ("a '\"' b '\\'' c", "a ' ' b ' ' c"),
        ("1'000'000 + 0xFF'FF", "1'000'000 + 0xFF'FF"),
        ('R"x(a )" b)x" c', 'R" " c'),
    ],
)
def test_comments_and_literals_are_hidden(text, words):
    assert " ".join(without_literals(text).split()) == words


def test_a_comment_mark_in_a_literal_is_no_comment():
    assert without_comments('f("a//b"); // c') == 'f("a//b");     '


@pytest.mark.parametrize(
    ("code", "templates", "parts"),
    [
        ("f( )", False, []),
        ("f(a, g(b, c), {d, e})", False, ["a", "g(b, c)", "{d, e}"]),
        ("f(a < b, c > d)", False, ["a < b", "c > d"]),
        ("f(pair<a, b> c, d->e)", True, ["pair<a, b> c", "d->e"]),
    ],
)
def test_arguments(code, templates, parts):
    assert [code[start:end].strip() for start, end in arguments(code, 1, templates=templates)] == parts


@pytest.mark.parametrize(
    "statement",
    [
        "f([] { a; b; });",
        "{ a; { b; } }",
        "for (a; b; c) if (d) e;",
        "if (a) { b; } else if (c) d; else { e; }",
        "if constexpr (a) b;",
    ],
)
def test_a_statement_ends_with_its_body(statement):
    assert statement_end(f"{statement} elsewhere();", 0) == len(statement)


def test_statements_are_found_inside_branches_and_without_a_semicolon():
    code = "{ a(); if (b) { c; } else d; BIND(e) BIND(f); }"
    assert [code[slice(*span)] for span in statements(code, 0, len(code))] == [
        "a();",
        "c;",
        "d;",
        "BIND(e)",
        "BIND(f);",
    ]


PIECES = [*"(){}[]<>;,=\"'\\\n #", "/*", "*/", "//", "f", "M", "::", "struct ", "namespace ", "template "]
DIRECTIVES = ["\n#if ", "\n#ifdef ", "\n#else\n", "\n#endif\n", "\n#define M", "\n#define M(f) "]


@settings(deadline=None, derandomize=True, database=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES + DIRECTIVES), min_size=5, max_size=30).map("".join))
def test_any_text_can_be_read_and_every_view_keeps_its_offsets(text):
    file = File.alone("any.cu", text, Macros())
    for view in (file.certain, file.possible, file.code, file.code_with_literals):
        assert [len(line) for line in view.split("\n")] == [len(line) for line in text.split("\n")]
    assert all(0 <= found.start <= found.end <= len(text) for found in file.declarations)
