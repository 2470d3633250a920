"""Tell code that does its job from code that only stands in its place."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from rocbuild.project.cpp.declarations import read_declarations
from rocbuild.project.cpp.files import File
from rocbuild.project.cpp.lexing import statements
from rocbuild.project.cpp.macros import parse_definition


class Effect(Enum):
    ABORTS = auto()
    DUMMY = auto()
    """It only returns or stores constants."""
    EMPTY = auto()
    PASSES_ON = auto()
    """It only returns a variable, which may be all that there is to do."""
    WORKS = auto()
    DOES_NOT_COMPILE = auto()


_ABORTS = re.compile(
    r"""(?x) (?:std::|::)? (?: throw | abort | terminate | exit | __trap | __brkpt
        | __builtin_(?:trap|unreachable) )\b
    | \w*(?:ERROR|THROW|FATAL|UNREACHABLE|UNSUPPORTED|NO_DEVICE_CODE|INVALID_CONTROL_PATH)\w*
        \s*(?: ; | \(\s*[")] )
    | \w*(?i:assert|check)\w* \s*\(\s* (?: false | 0 | !\s*"[^"]*" ) \s*(?:[,)]|&&)
    | (?:asm|__asm__)\b[\w\s]*\(\s*"\s*(?:trap|brkpt)"""
)
_NUMBER = r"-?(?:\d[\w.]*|false|true|nullptr|NULL|NAN|INFINITY|CUDART_NAN\w*|(?:cuda|hip)Error\w+)"
# A number, with any casts, conversions and braces around it.
_TYPE = r"(?:\w+::)*(?:[A-Z]\w*|make_\w+|\w+_(?:t|cast)|(?:__)?(?:nv_)?(?:u?int|b?float|double|half)\w*)"
_WRAPPED = rf"(?:(?:{_TYPE})?(?:<[^;()]*>)?\s*[({{]\s*)+(?:{_NUMBER}[\s,)}}]+)*[\s)}}]*"
_CONSTANT = rf"(?:\(\w[\w:\s]*\)\s*)?(?:{_NUMBER}|{_WRAPPED})"
_DUMMY = re.compile(rf"(?:return\b\s*(?:{_CONSTANT})?|\*?\s*[\w.>-]+(?:\[[^;]*\])*\s*=\s*{_CONSTANT})\s*;")
_SAYS_NOTHING = re.compile(
    r"""(?x) \(\s*void\s*\) | (?:std::)?(?:f?printf|cerr|cout)\b | \w*UNUSED\w*\s*\(
    | do\b | while\s*\(\s*(?:0|false) | (?:break|continue)\s*;"""
)
_BLANK_VARIABLE = re.compile(rf"(?!return\b|using\b)[\w:<>]+\s+\w+\s*(?:\{{[\s0]*\}}|=\s*{_CONSTANT})?\s*;")
_RETURNS_VARIABLE = re.compile(r"return\s+\w+\s*;")


def effect_of_statements(code: str) -> Effect:
    """`code` has no comments or directives."""
    effects = set()
    for start, end in statements(code, 0, len(code)):
        statement = code[start:end].strip()
        is_conditional = re.search(r"\b(?:if|else|case|default)\b", code[:start])
        if _ABORTS.match(statement) and not is_conditional:
            return Effect.ABORTS
        if _DUMMY.fullmatch(statement):
            effects.add(Effect.DUMMY)
        elif _RETURNS_VARIABLE.fullmatch(statement):
            is_blank = re.search(rf"\w\s+{statement[6:-1].strip()}\b", code[:start])
            effects.add(Effect.DUMMY if is_blank else Effect.PASSES_ON)
        elif _BLANK_VARIABLE.fullmatch(statement) and "return" in code[end:]:
            continue
        elif _ABORTS.match(statement):
            effects.add(Effect.ABORTS)
        elif not _SAYS_NOTHING.match(statement):
            effects.add(Effect.WORKS)
    ranking = (Effect.WORKS, Effect.ABORTS, Effect.PASSES_ON, Effect.DUMMY)
    return next((effect for effect in ranking if effect in effects), Effect.EMPTY)


def effects_of_definitions(file: File) -> dict[str, Effect]:
    """For each function, class and macro that holds code, the worst of its definitions."""
    bodies = list(_bodies(file, 0, len(file.code)))
    for directive, reach in file.directives:
        name, macro = parse_definition(directive.argument)
        is_code = macro.parameters is not None or not macro.body or re.search("[;=]", macro.body)
        if reach and directive.name == "define" and is_code:
            is_constant = re.fullmatch(_CONSTANT, macro.body) and not _ABORTS.match(macro.body)
            bodies.append((name, f"return {macro.body};" if is_constant else f"{macro.body};"))
    effects = [(name, effect_of_statements(body)) for name, body in bodies]
    return dict(sorted(effects, key=lambda pair: -pair[1].value))


def _bodies(file: File, start: int, end: int) -> Iterator[tuple[str, str]]:
    """A class has the bodies of all its methods for its own."""
    for found in read_declarations(file.code[start:end]):
        if found.kind == "function" and "constexpr" not in found.head:
            yield found.name, file.code_with_literals[start + found.body : start + found.end]
        elif found.kind == "type":
            methods = [body for _, body in _bodies(file, start + found.body + 1, start + found.end)]
            if methods:
                yield found.name, "".join(methods)
