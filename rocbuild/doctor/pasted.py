"""Surveying someone else's machine, from the output of vLLM's, Aphrodite's or torch's `collect_env.py`.

The old layout has `Label: value` and the new one `Label    : value`. A paste may have lost its line breaks
or gained prefixes, so each value is matched by its own shape and not by its line.
"""

import re
from pathlib import Path
from typing import IO

from packaging.utils import canonicalize_name

from rocbuild.base.arch import Arch
from rocbuild.base.text import printable
from rocbuild.base.versions import parse_version, series
from rocbuild.catalog.arches import known_gpus
from rocbuild.doctor.override import OVERRIDE
from rocbuild.doctor.survey import Absence, Survey
from rocbuild.errors import InputError
from rocbuild.explain import explain_text
from rocbuild.explain.checks import real_arch
from rocbuild.explain.reading import read_log
from rocbuild.host.cards import Card
from rocbuild.host.machine import MachineFacts
from rocbuild.host.python import PythonFacts, TorchFacts
from rocbuild.host.rocm import RocmInstall
from rocbuild.plan.host import managed_toolchains
from rocbuild.store import Store

MAX_REPORT_BYTES = 16 << 20

_START = re.compile(r"PyTorch version\s{0,40}:")
_NUMBER = r"\d{1,9}(?:\.\d{1,9}){1,3}"
_CARD_LABEL = r"GPU models and configuration\s{0,40}:\s{0,9}"
_CARD = re.compile(_CARD_LABEL + r"([^\n:]{0,80}?) ?\((gfx[0-9a-f]{3,4})\b")
# Older torch releases give the product alone, and some join a placeholder for the arch to it.
_CARD_WITHOUT_ARCH = re.compile(_CARD_LABEL + r"((?:(?!NoGCNArchName|Nvidia driver)[^\n:]){1,80})()")
_PACKAGE = re.compile(r"\[(?:pip3?|conda)\] ([\w.-]{1,80})(?:==|[ \t]{1,80})(\d[\w.+!-]{0,80})")
_VARIABLE = re.compile(
    r"""\b(HSA_OVERRIDE_GFX_VERSION|(?:HIP|ROCR|CUDA)_VISIBLE_DEVICES|PYTORCH_ROCM_ARCH)=['"]?([\w.,;:+-]{0,400})"""
)
_TOPOLOGY = re.compile(r"Weight between two GPUs[\s=]{1,200}((?:GPU\d{1,3}\s{1,40}){1,200})")


def survey_report(stream: IO[bytes], name: str) -> Survey:
    text = _read(stream, name)
    starts = [match.start() for match in _START.finditer(text)]
    if not starts:
        raise InputError(
            f"{name} is not the output of collect_env.py: it has no `PyTorch version:` line.",
            fix="For a build or server log, use rocbuild explain.",
        )
    # In a thread, a later report is someone else's.
    text = text[: starts[1]] if len(starts) > 1 else text
    report = text[starts[0] :]
    python, environ = _python(report), dict(_VARIABLE.findall(text))
    cards = _cards(report, environ)
    hip = _value(report, "ROCM Version", _NUMBER)
    return Survey(
        python=python,
        environ=environ,
        cards=cards,
        machine=MachineFacts(cores=1, free_bytes=None),
        managed=managed_toolchains(python, Store.default()),
        absence=_absence(report, python),
        installs=(RocmInstall(Path("hipcc"), series(hip), origin="PATH"),) if hip else (),
        platform=_platform(report),
        pasted=True,
        unnamed_cards=max(0, _cards_counted(report) - len(cards)),
        torch_has_runtime=True if re.search(rf"\+rocm{_NUMBER}$", _torch_version(report)) else None,
        logged=explain_text(text),
    )


def _read(stream: IO[bytes], name: str) -> str:
    text = ""
    for piece in read_log(stream, name):
        text += piece
        if len(text) > MAX_REPORT_BYTES:
            raise InputError(f"{name} is larger than the limit of {MAX_REPORT_BYTES >> 20} MB.")
    return text


def _value(report: str, label: str, shape: str) -> str:
    found = re.search(rf"{label}\s{{0,40}}:[ \t]{{0,9}}({shape})", report)
    return found[1] if found else ""


def _torch_version(report: str) -> str:
    return _value(report, "PyTorch version", r"\d[\w.+-]{0,80}")


def _python(report: str) -> PythonFacts:
    packages: dict[str, str] = {}
    for name, version in _PACKAGE.findall(report):
        packages.setdefault(canonicalize_name(name), version)
    version = _value(report, "Python version", _NUMBER)
    return PythonFacts(Path("python"), version, distributions=packages, torch=_torch(report))


def _torch(report: str) -> TorchFacts | None:
    full = _torch_version(report)
    if not full:
        return None
    tagged = re.search(rf"\+.*?rocm(?:sdk)?({_NUMBER})", full)
    hip = _value(report, "ROCM used to build PyTorch", _NUMBER)
    cuda = _value(report, "CUDA used to build PyTorch", _NUMBER)
    version = parse_version(full)
    return TorchFacts(
        root=Path("torch"),
        version=version.public if version else full.partition("+")[0],
        full_version=full,
        kind="rocm" if hip or tagged else "cuda" if cuda or "+cu" in full else "cpu",
        rocm=tagged[1] if tagged else series(hip) or None,
        hip=hip or None,
        cuda=cuda or None,
    )


def _cards(report: str, environ: dict[str, str]) -> tuple[Card, ...]:
    """The one card that a report names: torch's device 0. An override that it gives away joins `environ`."""
    found = _CARD.search(report) or _CARD_WITHOUT_ARCH.search(report)
    if found is None:
        return ()
    name, seen_as = printable(found[1]).strip(), found[2]
    arch = real_arch(name) or seen_as
    if not arch:
        return ()
    if seen_as and arch != seen_as:
        environ[OVERRIDE] = Arch(seen_as).override
    known = known_gpus().get(arch)
    return (Card(0, arch, integrated=bool(known and known.integrated), name=name),)


def _cards_counted(report: str) -> int:
    """How many GPUs the table of `rocm-smi --showtopo` has."""
    table = _TOPOLOGY.search(report)
    return len(set(table[1].split())) if table else 0


def _absence(report: str, python: PythonFacts) -> Absence:
    available = _value(report, "Is CUDA available", r"\w+")
    # The newest layout leaves out the whole section on GPUs when torch sees none.
    left_out = not available and "CPU Info" in report
    return (
        "torch-sees-none"
        if python.rocm_torch and (available in ("False", "No") or left_out)
        else "not-reported"
    )


def _platform(report: str) -> str:
    platform = _value(report, "Python platform", r"\S{1,200}").lower()
    machine = re.search(r"x86_64|aarch64|arm64|ppc64le|riscv64", platform)
    return "-".join(filter(None, (platform.partition("-")[0], machine and machine[0])))
