"""Users' TOML patches: the format, conditions, order and the edits on text."""

import codecs

import pytest

from rocbuild.errors import InputError, PatchError
from rocbuild.store import Store
from tests.patching.engines import Engine

HEAD = 'id = "mine"\nreason = "Größere Blöcke."\n'
THREADS = """[[edits]]
kind = "replace"
files = "**/launch.h"
pattern = '(kThreads = )\\d+'
replacement = '\\g<1>512'
"""


@pytest.fixture
def tiny(tmp_path):
    return Engine.named("tiny", tmp_path)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
    ],
)
@pytest.mark.parametrize("name", ["mine.toml", "mine.toml.txt"])
def test_however_it_is_saved(tiny, save, name):
    patches = tiny.only(save(HEAD + THREADS), name)
    assert patches.overlay == {"csrc/launch.h": tiny.read("csrc/launch.h").replace("256", "512").encode()}
    assert patches.applied[0].reason == "Größere Blöcke."


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id = ", "is not valid TOML"),
        (HEAD, "the key `edits` is missing"),
        (f"{HEAD}edits = []", "it has no edits"),
        (f"format = 2\n{HEAD}{THREADS}", "cannot read format 2"),
        (HEAD + THREADS.replace("replacement", "replacment"), "Did you mean replacement"),
        (HEAD + THREADS.replace('"replace"', '"swap"'), "unknown kind `swap`.*replace"),
        (HEAD + THREADS.replace('kind = "replace"', ""), r"the key `edits\[0\].kind` is missing"),
        (HEAD + THREADS.replace("(k", "((k"), "not a regular expression"),
        (HEAD + THREADS.replace("<1>", "<2>"), "the replacement does not suit the pattern"),
        (HEAD + THREADS.replace("**/", "../"), "not a path inside the source tree"),
        (HEAD + THREADS.replace("**/", "/"), "not a path inside the source tree"),
        (f'{HEAD}condition.rocm = "seven"\n{THREADS}', "condition.rocm"),
        (f'{HEAD}condition.archs = "gfx960"\n{THREADS}', "condition.archs.*Unknown GPU `gfx960`"),
        (f'{HEAD}condition.archs = "MI*"\n{THREADS}', "condition.archs.*Unknown GPU"),
        ("#" * (17 << 20), "larger than the limit of 16 MB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_named_with_its_fault(tiny, text, words):
    with pytest.raises(InputError, match=f"(?s)mine.toml.*{words}"):
        tiny.only(text)


@pytest.mark.parametrize(
    ("condition", "why_not"),
    [
        ('rocm = ">=6,<7"\ntorch = ">=2.9"\narchs = "gfx9*"', None),
        ('rocm = ">=7"', "it is for ROCm >=7, not 6.3"),
        ('torch = "<2.9"', "it is for torch <2.9, not 2.9.1"),
        ('archs = ["gfx11*", "gfx12*"]', "it is for gfx11*, gfx12*"),
        *((f'archs = "{archs}"', None) for archs in ("gfx906, gfx908", "MI50", "GFX906", "gfx11* GFX9*")),
        ('archs = "7900 XTX; gfx12*"', "it is for gfx1100, gfx12*"),
        ("mixed_waves = true", "it is for builds that hold both wave sizes"),
        ('source = [{files = "**/absent.cu"}]', "the source has no **/absent.cu"),
        ('source = [{files = "**/cuda_compat.h", contains = "xor_sync"}]', None),
        (
            'source = [{files = "**/cuda_compat.h", contains = "xor_sync", compiled = true}]',
            "the fault is not in csrc/cuda_compat.h",
        ),
    ],
)
def test_conditions(tiny, condition, why_not):
    patches = tiny.only(f"{HEAD}[condition]\n{condition}\n{THREADS}")
    assert [patch.why for patch in patches.skipped] == [why_not] * bool(why_not)
    assert bool(patches.overlay) == (why_not is None)


def test_a_missing_anchor_fails_unless_the_edit_is_optional(tiny):
    gone = THREADS.replace("kThreads", "kBlocks")
    with pytest.raises(PatchError, match=r"mine does not apply: edit 2 \(replace\) finds nothing .*kBlocks"):
        tiny.only(HEAD + THREADS + gone)
    assert tiny.only(f"{HEAD}{THREADS}{gone}if_found = true").ids == ("mine",)


def test_within_confines_an_edit_to_the_named_functions(tiny):
    tiny.write("a.cu", "int x = 1;\nint one() { return 1; }\nint other() { return 1; }\n")
    edit = 'kind = "replace"\nfiles = "a.cu"\nwithin = "on*"\npattern = "1"\nreplacement = "2"'
    patched = tiny.only(f"{HEAD}[[edits]]\n{edit}").overlay["a.cu"]
    assert patched == b"int x = 1;\nint one() { return 2; }\nint other() { return 1; }\n"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ('check(a,\n  ");");\nrun();', "run();"),
        ("if (x) check(); else run();", "if (x) {} else run();"),
        ("check([] { a; b; }); // why\n// check();", "// check();"),
    ],
)
def test_statements_are_removed_whole(tiny, body, left):
    tiny.write("a.cu", f"void f() {{\n{body}\n}}\n")
    patches = tiny.only(f'{HEAD}[[edits]]\nkind = "remove-statement"\nfiles = "a.cu"\nstarts_with = "check"')
    assert patches.overlay["a.cu"].decode() == f"void f() {{\n{left}\n}}\n"


def test_users_patches_come_first_and_one_with_a_bundled_id_replaces_it(tiny):
    mine = tiny.patch_file(HEAD + THREADS)
    assert tiny.select(files=[mine, mine], archs=("gfx900",)).ids == ("mine", "arch-not-listed")
    replacement = tiny.patch_file(HEAD.replace("mine", "arch-not-listed") + THREADS)
    assert list(tiny.select(files=[replacement], archs=("gfx900",)).overlay) == ["csrc/launch.h"]


def test_two_different_patches_cannot_share_an_id(tiny):
    files = [tiny.patch_file(HEAD + THREADS), tiny.patch_file(f"{HEAD}{THREADS}# other", "other.toml")]
    with pytest.raises(InputError, match="are both named mine"):
        tiny.select(files=files)


def test_a_misspelt_bundled_id_gets_a_suggestion(tiny):
    with pytest.raises(InputError, match="No bundled patch is named gptq-rase") as error:
        tiny.select(names=("*", "!gptq-rase"))
    assert error.value.fix == "Did you mean gptq-race?"


def test_a_remembered_selection_is_the_same_and_never_stale(tiny, tmp_path):
    store, drop = Store(tmp_path / "cache"), '[[edits]]\nkind = "drop-sources"\nfiles = "**/soft_cap*"\n'
    options = {"files": [tiny.patch_file(HEAD + drop + THREADS)], "archs": ("gfx900",)}
    fresh = tiny.select(**options)
    assert tiny.select(store=store, **options) == tiny.select(store=store, **options) == fresh
    (entry,) = (store.home / "patches").iterdir()
    entry.write_text('{"applied": [')
    assert tiny.select(store=store, **options) == fresh
    tiny.patch_file(HEAD + THREADS)
    assert tiny.select(store=store, **options).dropped_ops == ()
