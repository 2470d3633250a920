"""docs/reference/ against the code."""

import re
from dataclasses import fields

import pytest

from rocbuild.findings import Finding
from scripts import reference
from tests.toolchains import EXAMPLES


def test_the_pages_are_what_the_code_gives():
    written = {path.name: path.read_text(encoding="utf-8") for path in reference.FOLDER.iterdir()}
    assert written == reference.pages(), "Run scripts/reference.py."


def test_every_variable_that_the_code_reads_is_described():
    lines = [
        line for path in reference.ROOT.glob("rocbuild/**/*.py") for line in path.read_bytes().splitlines()
    ]
    read = {name.decode() for line in lines for name in re.findall(rb'\w[(\[]"(ROCBUILD_\w+)"', line)}
    read = {name for name in read if "_EMULATOR_" not in name}  # rocbuild sets those for its own children
    assert read == reference.VARIABLES.keys()


def test_every_key_of_a_finding_is_described():
    assert list(reference.docstrings(Finding)) == [field.name for field in fields(Finding)]


@pytest.mark.parametrize("command", ["plan", "env", "patches", "matrix"])
def test_the_json_keys_read_from_the_source_are_those_printed(cli, command, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCBUILD_CACHE_DIR", str(tmp_path))
    more = ["--diff"] if command == "patches" else []
    printed = cli(command, EXAMPLES / "tiny.toml", "--arch", "906", "--json", *more).json
    assert printed.keys() == {"schema", *reference.json_keys(command)}
