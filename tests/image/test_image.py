"""`rocbuild image`, with the small engine. Libraries that do nothing stand for torch's and HIP's."""

import base64
import json
import os
import re
import shutil
import sys

import pytest
from packaging.utils import parse_wheel_filename

from rocbuild.base.files import sha256_of
from rocbuild.base.progress import SILENT
from rocbuild.binary import read_linkage
from rocbuild.deploy.folder import InstallFolder
from rocbuild.deploy.image import contents
from rocbuild.deploy.lock import Lock, LockOrigin, today
from rocbuild.index.uv import Uv
from rocbuild.store.settings import load_settings
from rocbuild.wheels.manifest import Manifest
from tests.binary.samples import Samples, write_wheel
from tests.builds import Site
from tests.driver.support import REAL_BUILDS, listing, succeeded
from tests.image.containers import COMPILER, LIBRARIES, Container, crane, push_base, system_files
from tests.publish.runner import WORKFLOW, Runner
from tests.store.support import Server, write_tree
from tests.toolchain.wheels import extract_library
from tests.toolchains import managed_rocm
from tests.verify.damage import members_of

pytestmark = REAL_BUILDS

SERVER = """
[serve]
command = ["tiny", "serve"]
settings.loopback = { arguments = "--host 127.0.0.1", reason = "no password" }
settings.quiet = { env = { "{prefix}_QUIET" = "a,b=c" }, arguments = ["--tags", 'a,"b"'], reason = "noise" }
settings.key = { arguments = "--api-key s3cret", reason = "a key" }
settings.dtype = { card = { bf16 = false }, arguments = "--dtype float16", reason = "no bfloat16" }

[[releases]]
versions = ">=1"
archs = "gfx1100"
serve.settings.radeon = { env = { TINY_RADEON = "1" }, reason = "only for this card" }
"""
PROGRAM = """
import json, os, sys
import tiny_engine._C
assert "rocbuild_guard" in sys.modules and os.environ["GLOO_SOCKET_IFNAME"] == "lo"
print(json.dumps([tiny_engine._C.__file__, sys.argv[1:], os.environ["TINY_QUIET"]]))
"""
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("engine"), torch_headers=False)
    site.profile.write_text(site.profile.read_text() + SERVER)
    succeeded(site.build("--arch", "gfx906,gfx1100"))
    return site


