"""An unpacked wheel, packed again into a package index on disk."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from pathlib import Path
from urllib.parse import quote

from rocbuild.base.files import sha256_of

_GPU_REQUIREMENT = re.compile(r"(?m)^Requires-Dist: (nvidia-|cuda-|triton\b).*\n")


def publish(site: Path, local: str, index: Path) -> None:
    """The wheel's version gains the `local` part, and it no longer asks for CUDA's packages."""
    info = next(site.glob("*.dist-info"))
    project = info.stem.partition("-")[0]
    name = f"{info.stem}+{local}"
    tag = re.findall(r"(?m)^Tag: (.+)", (info / "WHEEL").read_text())[0]
    metadata = _GPU_REQUIREMENT.sub("", (info / "METADATA").read_text("utf-8"))
    metadata = re.sub(r"(?m)^Version: .*", rf"\g<0>+{local}", metadata, count=1)

    wheel = index / project / f"{name}-{tag}.whl"
    wheel.parent.mkdir()
    record = io.StringIO()
    # `wheel pack` would compress it, which takes half a minute for a file that stays on this disk.
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in sorted(site.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                member = str(path.relative_to(site)).replace(info.stem, name, 1)
                data = metadata.encode() if path == info / "METADATA" else path.read_bytes()
                archive.writestr(zipfile.ZipInfo.from_file(path, member), data)
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
                csv.writer(record).writerow((member, f"sha256={digest}", len(data)))
        archive.writestr(f"{name}.dist-info/RECORD", f"{record.getvalue()}{name}.dist-info/RECORD,,\n")
    link = f'<a href="{quote(wheel.name)}#sha256={sha256_of(wheel)}">{wheel.name}</a>\n'
    (wheel.parent / "index.html").write_text(link)
