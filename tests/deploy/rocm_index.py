"""A stand-in for PyTorch's ROCm index, which tests cannot reach, served on loopback.

Its torch is the real release's CPU half. It calls itself a ROCm build, and holds empty libraries under the
names of the HIP ones, so the engine's own libraries load into it. Its Triton is the stock one, renamed.
"""

import os
import re
import shutil
import sys
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from rocbuild.base.files import sha256_of
from rocbuild.base.progress import SILENT
from rocbuild.catalog.pins import entry_name
from rocbuild.deploy.torch_requirements import stack_of
from rocbuild.deploy.wheel_set import read_wheels
from rocbuild.emulator.host.cpu_torch import cpu_torch, libraries_in, publish
from rocbuild.emulator.host.stubs import GPU_LIBRARY, write_stubs
from rocbuild.index import Index
from tests.toolchains import STORE, clang, managed_rocm

PYTHON = "{}.{}.{}".format(*sys.version_info)


def rocm_index(wheels):
    """The folder of an index for that build's wheels."""
    engine = read_wheels(wheels)
    pair = stack_of(engine.record, engine.profile).pair

    def fill(index):
        sites = index / "sites"
        shutil.copytree(cpu_torch(pair, PYTHON, STORE, SILENT).parent, sites, copy_function=os.link)
        _pose_as_rocm(sites / "torch/torch", pair)
        _add_hip_libraries(sites / "torch/torch/lib", wheels, pair, index / "scratch")
        for site in sites.iterdir():
            publish(site, f"rocm{pair.rocm}", index)
        _publish_triton(pair, index)
        for folder in (sites, index / "scratch"):
            shutil.rmtree(folder)

    name = entry_name(f"{engine.profile.name}-{engine.version}-rocm{pair.rocm}", (), pair.torch, PYTHON)
    return STORE.ensure("test-indexes", name, fill)


@contextmanager
def serving(folder):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def end_headers(self):
            self.send_header("Cache-Control", "no-cache")
            super().end_headers()

    # uv's cache goes by the address, so a fixed port keeps it warm.
    port = int(os.environ.get("ROCBUILD_TEST_PORT", 28613))
    with ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=folder.parent)) as server:
        server.handle_error = lambda *_: None  # uv hangs up once it has the metadata.
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{port}/{folder.name}"
        finally:
            server.shutdown()


def _pose_as_rocm(torch, pair):
    text = (torch / "version.py").read_text().replace("+cpu", f"+rocm{pair.rocm}")
    (torch / "version.py").unlink()  # a link to the cache's own
    (torch / "version.py").write_text(re.sub(r"(?m)^(hip\b[^=\n]*= ).*", rf"\1'{pair.rocm}.0'", text))


def _add_hip_libraries(lib, wheels, pair, scratch):
    scratch.mkdir()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for name in (name for name in archive.namelist() if name.endswith(".so")):
                (scratch / name.replace("/", "-")).write_bytes(archive.read(name))
    extensions, before = libraries_in(scratch), set(lib.iterdir())

    # Loading a library registers its kernels with HIP, so those functions must return.
    runtime = next(need for each in extensions for need in each.needed if need.startswith("libamdhip64"))
    symbols = {symbol for each in extensions for symbol in each.imports if symbol.provider == runtime}
    versions = {
        symbol.version: [s.name for s in symbols if s.version == symbol.version] for symbol in symbols
    }
    (scratch / "hip.c").write_text("".join(f"long {symbol.name}() {{ return 0; }}\n" for symbol in symbols))
    (scratch / "hip.map").write_text("".join(f"{v} {{ {'; '.join(n)}; }};\n" for v, n in versions.items()))
    _link(lib / runtime, "-xc", scratch / "hip.c", f"-Wl,--version-script={scratch / 'hip.map'}")
    write_stubs(
        extensions,
        [each for each in libraries_in(lib) if "cuda" not in each.soname],
        lib,
        managed_rocm(pair.rocm) / "llvm/bin/clang++",
    )

    added = [path for path in set(lib.iterdir()) - before if GPU_LIBRARY.fullmatch(path.name)]
    (lib / "libtorch_global_deps.so").unlink()
    _link(lib / "libtorch_global_deps.so", "-Wl,--no-as-needed,-rpath,$ORIGIN", lib / runtime, *added)


def _link(library, *arguments):
    linked = clang("-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, *arguments)
    assert linked.ok, linked.output


def _publish_triton(pair, index):
    packages, abi = Index(STORE), "cp{}{}".format(*sys.version_info)

    def suits(file):
        tags = {
            (tag.interpreter, tag.platform.rpartition("_")[2]) for tag in file.tags if "x86" in tag.platform
        }
        return str(file.version) == pair.triton and (abi, "64") in tags

    name = pair.triton_package.replace("-", "_")
    stock = packages.download(packages.find("triton", suits)[0])
    renamed = index / pair.triton_package / stock.name.replace("triton", name, 1)
    renamed.parent.mkdir()
    with zipfile.ZipFile(stock) as source, zipfile.ZipFile(renamed, "w") as target:
        # PyTorch's build carries a linker, which Triton before 3.5 runs.
        linker = zipfile.ZipInfo("triton/backends/amd/llvm/bin/ld.lld")
        linker.external_attr = 0o100755 << 16
        target.writestr(linker, f'#!/bin/sh\nexec "{managed_rocm(pair.rocm)}/llvm/bin/ld.lld" "$@"\n')
        for member in source.infolist():
            data = source.read(member)
            if member.filename.endswith(("info/METADATA", "info/RECORD")):
                data = re.sub(rb"(?m)^(Name: )?triton(?=$|-)", rb"\g<1>" + name.encode(), data)
            if member.filename.endswith("info/RECORD"):
                data = f"{linker.filename},,\n".encode() + re.sub(rb"(info/METADATA),.*", rb"\1,,", data)
            member.filename = re.sub("^triton-", f"{name}-", member.filename)
            target.writestr(member, data, zipfile.ZIP_STORED)
    (renamed.parent / "index.html").write_text(
        f'<a href="{renamed.name}#sha256={sha256_of(renamed)}">wheel</a>'
    )
