"""Print, as step outputs, where a plan's managed toolchain lies and the key to cache it under."""

import json
import sys
from pathlib import Path

from rocbuild import __version__
from rocbuild.base.files import sha256_of
from rocbuild.base.resources import data_file
from rocbuild.catalog.pins import AREA, LAYOUT
from rocbuild.store import Store
from rocbuild.store.integrity import seal_of

toolchain = json.loads(Path(sys.argv[1]).read_bytes())["toolchain"]
if toolchain["kind"] == "managed":
    pins = f"{LAYOUT}.{sha256_of(data_file('toolchain.toml'))[:16]}"
    python = "{}.{}".format(*sys.version_info)
    print(f"folder={Store.default().home / AREA}")
    print(f"seals={seal_of(Store.default().path(AREA, 'any')).parent}")
    print(f"key=rocbuild-{__version__}-{pins}-rocm{toolchain['rocm']}-torch{toolchain['torch']}-py{python}")
