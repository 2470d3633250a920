"""A network namespace with a second interface beside loopback, and no route out, to watch a server in."""

import http.client
import ipaddress
import json
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

INTERFACE, ADDRESS = "outer0", "192.0.2.1"

# A socket stays in the namespace in which it was made, whoever holds it.
_KEEPER = f"""
import socket, subprocess, tempfile, pyroute2
# torch asks for the name of this spelling of loopback, which would otherwise be a query to the resolver.
with tempfile.NamedTemporaryFile("w", buffering=1) as hosts:
    hosts.write("127.0.0.1 localhost\\n::1 localhost\\n::ffff:127.0.0.1 mapped\\n")
    subprocess.run(["mount", "--bind", hosts.name, "/etc/hosts"], check=True)
with pyroute2.IPRoute() as links:
    links.link("add", ifname={INTERFACE!r}, kind="veth", peer="outer1")
    links.addr("add", index=links.link_lookup(ifname={INTERFACE!r})[0], address={ADDRESS!r}, prefixlen=24)
    for link in list(links.get_links()):
        links.link("set", index=link["index"], state="up")
test = socket.socket(fileno=0)
while test.recv(1):
    with socket.socket() as new:
        socket.send_fds(test, [b"."], [new.fileno()])
"""
_LISTENING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}


@contextmanager
def own_network():
    ours, theirs = socket.socketpair()
    command = ["unshare", "--map-root-user", "--net", "--mount", sys.executable, "-c", _KEEPER]
    with theirs:
        keeper = subprocess.Popen(command, stdin=theirs)
    with keeper, ours:
        network = Network(keeper.pid, ours)
        network.new_socket().close()
        yield network


class Network:
    def __init__(self, pid, keeper):
        self._keeper, self._tables = keeper, Path(f"/proc/{pid}/net")
        self.enter = [
            "nsenter",
            f"--target={pid}",
            "--user",
            "--net",
            "--mount",
            "--wd",
            "--preserve-credentials",
        ]

    def new_socket(self):
        self._keeper.send(b".")
        return socket.socket(fileno=socket.recv_fds(self._keeper, 1, 1)[1][0])

    def listening(self):
        """Each address and port, of every process."""
        found = set()
        for table, state in _LISTENING.items():
            file = self._tables / table
            for row in map(str.split, file.read_text().splitlines()[1:] if file.exists() else ()):
                if row[3] == state:
                    address, port = row[1].split(":")
                    words = b"".join(
                        struct.pack("=I", int(address[i : i + 8], 16)) for i in range(0, len(address), 8)
                    )
                    parsed = ipaddress.ip_address(words)
                    found.add((str(getattr(parsed, "ipv4_mapped", None) or parsed), int(port, 16)))
        return found

    def exposed(self):
        return {each for each in self.listening() if not ipaddress.ip_address(each[0]).is_loopback}

    def attempts_to_leave(self):
        rows = [
            line.split() for line in (self._tables / "snmp").read_text().splitlines() if line[:3] == "Ip:"
        ]
        return int(dict(zip(*rows, strict=True))["OutNoRoutes"])

    def ask(self, address, port, route, headers=None, body=None):
        """`route` is such as `GET /health`."""
        connection = http.client.HTTPConnection(address, port)
        with self.new_socket() as connection.sock:
            connection.sock.connect((address, port))
            sent = {"Content-Type": "application/json"} if body else {}
            connection.request(*route.split(), body and json.dumps(body), sent | (headers or {}))
            with connection.getresponse() as answer:
                return SimpleNamespace(status=answer.status, headers=answer.headers, body=answer.read())

    @contextmanager
    def serving(self, command, port, log, env=None):
        """From when the server listens, until it has been interrupted and has ended."""
        with (
            log.open("w") as output,
            subprocess.Popen([*self.enter, *command], env=env, stdout=output, stderr=output) as server,
        ):
            try:
                while port not in {each for _, each in self.listening()}:
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.05)
                yield server
            finally:
                server.send_signal(signal.SIGINT)
