"""Small installable wheels that carry a build record."""

import zipfile

from rocbuild.catalog.record import RECORD_NAME, BuildRecord

RECORD = {
    "rocbuild": "0.1.0",
    "profile": "demo",
    "version": "1.0",
    "source": {"kind": "index", "digest": "ab" * 32},
    "extensions": ["_C"],
}


def make_wheel(folder, local, archs="gfx906", rocm="6.3", torch="2.9.1", name="demo_engine", **record):
    """Its one module holds its local version. With no archs it has no record."""
    version = f"1.0+{local}"
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.9\n"
    files = {
        f"{name}.py": local,
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    if archs:
        toolchain = {"kind": "managed", "rocm": rocm, "torch": torch, "cxx11_abi": True}
        fields = RECORD | {"toolchain": toolchain, "archs": archs.split()} | record
        files[f"{info}/{RECORD_NAME}"] = BuildRecord.model_validate(fields).model_dump_json()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path
