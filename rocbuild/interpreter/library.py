"""The part of Python's own library that a walk can use. None of it touches a file or the network."""

import ast
import builtins
import collections
import collections.abc
import fnmatch
import fractions
import itertools
import math
import re
import signal
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from rocbuild.errors import InputError
from rocbuild.interpreter.objects import Plain
from rocbuild.interpreter.values import (
    MAX_ITEMS,
    MISSING,
    UNKNOWN,
    Class,
    Default,
    Function,
    Instance,
    Unknown,
)

if TYPE_CHECKING:
    from rocbuild.interpreter.walker import Walker

MAX_MATCH_SECONDS = 5
_BUILTINS = (
    "abs all any bool dict divmod enumerate float frozenset int len list max min reversed round "
    "set slice sorted str sum tuple zip object repr"
)
_WHOLE = {
    math: "ceil floor gcd lcm log log2 prod sqrt inf pi",
    itertools: "accumulate chain islice product",
    collections: "Counter OrderedDict defaultdict",
    collections.abc: "Iterable Mapping Sequence",
    fractions: "Fraction",
    fnmatch: "fnmatch fnmatchcase",
}


def library(walker: "Walker") -> dict[str, Any]:
    def get(value: Any, name: str, default: Any = MISSING) -> Any:
        if default is MISSING:
            return walker.get(value, name)
        return default if (found := walker.find(value, name)) is MISSING else found

    def has(value: Any, name: str) -> Any:
        if isinstance(value, Unknown):
            return walker.called_outside("hasattr", (value.path, name), {})
        return walker.find(value, name) is not MISSING

    def replace(value: Instance, /, **changes: Any) -> Any:
        made = _copy(walker, value)
        made.attributes |= changes
        made.key = value.key and tuple(made.attributes.values())
        return made

    def find_spec(name: str) -> Any:
        return Instance() if walker.has_module(name) else None

    found: dict[str, Any] = {name: getattr(builtins, name) for name in _BUILTINS.split()}
    for name, kind in vars(builtins).items():
        if name.endswith(("Error", "Exception", "Iteration")):
            found[name] = kind
    for owner, names in _WHOLE.items():
        found |= {f"{owner.__name__}.{name}": getattr(owner, name) for name in names.split()}
    for module in ("re", "regex"):
        found |= {f"{module}.escape": re.escape, f"{module}.compile": _Pattern}
        for name in ("match", "search", "fullmatch", "sub", "findall"):
            found[f"{module}.{name}"] = partial(_bounded, getattr(re, name))
    for name in ("dataclasses.field", "pydantic.Field"):
        found[name] = _field
    walker.inherited = {
        "dict.__new__": dict,
        "TypedDict.__new__": dict,
        "NamedTuple._asdict": lambda value: dict(value.attributes),
        "NamedTuple._replace": replace,
    }
    return found | {
        "getattr": get,
        "hasattr": has,
        "setattr": walker.put,
        "isinstance": walker.is_instance,
        "issubclass": walker.is_subclass,
        "type": _Type,
        "callable": lambda value: UNKNOWN if isinstance(value, Unknown) else callable(value),
        "range": lambda *ends: whole if len(whole := range(*ends)) < MAX_ITEMS else UNKNOWN,
        "pow": partial(walker.operate, ast.Pow()),
        "iter": list,
        "next": lambda items, *default: next(iter(items), *default),
        "map": lambda function, *lists: [walker.call(function, *each) for each in zip(*lists, strict=False)],
        "filter": lambda test, items: [item for item in items if walker.call(test or bool, item)],
        "contextvars.ContextVar": lambda _, default=UNKNOWN: Instance(get=lambda *_: default),
        "copy.copy": partial(_copy, walker),
        "copy.deepcopy": partial(_copy, walker),
        "dataclasses.replace": replace,
        "functools.partial": lambda function, /, *first, **more: partial(
            walker.call, function, *first, **more
        ),
        "importlib.import_module": lambda name, *_, **__: walker.imported(name),
        "importlib.util.find_spec": find_spec,
        "packaging.version.Version": Version,
        "packaging.version.parse": Version,
        "types.MappingProxyType": dict,
        "typing.TYPE_CHECKING": False,
        "typing.cast": lambda _, value: value,
        "typing.get_args": lambda kind: (kind,) if isinstance(kind, str) else kind,
        "inspect.signature": _signature,
    }


class _Type:
    def __new__(cls, value: Any) -> Any:
        if isinstance(value, Instance | Unknown | Class):
            return getattr(value, "of", None) or UNKNOWN
        return type(value) if type(value).__name__ in _BUILTINS.split() else UNKNOWN


class _Pattern(Plain):
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        for name in ("match", "search", "fullmatch", "sub"):
            setattr(self, name, partial(_bounded, getattr(re, name), pattern))


def _field(default: Any = UNKNOWN, default_factory: Any = None, **_: Any) -> Default:
    return Default(default, default_factory)


def _signature(function: Any) -> Any:
    if isinstance(function, partial):
        function = function.func if isinstance(function.func, Function) else function.args[0]
    if not isinstance(function, Function):
        return UNKNOWN
    names = [each.arg for each in (*function.node.args.args, *function.node.args.kwonlyargs)]
    return Instance(parameters={name: Instance(name=name) for name in names})


def _copy(walker: "Walker", value: Any) -> Any:
    if not isinstance(value, Instance):
        return value.copy() if isinstance(value, list | dict | set) else value
    made = walker.blank(value.of) if value.of else Instance()
    made.attributes, made.kinds, made.key = dict(value.attributes), value.kinds, value.key
    made.forks = walker.forks
    return made


def _bounded(match: Callable[..., Any], pattern: str, *arguments: Any) -> Any:
    """Stop a config's pattern that would backtrack for ever. Only a signal can interrupt `re`."""

    def give_up(*_: object) -> None:
        raise InputError(f"The layer pattern `{pattern}` takes over {MAX_MATCH_SECONDS} s to match.")

    if threading.current_thread() is not threading.main_thread():
        return match(pattern, *arguments)
    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_MATCH_SECONDS)
    try:
        return match(pattern, *arguments)
    except re.error as error:
        raise InputError(f"The layer pattern `{pattern}` is not valid: {error}.") from error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
