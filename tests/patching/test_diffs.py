"""Users' unified diffs, written by the real git and saved as people save them."""

import codecs
import difflib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocbuild.errors import InputError, PatchError
from rocbuild.patching import diffs
from rocbuild.project.tree import Tree
from tests.patching.engines import Engine

KERNEL = "".join(f"int line_{number};\n" + "\n" * (number % 3 == 0) for number in range(30))
OLD_NOTES = "".join(f"note {number}\n" for number in range(20))
BEFORE = {
    "csrc/kernel.cu": KERNEL,
    "csrc/gone.h": "#pragma once\n",
    "old notes.txt": OLD_NOTES,
    "csrc/größe.h": "no newline",
}
CHANGES = {
    "csrc/kernel.cu": KERNEL.replace("line_4;", "vier;  // µ").replace("int line_25;\n", "").encode(),
    "csrc/gone.h": None,
    "old notes.txt": None,
    "docs/new notes.txt": f"{OLD_NOTES}-- the end\n".encode(),
    "csrc/größe.h": b"still no newline",
    "csrc/added.h": b"int added;\n",
    "package/__init__.py": b"",
}
SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trimmed": lambda text: "\n".join(line.rstrip() for line in text.splitlines()).encode(),
    "fenced": lambda text: f"Try this:\n\n```diff\n{text}```\n".encode(),
}
COMMANDS = {
    "diff": ("diff", "HEAD~"),
    "format-patch": ("format-patch", "--stdout", "-1"),
    "show": ("show",),
    "colour": ("diff", "--color=always", "HEAD~"),
    "no-prefix": ("diff", "--no-prefix", "HEAD~"),
    "mnemonic": ("-c", "diff.mnemonicPrefix=true", "diff", "HEAD~"),
    "no-context": ("diff", "-U0", "HEAD~"),
    "no-renames": ("diff", "--no-renames", "HEAD~"),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """What each git command writes for CHANGES."""
    repository = Engine(tmp_path_factory.mktemp("repository"), BEFORE)
    for command in (("init",), ("add", "."), ("commit", "-m", "Start")):
        repository.git(*command)
    for path, data in CHANGES.items():
        repository.write(path, data) if data is not None else (repository.root / path).unlink()
    repository.git("add", ".")
    repository.git("commit", "-m", "Rename line 4\n\n- and tidy up\n+ more")
    return {name: repository.git(*command) for name, command in COMMANDS.items()}


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path / "engine", BEFORE)


def change(path, hunk="@@ -0,0 +1 @@\n+new\n", old="/dev/null"):
    return f"--- {old}\n+++ b/{path}\n{hunk}"


@pytest.mark.parametrize("command", COMMANDS)
def test_what_git_writes_applies_and_a_repeat_changes_nothing(engine, written, command):
    patches = engine.only(written[command], "mine.patch")
    assert patches.overlay == CHANGES
    if command != "no-context":  # Without context, a line that is gone leaves no trace.
        again = engine.patched(patches).only(written[command], "mine.patch")
        assert again.overlay == {}
        assert [finding.message for finding in again.findings] == [
            "Your patch mine was not applied: it finds nothing to change."
        ]


@pytest.mark.parametrize("command", ["diff", "format-patch"])
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_however_it_is_saved(engine, written, command, saved_as):
    assert engine.only(SAVED_AS[saved_as](written[command]), "mine.txt").overlay == CHANGES


def test_a_mails_subject_is_the_reason(engine, written):
    (patch,) = engine.only(written["format-patch"], "0001-rename.patch").applied
    assert (patch.id, patch.reason) == ("0001-rename", "Rename line 4")


def test_a_source_keeps_its_line_endings_and_byte_order_mark(engine, written):
    engine.write("csrc/kernel.cu", codecs.BOM_UTF8 + KERNEL.replace("\n", "\r\n").encode())
    patched = engine.only(written["diff"], "mine.diff").overlay["csrc/kernel.cu"]
    assert patched == codecs.BOM_UTF8 + CHANGES["csrc/kernel.cu"].replace(b"\n", b"\r\n")


