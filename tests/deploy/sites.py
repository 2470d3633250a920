"""A stand-in engine that `rocbuild install` really installs, with uv, in about a second."""

import json
import os
import tomllib

from rocbuild.base import process
from tests.deploy.standins import ROCM_TORCH, engine_wheels, publish

PROFILE = """
distributions = ["engine"]

[build]
variable_prefix = "ENGINE"

[serve]
command = ["engine", "serve"]
module = "engine"
"""
SERVER = """
import json, os, sys
BUILD = {!r}
def main():
    print(json.dumps(dict(pid=os.getpid(), arguments=sys.argv[1:], env=dict(os.environ), prefix=sys.prefix)))
"""


class Site:
    def __init__(self, index, folder):
        self.index, self.dist, self.into = index, folder / "dist", folder / "my envé"
        self.profile = folder / "engine.toml"
        self.profile.write_text(PROFILE)
        self.torch_index = f"{index.url}/rocm"
        undated = {"index": "rocm", "uploaded": None}
        files = {"torch/__init__.py": "", "torch/version.py": ROCM_TORCH}
        publish(index, "torch", "2.9.1+rocm6.3", ["pytorch-triton-rocm==3.5.1"], files, **undated)
        publish(index, "pytorch_triton_rocm", "3.5.1", files={"triton/__init__.py": "ROCM = 1"}, **undated)
        publish(index, "engine", "1.0", uploaded="2025-06-01")
        self.build()

    def build(self, *requires, name="first", code="", **options):
        return engine_wheels(self.dist, *requires, text=SERVER.format(name) + code, **options)

    def arguments(self, *extra):
        options = ["--into", self.into, "--engine", self.profile, "--torch-index", self.torch_index]
        return [str(word) for word in ("install", self.dist, *options, *extra)]

    def evaluate(self, expression):
        """In the installed Python, with nothing exported."""
        script = f"import engine, json, os, sys; print(json.dumps({expression}))"
        result = process.run([self.into / "bin/python", "-c", script], env={"PATH": os.defpath})
        assert result.ok, result.output
        return json.loads(result.output)

    def lock(self):
        return tomllib.loads((self.into / "pylock.toml").read_text())
