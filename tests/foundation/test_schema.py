"""Typed TOML, and what is said about a file that does not fit."""

import pytest

from rocbuild.base import schema
from rocbuild.base.schema import Model, Strings
from rocbuild.base.versions import Specifier, VersionText
from rocbuild.errors import InputError


class Part(Model):
    colour: str
    since: VersionText = ""


class Thing(Model):
    names: Strings = ()
    suits: Specifier = ""
    parts: dict[str, tuple[Part, ...]] = {}


def refusal(path):
    with pytest.raises(InputError) as caught:
        schema.load(Thing, path)
    assert str(path) in caught.value.message
    return f"{caught.value.message} {caught.value.fix}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name = 'a'", "unknown key `name`. Did you mean names?"),
        ("[[parts.a]]\ncolor = 'red'", "unknown key `parts.a[0].color`. Did you mean colour?"),
        ("[[parts.a]]", "the key `parts.a[0].colour` is missing."),
        ("[[parts.a]]\ncolour = ''\nsince = 2.10", "put the version in quotes"),
        ("suits = '3.12'", "`suits`: '3.12' is not a range of versions"),
        ("names = 1.5", "`names`: Input should be a list."),
        ("suits = ''\r\nnames = gfx906", "Check this line: names = gfx906"),
        ("names =\u00a0'a'", "Retype the no-break space"),
        ("names = \u201ca\u201d", "Retype the left double quotation mark"),
        ("```toml\nnames = 'a'\n```", "they belong to Markdown"),
        pytest.param("names = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("names = " + "1" * 5000, "not valid TOML", id="long number"),
        pytest.param("".join(f"key{number} = 1\n" for number in range(500)), "and 490 more.", id="many"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    (tmp_path / "thing.toml").write_bytes(text.encode())
    assert said in refusal(tmp_path / "thing.toml")


def test_what_is_no_readable_file(tmp_path):
    (tmp_path / "huge.toml").write_bytes(b"#" * (schema.MAX_FILE_BYTES + 1))
    assert "limit of 4 MB" in refusal(tmp_path / "huge.toml")
    assert "No such file" in refusal(tmp_path / "absent.toml")
    assert "Is a directory" in refusal(tmp_path)
