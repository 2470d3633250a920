import ast
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rocbuild
from rocbuild.base.resources import data_file
from rocbuild.base.schema import read_toml, validate
from rocbuild.cli.application import COMMANDS, load_command
from rocbuild.engines.model_report import UNCHECKED, UNKNOWN
from rocbuild.engines.vllm import model_rules
from rocbuild.errors import InputError, RocbuildError
from rocbuild.explain import explain_text
from rocbuild.explain.grammar import grammar
from rocbuild.explain.kinds import kinds
from rocbuild.explain.refusals import match_refusal
from rocbuild.explain.signatures import Faults, faults
from rocbuild.explain.vocabulary import Needs, Vocabulary, needs_of

PACKAGE = Path(rocbuild.__file__).parent
KIND = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")


def kinds_named_in(path):
    """The first argument of `Finding(...)`, and of the helpers that make one."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Call) and re.search(
            r"(?i)(finding|\.warn|\.tell|fault(error)?)$(?<!default)", ast.unparse(node.func)
        ):
            for first in node.args[:1] + [each.value for each in node.keywords if each.arg == "kind"]:
                options = [first.body, first.orelse] if isinstance(first, ast.IfExp) else [first]
                names = [str(each.value) for each in options if isinstance(each, ast.Constant)]
                yield from filter(KIND.fullmatch, names)


def kinds_in_data(table):
    if isinstance(table, dict):
        yield from [table["kind"]] if isinstance(table.get("kind"), str) else []
        table = list(table.values())
    for item in table if isinstance(table, list) else ():
        yield from kinds_in_data(item)


def test_every_kind_in_the_source_and_the_data_is_listed():
    used = {kind for path in PACKAGE.rglob("*.py") for kind in kinds_named_in(path)}
    used |= {error.kind for error in RocbuildError.__subclasses__()}
    used |= {kind for path in PACKAGE.glob("data/*.toml") for kind in kinds_in_data(read_toml(path))}
    used |= {shape.kind for shape in grammar().shapes}
    used |= {UNKNOWN, UNCHECKED}
    assert {"unrecognised", "bad-input", "setting-overruled", "wrong-result", "bf16-emulated"} <= used
    assert sorted(used - kinds().keys()) == []


def test_a_symptom_follows_listed_kinds_and_never_itself():
    def causes(name, seen=()):
        assert name not in seen
        for cause in kinds()[name].follows:
            causes(cause, (*seen, name))

    for name in kinds():
        causes(name)


def test_every_command_in_a_fix_exists_with_its_flags():
    text = "".join(
        data_file(f"{name}.toml").read_text(encoding="utf-8") for name in ("faults", "logs", "kinds")
    )
    commands = set(re.findall(r"rocbuild ([\w-]+)((?: (?:PROFILE|--?[a-z-]+(?: (?!-)[\w.]+)?))+)", text))
    assert len(commands) > 10
    for name, words in commands:
        assert name in ("PROFILE", *COMMANDS)
        options = {
            flag for each in load_command(name.replace("PROFILE", "build")).params for flag in each.opts
        }
        assert {word for word in words.split() if word.startswith("-")} <= options, (name, words)


def test_every_component_and_clue_that_a_rule_names_exists():
    cases = faults().cases
    named = {key for rule in (*faults().signatures, *cases) for key in rule.component}
    assert named | {case.raiser for case in cases if case.raiser} <= grammar().components.keys()
    assert {feature.clue for feature in grammar().features if feature.clue} <= faults().clues.keys()


def test_every_workaround_is_called_for_by_a_rule_or_a_hazard():
    named = {rule.workaround for rule in (*faults().signatures, *faults().cases)} - {""}
    assert named == {name for name, each in model_rules.rules().workarounds.items() if not each.avoids}


@pytest.mark.parametrize(
    ("error", "kind", "workarounds"),
    [
        ("gptq_marlin quantization is currently not supported in rocm.", "quant-unsupported", {"own-method"}),
        ("No FP8 MoE backend supports the deployment configuration.", "fp8-unsupported", {"aiter"}),
        ("12 heads must be divisible by tensor parallel size (8).", "tp-indivisible", set()),
        ("Failed to find a kernel that can implement the WNA16 linear layer.", "wna16-no-kernel", set()),
    ],
)
def test_check_model_and_explain_give_a_refusal_one_kind(error, kind, workarounds):
    assert match_refusal(f"ValueError: {error}") == (kind, workarounds)
    log = f'Traceback (most recent call last):\n  File "vllm/a.py", line 1, in f\nValueError: {error}\n'
    assert explain_text(log)[0].kind == kind


def test_every_pattern_can_be_skipped_by_its_words():
    """A pattern without a word of its own would be run over the whole of every log."""
    rules = [
        *faults().clues.values(),
        *(rule for rule in faults().signatures if not rule.root),
        *grammar().shapes,
    ]
    patterns = [re.compile(pattern) for rule in rules for pattern in rule.match]
    always_run = [each.pattern for each in patterns if needs_of(each).met_by(Vocabulary(""))]
    assert [pattern for pattern in always_run if not pattern.startswith(("!", "感", "乱", "卡"))] == []


@pytest.mark.parametrize(
    "pattern",
    [
        r"abc def ghi",
        r"abcd? efg(?:hij|klm nop)? qrs",
        r"abc(?!def) (?P<n>ghi|jkl\w+|)mno\.pqr",
        r"abc ?def[ (|]ghi+ (?:j(?:klm|nop)){0,2}\bqrs|tuv",
        r"abc\s{1,40}+def\d*ghi (?i:jkl) mno.pqr",
    ],
)
@given(data=st.data())
def test_no_match_is_ever_skipped(pattern, data):
    simple = re.compile(pattern.replace("{1,40}+", "{1,40}").replace(r"\b", " "), re.ASCII)
    text = data.draw(st.from_regex(simple, alphabet=st.characters(codec="ascii")))
    assert needs_of(re.compile(pattern)).met_by(Vocabulary(text))


def test_a_text_without_the_words_is_skipped():
    assert not needs_of(re.compile("a (?:bad|worse) thing")).met_by(Vocabulary("a good thing"))
    assert not Needs(words=frozenset([b"bad"])).met_by(Vocabulary("badge"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"match": "("}, "is not a regular expression"),
        ({"kind": "no-such"}, "`no-such` is not in kinds.toml"),
        ({"needs": "luck"}, "no clue is named `luck`"),
        ({"message": "{what}"}, "not every pattern captures `what`"),
        ({"wording": "prose"}, "the wording `prose` is unknown"),
    ],
)
def test_a_bad_signature_is_refused(change, cause):
    data = read_toml(data_file("faults.toml"))
    data["signatures"] = [{"kind": "igpu", "match": "x", "message": "x", "source": "x"} | change]
    with pytest.raises(InputError, match=cause):
        validate(Faults, data, "faults.toml")
