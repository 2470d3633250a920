"""One exception of an engine's, by the rules that `explain` applies to a whole log."""

from functools import cache

from rocbuild.base.resources import data_file
from rocbuild.base.schema import read_toml, validate
from rocbuild.explain.signatures import FaultCase, Signature, compiled

_KINDS = {"dtype-unsupported", "fp8-unsupported", "model-unsupported", "quant-unsupported"}
_KINDS |= {"tp-indivisible", "wna16-no-kernel"}


def match_refusal(text: str) -> tuple[str | None, set[str]]:
    """The kind, if a signature says why the model is refused, and the workarounds that are worth a try."""
    matched = [rule for rule in _rules() if any(compiled(pattern).search(text) for pattern in rule.match)]
    kinds = (rule.kind for rule in matched if isinstance(rule, Signature) and rule.kind in _KINDS)
    return next(kinds, None), {rule.workaround for rule in matched if rule.workaround}


@cache
def _rules() -> list[Signature | FaultCase]:
    """Only those that bear on a refusal: compiling them all takes a fifth of a second."""
    path = data_file("faults.toml")
    data = read_toml(path)
    signatures = (each for each in data["signatures"] if each["kind"] in _KINDS or "workaround" in each)
    cases = (each for each in data["cases"] if "workaround" in each)
    return [
        *(validate(Signature, each, path) for each in signatures),
        *(validate(FaultCase, each, path) for each in cases),
    ]
