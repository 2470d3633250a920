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
        options = ["--into", self.into, "--engine", self.profile]
        options += ["--torch-index", self.torch_index] if self.torch_index else []
        return [str(word) for word in ("install", self.dist, *options, *extra)]

    def evaluate(self, expression):
        """In the installed Python, with nothing exported."""
        script = f"import engine, json, os, sys; print(json.dumps({expression}))"
        result = process.run([self.into / "bin/python", "-c", script], env={"PATH": os.defpath})
        assert result.ok, result.output
        return json.loads(result.output)

    @property
    def packages(self):
        return next(self.into.glob("lib/*/site-packages"))

    def environments(self):
        return list(self.into.glob(".rocbuild/env-*"))

    def add_by_hand(self, *arguments):
        command = [
            "uv",
            "pip",
            "install",
            "--python",
            self.into,
            "--default-index",
            f"{self.index.url}/simple",
        ]
        result = process.run([*command, *arguments], env=os.environ)
        assert result.ok, result.output

    def hide_torch_behind(self, token):
        """Moves torch's index below a secret path, where its links are signed too."""
        for path in [path for path in self.index.files if path.startswith("/rocm/")]:
            page = self.index.files.pop(path).replace(b"../../files", f"/{token}/files".encode())
            self.index.files[f"/{token}{path}"] = page.replace(b'.whl"', f'.whl?Signed={token}"'.encode())
            self.index.headers[f"/{token}{path}"] = self.index.headers[path]
        for path in [path for path in self.index.files if path.endswith(".whl") and "rocm" in path]:
            self.index.files[f"/{token}{path}"] = self.index.files.pop(path)
        self.torch_index = f"{self.index.url}/{token}/rocm"

    def lock(self):
        return tomllib.loads((self.into / "pylock.toml").read_text())