def test_hunks_follow_code_that_moved(engine, written):
    def moved(text):
        return "// licence\n" * 40 + text

    engine.write("csrc/kernel.cu", moved(KERNEL))
    patched = engine.only(written["diff"], "mine.diff").overlay["csrc/kernel.cu"]
    assert patched.decode() == moved(CHANGES["csrc/kernel.cu"].decode())


def test_white_space_at_the_end_of_a_context_line_does_not_count(engine, written):
    engine.write("csrc/kernel.cu", KERNEL.replace("line_5;", "line_5;  "))
    assert b"vier" in engine.only(written["diff"], "mine.diff").overlay["csrc/kernel.cu"]


@pytest.mark.parametrize("first", ["old", "changed upstream"])
def test_new_text_that_stands_elsewhere_does_not_make_a_hunk_applied(engine, first):
    engine.write("twins.cu", f"top\nmoved\n{{\n{first}\n}}\n{{\nnew\n}}\nend\n")
    diff = change("twins.cu", "@@ -2,3 +2,3 @@\n {\n-old\n+new\n }\n", "a/twins.cu")
    if first == "old":
        assert engine.only(diff, "mine.diff").overlay["twins.cu"].count(b"new") == 2
    else:
        with pytest.raises(PatchError, match=r"twins\.cu:2"):
            engine.only(diff, "mine.diff")


def test_a_file_that_has_its_part_is_passed_over_and_no_byte_outside_a_hunk_changes(engine):
    engine.write("latin.cu", b"// \xb5\nold\n")
    engine.write("moved.bin", b"\xff\r\n\0\n")
    diff = change("csrc/gone.h", "@@ -1 +1 @@\n-old\n+#pragma once\n", "a/csrc/gone.h")
    diff += change("latin.cu", "@@ -2 +2 @@\n-old\n+new\n", "a/latin.cu")
    diff += "diff --git a/moved.bin b/here.bin\nrename from moved.bin\nrename to here.bin\n"
    changed = {"latin.cu": b"// \xb5\nnew\n", "moved.bin": None, "here.bin": b"\xff\r\n\0\n"}
    assert engine.only(diff, "mine.diff").overlay == changed


def test_an_insertion_is_never_made_twice(engine):
    engine.write("end.cu", "moved\nlast\nadded\n")
    assert engine.only(change("end.cu", "@@ -2,0 +3 @@\n+added\n", "a/end.cu"), "mine.diff").overlay == {}
    with pytest.raises(PatchError, match="may have it already"):
        engine.only(change("end.cu", "@@ -3 +3,2 @@\n last\n+added\n", "a/end.cu"), "mine.diff")


def test_a_repeat_does_not_move_on_to_a_copy_of_the_same_code(engine):
    engine.write("twins.cu", "{\nold\n}\n" * 2)
    diff = change("twins.cu", "@@ -1,3 +1,3 @@\n {\n-old\n+new\n }\n", "a/twins.cu")
    patched = engine.patched(engine.only(diff, "mine.diff"))
    assert patched.read("twins.cu") == "{\nnew\n}\n{\nold\n}\n"
    assert patched.only(diff, "mine.diff").overlay == {}


@pytest.mark.parametrize(
    "names",
    [
        ("csrc/gone.h.orig", "csrc/gone.h"),
        ("csrc/gone.h", "csrc/gone_fixed.h"),
        ("./csrc/gone.h", "./csrc/gone.h"),
        ("csrc.orig/gone.h", "csrc/gone.h"),
        ("old/csrc/gone.h", "new/csrc/gone.h"),
    ],
)
def test_plain_diffs_of_a_backup_or_of_two_folders(engine, names):
    diff = "--- {}\t2025-01-01 10:00:00\n+++ {}\t2025-01-02 10:00:00\n@@ -1 +1,2 @@\n #pragma once\n+int x;\n"
    assert engine.only(diff.format(*names), "mine.diff").overlay == {"csrc/gone.h": b"#pragma once\nint x;\n"}


def test_the_printed_diff_is_one_that_git_and_rocbuild_apply(engine, written):
    patches = engine.only(written["diff"], "mine.diff")
    assert engine.only(patches.diff(), "printed.diff").overlay == CHANGES
    engine.git("init")
    engine.git("apply", engine.root.parent / "printed.diff")
    files = {path: engine.root / path for path in CHANGES}
    assert {path: file.read_bytes() if file.exists() else None for path, file in files.items()} == CHANGES


