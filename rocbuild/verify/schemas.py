"""Would torch accept a library's definitions? It throws at one that it cannot, and the import then aborts."""

import re
from collections.abc import Iterator

from rocbuild.binary import Library
from rocbuild.findings import Finding

_TYPE_NAMES = (
    "Tensor|int|SymInt|float|SymFloat|bool|SymBool|complex|str|Scalar|ScalarType|Layout|Device|DeviceIndex"
    "|MemoryFormat|Generator|Dimname|Storage|Stream|QScheme|Quantizer|None|NoneType|Capsule|Any|AnyClassType"
    "|AnyEnumType|PyObject"
)
_ALIAS = r"(?:!|\([\w$|*]+!?(?:->[\w$|*]+)?\))?"
_CONSTANT = r"""(?:-?\.?\d[\w.]*(?:(?<=e)[+-]\d+)?|[A-Za-z_]\w*|""|'')"""
_MAX_NESTING = 3
_TEXT = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*\1""")
_SPACE = re.compile(r"(?<!\w) | (?!\w)")


def _listed(item: str) -> str:
    """Any number of them in parentheses, with commas between."""
    return rf"\((?:(?>{item})(?:,(?!\))|(?=\))))*\)"


def _type(nesting: int) -> str:
    simple = rf"(?:\w+(?:\.\w+)+|(?:{_TYPE_NAMES})\b){_ALIAS}"
    if nesting:
        simple += rf"|(?:Dict|Union|Future|Await|RRef|Tuple)?{_listed(_type(nesting - 1))}{_ALIAS}"
    return rf"(?>(?:{simple})(?:\[\d*\]{_ALIAS}|\?)*)"


_TYPE = _type(_MAX_NESTING)
_NAME = r" ?[A-Za-z_]\w*"
_DEFAULT = rf"=(?:{_CONSTANT}|\[(?:{_CONSTANT}(?:,{_CONSTANT})*)?\])"
_ARGUMENT = rf"\*|\.\.\.|{_TYPE}{_NAME}(?:{_DEFAULT})?"
_RESULT = rf"\.\.\.|{_TYPE}(?:{_NAME})?"
_SCHEMA = rf"(?:\w+::)?\w+(?:\.\w+)?{_listed(_ARGUMENT)}->(?:{_listed(_RESULT)}|{_RESULT})"


def parses(schema: str) -> bool:
    """By the grammar of torch's `parseSchema`. Whether a default suits its type is not judged."""
    words = " ".join(_TEXT.sub(r"\1\1", schema).split())
    return re.fullmatch(_SCHEMA, _SPACE.sub("", words)) is not None


def check_definitions(library: Library) -> Iterator[Finding]:
    def refused(op: str, why: str, quote: str | None = None) -> Finding:
        message = f"{library.name} cannot load: {why}."
        return Finding(
            "load-failed", "error", message, "Correct its binding.", op, file=library.name, quote=quote
        )

    for op in library.ops:
        if op.schema and not parses(op.schema):
            yield refused(op.name, f"the schema of {op.name} does not parse", op.schema[:400])
    for name in library.redefined:
        yield refused(name, f"it defines {name} twice")
