"""Moves to loopback what would listen on every address. gloo and RCCL follow their variables instead."""

from __future__ import annotations

import errno
from typing import Any

from .policy import LOOPBACK, Policy, is_loopback

_EVERY_ADDRESS = ("", "0.0.0.0", "::", "*")
_STORE_PARAMETERS = (
    "host_name port world_size is_master timeout wait_for_workers multi_tenant master_listen_fd use_libuv"
)


def confine_python(socket: Any, policy: Policy) -> None:
    bind = socket.socket.bind

    def bind_privately(sock: Any, address: Any) -> None:
        if sock.type == socket.SOCK_STREAM and sock.family in (socket.AF_INET, socket.AF_INET6):
            host, port, *rest = address
            loopback = "::1" if sock.family == socket.AF_INET6 else LOOPBACK
            address = (_granted(host, port, policy, loopback), port, *rest)
        bind(sock, address)

    socket.socket.bind = bind_privately


def confine_torch(distributed: Any) -> None:
    """The store at which the workers meet listens on every address, unless it is given a socket."""
    if not hasattr(distributed, "TCPStore"):
        return
    import socket

    create = distributed.TCPStore.__init__

    def create_privately(store: Any, *arguments: Any, **options: Any) -> None:
        options.update(zip(_STORE_PARAMETERS.split(), arguments))  # noqa: B905 - not in Python 3.9
        if options.get("is_master") and options.get("master_listen_fd") is None:
            host = _private(options["host_name"], LOOPBACK)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                listener = socket.create_server((host, options["port"]), family=family)
            except OSError as error:
                # Stores of one process share a port. If it is another's, torch cannot have it either.
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                # In older releases of torch, the libuv back end takes no socket.
                options.update(port=listener.getsockname()[1], use_libuv=False)
                options["master_listen_fd"] = listener.detach()
        create(store, **options)

    distributed.TCPStore.__init__ = create_privately


def confine_zmq(zmq: Any) -> None:
    bind = zmq.Socket.bind

    def bind_privately(sock: Any, addr: Any) -> Any:
        if isinstance(addr, str) and addr.startswith("tcp://"):
            host, _, port = addr[len("tcp://") :].rpartition(":")
            host = _private(host.strip("[]"), LOOPBACK)
            addr = f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
        return bind(sock, addr)

    zmq.Socket.bind = bind_privately


def _granted(host: str, port: int, policy: Policy, loopback: str) -> str:
    grant = policy.grant
    if not grant.host:  # a server whose options the guard does not know
        return host if policy.is_open else _private(host, loopback)
    if is_loopback(grant.host) or (port != grant.port and not (policy.is_open and host == grant.host)):
        return _private(host, loopback)
    # Some releases pass over --host.
    return grant.host if host in _EVERY_ADDRESS and grant.host not in _EVERY_ADDRESS else host


def _private(host: str, loopback: str) -> str:
    if host in _EVERY_ADDRESS:
        return loopback
    if not is_loopback(host):
        raise PermissionError(errno.EACCES, f"rocbuild keeps this server off {host}: see its --open-access")
    return host
