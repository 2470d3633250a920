"""Who can reach a real engine's emulated server, seen from outside."""

import json
import os
import re

import huggingface_hub
import pytest

from tests.networks import ADDRESS, own_network
from tests.servers import MESSAGES, MODEL, ROCBUILD, TOKENS, output_of

pytestmark = [pytest.mark.engine, pytest.mark.compiler, pytest.mark.network, pytest.mark.timeout(7200)]

KEY, PORT, HERE = "s3cret-key", 8000, "127.0.0.1"
BEARER = {"Authorization": f"Bearer {KEY}"}
QUESTION = {"messages": MESSAGES, "max_tokens": TOKENS, "temperature": 0}


@pytest.fixture(scope="module", params=["aphrodite", "vllm"])
def folder(request, tmp_path_factory):
    into = tmp_path_factory.mktemp("access") / "env"
    output_of(*ROCBUILD, "install", request.param, "--arch", "gfx906", "--emulate", "--into", into)
    return into


@pytest.fixture
def model(folder):
    """It and the emulator are fetched while there is a network."""
    path = huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    output_of(*ROCBUILD, "serve", path, "--python", folder, "--emulate", "--no-check", "--dry-run")
    return path


def routes(network, headers):
    """Those that the server describes, and those that it leaves out of the description."""
    described = json.loads(network.ask(HERE, PORT, "GET /openapi.json", headers).body)["paths"]
    found = {
        f"{method.upper()} {re.sub('{.*?}', '1', path)}" for path in described for method in described[path]
    }
    assert {"POST /invocations", "GET /health"} < found
    return found | {"GET /", "GET /docs", "GET /metrics", "GET /openapi.json", "OPTIONS /v1/models"}


def answer(network, address, route, headers=None):
    (served,) = json.loads(network.ask(address, PORT, "GET /v1/models", headers).body)["data"]
    answered = network.ask(address, PORT, route, headers, QUESTION | {"model": served["id"]})
    assert answered.status == 200, answered.body
    return json.loads(answered.body)["choices"][0]["message"]["content"]


def test_the_default_server_answers_only_programs_on_its_machine(folder, model, tmp_path):
    command = [*ROCBUILD, "serve", model, "--python", folder, "--emulate", "--", "--port", str(PORT)]
    with own_network() as network, network.serving(command, PORT, tmp_path / "log"):
        assert "Paris" in answer(network, HERE, "POST /v1/chat/completions")
        for route in routes(network, {}):
            for headers in ({"Origin": "https://page.example"}, {"Host": f"page.example:{PORT}"}):
                assert network.ask(HERE, PORT, route, headers).status == 403, route
        assert (network.exposed(), network.attempts_to_leave()) == (set(), 0)


def test_another_address_has_the_key_on_every_route_but_the_health_check(folder, model, tmp_path):
    file, log = tmp_path / "server.yaml", tmp_path / "log"
    file.write_text(f"port: {PORT}\nhost: 0.0.0.0\napi_key: {KEY}\n")
    command = [*ROCBUILD, "serve", MODEL, "--python", folder, "--emulate", "--", f"--config={file}"]
    with own_network() as network, network.serving(command, PORT, log, os.environ | {"HF_HUB_OFFLINE": "1"}):
        statuses = {route: network.ask(ADDRESS, PORT, route).status for route in routes(network, BEARER)}
        assert {route: status for route, status in statuses.items() if status != 401} == {"GET /health": 200}
        assert "Paris" in answer(network, ADDRESS, "POST /invocations", BEARER)
        assert (network.exposed(), network.attempts_to_leave()) == ({("0.0.0.0", PORT)}, 0)
    assert KEY not in log.read_text()