LINES = st.lists(st.sampled_from(["{\n", "}\n", "\n", "-- x\n", "++ y\n", "@@ z\n"]), max_size=14)


@settings(deadline=None, derandomize=True, database=None, max_examples=40)
@given(LINES, LINES, st.integers(1, 3))
def test_a_diff_between_any_two_texts_turns_one_into_the_other(old, new, context):
    tree = Tree(Path(__file__).parent, ())
    tree.write("file", "".join(old))
    if diff := "".join(difflib.unified_diff(old, new, "a/file", "b/file", n=context)):
        diffs.apply(diffs.parse(diff.encode(), Path("any.diff")), tree)
    assert tree.read("file") == "".join(new)


@pytest.mark.parametrize(
    ("diff", "words"),
    [
        (
            change("csrc/gone.h", "@@ -1 +1 @@\n-other\n+new\n", "a/csrc/gone.h"),
            "csrc/gone.h:1",
        ),
        (change("csrc/kernel.cu", "@@ -9 +9 @@\n-x\n+int line_0;\n", "a/csrc/kernel.cu"), "csrc/kernel.cu:9"),
        (change("absent.h", "@@ -1 +1 @@\n-old\n+new\n", "a/absent.h"), "absent.h: No such file"),
        (change("csrc/gone.h"), "csrc/gone.h: already exists"),
        (change("csrc"), "csrc is a folder"),
        (change("csrc/gone.h/inner.h"), "because csrc/gone.h is a file"),
    ],
)
def test_a_diff_that_does_not_fit_is_named(engine, diff, words):
    with pytest.raises(PatchError, match=f"The patch mine does not apply: .*{words}"):
        engine.only(change("first.h") + diff, "mine.diff")


@pytest.mark.parametrize(
    ("diff", "words"),
    [
        ("", "is empty"),
        (b"\x89PNG\r\n\x1a\n\x00\xff", "neither a TOML patch nor a unified diff"),
        ("@@ -1 +1 @@\n-a\n+b\n", "a unified diff that names its files"),
        (change("new.h", ""), "is not a valid diff"),
        (change("new.h", "@@ -0,0 +1,2 @@\n+cut short\n"), "does not have the lines that it announces"),
        (change("new.h") + "+added by hand\n", "does not have the lines that it announces"),
        (change("new.h") + "@@ ... @@\n+more\n", "does not have the lines that it announces"),
        ("diff --git a/x b/x\nGIT binary patch\n", "cannot be patched"),
        ("diff --git a/x b/x\nnew file mode 120000\n" + change("x"), "cannot be patched"),
    ],
)
def test_a_damaged_diff_is_refused(engine, diff, words):
    with pytest.raises(InputError, match=f"mine.diff.*{words}"):
        engine.only(diff, "mine.diff")


@pytest.mark.parametrize(
    "diff",
    [
        change("../escaped"),
        change("csrc/../../escaped"),
        change("..\\escaped"),
        change(".git/config"),
        '--- /dev/null\n+++ "b/\\056\\056/escaped"\n@@ -0,0 +1 @@\n+new\n',
        "--- /dev/null\n+++ {folder}/escaped\n@@ -0,0 +1 @@\n+new\n",
        "diff --git a/csrc/gone.h b/moved.h\nrename from csrc/gone.h\nrename to ../escaped\n",
        "diff --git a/csrc/gone.h b/copied.h\ncopy from ../private\ncopy to copied.h\n",
    ],
)
def test_no_path_leads_out_of_the_tree(engine, tmp_path, diff):
    with pytest.raises(InputError, match="is outside the source tree"):
        engine.only(diff.format(folder=tmp_path), "mine.diff")


def test_a_link_is_followed_only_within_the_tree(engine, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (engine.root / "out").symlink_to(tmp_path / "elsewhere")
    (engine.root / "kernels").symlink_to("csrc")
    with pytest.raises(PatchError, match="symbolic link that leads out of the source tree"):
        engine.only(change("out/new.h"), "mine.diff")
    assert engine.patched(engine.only(change("kernels/new.h"), "mine.diff")).read("kernels/new.h") == "new\n"
    assert not (engine.root / "csrc/new.h").exists()
