import bz2
import functools
import gzip
import html
import io
import json
import lzma
import re
import sys
import tomllib
from pathlib import Path

import pytest

from rocbuild.explain import explain_stream, explain_text, first_error, reading, scanning
from rocbuild.explain.kinds import blames_source
from rocbuild.explain.signatures import faults

CASES, WHOLE_LOGS, SURROUNDINGS, ROOTS = (
    tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))
    for name in ("logs", "whole_logs", "surroundings", "roots")
)
PTX = "b.hip:9:3: error: invalid input constraint 'l' in asm\n"
MISSING_OP = "AttributeError: '_OpNamespace' '_C' object has no attribute '{}'\n"


def prefixed(prefix):
    return lambda log: "".join(prefix + line for line in log.splitlines(keepends=True)).encode()


def coloured(log, escape="\x1b"):
    return re.sub(r"(?i)(error:|')", rf"{escape}[0;1;31m\1{escape}[0m", log).encode()


def web_page(log):
    script = "<script>throw new TypeError('x'); log('Error: no')</script>"
    lines = "<br>".join(f"<span class='l'>{html.escape(line)}</span>" for line in log.splitlines())
    return f"<!DOCTYPE html><html><head>{script}</head><body><code>{lines}</code></body></html>".encode()


PASTES = {
    "plain": str.encode,
    "one line": lambda log: log.replace("\n", " ").encode(),
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "cr": lambda log: log.replace("\n", "\r").encode(),
    "colours": coloured,
    "colours without the escape": lambda log: coloured(log, ""),
    "colours from cat -v": lambda log: coloured(log, "^["),
    "pip": prefixed("      "),
    "docker": prefixed("#14 102.7 "),
    "worker": prefixed("(EngineCore_DP0 pid=77) "),
    "web page": web_page,
}
# These change the bytes and not the text, so one log is enough to test them.
ENCODINGS = {
    "utf-16": lambda log: log.encode("utf-16"),
    "utf-8 with a mark": lambda log: log.encode("utf-8-sig"),
    "a stray byte": lambda log: log.encode() + b"\xe9",
    "gzip": lambda log: gzip.compress(log.encode("utf-16")),
    "bzip2": lambda log: bz2.compress(log.encode()),
    "xz": lambda log: lzma.compress(log.encode(), preset=0),
}


def errors(findings):
    return [finding.kind for finding in findings if finding.severity == "error"]


@pytest.mark.parametrize("name", CASES)
def test_names_the_faults_however_the_log_was_pasted(name):
    case = CASES[name]
    # Lost line breaks can trouble any rule. The other ways are undone before the rules, so cases take turns.
    others = list(PASTES)[2 + list(CASES).index(name) % 9]
    pastes = {how: PASTES[how](case["log"]) for how in ("plain", "one line", others)}
    found = {how: errors(explain_stream(io.BytesIO(data), "log")) for how, data in pastes.items()}
    assert found == dict.fromkeys(pastes, case["kinds"])


def surrounded(log, name):
    before, _, after = SURROUNDINGS[name].partition("{log}")
    prefix = before.rpartition("\n")[2]
    return before + f"\n{prefix}".join(log.splitlines()) + after


@pytest.mark.parametrize("name", WHOLE_LOGS)
def test_names_the_faults_and_not_the_noise_around_them(name):
    case = WHOLE_LOGS[name]
    log = functools.reduce(surrounded, reversed(case["inside"]), case["log"])
    assert errors(explain_text(log)) == case["kinds"]


@pytest.mark.parametrize("name", ROOTS)
def test_names_the_root_its_component_and_a_fix_that_suits_them(name):
    case = ROOTS[name]
    for inside in ([], case.get("inside", [])):
        first = explain_text(functools.reduce(surrounded, reversed(inside), case["log"]))[0]
        assert (first.kind, first.severity) == (case["kind"], case.get("severity", "error"))
        assert case.get("quote", "") in first.quote
        assert case.get("fix", "") in first.fix
        assert first.to_json().get("component") == case.get("component") or "component" not in case


@pytest.mark.parametrize("inside", [["serve", "served"], ["cmake", "compile"]])
def test_the_noise_of_a_sound_run_is_no_finding(inside):
    assert explain_text(functools.reduce(surrounded, reversed(inside), "Successfully installed vllm")) == ()


def test_what_a_model_writes_is_no_symptom():
    assert explain_text("Prompt: 'Hello', Generated text: ' my laptop is slow and then crashes'\n") == ()


def test_a_warning_that_quotes_an_error_does_not_beat_a_real_one_far_below():
    warning = (
        "WARN Found ulimit of 1024; you may meet errors like `OSError: [Errno 24] Too many open files`\n"
    )
    log = warning + "INFO loading\n" * 140 + "ModuleNotFoundError: No module named 'uvloop'\n"
    assert [(f.kind, f.line) for f in explain_text(log)] == [("package-missing", 142)]


