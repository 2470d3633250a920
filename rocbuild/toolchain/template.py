"""The small files that make a managed toolchain look like an installed ROCm and torch."""

import re
from pathlib import Path

TEMPLATES = Path(__file__).parent / "templates"


def template(name: str) -> str:
    return (TEMPLATES / f"{name}.in").read_text()


def render(name: str, destination: Path, **values: object) -> None:
    """Write a template with each `@KEY@` replaced."""
    text = template(name)
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.unlink(missing_ok=True)
    destination.write_text(re.sub(r"@([A-Z0-9_]+)@", lambda match: str(values[match[1].lower()]), text))
    if text.startswith("#!"):
        destination.chmod(0o755)
