"""The commands that prepare an environment for the wheels. They are run before the wheels are installed."""

import shlex
from collections.abc import Iterator

from rocbuild.base.versions import series
from rocbuild.catalog import pairs
from rocbuild.catalog.pairs import Pair
from rocbuild.plan.facts import Facts
from rocbuild.plan.runtime import Runtime


def install_commands(facts: Facts, runtime: Runtime) -> Iterator[str]:
    python = str(facts.host.python.executable) if facts.request.python else "python"
    pip = f"{shlex.quote(python)} -m pip install"
    if runtime.pair:
        yield from _torch(facts, runtime.pair, pip)
    if "amdsmi" in facts.profile.build.needs_packages:
        yield _amdsmi(facts, runtime, pip)


def _torch(facts: Facts, pair: Pair, pip: str) -> Iterator[str]:
    index = f"--index-url {shlex.quote(pair.index_url)}"
    triton = f"{pair.triton_package}=={pair.triton}"
    packages = [f"torch=={pair.torch}+rocm{pair.rocm}"]
    if "torchvision" in facts.profile.build.needs_packages:
        packages.append(
            f"torchvision=={pair.torchvision}+rocm{pair.rocm}" if pair.torchvision else "torchvision"
        )
    yield f"{pip} {index} {shlex.join([*packages, triton])}"
    if set(facts.layout.requires) & set(pairs.table().pulls_in_triton):
        # Both distributions own the folder `triton`. Meeting the requirement first, and then laying the
        # ROCm build over it, leaves pip no reason to overwrite it when it installs the engine.
        yield f"{pip} --no-deps {shlex.quote(f'triton=={pair.triton}')}"
        yield f"{pip} --no-deps --force-reinstall {index} {shlex.quote(triton)}"


def _amdsmi(facts: Facts, runtime: Runtime, pip: str) -> str:
    """The package only binds the machine's own `libamd_smi.so`, so it follows that ROCm and not torch's."""
    install = facts.host.own_rocm
    releases = {series(rocm): release for rocm, release in pairs.table().amdsmi.items()}
    if release := releases.get(series(install.version if install else runtime.rocm)):
        return f"{pip} amdsmi=={release}"
    package = shlex.quote(f"{install.root if install else '/opt/rocm'}/share/amd_smi/.")
    # pip builds inside the folder that it is given, and ROCm's is read-only.
    return f'copy=$(mktemp -d) && cp -r {package} "$copy" && {pip} "$copy"'