def test_a_crash_is_found_after_any_number_of_refused_requests():
    refused = "ERROR 05-01 10:00:01 [serving_chat.py:88] ValueError: bad request {}\n"
    log = "".join(map(refused.format, range(3000))) + "ValueError: no such layer\n"
    assert [(f.quote, f.line) for f in explain_text(log)] == [("ValueError: no such layer", 3001)]


def test_a_last_resort_does_not_hide_the_first_error():
    findings = explain_text("KeyError: 'rope_type'\nWorker pid 7 died, exit code: -9\n")
    assert [(f.kind, f.severity) for f in findings] == [("unrecognised", "error"), ("oom-kill", "warning")]


def test_success_after_a_fault_counts_in_any_block(monkeypatch):
    monkeypatch.setattr(reading, "PIECE", 5000)
    start = "Successfully installed cmake\nUnable to open /dev/kfd\n" + "copying a.py\n" * 9000
    assert errors(explain_text(start)) == ["gpu-access"]
    assert errors(explain_text(start + "Successfully installed vllm\n")) == []


@pytest.mark.parametrize("how", ENCODINGS)
def test_names_the_faults_however_the_log_was_saved(how):
    log = PTX + MISSING_OP.format("gelu")
    assert explain_stream(io.BytesIO(ENCODINGS[how](log)), "log") == explain_text(log) != ()


def test_every_kind_with_a_signature_has_a_log():
    tested = {kind for case in CASES.values() for kind in case["kinds"]} | {
        each["kind"] for each in ROOTS.values()
    }
    assert {rule.kind for rule in faults().signatures} <= tested


def test_quotes_the_line_and_fills_in_the_command():
    log = f"[1/2] clang -c /src/vllm/b.hip\n#4 1.5 {PTX}1 error generated when compiling for gfx906.\n"
    (finding,) = explain_text(log)
    assert (finding.line, finding.quote) == (2, PTX.strip())
    assert finding.fix.endswith("rocbuild vllm --arch gfx906 --drop-failing")


def test_a_repeated_fault_is_reported_once_and_each_op_apart():
    findings = explain_text(MISSING_OP.format("rms_norm") * 400 + MISSING_OP.format("gelu") + PTX * 400)
    assert [(f.kind, f.op, f.line) for f in findings] == [
        ("op-missing", "_C::rms_norm", 1),
        ("op-missing", "_C::gelu", 401),
        ("inline-ptx", None, 402),
    ]


def test_a_60_kb_line_is_quoted_around_the_fault():
    padding = "copying a.py -> build/a.py " * 1100
    (finding,) = explain_text(padding + PTX.strip() + padding)
    assert PTX.strip() in finding.quote
    assert len(finding.quote) < 600


