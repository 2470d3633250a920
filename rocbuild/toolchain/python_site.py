"""The folder that leads the build's `PYTHONPATH`, through which torch reports the build's cards."""

from pathlib import Path

from rocbuild.catalog.pins import AREA, entry_name
from rocbuild.store import Store
from rocbuild.toolchain.template import render, template

_CUDA = "12.4"
"""The toolkit that a setup.py for CUDA alone is told of."""
_FILES = {"sitecustomize.py": "sitecustomize.py", "nvcc": "cuda/bin/nvcc"}


def ensure_site(store: Store) -> Path:
    def fill(folder: Path) -> None:
        for name, place in _FILES.items():
            render(name, folder / place, cuda=_CUDA)

    return store.ensure(AREA, entry_name("site", (), _CUDA, *map(template, _FILES)), fill)
