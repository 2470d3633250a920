"""Asking a real engine's server one question."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

from rocbuild.base import process

ROCBUILD = (sys.executable, "-m", "rocbuild")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
TOKENS = 8


def output_of(*command, **variables):
    result = process.run(command, env={**os.environ, **variables}, separate_errors=True)
    assert result.ok, result.errors
    return result.output


def serve_and_ask(model, *options, **fields):
    """The first choice of the answer, and the launches of each emulated kernel."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    body = {"model": str(model), "messages": MESSAGES, "max_tokens": TOKENS, "temperature": 0, **fields}
    command = [*ROCBUILD, "serve", model, *options, "--", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            answer = _ask(server, port, body)
        finally:
            server.send_signal(signal.SIGINT)
        report = server.communicate()[0]
    return answer, {name: int(count) for name, count in re.findall(r"(?m)^(\S+) +(\d+)$", report)}


def _ask(server, port, body):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while server.poll() is None:
        try:
            with direct.open(request) as response:
                return json.load(response)["choices"][0]
        except urllib.error.URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError):
                raise
            time.sleep(1)
    pytest.fail("The server ended before it answered.")
