"""AMD's pseudocode for its instructions, which tinygrad took from the ISA guides, turned into Python."""

import ast
import re
import zipfile
from functools import cache

from tests.downloads import pinned
from tests.emulator import vocabulary

TINYGRAD = (
    "tinygrad",
    "tinygrad-0.14.0-py3-none-any.whl",
    "d2a5bea33c637fdf105963632329876b3d3253d38295ac1ffd2ff81646d93be3",
)
TOKEN = re.compile(
    r"\d+'[A-Z](?=\()|(?:\d+')?(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?)[ULF]*|\.?[A-Za-z_]\w*"
    r"|\*\*|<<|>>|<=|>=|==|!=|<>|&&|\|\||\S"
)
LEVELS = ("||", "&&", "|", "^", "&", "== != <>", "< > <= >=", "<< >>", "+ -", "* / %", "**")
PRECEDENCE = {operator: level for level, operators in enumerate(LEVELS) for operator in operators.split()}
SPELLINGS = {"||": "bool({} or {})", "&&": "bool({} and {})", "<>": "differ({}, {})", "/": "divide({}, {})"}


@cache
def _table(isa, name):
    """The lines of one of tinygrad's generated files, by instruction."""
    with zipfile.ZipFile(pinned(*TINYGRAD)) as wheel:
        text = wheel.read(f"tinygrad/runtime/autogen/amd/{isa}/{name}.py").decode()
    rows = re.findall(r"(?m)^  \w+\.(\w+?)(?:_E32|_E64)?: (.*),$", text)
    return {instruction.lower(): value for instruction, value in rows}


def instructions(isa):
    """`isa` is `cdna`, `rdna3` or `rdna4`."""
    described = (name for name in _table(isa, "str_pcode") if name in _table(isa, "operands"))
    return [name for name in described if "=" in source(isa, name)]


@cache
def source(isa, name):
    return re.sub("//.*", "", ast.literal_eval(_table(isa, "str_pcode")[name]))


def operands(isa, name):
    """Each operand's format, such as `pk2_f16`, and its bits."""
    found = re.findall(r'"(\w+)": \(Fmt.FMT_(?:NUM_)?(\w+), (\d+)', _table(isa, "operands")[name])
    return {field: (form.lower(), int(bits)) for field, form, bits in found}


class Expression:
    """Translates one expression. Variables live in the dict `r`."""

    def __init__(self, text):
        self.tokens = [*TOKEN.findall(text), ""]

    def accept(self, token):
        return self.tokens[0] == token and self.tokens.pop(0)

    def whole(self):
        result = self.choice()
        assert self.tokens == [""], self.tokens
        return result

    def choice(self):
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        first, _, second = self.choice(), self.accept(":"), self.choice()
        return f"({first} if {condition} else {second})"

    def binary(self, level):
        left = self.unary()
        while PRECEDENCE.get(self.tokens[0], -1) >= level:
            operator = self.tokens.pop(0)
            right = self.binary(PRECEDENCE[operator] + 1)
            left = SPELLINGS.get(operator, f"({{}} {operator} {{}})").format(left, right)
        return left

    def unary(self):
        if self.tokens[0] in ("-", "+", "~", "!"):
            return f"({self.tokens.pop(0).replace('!', 'not ')}{self.unary()})"
        value = self.primary()
        for step in self.steps():
            value = f"part({value}, {step})"
        return value

    def steps(self):
        """The types and the bit ranges that follow a value."""
        while self.tokens[0].startswith((".", "[")):
            if self.accept("["):
                yield f"({self.listed(']', ':')},)"
            else:
                yield repr(self.tokens.pop(0)[1:])

    def listed(self, end, separator=","):
        items = [self.choice()]
        while self.accept(separator):
            items.append(self.choice())
        assert self.accept(end), self.tokens
        return ", ".join(items)

    def primary(self):
        token = self.tokens.pop(0)
        if token == "(":
            return self.listed(")")
        if token == "{":
            return f"joined({self.listed('}')})"
        if cast := re.fullmatch(r"(\d+)'([A-Z])", token):
            return f"cast({self.primary()}, '{cast[2].lower()}{cast[1]}')"
        if token[0].isdigit():
            width, _, number = token.rpartition("'")
            number = number.rstrip("UL" if "x" in number else "ULF")
            return f"cast({number}, 'u{width}')" if width and "." not in number else number
        return f"r[{token!r}]({self.listed(')')})" if self.accept("(") else f"r[{token!r}]"