@pytest.fixture(scope="module")
def base(registry, built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    library, samples = read_linkage(extract_library(built)), Samples(folder)
    files = system_files() | COMPILER
    for soname in (name for name in library.needed if name.startswith(("libamd", "libc10", "libtorch"))):
        own = ("hip", "__hip") if "hip64" in soname else ("aoti_",)
        symbols = [(each.name, each.version) for each in library.imports if each.name.startswith(own)]
        files[f"{LIBRARIES}/{soname}"] = samples.stand_in(soname, symbols).read_bytes()
    return push_base(f"{registry}/base:1", files, folder)


def lock(wheels):
    packages = [
        {
            "name": parse_wheel_filename(wheel.name)[0],
            "version": str(parse_wheel_filename(wheel.name)[1]),
            "archive": {"path": wheel.name, "hashes": {"sha256": sha256_of(wheel)}},
        }
        for wheel in wheels
    ]
    origin = LockOrigin(inputs="", python="3", as_of=today(), torch_index="")
    return Lock({"lock-version": "1.0", "created-by": "uv", "packages": packages}, origin)


def install(built, root, *more, archs=("gfx906",), has_profile=True):
    """As `rocbuild install` does, but without the dependencies."""
    folder = InstallFolder(root)
    with folder.claimed(SILENT) as scratch:
        uv, venv = Uv(load_settings(), scratch), folder.new_venv()
        files = {"program-1.0.data/scripts/tiny": PROGRAM, "old/syntax.py": "print 'python 2'"}
        program = write_wheel(scratch, files, "program")
        wheels = [folder.keep_wheel(wheel) for wheel in (built.wheel(), program, *more)]
        for command in (
            ["venv", "-p", sys.executable, venv],
            ["pip", "install", "-p", venv, "--no-deps", *wheels],
        ):
            ran = uv.run(*command, env={"UV_LINK_MODE": "copy"})
            assert ran.ok, ran.output
        manifest = Manifest(profile=str(built.profile) if has_profile else "", version="1.0.0", archs=archs)
        folder.switch_to(venv, manifest, lock(wheels).public(root, uv.secrets))
    return root


@pytest.fixture
def folder(built, tmp_path):
    return install(built, tmp_path / 'my "engine", é')


@pytest.fixture
def image(cli, base, folder, registry):
    def run(*options, root=folder, base=base, to=f"{registry}/tiny:1"):
        return cli("image", root, "--base", base, "--to", to, *options)

    return run


def test_the_engine_is_imported_and_served_inside_the_image(image, folder, registry, tmp_path):
    by_hand = {f"{SITE}/extra-1.0.dist-info/METADATA": "Name: extra\nVersion: 1.0\n"}
    strays = ("bin/start.sh", f"{SITE}/tiny_engine/.env", f"{SITE}/extra.py", "lib/notes")
    write_tree(folder, by_hand | dict.fromkeys(strays, "# s3cret"))
    made = succeeded(image("--json")).json
    assert [finding["kind"] for finding in made["findings"]] == ["setting-needed", "package-left-out"]
    assert made["digest"] == crane("digest", f"{registry}/tiny:1")
    container = Container(made["name"], tmp_path)
    library, arguments, quiet = json.loads(container.run(*container.config["Entrypoint"], "/model"))
    assert library == f"/opt/rocbuild/{SITE}/tiny_engine/_C.abi3.so"
    assert (arguments, quiet) == (
        ["serve", "--host", "127.0.0.1", "--tags", 'a,"b"', "--dtype", "float16", "/model"],
        "a,b=c",
    )
    assert {"PATH=/opt/rocbuild/bin:/usr/bin:/from/base", "CC=/usr/bin/gcc"} <= set(container.config["Env"])

    # With no way to compile a source, an import needs its bytecode to be there and valid.
    script = """
import importlib.machinery, os, sysconfig
importlib.machinery.SourceFileLoader.source_to_code = None
import ssl, tiny_engine
assert ssl.create_default_context().get_ca_certs()
assert os.path.exists(sysconfig.get_path("include") + "/Python.h")
"""
    container.run("python", "-c", script)
    packed = (path for path in (container.root / "opt/rocbuild").rglob("*") if not path.is_symlink())
    trace = re.compile(b"s3cret|" + re.escape(os.fsencode(tmp_path.parent)))
    assert [path for path in packed if path.is_file() and trace.search(path.read_bytes())] == []
    assert "s3cret" not in json.dumps([made, container.config])

    script = """
import argparse
parser = argparse.ArgumentParser()
for option in ("--host", "--port", "--api-key"):
    parser.add_argument(option)
try:
    parser.parse_args(["--host", "0.0.0.0"])
except SystemExit:
    print("refused")
"""
    offers = ("", "import os; os.environ['TINY_API_KEY'] = 'key'")
    assert [container.run("python", "-c", offer + script) for offer in offers] == ["refused\n", ""]


def test_an_environment_that_differs_from_its_lock_is_refused(image, folder, tmp_path):
    def refusal():
        refused = image(to=tmp_path / "engine.tar")
        assert (refused.code, (tmp_path / "engine.tar").exists()) == (1, False)
        return refused.err

    write_tree(folder / SITE, {"tiny_engine/__init__.py": "edited = True"})
    assert "differ from its RECORD: tiny_engine/__init__.py" in refusal()
    shutil.rmtree(folder / SITE / "old")
    assert "lacks files that its RECORD lists: old/syntax.py" in refusal()
    shutil.rmtree(folder / SITE / "program-1.0.dist-info")
    assert "program is in the lock, and is not installed" in refusal()


def test_another_install_on_another_day_gives_the_same_digest_and_one_more_package_another(
    image, built, tmp_path
):
    first = succeeded(image("--json")).json["digest"]
    other = install(built, tmp_path / "other")
    write_tree(other, {f"{SITE}/tiny_engine/__pycache__/left.cpython-311.pyc": "by a run"})
    for path in InstallFolder(other).venv.rglob("*"):
        if not path.is_symlink():
            os.utime(path, (10**9, 10**9))
            path.chmod(path.stat().st_mode & 0o700)
    assert succeeded(image("--json", root=other)).json["digest"] == first
    install(built, other, write_wheel(tmp_path, {"demo.py": ""}))
    assert succeeded(image("--json", root=other)).json["digest"] != first


def test_a_file_is_the_same_twice_and_has_the_digest_that_pushing_it_gives(image, registry, tmp_path):
    file = tmp_path / "out/my engine,1.tar"
    file.parent.mkdir()
    digest, first = succeeded(image("--json", to=file)).json["digest"], file.read_bytes()
    shown = succeeded(image(to=file)).out
    assert (file.read_bytes() == first, listing(file.parent)) == (True, [file.name])
    assert f"docker load --input '{file}'" in shown
    assert "localhost/rocbuild:small-1.0.0-gfx906 /model" in shown
    assert crane("push", file, f"{registry}/loaded:1").endswith(digest)


def test_a_large_package_has_a_layer_that_a_later_image_shares(image, built, tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "OWN_LAYER_BYTES", 1 << 20)
    large = write_wheel(tmp_path, {"large/__init__.py": "", "large/data": bytes(1 << 20)}, "large")

    def layers(*wheels):
        made = succeeded(image("--json", root=install(built, tmp_path / "large", *wheels)))
        return json.loads(crane("manifest", made.json["name"]))["layers"]

    pairs = zip(layers(large), layers(large, write_wheel(tmp_path, {"demo.py": ""})), strict=True)
    assert [old == new for old, new in pairs] == [True, True, True, False]


def test_a_setting_that_only_one_card_needs_is_named_and_left_out(image, built, tmp_path):
    both = install(built, tmp_path / "both", archs=("gfx906", "gfx1100"))
    made = succeeded(image("--json", root=both)).json
    finding, radeon, _ = made["findings"]
    assert (radeon["arch"], "TINY_RADEON=1" in radeon["message"]) == ("gfx1100", True)
    assert "--dtype" not in made["entrypoint"]
    assert (finding["arch"], "--dtype float16" in finding["message"]) == ("gfx906", True)
    made = succeeded(image("--json", "--arch", "MI50", root=both)).json
    assert ("--dtype" in made["entrypoint"], len(made["findings"])) == (True, 1)
    assert "must be among the engine's archs" in image("--arch", "gfx908", root=both).err


def test_a_stranger_verifies_and_serves_a_wheel_from_a_private_profile(cli, image, built, tmp_path):
    assert not any(b"s3cret" in data for data in members_of(built.wheel()).values())
    assert succeeded(cli("verify", built.wheel(), "--json")).json["engine"] == "small"
    root = install(built, tmp_path / "theirs", archs=("gfx1100",), has_profile=False)
    verified = cli("verify", "tiny-engine", "--python", root, "--json").json
    assert (verified["engine"], verified["checked_archs"]) == ("small", ["gfx1100"])
    served = succeeded(cli("serve", "model", "--python", root, "--no-check", "--dry-run", "--json")).json
    assert (served["env"]["TINY_RADEON"], "--dtype" in served["command"]) == ("1", False)
    assert "serve.settings.key" in served["findings"][0]["message"]
    made = succeeded(image("--json", root=root)).json
    assert "TINY_RADEON=1" in json.loads(crane("config", made["name"]))["config"]["Env"]


def test_a_base_in_which_the_engine_would_not_load_is_refused(image, built, registry, tmp_path):
    old = (managed_rocm("6.3") / "llvm/x86_64-conda-linux-gnu/sysroot/lib64/libc.so.6").read_bytes()
    libc = {"lib64/libc.so.6": system_files()[f"{LIBRARIES}/libc.so.6"]}
    bases = {
        "has no glibc": ({"lib/ld-musl-x86_64.so.1": b""},),
        "has no libstdc++": (libc,),
        "already has an environment": (
            libc | {"usr/lib64/libstdc++.so.6": b"", "opt/rocbuild/pyvenv.cfg": b""},
        ),
        "is for linux/arm64": (libc, "linux/arm64"),
    }
    for cause, (files, *platform) in bases.items():
        refused = image(base=push_base(f"{registry}/unsuited:1", files, tmp_path, *platform))
        assert (refused.code, cause in refused.err) == (2, True), refused.err
    wheel = write_wheel(tmp_path, {"demo.py": ""}, tag="manylinux_2_31_x86_64")
    newer = install(built, tmp_path / "newer", wheel)
    older = push_base(f"{registry}/unsuited:1", {"lib64/libc-2.28.so": old}, tmp_path)
    assert "has glibc 2.28, and the environment needs 2.31" in image(root=newer, base=older).err


def test_bad_input_is_named_and_an_earlier_file_is_kept(image, folder, registry, tmp_path):
    earlier = write_tree(tmp_path / "out", {"engine.tar": "earlier"}) / "engine.tar"
    neither = "neither a file that ends in .tar nor an image's name"
    cases = [
        *(
            ({"to": to}, 2, neither)
            for to in ("", "engine", "me/engine", "./engine.oci", f"{registry}/Engine")
        ),
        ({"to": tmp_path / "absent/engine.tar"}, 2, "Cannot write"),
        ({"root": tmp_path}, 2, "holds no environment that rocbuild made"),
        ({"base": "not a name", "to": earlier}, 2, "not the name of an image"),
        ({"base": f"{registry}/absent", "to": earlier}, 3, "NAME_UNKNOWN"),
    ]
    for given, code, cause in cases:
        refused = image(**given)
        assert (refused.code, cause in refused.err) == (code, True), (given, refused.err)
    (folder / SITE / "old/syntax.py").unlink()
    (folder / SITE / "old/syntax.py").symlink_to(tmp_path)
    assert f"is a link to {tmp_path}, which the image would not have" in image(to=earlier).err
    assert (earlier.read_text(), listing(earlier.parent)) == ("earlier", ["engine.tar"])


def test_the_workflow_logs_in_and_pushes(built, base, registry, tmp_path):
    (step,) = (step for step in WORKFLOW["jobs"]["image"]["steps"] if step.get("name") == "Push the image")
    runner, password = Runner(tmp_path, {}), 'p"a$$ word'
    runner.reset()
    install(built, runner.machine / "temp/engine")
    context = {"matrix.name": "small-1.0.0", "github.actor": "me", "secrets.registry-password": password}
    runner.script(step, context | {"inputs.image": f"{registry}/Me/tiny", "inputs.base-image": base})
    assert crane("ls", f"{registry}/me/tiny") == "small-1.0.0"

    with Server() as private:  # crane's own registry asks for no login
        private.login, name = f"me:{password}", private.url.replace("http://", "") + "/tiny"
        with pytest.raises(AssertionError, match="404"):
            runner.script(step, context | {"inputs.image": name, "inputs.base-image": name})
    assert private.requests[-1][2] == f"Basic {base64.b64encode(private.login.encode()).decode()}"
