"""The setups and models of setups.toml."""

import tomllib
from pathlib import Path

DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
SETUPS, MODELS, QUANTS = DATA["setups"], DATA["models"], DATA["quants"]


def config_of(setup):
    config = MODELS[setup["model"]] | setup.get("changes", {})
    if "quant" not in setup:
        return config
    ignored = {"ignore": ["lm_head", *setup["ignore"]]} if "ignore" in setup else {}
    return config | {"quantization_config": QUANTS[setup["quant"]] | ignored}
