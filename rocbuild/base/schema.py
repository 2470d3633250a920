"""Typed TOML: the base of every file format, and errors that name the file and the key."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from rocbuild.base.resources import data_file
from rocbuild.base.text import decode, did_you_mean
from rocbuild.errors import InputError

MAX_FILE_BYTES = 4 << 20
_MAX_PROBLEMS = 10


class Model(BaseModel):
    """Frozen and closed to unknown keys. The docs' reference is made from its attributes' docstrings."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


M = TypeVar("M", bound=Model)

OneOrMany = BeforeValidator(lambda value: (value,) if isinstance(value, str | int | dict) else value)
"""For a list: a lone value or table stands for a list of one."""

Strings = Annotated[tuple[str, ...], OneOrMany]

Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: re.findall(r"[^\s,;]+", v) if isinstance(v, str) else v)
]
"""A list of names, which may also come as one string with commas or spaces."""


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB.")
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode(read_bytes(path, limit))


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def parse_toml(text: str, origin: Path | str) -> dict[str, Any]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}.", fix=_syntax_hint(text, error)) from error


def validate(model: type[M], data: object, origin: Path | str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [_describe(model, problem) for problem in error.errors()]
        if len(problems) > _MAX_PROBLEMS:
            problems[_MAX_PROBLEMS:] = [f"and {len(problems) - _MAX_PROBLEMS} more."]
        raise InputError("\n".join(f"{origin}: {problem}" for problem in problems)) from error


def load(model: type[M], path: Path) -> M:
    return validate(model, read_toml(path), path)


def data_table(model: type[M], name: str) -> M:
    """One of rocbuild's own data files, which is read once."""
    return cast(M, _load_once(model, data_file(name)))


_load_once = cache(load)


def _syntax_hint(text: str, error: Exception) -> str:
    """tomllib gives a position, but the culprit is often invisible, or looks like the right character."""
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    if not place:
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    character = line[int(place[2]) - 1 :][:1]
    if line.startswith("```"):
        return "Remove the lines of backticks: they belong to Markdown."
    if not character.isascii():
        name = unicodedata.name(character, ascii(character)).lower()
        return f"Retype the {name} in this line: {line[:200]}"
    return f"Check this line: {line[:200]}"


def _describe(model: type[Model], problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return f"unknown key `{key}`. {_key_hint(model, location[:-1], location[-1])}".rstrip()
    if location == ("format",) and isinstance(problem["input"], int):
        return f"this rocbuild cannot read format {problem['input']}. A newer one may."
    if problem["type"] == "missing":
        return f"the key `{key}` is missing."
    if problem["type"] == "union_tag_not_found":
        return f"the key `{key}.kind` is missing."
    if problem["type"] == "union_tag_invalid":
        given, known = problem["ctx"]["tag"], re.findall(r"'([^']+)'", problem["ctx"]["expected_tags"])
        hint = did_you_mean(given, known) or f"The kinds are {', '.join(known)}."
        return f"`{key}`: unknown kind `{given}`. {hint}"
    reason = problem["msg"].removeprefix("Value error, ").replace("valid tuple", "list").rstrip(".")
    reason = re.sub(r"valid dictionary.*", "table", reason)
    return f"`{key}`: {reason}." if key else f"{reason}."


def _key_hint(model: type[Model], table: Sequence[str | int], key: str) -> str:
    """The table in which this very key belongs, else a near key of the table that it is in."""
    outside = [name for name in model.model_fields if key in _keys_at(model, [name]) - _keys_at(model, [])]
    if table and key in model.model_fields:
        return "It belongs at the top of the file, above every [table]."
    if outside and len(table) < 2:
        return f"It belongs in [{outside[0]}]."
    return did_you_mean(key, _keys_at(model, table))


def _keys_at(model: type[Model], location: Sequence[str | int]) -> set[str]:
    models = [model]
    for part in location:
        fields = [m.model_fields[part] for m in models if isinstance(part, str) and part in m.model_fields]
        # A list index, a table's own key or a union's tag names no field, and leaves the models as they are.
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return {field.alias or name for m in models for name, field in m.model_fields.items()}


def _models_in(annotation: object) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
