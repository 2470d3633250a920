"""Never a traceback, a hang or a pass."""

import contextlib
import os
import zipfile

import pytest
from hypothesis import given

from rocbuild.errors import InputError
from rocbuild.verify import verify
from tests.binary.samples import write_wheel
from tests.binary.test_damage import EDITS, damaged, seeded
from tests.verify.support import faults, only, record

pytestmark = [pytest.mark.compiler, pytest.mark.network]


@pytest.fixture
def refusal(cli):
    """The message with which a target is refused."""

    def run(target):
        outcome = cli("verify", target, "--json")
        assert (outcome.code, outcome.json["ok"]) == (2, False)
        return outcome.json["findings"][0]["message"]

    return run


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("demo.whl", b"", "is damaged, or is not a wheel"),
        ("demo.whl", b"<html>404</html>", "is damaged, or is not a wheel"),
        ("demo.whl", b"PK\5\6" + bytes(18), "no .dist-info folder"),
        ("demo.tar.gz", b"\x1f\x8b\x08", "a source archive"),
        ("_C.so", b"hello", "not an ELF file"),
        ("_C.so", b"\x7fELF\2\1", "truncated"),
    ],
)
def test_files_that_are_not_what_they_are_called(tmp_path, refusal, name, content, reason):
    (tmp_path / name).write_bytes(content)
    assert reason in refusal(tmp_path / name)


def test_targets_that_are_no_files(tmp_path, refusal):
    os.mkfifo(tmp_path / "pipe.whl")
    assert "There is no wheel" in refusal(tmp_path / "pipe.whl")
    assert "There is no wheel" in refusal(tmp_path / "absent.whl")
    with pytest.raises(InputError, match="nothing to verify"):
        verify([])


def test_an_empty_folder_does_not_pass(tmp_path):
    assert faults(verify(tmp_path)) == [("no-library", "error")]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([""], "nothing to verify"),
        ([".", "--against", ""], "nothing to verify"),
        ([".", "--against", "."], "no native library in . to compare with"),
        ([".", "--arch", ""], "--arch names no GPU"),
        ([".", "--require", ""], "--require names no op"),
    ],
)
def test_an_empty_value_is_not_taken_for_a_choice(tmp_path, monkeypatch, cli, arguments, reason):
    monkeypatch.chdir(tmp_path)
    outcome = cli("verify", *arguments)
    assert (outcome.code, reason in outcome.err) == (2, True)


@pytest.mark.parametrize("other", [{"name": "vllm"}, {"name": "small", "record": record()}])
def test_one_engines_ops_cannot_stand_in_for_anothers(tmp_path, refusal, other):
    for name in ("aphrodite_engine", "aphrodite_kernels", "unrelated"):
        write_wheel(tmp_path, {}, name=name)
    assert verify(tmp_path).engine == "aphrodite"
    write_wheel(tmp_path, {}, **other)
    assert "belong to different engines" in refusal(tmp_path)


def test_a_fork_that_renamed_one_wheel_is_one_engine(samples, tmp_path):
    write_wheel(tmp_path, {}, name="aphrodite_engine", record=record(ops=[]))
    write_wheel(tmp_path, {"mine/_C.so": samples.bare()}, name="my_kernels", record=record())
    assert verify(tmp_path).ops == ("_C::scale",)


def test_a_library_with_nothing_to_check_says_so(samples):
    assert "No op and no GPU code" in only(verify(samples.snippet("")), "unchecked").message
    assert verify(samples.bare()).findings == ()


def test_a_mistyped_op_gets_a_suggestion(samples):
    assert "Did you mean _C::scale?" in only(verify(samples.bare(), require="_C::scael"), "op-missing").fix


def test_a_download_that_was_cut_short(samples, tmp_path, refusal):
    wheel = write_wheel(tmp_path, {"demo/_C.so": samples.bare()})
    wheel.write_bytes(wheel.read_bytes()[:-100])
    assert "is damaged" in refusal(wheel)


@pytest.mark.parametrize("name", ["../out.so", "demo/../../out.so", "..\\out.so", "{folder}/out.so"])
def test_a_path_that_escapes_the_archive(samples, tmp_path, refusal, name):
    wheel = write_wheel(tmp_path, {name.format(folder=tmp_path): samples.bare()})
    assert "escapes the archive" in refusal(wheel)
    assert list(tmp_path.iterdir()) == [wheel]


def test_a_name_that_no_file_can_have(samples, tmp_path, refusal):
    assert "too long" in refusal(write_wheel(tmp_path, {f"{'a' * 300}/_C.so": samples.bare()}))


def test_a_wheel_that_expands_without_bound(tmp_path, refusal):
    assert "past the limit" in refusal(write_wheel(tmp_path, {"demo/_C.so": bytes(70 << 20)}))


def test_limits_on_files(samples, tmp_path, refusal, monkeypatch):
    wheel = write_wheel(tmp_path, {"demo/_C.so": samples.bare(), "demo/ops.py": "\n" * (17 << 20)})
    assert "limit of 16 MB" in refusal(wheel)
    monkeypatch.setattr("rocbuild.wheels.archive.MAX_FILES", 3)
    assert "limit of 3 files" in refusal(wheel)


def test_a_compression_method_whose_output_cannot_be_bounded(tmp_path, refusal):
    wheel = write_wheel(tmp_path, {})
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("demo/_C.so", b"x")
    assert "neither stored nor deflated" in refusal(wheel)


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 99}', '{"format": 1}'])
def test_a_damaged_record(tmp_path, refusal, text):
    assert "rocbuild.json" in refusal(write_wheel(tmp_path, {"demo-1.0.dist-info/rocbuild.json": text}))


@pytest.mark.parametrize("source", ["\n" * 300_000 + "env: bool", "(" * 9000, "\0", "x" + ".y" * 50_000])
def test_python_that_is_hard_to_read(samples, tmp_path, source):
    files = {"demo/_C.so": samples.bare(), "demo/ops.py": f"{source}\ndef f(): torch.ops._C.gone()"}
    assert faults(verify(write_wheel(tmp_path, files))) in (
        [("op-missing", "warning")],
        [("unchecked", "warning")],
    )


@pytest.mark.parametrize(
    "change", [lambda data: data[:3000], lambda data: data[:18] + b"\xb7\0" + data[20:]], ids=["cut", "arm"]
)
def test_one_unreadable_library_makes_the_wheel_incomplete(samples, tmp_path, change):
    files = {"demo/_C.so": samples.bare(), "demo/_moe_C.so": change(samples.bare().read_bytes())}
    report = verify(write_wheel(tmp_path, files))
    assert (report.ok, report.complete, report.ops) == (False, False, ("_C::scale",))


def test_an_endless_initialiser(samples, cli):
    outcome = cli("verify", samples.snippet("ON_LOAD { for (volatile int i = 0;; i = i + 1) {} }"), "--json")
    assert (outcome.code, outcome.json["complete"]) == (1, False)


@seeded(250)
@given(EDITS)
def test_a_damaged_wheel_is_refused_or_read_rightly(samples, edits):
    wheel = write_wheel(samples.folder / "damaged", {"demo/_C.so": samples.with_ops("_C::scale")})
    data = wheel.read_bytes()
    tail = len(data) - 600  # The metadata and the directory; the library's checksum guards the rest.
    wheel.write_bytes(data[:tail] + damaged(data[tail:], edits))
    with contextlib.suppress(InputError):
        report = verify(wheel)
        assert report.ops == ("_C::scale",) or not report.ok