@pytest.mark.parametrize("ending", ["\n", " "])
@pytest.mark.parametrize("lines", range(3272, 3282, 2))
def test_a_fault_is_found_on_the_border_of_two_blocks(monkeypatch, lines, ending):
    monkeypatch.setattr(reading, "PIECE", 3 * scanning.MARGIN // (1 if ending == "\n" else 2))
    padding = f"copying a.py -> b/a{ending}"
    log = padding * lines + MISSING_OP.format("silu_and_mul").replace("\n", ending) + padding * 4000
    assert [(f.op, f.line) for f in explain_text(log)] == [("_C::silu_and_mul", lines * (ending == "\n") + 1)]


def test_lines_are_counted_across_blocks(monkeypatch):
    monkeypatch.setattr(reading, "PIECE", 5000)
    assert explain_text("copying a.py\n" * 9000 + PTX)[0].line == 9001


def test_lines_that_a_terminal_broke_are_joined_and_keep_their_numbers():
    folder = "/home/kim/projects/inference/" * 2
    lines = [
        f"In file included from {folder}csrc/attention/kernels.hip:23:",
        f"In file included from {folder}csrc/attention/dtypes_hip.h:7:",
        f"{folder}a.h:3:9: error: use of undeclared identifier '__AMDGCN_WAVEFRONT_SIZE'",
        f"{folder}b.h:1:2: fatal error: 'hip/hip_fp8.h' file not found",
    ]
    log = "".join(f"{line[:80]}\n{line[80:]}\n" for line in lines)
    assert [(f.kind, f.line, f.quote) for f in explain_text(log)] == [
        ("warp-size", 5, lines[2]),
        ("rocm-too-old", 7, lines[3]),
    ]


def test_equally_long_lines_are_not_joined():
    log = "".join(f"/src/{'deep/' * 10}{number}{PTX}" for number in range(10))
    assert explain_text(log)[0].quote == log.partition("\n")[0]


def test_a_log_inside_json_is_read():
    line = json.dumps({"log": coloured(PTX).decode().replace("'", "\x1b[1m'"), "stream": "stderr"})
    assert errors(explain_text(line)) == ["inline-ptx"]


def test_an_arch_that_cmake_discards_is_a_warning():
    log = "Building PyTorch for GPU arch: gfx906;gfx1031\n-- HIP target arches: gfx906;gfx906\n"
    assert [(f.kind, f.severity, f.arch) for f in explain_text(log)] == [
        ("arch-not-listed", "warning", "gfx1031")
    ]
    assert explain_text(log.replace(";gfx1031", "")) == ()


def test_an_override_that_suits_the_card_is_not_blamed():
    log = "Device 0: AMD Radeon RX 6700 XT (gfx1030)\nSegmentation fault\n"
    assert errors(explain_text(log)) == ["crashed"]


def test_first_error_skips_what_only_passes_a_failure_on():
    log = (
        "error: subprocess-exited-with-error\n"
        "   Error: 'Failed to get device count'\n"
        "    except ImportError: pass\n"
        "      KeyError: 'rope_type'\n"
        "ValueError: later\n"
    )
    assert first_error(log) == "KeyError: 'rope_type'"
    assert (
        first_error("ninja: build stopped: subcommand failed.") == "ninja: build stopped: subcommand failed."
    )
    assert first_error("cc -Werror=format -c error.c\n") is None


def test_first_error_of_cmake_includes_its_reason():
    log = "CMake Error at CMakeLists.txt:9 (message):\n  Python is too old.\nCall Stack\n"
    assert first_error(log) == "CMake Error at CMakeLists.txt:9 (message):\nPython is too old."


def test_first_error_of_a_broken_compiler_is_the_compilers_own():
    heading = (
        "CMake Error at /usr/share/cmake/Modules/CMakeTestHIPCompiler.cmake:71 (message):\n"
        '  The HIP compiler\n\n    "/usr/bin/clang++"\n\n  is not able to compile a simple test program.\n\n'
    )
    assert first_error(heading + "    ld: error: cannot open crt1.o\n") == "ld: error: cannot open crt1.o"
    assert first_error(heading).endswith("is not able to compile a simple test program.")


@pytest.mark.parametrize(
    ("log", "blamed"),
    [
        (PTX, True),
        ("/src/a.hip:7:1: error: expected ';'", True),
        (
            "/v/torch/include/c10/Half.h:7:1: error: no viable '='\na.hip:2:1: note: in instantiation of 'f'",
            True,
        ),
        ("/v/torch/include/c10/Half.h:7:1: error: no viable '='", False),
        (PTX + "clang: error: unable to execute command: Killed", False),
        ("/src/a.hip:1:10: fatal error: 'hipcub/hipcub.hpp' file not found", False),
        ("/src/a.hip:9:1: fatal error: error writing to /tmp/a.s: No space left on device", False),
        ("clang: error: unknown argument: '-fnothing'", False),
        ("", False),
    ],
)
def test_only_the_source_is_blamed_for_its_own_errors(log, blamed):
    assert blames_source(explain_text(log)) is blamed


def test_command_says_so_when_nothing_matches(cli, tmp_path):
    log = tmp_path / "server.log"
    log.write_text("starting\nValueError: [bold red]x[/] \x1b]0;title\x07at https://me:secret@host/a\n")
    result = cli("explain", log)
    assert result.code == 0
    assert "No known fault matches" in result.out
    assert f"at {log}:2\n  > ValueError: [bold red]x[/] at https://***@host/a\n" in result.out
    log.write_text("")
    assert cli("explain", log).out == "No known fault matches, and the log shows no error.\n"


def test_command_reads_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(PTX.encode()))))
    result = cli("explain", "-", "--json")
    assert (result.code, [finding["kind"] for finding in result.json["findings"]]) == (0, ["inline-ptx"])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (bytes(5000), "is not text"),
        (PTX.encode("utf-16-le"), "an encoding that it does not declare"),
        (gzip.compress(PTX.encode() * 50)[:-20], "compressed data is damaged"),
        (gzip.compress(b"a line\n" * 200_000), "larger than the limit of 1 MB"),
        (b"a line\n" * 200_000, "larger than the limit of 1 MB"),
    ],
    ids=[
        "absent",
        "binary",
        "utf-16 without a mark",
        "cut short",
        "expands past the limit",
        "past the limit",
    ],
)
def test_command_refuses_what_is_no_log(cli, tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(reading, "MAX_LOG_BYTES", 1 << 20)
    if data is not None:
        (tmp_path / "log").write_bytes(data)
    result = cli("explain", tmp_path / "log", "--json")
    assert result.code == 2
    assert cause in result.json["findings"][0]["message"]
