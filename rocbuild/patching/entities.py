"""Names that a build no longer has, and whether a piece of code needs one of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rocbuild.project.build import Build
from rocbuild.project.cpp.declarations import Declaration, parameter_types
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import arguments

_REFERENCE = re.compile(r"(?:(\.|->|&)\s*)?\b((?:\w+\s*::\s*)*)([A-Za-z_]\w*)(\s*(?:<[^;(){}]*>\s*)?\()?")
_CAST = re.compile(r"\(\s*\*\s*\)\s*\(")


@dataclass(frozen=True)
class Entity:
    """A function, type, variable or macro of the C++ source."""

    name: str
    scope: tuple[str, ...] = ()
    parameters: tuple[str, ...] | None = None
    """None for a name that is lost whatever follows it: a type, a variable, a macro or every overload."""
    only_in: str | None = None
    """The one file for which it is lost."""
    is_function: bool = False

    @staticmethod
    def of(declaration: Declaration, only_in: str | None = None) -> "Entity":
        is_function = declaration.kind in ("function", "prototype")
        parameters = declaration.parameters if is_function else None
        return Entity(declaration.name, declaration.scope, parameters, only_in, is_function)


class Lost:
    def __init__(self, build: Build, entities: Iterable[Entity]) -> None:
        self.build = build
        self.by_name: dict[str, set[Entity]] = defaultdict(set)
        self.removed: set[tuple[str, int]] = set()
        """The file and offset of each declaration that goes."""
        for entity in entities:
            self.add(entity)

    def add(self, entity: Entity) -> None:
        if entity.name not in ("", "operator"):
            self.by_name[entity.name].add(entity)

    def concerns(self, file: File) -> bool:
        return not file.words.isdisjoint(self.by_name)

    def needed_by(self, code: str, file: File, *, in_binding: bool = False) -> bool:
        for reference in _REFERENCE.finditer(code):
            before, qualifier, name, call = reference.groups()
            scope = tuple(re.findall(r"\w+", qualifier))
            if any(self._owner_is_lost(scope[:index], owner, file) for index, owner in enumerate(scope)):
                return True
            if name not in self.by_name or before in (".", "->"):
                continue
            is_use = in_binding or call or before or code.startswith("<", reference.end())
            entities = [
                entity
                for entity in self.by_name[name]
                if entity.only_in in (None, file.path)
                and _within(scope, entity.scope)
                and (is_use or not entity.is_function)
            ]
            if entities and self._means(entities, self._rivals(name, scope, file), code, reference):
                return True
        return False

    def _owner_is_lost(self, scope: tuple[str, ...], name: str, file: File) -> bool:
        """Whether a class or namespace before `::` is lost."""
        return any(
            not entity.is_function and entity.only_in in (None, file.path) and _within(scope, entity.scope)
            for entity in self.by_name.get(name, ())
        )

    def _rivals(self, name: str, scope: tuple[str, ...], user: File) -> list[Declaration]:
        """The functions of the same name that stay."""
        return [
            declaration
            for file in self.build.files.values()
            if name in file.words
            for declaration in file.declarations
            if (declaration.kind, declaration.name) == ("function", name)
            and _within(scope, declaration.scope)
            and (file.path, declaration.start) not in self.removed
            and (file is user or file.path not in self.build.sources or not declaration.internal)
        ]

    @staticmethod
    def _means(
        entities: list[Entity], rivals: list[Declaration], code: str, reference: re.Match[str]
    ) -> bool:
        """Whether the reference is to a lost entity. Where that cannot be told, the code stays."""
        if not rivals or any(entity.only_in and not entity.is_function for entity in entities):
            return True
        if any(entity.parameters is None for entity in entities):
            return any(entity.is_function for entity in entities)
        scope = tuple(re.findall(r"\w+", reference[2]))
        exact = [rival for rival in rivals if _named(rival.scope) == scope]
        if not exact and any(_named(entity.scope) == scope for entity in entities):
            return True
        lost = {entity.parameters or () for entity in entities} - {rival.parameters for rival in rivals}
        if reference[4]:
            given = len(arguments(code, reference.end() - 1))
            return given in map(len, lost) and all(len(rival.parameters) != given for rival in rivals)
        casts = list(_CAST.finditer(code, 0, reference.start()))
        return bool(casts) and parameter_types(code, casts[-1].end() - 1) in lost


def _named(scope: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, scope))


def _within(qualifier: tuple[str, ...], scope: tuple[str, ...]) -> bool:
    """Whether a name in `scope` can be written with this qualifier."""
    return not qualifier or _named(scope)[-len(qualifier) :] == qualifier
