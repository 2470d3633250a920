"""Find the conditionals that depend on CUDA's version or arch, directly or through other macros."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rocbuild.patching.usage import Piece, Usage, usages
from rocbuild.project.build import Build
from rocbuild.project.cpp.conditionals import (
    Branch,
    Conditional,
    directive_conditionals,
    statement_conditionals,
)
from rocbuild.project.cpp.directives import BRANCHES, OPENERS
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import IDENTIFIER, arguments, line_of
from rocbuild.project.cpp.macros import Macros, parse_definition

_ARCH = "__CUDA_ARCH__"
_VERSIONS = {
    "CUDA_VERSION": "12080",
    "CUDART_VERSION": "12080",
    "__CUDACC_VER_MAJOR__": "12",
    "__CUDACC_VER_MINOR__": "8",
}
_CUDA_MACRO = re.compile(rf"\b(?:{'|'.join([_ARCH, *_VERSIONS])})\b")
_ROCM_MACRO = re.compile(r"\b(?:USE_ROCM|__HIP|HIP_|ROCM_|TORCH_HIP_)")
_CONSTANT = re.compile(
    rf"""(?x) (?: const(?:expr)?\s+(?:int|auto) | \bbool ) \s+ (\w+) \s* (?: = | (\(\))\s*\{{\s*return )
    ([^;]*{_CUDA_MACRO.pattern}[^;]*);"""
)
_TERNARY = re.compile(
    r"((?:(?:\([^;?()]*\)|\b(?!return\b)\w+|[<>=!]=|[<>!]|&&|\|\|)\s*)++)\?((?:[^?:;]|::)*+):([^;]*)"
)


class Reading:
    """One source, as HIP reads it and as nvcc would."""

    def __init__(self, build: Build, path: str, testing: list[File]) -> None:
        """`testing` are the files of the source that name one of CUDA's macros."""
        self.build, self.path = build, path
        self._constants = dict(
            parse_definition(f"{name}{call} ({value})")
            for file in testing
            for name, call, value in _CONSTANT.findall(file.code)
            if len(re.findall(rf"\b{name}\s*[&|]?=[^=]", file.code)) <= 1
        )
        self.dependent = _dependent_macros(testing) | self._constants.keys()
        self._cuda: dict[str, Macros] = {}

    @cached_property
    def hip(self) -> list[Macros]:
        """hipify turns CUDA_VERSION into HIP's three digits. Only torch's CMake is sure to define those."""
        as_defined = self._macros({"CUDA_VERSION": "700"})
        return [as_defined] if self.build.uses_cmake else [as_defined, self._macros({})]

    def cuda(self, arch: str) -> Macros:
        """In the pass for this arch, or with none in the host's."""
        if arch not in self._cuda:
            self._cuda[arch] = self._macros(_VERSIONS | ({_ARCH: arch} if arch else {}))
        return self._cuda[arch]

    @cached_property
    def usage(self) -> Usage:
        return usages(self.build, [self.path])[self.path]

    @cached_property
    def used_names(self) -> set[str]:
        return {word for piece in self.usage.used for word in piece.words if word != piece.name}

    def _macros(self, defined: dict[str, str]) -> Macros:
        macros = self.build.macros_with(self.path, defined, self.dependent)
        for name, macro in self._constants.items():
            macros.define(name, macro)
        return macros


@dataclass(frozen=True)
class Guard:
    conditional: Conditional
    file: File
    reading: Reading

    @property
    def line(self) -> int:
        return line_of(self.file.text, self.conditional.start)

    @cached_property
    def piece(self) -> Piece | None:
        """The function, type or macro around it."""
        pieces = (piece for piece in self.reading.usage.pieces if piece.path == self.file.path)
        return next((piece for piece in pieces if piece.start < self.conditional.start < piece.end), None)

    @cached_property
    def holds_statements(self) -> bool:
        """Otherwise it holds definitions."""
        if not self.conditional.is_directive:
            return True
        if self.piece is None or self.piece.declaration is None:
            return False
        before = self.file.code[self.piece.start : self.conditional.start]
        return before.count("{") - before.count("}") > (1 if self.piece.declaration.kind == "type" else 0)

    @property
    def is_ternary(self) -> bool:
        return self.file.text.startswith("?", self.conditional.branches[0].head[1])

    @property
    def is_on_host(self) -> bool:
        if self.reading.build.is_host(self.reading.path):
            return True
        piece = self.piece
        if piece is None or piece.declaration is None or piece.declaration.kind != "function":
            return False
        # Any macro before the name may stand for __device__.
        is_marked = re.search(r"__\w+__|\b[A-Z_]{4,}\b", piece.declaration.head)
        return not is_marked and not re.search(r"__device__|_LAMBDA\b", piece.code)


def find_guards(build: Build) -> Iterator[Guard]:
    """Each once, where its code is used. One that also tests for ROCm was written with ROCm in mind."""
    testing = {path for path, file in build.files.items() if _CUDA_MACRO.search(file.text)}
    seen: set[tuple[str, int]] = set()
    for path, unit in build.units.items():
        if testing.isdisjoint(unit.reaches):
            continue
        files = [build.files[each] for each in unit.reaches]
        reading = Reading(build, path, [file for file in files if file.path in testing])
        for file in files:
            for conditional in _conditionals(file, reading.dependent):
                guard = Guard(conditional, file, reading)
                if (file.path, conditional.start) in seen:
                    continue
                if guard.piece is None or guard.piece in reading.usage.used:
                    seen.add((file.path, conditional.start))
                    yield guard


def _conditionals(file: File, names: set[str]) -> Iterator[Conditional]:
    mentioned = {name for name in names if name in file.text}
    if not mentioned:
        return
    conditionals = list(directive_conditionals(file))
    if any(name in file.code for name in mentioned):
        conditionals += [*statement_conditionals(file), *_ternaries(file)]
    for conditional in conditionals:
        conditions = " ".join(branch.condition for branch in conditional.branches)
        if mentioned.intersection(IDENTIFIER.findall(conditions)) and not _ROCM_MACRO.search(conditions):
            yield conditional


def _ternaries(file: File) -> Iterator[Conditional]:
    for found in _TERNARY.finditer(file.possible):
        parts = arguments(f"({found[3]})", 0)
        other = found.start(3), found.start(3) + (parts[0][1] - len("(") if parts else 0)
        if "#" not in file.text[found.start() : other[1]]:
            branches = Branch(found[1], found.span(1), "", found.span(2)), Branch("", other, "", other)
            yield Conditional(branches, found.start(), other[1])


def _dependent_macros(files: list[File]) -> set[str]:
    """CUDA's macros, and those that are defined from them or behind a test of them."""
    names = {_ARCH, *_VERSIONS}
    for file in files:
        tests: list[bool] = []
        for directive, _ in file.directives:
            mentions = not names.isdisjoint(IDENTIFIER.findall(directive.argument))
            if directive.name in OPENERS:
                tests.append(mentions)
            elif directive.name in BRANCHES and tests:
                tests[-1] |= mentions
            elif directive.name == "endif" and tests:
                tests.pop()
            elif directive.name == "define" and (mentions or any(tests)):
                names.add(parse_definition(directive.argument)[0])
    return names
