"""uv installs an engine's build requirements, and the record gets the hash of each file that it took."""

import io
import sys
import zipfile
from pathlib import Path

import pytest

from rocbuild.toolchain.python import ensure_requirements
from tests.store.support import Notes, sha256


def wheel(tag):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("helper.py", f"TAG = {tag!r}")
        archive.writestr(
            "helper-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: helper\nVersion: 1.0\n"
        )
        archive.writestr(
            "helper-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        )
        archive.writestr("helper-1.0.dist-info/RECORD", "")
    return buffer.getvalue()


@pytest.mark.parametrize("place", ["index", "folder"])
def test_of_several_undated_wheels_the_installed_one_is_recorded(store, server, place, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    server.headers["/simple/helper/"] = {"Content-Type": "text/html"}
    native = "py3-none-manylinux_2_17_x86_64"
    wheels = {tag: wheel(tag) for tag in ("py3-none-any", native, "py3-none-manylinux_2_5_x86_64")}
    for tag, content in wheels.items():
        if place == "folder":
            (tmp_path / f"helper-1.0-{tag}.whl").write_bytes(content)
        else:
            server.publish("helper", f"helper-1.0-{tag}.whl", content, hashed=False)
    folder, lock = ensure_requirements(Path(sys.executable), ["helper"], store, progress := Notes())
    assert (folder / "helper.py").read_text() == f"TAG = {native!r}"
    assert lock == {"helper==1.0": sha256(wheels[native])}
    assert place == "folder" or "the newest are taken" in progress.notes[-1]
