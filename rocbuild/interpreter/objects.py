"""Attributes, classes and calls."""

import ast
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from packaging.version import Version

from rocbuild.interpreter.values import (
    MISSING,
    UNKNOWN,
    Class,
    Default,
    Function,
    Instance,
    Member,
    OneOf,
    RaisedError,
    Scope,
    UndecidedError,
    Unknown,
    text_of,
)


class Plain:
    """A mock whose public attributes the source may read."""


# Only the public attributes of these can be reached, so the source gets no hold on this process.
_OPEN = (str, int, float, list, tuple, dict, set, frozenset, re.Match, re.Pattern, Version, Plain)
_OPEN_TYPES = (str, dict, set, Counter, defaultdict)
MISHAPS = (
    UndecidedError,
    TypeError,
    ValueError,
    LookupError,
    ArithmeticError,
    AttributeError,
    StopIteration,
)


class Objects(ABC):
    def __init__(self) -> None:
        self.forks = 0
        """How many undecided conditions are open."""
        self.doubts = 0
        """The same, and the returns that may have been taken."""
        self.bare = False
        """While set, dataclasses get their fields and no `__post_init__`."""
        self.handled: list[Any] = []
        """The exception types that the open `try` statements name."""
        self.inherited: Mapping[str, Callable[..., Any]] = {}
        """Mocks of the methods of bases outside the source, as `Base.method`."""

    @abstractmethod
    def own(self, scope: Scope, name: str) -> Any: ...

    @abstractmethod
    def of_module(self, module: Scope, name: str) -> Any: ...

    @abstractmethod
    def outside(self, path: str) -> Any: ...

    @abstractmethod
    def called_outside(self, path: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...

    def attempt(self, operation: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return operation(*arguments, **keywords)
        except (*MISHAPS, re.error, MemoryError) as error:
            return self.mishap(error)

    def mishap(self, error: Exception) -> Any:
        """An error that the source does not expect is more likely the walk's, and leaves a value unknown."""
        if any(type(error) is kind for kind in self.handled):
            raise RaisedError(error)
        return UNKNOWN

    def get(self, value: Any, name: str) -> Any:
        found = self.find(value, name)
        return self.mishap(AttributeError(name)) if found is MISSING else found

    def find(self, value: Any, name: str) -> Any:
        if isinstance(value, Instance):
            return self._of_instance(value, name)
        if isinstance(value, Scope):
            return self.of_module(value, name)
        if isinstance(value, Unknown):
            return self.outside(f"{value.path}.{name}") if value.path else UNKNOWN
        if isinstance(value, Class):
            if name in ("__name__", "__qualname__", "__module__"):
                return value.body.module if name == "__module__" else value.name
            if value.members is not None and (name in value.members or name == "__members__"):
                return value.members.get(name, value.members)
            return self.in_classes(value.order, name, value)
        if not name.startswith("_") and (isinstance(value, _OPEN) or any(value is t for t in _OPEN_TYPES)):
            return getattr(value, name, MISSING)
        return MISSING

    def _of_instance(self, value: Instance, name: str) -> Any:
        if name in value.attributes:
            return value.attributes[name]
        if name in ("__class__", "__dict__"):
            return value.attributes if name == "__dict__" else value.of or UNKNOWN
        found = self.in_classes(value.of.order if value.of else [], name, value)
        if found is MISSING and not name.startswith("__") and (fallback := value.method("__getattr__")):
            try:
                return fallback(name)
            except RaisedError:
                return MISSING
        return found

    def in_classes(self, order: list[Class], name: str, receiver: Any) -> Any:
        is_instance = isinstance(receiver, Instance)
        for each in order:
            found = self.own(each.body, name)
            if isinstance(found, Function):
                return partial(found, receiver) if is_instance and name != "__new__" else found
            if isinstance(found, Member):
                return self._bound(found, name, receiver)
            if found is not MISSING:
                return self._default(found)
        if not is_instance:
            return MISSING
        for kind in receiver.kinds:
            if method := self.inherited.get(f"{kind}.{name}"):
                return partial(method, receiver)
        return MISSING

    def _bound(self, member: Member, name: str, receiver: Any) -> Any:
        if member.kind == "staticmethod":
            return member.function
        if member.kind == "classmethod":
            return partial(self.call, member.function, getattr(receiver, "of", receiver))
        if not isinstance(receiver, Instance):
            return UNKNOWN
        value = self.call(member.function, receiver)
        if member.kind == "cached_property":
            receiver.attributes[name] = value
        return value

    def _default(self, value: Any) -> Any:
        if not isinstance(value, Default):
            return value
        return value.value if value.factory is None else self.call(value.factory)

    def put(self, target: Any, name: str, value: Any) -> None:
        if isinstance(target, Instance):
            held = target.attributes.get(name, value)
            target.attributes[name] = UNKNOWN if self.forks > target.forks and held is not value else value
        elif isinstance(target, Class):
            target.body.pending.pop(name, None)
            target.body.names[name] = value

    def call(self, callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(callee.func if isinstance(callee, partial) else callee, Function):
            return callee(*arguments, **keywords)
        if isinstance(callee, OneOf):
            self.doubts += 1
            for function in callee.functions:
                with suppress(RaisedError):
                    self.call(function, *arguments, **keywords)
            self.doubts -= 1
            return UNKNOWN
        if isinstance(callee, Class):
            return self.make(callee, arguments, keywords)
        if isinstance(callee, Unknown):
            return self.called_outside(callee.path, arguments, keywords) if callee.path else UNKNOWN
        if isinstance(callee, Instance):
            method = callee.method("__call__") or callee.method("forward") or UNKNOWN
            return self.call(method, *arguments, **keywords)
        return self.attempt(callee, *arguments, **keywords)

    def blank(self, of: Class) -> Instance:
        made = Instance(of)
        made.forks = self.forks
        made.method = lambda name: (
            None if (found := self.in_classes(of.order, name, made)) is MISSING else found
        )
        return made

    def make(self, of: Class, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if of.members is not None:
            values = [member.attributes["value"] for member in of]
            wanted = arguments[0].attributes["value"] if isinstance(arguments[0], Instance) else arguments[0]
            return self.attempt(lambda: list(of)[values.index(wanted)])
        for kind in of.foreign:
            if replacement := self.inherited.get(f"{kind}.__new__"):
                return self.attempt(replacement, *arguments, **keywords)
        new = self.in_classes(of.order, "__new__", of)
        made = self.blank(of) if new is MISSING else self.call(new, of, *arguments, **keywords)
        if not isinstance(made, Instance) or made.of is None:
            return made
        first = next((each for each in made.of.order if each.fields or self._has(each, "__init__")), None)
        if made.kinds & {"dataclass", "NamedTuple"} and first and not self._has(first, "__init__"):
            self.fill(made, arguments, keywords)
            self.call((not self.bare and made.method("__post_init__")) or UNKNOWN)
        else:
            self.call(made.method("__init__") or UNKNOWN, *arguments, **keywords)
        return made

    def _has(self, of: Class, name: str) -> bool:
        return self.own(of.body, name) is not MISSING

    def fill(self, made: Instance, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Set a dataclass's or named tuple's fields."""
        assert made.of
        names = list({name: None for each in reversed(made.of.order) for name in each.fields})
        given = dict(zip(names, arguments, strict=False)) | keywords
        for name in names:
            value = given[name] if name in given else self.in_classes(made.of.order, name, made)
            made.attributes[name] = UNKNOWN if value is MISSING else value
        if made.kinds & {"frozen", "NamedTuple"}:
            made.key = tuple(made.attributes.values())

    def define(self, node: ast.ClassDef, body: Scope, bases: list[Any]) -> Class:
        fields = {
            each.target.id: each
            for each in node.body
            if isinstance(each, ast.AnnAssign)
            and isinstance(each.target, ast.Name)
            and "ClassVar" not in text_of(each.annotation)
        }
        made = body.owner = Class(node.name, body, fields)
        # Keeping each class's last place gives Python's order wherever bases form plain diamonds.
        lineage = [made, *(each for base in bases if isinstance(base, Class) for each in base.order)]
        made.order = list(dict.fromkeys(reversed(lineage)))[::-1]
        for base in bases:
            name = base.path if isinstance(base, Unknown) else getattr(base, "__name__", "")
            made.foreign |= base.foreign if isinstance(base, Class) else {name.rpartition(".")[2]}
        decorators = " ".join(map(text_of, node.decorator_list))
        if re.search(r"dataclass|\bconfig\b", decorators):
            made.foreign.add("dataclass")
        if "frozen=True" in decorators:
            made.foreign.add("frozen")
        if made.foreign & {"Enum", "IntEnum", "StrEnum"}:
            made.members = self._members(made, node)
        return made

    def _members(self, of: Class, node: ast.ClassDef) -> dict[str, Instance]:
        members = {}
        for each in node.body:
            if isinstance(each, ast.Assign) and isinstance(target := each.targets[0], ast.Name):
                value = self.own(of.body, target.id)
                member = members[target.id] = self.blank(of)
                value = len(members) if isinstance(value, Unknown) else value
                member.attributes = {"name": target.id, "value": value}
                member.key = value if of.foreign & {"str", "int", "IntEnum", "StrEnum"} else None
        return members

    def is_instance(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, tuple):
            answers = [self.is_instance(value, each) for each in kind]
            return any(each is True for each in answers) or (UNKNOWN in {*answers} and UNKNOWN)
        if kind is object or isinstance(value, Unknown):
            return kind is object or UNKNOWN
        if isinstance(kind, Class):
            if isinstance(value, Instance) and not value.of and kind.foreign & value.kinds:
                return UNKNOWN  # a mock of some class of that family
            return isinstance(value, Instance) and value.of is not None and kind in value.of.order
        name = kind.path.rpartition(".")[2] if isinstance(kind, Unknown) else getattr(kind, "__name__", "")
        if isinstance(value, Instance):
            is_nameless = isinstance(kind, Unknown) and not (value.of or value.kinds)
            return name in value.kinds if name and not is_nameless else UNKNOWN
        if isinstance(kind, type):
            return isinstance(value, Class) if name == "_Type" else isinstance(value, kind)
        if kind is None:
            return value is None
        return False if name else UNKNOWN

    def is_subclass(self, value: Any, kind: Any) -> Any:
        return self.is_instance(self.blank(value) if isinstance(value, Class) else UNKNOWN, kind)
