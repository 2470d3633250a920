"""Lay out distributions as an installer would."""

from rocbuild.catalog.record import BuildRecord


def add_distribution(site, name, version="1.0", files=None, record=None, torch="2.9.1"):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {
        **(files or {}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
    }
    if record is not None:
        files[f"{info}/extra_metadata/rocbuild.json"] = BuildRecord(
            rocbuild="1",
            version=version,
            source={"kind": "tree", "digest": "0"},
            toolchain={"kind": "managed", "rocm": "6.3", "torch": torch, "cxx11_abi": True},
            archs=["gfx906"],
            extensions=["_C"],
            **record,
        ).model_dump_json()
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
