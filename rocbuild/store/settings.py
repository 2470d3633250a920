"""The user's network settings, read where pip and uv read them. Importing pip would take too long."""

import configparser
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocbuild.base.text import decode
from rocbuild.errors import InputError

DEFAULT_INDEX = "the default package index"
"""Stands for the index that pip uses when it is told of none."""
_YES = ("1", "true", "yes", "on", "y", "t")


@dataclass(frozen=True, repr=False)  # the URLs may hold passwords
class NetworkSettings:
    indexes: tuple[str, ...] = (DEFAULT_INDEX,)
    find_links: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    cert: str = ""
    client_cert: str = ""
    proxy: str = ""
    timeout: float = 30
    retries: int = 3
    constraints: tuple[str, ...] = ()
    break_system_packages: bool = False


def load_settings(
    environ: Mapping[str, str] = os.environ, prefix: Path = Path(sys.prefix)
) -> NetworkSettings:
    """`prefix` is the Python environment whose own `pip.conf` counts."""
    options = _from_files(_config_files(environ, prefix)) | _from_uv(environ) | _from_variables(environ)
    for_uv = f"{environ.get('UV_INDEX', '')} {environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    extra = [*options.get("extra-index-url", "").split(), *map(_unnamed, for_uv)]
    indexes = [options.get("index-url", DEFAULT_INDEX), *extra]
    no_index = options.get("no-index", "").lower() in _YES
    return NetworkSettings(
        indexes=() if no_index else tuple(dict.fromkeys(indexes)),
        find_links=tuple(options.get("find-links", "").split()),
        trusted_hosts=tuple(options.get("trusted-host", "").split()),
        cert=options.get("cert") or environ.get("REQUESTS_CA_BUNDLE") or environ.get("CURL_CA_BUNDLE", ""),
        client_cert=options.get("client-cert", ""),
        proxy=options.get("proxy", ""),
        timeout=_number(options, "timeout", NetworkSettings.timeout) or NetworkSettings.timeout,
        retries=int(_number(options, "retries", NetworkSettings.retries)),
        constraints=tuple(options.get("constraint", "").split()),
        break_system_packages=options.get("break-system-packages", "").lower() in _YES,
    )


def _config_files(environ: Mapping[str, str], prefix: Path) -> list[Path]:
    """pip's files, the weakest first."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    home = Path(environ.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111 - never raises
    folders = [Path(base, "pip") for base in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    folders.append(Path("/etc"))
    if not (named and Path(named).exists()):
        folders += [home / ".pip", Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    folders.append(prefix)
    return [folder / "pip.conf" for folder in folders] + ([Path(named)] if named else [])


def _from_files(paths: list[Path]) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "download": {}, "install": {}}
    for path in paths:
        parser = configparser.RawConfigParser(inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string("\n".join(decode(path.read_bytes()).splitlines()))
        except OSError:
            continue
        except configparser.Error as error:
            # The error's own text quotes the line, which may hold a password.
            raise InputError(f"pip's configuration {path} is not valid ({type(error).__name__}).") from None
        for name in sections.keys() & set(parser.sections()):
            sections[name].update((_key(key), value.strip("\"'")) for key, value in parser.items(name))
    return {key: value for section in sections.values() for key, value in section.items() if value}


def _from_variables(environ: Mapping[str, str]) -> dict[str, str]:
    # Sorted, so that PIP_TIMEOUT wins over its older name PIP_DEFAULT_TIMEOUT.
    return {_key(name[4:]): value for name, value in sorted(environ.items()) if name[:4] == "PIP_" and value}


def _from_uv(environ: Mapping[str, str]) -> dict[str, str]:
    options = {
        "index-url": _unnamed(environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL", "")),
        "find-links": environ.get("UV_FIND_LINKS", "").replace(",", " "),
    }
    return {key: value for key, value in options.items() if value}


def _unnamed(index: str) -> str:
    """uv lets an index be given as `name=URL`."""
    name, _, url = index.partition("=")
    return url if url and "/" not in name else index


def _key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return "timeout" if key == "default-timeout" else key


def _number(options: Mapping[str, str], key: str, default: float) -> float:
    try:
        if 0 <= (number := float(options.get(key, default))) < 1e9:
            return number
    except ValueError:
        pass
    raise InputError(f"pip's `{key}` setting must be a number that is not negative, not {options[key]!r}.")
