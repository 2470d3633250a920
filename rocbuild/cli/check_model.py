"""`rocbuild check-model`"""

from pathlib import Path
from typing import Annotated

import typer

from rocbuild.cli import output
from rocbuild.engines.vllm.check import Answer, Question, check_model
from rocbuild.engines.vllm.target import GIB
from rocbuild.errors import CheckError

_VERDICTS = {
    "ok": "the engine's source takes it, and no known fault applies",
    "warn": "it should run, with the warnings above",
    "unknown": "what is known does not settle whether it runs",
    "fail": "it will not run with these settings",
}


def command(
    model: Annotated[
        str, typer.Argument(help="A model's folder, or a Hugging Face id: OWNER/NAME[@REVISION].")
    ],
    arch: Annotated[str, typer.Option(metavar="CARD", help="The card: gfx908, MI100, native or sm_89.")],
    engine: Annotated[
        str, typer.Option(metavar="NAME==VERSION", help="The engine, such as vllm==0.7.3.")
    ] = "",
    tp: Annotated[int, typer.Option(metavar="N", help="The tensor-parallel size.")] = 1,
    dtype: Annotated[
        str | None, typer.Option(metavar="D", help="auto, float16, bfloat16 or float32.")
    ] = None,
    rocm: Annotated[str, typer.Option(metavar="V", help="The ROCm version that torch was built with.")] = "",
    vram: Annotated[str | None, typer.Option(metavar="GB", help="One card's memory.")] = None,
    wheel: Annotated[
        list[Path] | None, typer.Option(help="Check the ops in this wheel, or folder of wheels. Repeatable.")
    ] = None,
    python: Annotated[Path | None, typer.Option(help="Check the engine installed for this Python.")] = None,
    as_json: output.JsonFlag = False,
) -> int:
    """Say whether a model will run on a card, and if not, which settings work. Reads no weights."""
    answer = check_model(Question(model, arch, engine, tp, dtype, rocm, vram, tuple(wheel or ()), python))
    if as_json:
        output.json_object(_fields(answer))
    else:
        _render(answer)
    return CheckError.exit_code if answer.assessment.verdict == "fail" else 0


def _fields(answer: Answer) -> dict[str, object]:
    result, target = answer.assessment, answer.assessment.target
    return {
        "verdict": result.verdict,
        "findings": answer.findings,
        "suggestions": [
            {"arguments": each.arguments, "verdict": each.outcome.verdict} for each in answer.suggestions
        ],
        "engine": target.engine.name,
        "version": target.engine.version,
        "arch": target.card.arch,
        "tp": target.tp,
        "dtype": result.dtype,
        "quantization": answer.model.method or None,
        "kernels": result.kernels,
        "weight_bytes": result.weight_bytes,
        "settings": {"arguments": answer.settings.arguments, "env": dict(answer.settings.env)},
    }


def _render(answer: Answer) -> None:
    model, result, target = answer.model, answer.assessment, answer.assessment.target
    size = model.weight_bytes(result.dtype)
    about = [
        model.config.model_type,
        model.method or "not quantized",
        model.dtype and f"saved as {model.dtype}",
        f"{size / GIB:.1f} GB" if size else "",
    ]
    rows = [
        ("Model", ", ".join(filter(None, about))),
        ("Target", f"{target.engine} on {target.card.arch}, {result.dtype}, --tp {target.tp}"),
        ("Kernels", ", ".join(result.kernels)),
    ]
    output.table(row for row in rows if row[1])
    output.line()
    output.findings(answer.findings)
    output.line(f"{result.verdict}: {_VERDICTS[result.verdict]}", bold=True)
