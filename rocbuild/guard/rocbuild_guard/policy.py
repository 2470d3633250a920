"""Who may reach a server. `serve` asks before it starts one, and the guard once the engine has parsed."""

from __future__ import annotations

import hashlib
import ipaddress
import json
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

LOOPBACK = "127.0.0.1"
OPEN_ACCESS = "ROCBUILD_OPEN_ACCESS"
HIDDEN = "***"
KEY_OPTIONS = ("api_key", "api_keys")
SECRET_OPTIONS = (*KEY_OPTIONS, "admin_key", "hf_token")
_CLUSTER_ADDRESSES = ("data_parallel_address", "master_addr")
_RAY_OPTIONS = ("distributed_executor_backend", "data_parallel_backend")
_GRPC_OPTIONS = ("grpc", "grpc_port")
OPTIONS = ("host", "uds", "nnodes", *KEY_OPTIONS, *_CLUSTER_ADDRESSES, *_RAY_OPTIONS, *_GRPC_OPTIONS)
"""Those with a value that `Policy.check` reads."""
_TRUST_OPTIONS = ("allowed_origins", "allowed_local_media_path", "trust_remote_code", "middleware")
ACCESS_OPTIONS = (*OPTIONS, *SECRET_OPTIONS, *_TRUST_OPTIONS, "config_file")
"""Those that bear on who gets in, and how far. A file of options may hold any."""

_GRANT = "ROCBUILD_GRANT"
# What a printed command has in a key's place, and what the engines make of an empty `api-key:` in YAML.
_NO_SECRETS = {HIDDEN, "None"}
_HOW_TO_OPEN = f"--open-access before the `--` (in a container, {OPEN_ACCESS}=1)"


class ExposedError(Exception):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"{message} {fix}")
        self.message, self.fix = message, fix


@dataclass(frozen=True)
class Grant:
    """What the engine's options allow."""

    host: str = ""
    """Empty until the options are known."""
    port: int | None = None
    key_digests: Sequence[str] = ()
    origins: Sequence[str] = ()
    """The web pages that may call."""
    has_unix_socket: bool = False


@dataclass(frozen=True)
class Policy:
    prefix: str
    environ: MutableMapping[str, str]

    def variable(self, name: str) -> str:
        return f"{self.prefix or 'ROCBUILD'}_{name}"

    @property
    def is_open(self) -> bool:
        return self.environ.get(OPEN_ACCESS) == "1"

    @property
    def spans_machines(self) -> bool:
        """The workers' ports take no key, so they leave loopback only by the user's word."""
        return self.is_open and not is_loopback(self.environ.get(self.variable("HOST_IP")) or LOOPBACK)

    @property
    def loopback_variables(self) -> dict[str, str]:
        """An engine that is not told its address looks up the outside one. Old ones read plain HOST_IP."""
        addresses = {self.variable("HOST_IP"): LOOPBACK, "HOST_IP": LOOPBACK}
        return {**addresses, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

    @property
    def grant(self) -> Grant:
        """It is kept in a variable, which the engine's subprocesses inherit."""
        if _GRANT in self.environ:
            return Grant(**json.loads(self.environ[_GRANT]))
        return Grant(key_digests=[digest(key) for key in self.keys({})])

    def remember(self, grant: Grant) -> None:
        self.environ[_GRANT] = json.dumps(asdict(grant))

    def keys(self, options: Mapping[str, Any]) -> list[str]:
        given = [*(options.get(name) for name in KEY_OPTIONS), self.environ.get(self.variable("API_KEY"))]
        return [key for value in given for key in as_list(value)]

    def check(self, options: Mapping[str, Any]) -> None:
        """Raises if the engine's options, by their names in its parser, would expose the server."""
        keys = self.keys(options)
        if placeholders := _NO_SECRETS.intersection(keys):
            raise ExposedError(
                f"The key is `{min(placeholders)}`, which stands for a hidden or missing one.",
                f"Give the real key, best in {self.variable('API_KEY')}.",
            )
        if not options.get("uds"):
            self.check_address(options.get("host", LOOPBACK), bool(keys))
        has_rust = self.environ.get(self.variable("USE_RUST_FRONTEND"), "0") != "0"
        if (has_rust or any(options.get(name) for name in _GRPC_OPTIONS)) and not self.is_open:
            raise ExposedError(
                "rocbuild cannot keep the engine's gRPC or Rust front end private.",
                f"Use the default front end, or pass {_HOW_TO_OPEN}.",
            )
        if _needs_cluster(options) and not self.spans_machines:
            raise ExposedError(
                "With Ray or several machines, the workers listen beyond loopback, and no key guards them.",
                f"On a network that you trust, set {self.variable('HOST_IP')} to this machine's address "
                f"there, and pass {_HOW_TO_OPEN}. One machine needs no Ray.",
            )

    def check_address(self, host: str, has_key: bool) -> None:
        if not (is_loopback(host) or has_key or self.is_open):
            raise ExposedError(
                f"The server would listen on {host or 'every address'} with no key.",
                f"Set {self.variable('API_KEY')}. To let in anyone who can reach it, pass {_HOW_TO_OPEN}.",
            )


def is_loopback(host: str) -> bool:
    """No name is looked up: what it means can change."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def digest(key: str) -> str:
    return hashlib.sha256(key.encode("utf-8", "surrogateescape")).hexdigest()


def as_list(value: Any) -> list[str]:
    """An option takes one value in some releases, and several in others."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if each and isinstance(each, str)]


def _needs_cluster(options: Mapping[str, Any]) -> bool:
    return (
        str(options.get("nnodes") or 1) != "1"
        or bool(options.get("worker_use_ray"))
        or any(options.get(name) == "ray" for name in _RAY_OPTIONS)
        or not all(is_loopback(options.get(name) or LOOPBACK) for name in _CLUSTER_ADDRESSES)
    )
