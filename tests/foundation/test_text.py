"""Decoding, cleaning and redacting text; findings; versions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocbuild.base.text import count, decode, did_you_mean, printable, redact
from rocbuild.base.versions import in_range, parse_version, series
from rocbuild.findings import Finding, has_errors, worst_first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_is_decoded_as_it_was_saved(encoding):
    assert decode("Zoë \u2013 5 €".encode(encoding)) == "Zoë \u2013 5 €"


def test_a_big_endian_mark_is_obeyed():
    assert decode("\ufeffZoë".encode("utf-16-be")) == "Zoë"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[1;31merror\x1b[0m", "error"),
        ("a\x1b]0;a new title\x07b", "ab"),
        ("\x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("failed\rpassed\x08", "failedpassed"),
        ("a\u202eb\x9bc\udc80", "abc"),
        ("[bold]Zoë[/]\t<b>\n", "[bold]Zoë[/]\t<b>\n"),
    ],
)
def test_only_what_a_terminal_would_obey_is_removed(text, shown):
    assert printable(text) == shown


@given(st.text("\x1b[]0;m\x07\\\r\x9ba"))
def test_removing_one_escape_never_leaves_another(text):
    assert printable(text).isprintable()


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("from https://me:p@ss@a.test/simple failed", "from https://***@a.test/simple failed"),
        ("https://token@a.test", "https://***@a.test"),
        ("'https://a.test/f?X-Amz-Signature=12&n=1'", "'https://a.test/f?X-Amz-Signature=***&n=1'"),
        ("https://a.test/f?sv=1&sig=12", "https://a.test/f?sv=1&sig=***"),
        ("https://a.test/t/ab-12/conda-forge", "https://a.test/t/***/conda-forge"),
        ("https://a.test/repo@main, me@a.test", "https://a.test/repo@main, me@a.test"),
    ],
)
def test_credentials_in_urls_are_hidden(text, hidden):
    assert redact(text) == hidden


def test_a_suggestion_ignores_case_and_needs_a_near_choice():
    assert did_you_mean("mi5", ["MI50", "gfx906"]) == "Did you mean MI50?"
    assert did_you_mean("banana", ["MI50", "gfx906"]) == ""


def test_counts():
    assert [count(number, "op") for number in (0, 1, 2)] == ["0 ops", "1 op", "2 ops"]


def test_a_finding_leaves_out_only_what_does_not_apply():
    assert Finding("k", "info", "m", line=0, confirmed=False).to_json() == {
        "kind": "k",
        "severity": "info",
        "message": "m",
        "fix": "",
        "line": 0,
        "confirmed": False,
    }


def test_findings_sort_by_severity_and_otherwise_keep_their_order():
    severities = {"d": "info", "c": "error", "b": "warning", "a": "error"}
    found = worst_first(Finding(kind, severity, "") for kind, severity in severities.items())
    assert [finding.kind for finding in found] == ["c", "a", "b", "d"]
    assert (has_errors(found), has_errors(found[2:])) == (True, False)


@pytest.mark.parametrize(
    ("version", "specifier", "inside"),
    [
        ("2.10.0", ">=2.9", True),
        ("0.7.0rc1", ">=0.7", True),
        ("0.7.0.dev5", "<0.7", False),
        ("0.6.3.post1", "<0.6.4", True),
        ("2.9.1+rocm6.3", "==2.9.1", True),
        ("1.0", "", False),
        ("main", ">=0", False),
    ],
)
def test_ranges(version, specifier, inside):
    assert in_range(version, specifier) is inside


def test_parts_of_a_version():
    assert (series("6.2.4"), series("10.0", 1), series("")) == ("6.2", "10", "")
    assert parse_version("six") is None
