"""Install from conda-forge the programs that the tests and the linters run.

Usage: python scripts/install_test_tools.py FOLDER
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

from rocbuild.toolchain.mirrors import conda_channels

TOOLS = ["actionlint", "bubblewrap", "redis-server", "shellcheck"]


async def install(prefix: Path) -> None:
    channels = conda_channels("conda-forge", os.environ)[:1]
    records = await rattler.solve(channels, TOOLS, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def main(prefix: Path) -> None:
    stamp = prefix / "installed"
    if not stamp.exists() or stamp.read_text().split() != TOOLS:
        print(f"Installing {', '.join(TOOLS)}", flush=True)
        asyncio.run(install(prefix))
        stamp.write_text("\n".join(TOOLS))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
