"""Where a pinned package can be downloaded from, going by the user's own conda and apt settings."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

import yaml

from rocbuild.base import schema
from rocbuild.catalog.pins import Package, load_pins
from rocbuild.errors import InputError

_APT_URIS = re.compile(r"(?im)^[ \t]*(?:deb[ \t]+(?:\[[^\]]*\][ \t]*)?(\S+)|URIs:(.+))")


class _CondaSettings(schema.Model):
    channels: schema.Strings = ()
    channel_alias: str = ""
    custom_channels: dict[str, str] = {}
    mirrored_channels: dict[str, schema.Strings] = {}


def package_urls(package: Package, environ: Mapping[str, str] = os.environ) -> list[str]:
    pins = load_pins()
    if package.name.endswith(".deb"):
        pattern = environ.get("ROCBUILD_DEBIAN_SNAPSHOT") or pins.debian_snapshot
        snapshot = pattern.replace("{sha1}", package.sha1).replace("{name}", package.name)
        mirrors = debian_mirrors(environ) or filter(None, [pins.debian_mirror])
        return [*(f"{mirror}/{package.path}" for mirror in mirrors), snapshot]
    return [f"{channel}/{package.path}" for channel in conda_channels(pins.conda_channel, environ)]


def debian_mirrors(environ: Mapping[str, str], apt: Path = Path("/etc/apt")) -> list[str]:
    if chosen := environ.get("ROCBUILD_DEBIAN_MIRROR"):
        return [chosen.rstrip("/")]
    uris = (uri.rstrip("/") for uri in _apt_uris(apt))
    return list(dict.fromkeys(uri for uri in uris if re.fullmatch(r"https?://.+/debian", uri)))


def conda_channels(name: str, environ: Mapping[str, str]) -> list[str]:
    if chosen := environ.get("ROCBUILD_CONDA_MIRROR"):
        return [chosen.rstrip("/")]
    settings = _condarc(environ)
    server = (
        settings.custom_channels.get(name) or environ.get("CONDA_CHANNEL_ALIAS") or settings.channel_alias
    )
    urls = (
        settings.mirrored_channels.get(name)
        or ([f"{server.rstrip('/')}/{name}"] if server else [])
        or [url for url in settings.channels if "://" in url and url.rstrip("/").endswith(f"/{name}")]
        or [_default_channel(name)]
    )
    # As in conda, a variable keeps a token out of the file.
    return [Template(url).safe_substitute(environ).rstrip("/") for url in urls]


def _default_channel(name: str) -> str:
    from rattler import Channel

    return str(Channel(name).base_url).rstrip("/")


def _apt_uris(apt: Path) -> Iterator[str]:
    parts = apt / "sources.list.d"
    for path in (apt / "sources.list", *sorted(parts.glob("*.list")), *sorted(parts.glob("*.sources"))):
        for match in _APT_URIS.finditer(_text_if_readable(path)):
            for uri in (match[1] or match[2]).split():
                if uri.startswith("mirror+file:"):
                    mirror_list = _text_if_readable(Path(uri.removeprefix("mirror+file:")))
                    yield from re.findall(r"(?m)^https?://\S+", mirror_list)
                else:
                    yield uri


def _condarc(environ: Mapping[str, str]) -> _CondaSettings:
    """conda's settings files merged, the later over the earlier."""
    home = Path(environ.get("HOME", "/nonexistent"))
    folders = [Path("/etc/conda"), home / ".config/conda", home / ".conda", home]
    folders += [Path(environ["CONDA_PREFIX"])] if "CONDA_PREFIX" in environ else []
    paths = [folder / name for folder in folders for name in (".condarc", "condarc", ".mambarc")]
    paths += [Path(environ[name]) for name in ("CONDARC", "MAMBARC") if name in environ]
    merged: dict[str, object] = {}
    for path in paths:
        try:
            keys = dict(yaml.safe_load(_text_if_readable(path)) or {})
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a conda settings file: {error}") from error
        merged |= {key: keys[key] for key in _CondaSettings.model_fields if keys.get(key) is not None}
        settings = schema.validate(_CondaSettings, merged, path)
    return settings


def _text_if_readable(path: Path) -> str:
    return schema.read_text(path) if path.is_file() and os.access(path, os.R_OK) else ""