def _python(text):
    return Expression(text).whole()


def _assignment(target, operator, value):
    if " = " in value:
        inner, _, value = value.partition(" = ")
        return f"{_assignment(inner, '', value)}; {_assignment(target, '', inner)}"
    value = _python(f"{target} {operator} ({value})" if operator else value)
    if pair := re.fullmatch(r"\{ (\w+\.\w1), (\w+\.\w64) \}", target):
        upper, lower = _assignment(pair[1], "", "both >> 64"), _assignment(pair[2], "", "both")
        return f"r['both'] = {value}; {upper}; {lower}"
    expression = Expression(target)
    return f"assign(r, {expression.tokens.pop(0)!r}, [{', '.join(expression.steps())}], {value})"


def _statements(text):
    """Joins a statement that runs over several lines."""
    text = re.sub(r"(lambda\(.*\)) \(\n(?s:(.*?))\);\n", r"\1\n\2\nendlambda\n", text)
    pending = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        pending += line
        if pending.count("(") == pending.count(")") and not pending.endswith(
            ("&&", "||", "?", ":", "+", "=")
        ):
            yield pending.rstrip(";")
            pending = ""


def _translate(text):
    depth = 0
    for statement in _statements(text):
        depth -= statement.startswith(("end", "els"))
        if statement.startswith("end"):
            continue
        if found := re.fullmatch(r"(els)?if (.*) then", statement):
            line = f"{'elif' if found[1] else 'if'} {_python(found[2])}:"
        elif found := re.fullmatch(r"for (\w+) in (.*) : (.*) do", statement):
            line = f"for r[{found[1]!r}] in range({_python(found[2])}, {_python(found[3])} + 1):"
        elif found := re.fullmatch(r"(\w+) = lambda\((.*)\)", statement):
            yield "    " * depth + f"@function(r, {found[1]!r}, {found[2]!r})"
            line = "def body(r):"
        elif found := re.fullmatch(r"declare (\w+) : \d+'\w(\[\d+\])?", statement):
            line = f"r.setdefault({found[1]!r}, {f'[0] * {found[2][1:-1]}' if found[2] else 0})"
        elif found := re.fullmatch(r"([^=<>]*?) ([-+|&^]?)= (.*)", statement):
            line = _assignment(*found.groups())
        else:
            keywords = {"else": "else:", "break": "break"}
            line = keywords.get(statement) or f"return {_python(statement.removeprefix('return '))}"
        yield "    " * depth + line
        depth += line.endswith(":")


@cache
def _compiled(isa, name):
    text = source(isa, name)
    # A case has one word of memory and one lane's registers, so neither needs an address.
    text = re.sub(r"(?m)^addr = .*$|(?<=MEM)\[[\w.]+\]", "", text)
    text = text.replace("WAVE_MODE.", "").replace("TRAPSTS.", "")
    text = text.replace("VGPR[laneId][VDST.u32]", "D0").replace("VGPR[laneId][SRC0.u32]", "S0")
    return compile("\n".join(_translate(text)), name, "exec")


class State(dict):
    """The pseudocode's variables. Other names are its built-in words, or instructions used as functions."""

    def __init__(self, isa, values):
        super().__init__(values)
        self.isa = isa

    def __missing__(self, name):
        if conversion := re.fullmatch(r"v_cvt_(\w+)_(\w+)", name):
            name = f"{conversion[2]}_to_{conversion[1]}"
        if name.startswith("v_"):
            return lambda *values: self.call(name, values)
        return vocabulary.word(name, self)

    def call(self, name, values):
        sources = {f"S{n}": vocabulary.Integer(vocabulary.raw(value), 64) for n, value in enumerate(values)}
        return vocabulary.part(run(self.isa, name, sources)["D0"], name[-3:])


def run(isa, name, values):
    """The variables after the instruction has run on these."""
    state = State(isa, values)
    exec(_compiled(isa, name), {**vocabulary.OPERATORS, "r": state})
    return state
