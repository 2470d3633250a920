"""Who can reach a server on a card, seen from outside. test_access_engines.py asks the real engines."""

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from rocbuild.deploy.access import GUARD
from rocbuild.deploy.serve import ServeRequest, prepare
from tests.deploy.test_serve import MI50, vllm_in
from tests.networks import ADDRESS, INTERFACE, own_network
from tests.servers import ROCBUILD

pytestmark = pytest.mark.slow

KEY, PORT, HERE = "s3cret-key", 8000, "127.0.0.1"
BEARER = {"Authorization": f"Bearer {KEY}"}
PAGE = "https://page.example"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}
PREFLIGHT = {"Origin": PAGE, "Access-Control-Request-Method": "POST"}


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    installed = vllm_in(tmp_path_factory.mktemp("access"))
    (installed.site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (installed.python.parent / "vllm").write_text(Path(__file__).with_name("standin_server.py").read_text())
    return installed


@pytest.fixture(scope="module")
def network():
    with own_network() as network:
        yield network


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def serving(vllm, network, log):
    """Yields a function that gives the status of a request."""

    @contextmanager
    def start(*arguments, open_access=False, **environ):
        request = ServeRequest(
            "model", vllm.python, arguments=arguments, check=False, open_access=open_access
        )
        launch = prepare(request, environ, [MI50])
        with network.serving(launch.command, PORT, log, {"PATH": os.defpath, **environ, **launch.env}):
            yield lambda route, headers=None, at=HERE: network.ask(at, PORT, route, headers).status

    return start


@pytest.fixture
def dry_run(cli, vllm):
    options = ("serve", "model", "--python", vllm.python, "--arch", "MI50", "--no-check", "--dry-run")
    return lambda *arguments: cli(*options, *arguments)


def test_nothing_listens_beyond_loopback_whatever_the_shell_exports(vllm, network, log):
    shell = {"HOST_IP": ADDRESS, "VLLM_HOST_IP": ADDRESS, "GLOO_SOCKET_IFNAME": INTERFACE}
    options = ("model", "--python", vllm.python, "--arch", "MI50", "--no-check")
    with network.serving([*ROCBUILD, "serve", *options, "--", "--workers"], PORT, log, os.environ | shell):
        ports = {port for _, port in network.listening()}
        assert (network.exposed(), network.attempts_to_leave()) == (set(), 0)
        assert {PORT, 9001, 9002, 9003} < ports
        assert len(ports) >= 6  # with gloo's, and the store that took any port


def test_no_web_page_can_call_the_default_server(serving, log):
    own = f"http://{HERE}:{PORT}"
    rebound = {"Host": f"page.example:{PORT}", "Origin": f"http://page.example:{PORT}"}
    with serving() as status:
        for name in ("localhost", f"localhost:{PORT}", f"[::1]:{PORT}"):
            assert status("POST /invocations", {"Host": name}) == 200
        assert status("POST /invocations", {"Origin": own, "Sec-Fetch-Site": "same-origin"}) == 200
        assert status("GET /realtime", UPGRADE) == 101
        for route, headers in [
            ("POST /invocations", {"Origin": PAGE, "Content-Type": "text/plain"}),
            ("POST /invocations", {"Origin": "null"}),
            ("POST /invocations", {"Origin": f"http://{HERE}:3000"}),
            ("POST /invocations", {"Origin": f"http://{HERE}:3000", "Sec-Fetch-Site": "same-site"}),
            ("GET /metrics", {"Sec-Fetch-Site": "cross-site"}),
            ("OPTIONS /v1/completions", PREFLIGHT),
            ("GET /realtime", UPGRADE | {"Origin": PAGE}),
            ("POST /invocations", rebound),
            ("GET /v1/models", {"Host": "localhost.page.example"}),
            ("GET /v1/models", {"Host": f"0.0.0.0:{PORT}"}),
        ]:
            assert status(route, headers) == 403, (route, headers)
    assert "allowed_origins=[]" in log.read_text()


def test_the_key_guards_every_route_but_the_health_check(serving, network, log):
    own = ("--host", "0.0.0.0", "--api-key", KEY, "second", "--hf-token", "hf_s3cret", "--workers")
    with serving(*own, "--allowed-origins", json.dumps([PAGE])) as status:
        assert network.exposed() == {("0.0.0.0", PORT)}
        for at in (HERE, ADDRESS):
            assert status("GET /health", at=at) == 200
            for route in (
                "POST /invocations",
                "GET /metrics",
                "GET /",
                "POST /health",
                "GET /health/../v1",
                "OPTIONS /v1",
            ):
                for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer other"}):
                    assert status(route, headers, at) == 401, route
                assert status(route, BEARER, at) == 200
        assert status("POST /v1/messages", {"X-Api-Key": "second"}) == 200
        assert (status("GET /realtime", UPGRADE), status("GET /realtime", UPGRADE | BEARER)) == (403, 101)
        assert status("OPTIONS /v1/completions", PREFLIGHT) == 200
        assert status("POST /v1/completions", {"Origin": PAGE}) == 401
        assert status("POST /v1/completions", BEARER | {"Origin": PAGE}) == 200
        assert status("POST /v1/completions", BEARER | {"Origin": "https://other.example"}) == 403
    assert "s3cret" not in log.read_text()


@pytest.mark.parametrize(
    ("arguments", "environ"),
    [
        (("--config={file}",), {}),
        ((f"--ho={ADDRESS}", "--api_k", KEY), {}),
        (("--host", ADDRESS, "--ignore-host"), {"VLLM_API_KEY": KEY}),
    ],
)
def test_every_spelling_gives_that_address_and_that_key(serving, network, log, tmp_path, arguments, environ):
    file = tmp_path / "server.yaml"
    file.write_text(f"host: {ADDRESS}\napi-key: {KEY}\n")
    with serving(*(word.format(file=file) for word in arguments), **environ) as status:
        assert network.exposed() == {(ADDRESS, PORT)}
        offers = ({}, {"Authorization": "Bearer model"}, BEARER)
        assert [status("POST /invocations", each, ADDRESS) for each in offers] == [401, 401, 200]
    assert ("model_tag='model'" in log.read_text(), KEY in log.read_text()) == (True, False)


def test_a_release_that_passes_over_its_host_stays_on_loopback(serving, network):
    with serving("--ignore-host"):
        assert network.listening() == {(HERE, PORT)}


def test_open_access_lets_in_other_machines_but_no_web_page(serving):
    with serving("--host", "0.0.0.0", open_access=True) as status:
        assert status("POST /invocations", at=ADDRESS) == 200
        assert status("POST /invocations", {"Origin": PAGE}, ADDRESS) == 403


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--host 0.0.0.0", "listen on 0.0.0.0 with no key"),
        ("--host=", "listen on every address with no key"),
        ("--host 127.0.0.1 --hos ::", "listen on :: with no key"),
        ("--config={file}", "listen on tower with no key"),
        ("--host :: --api-key=", "with no key"),
        ("--host :: --api-key ***", "stands for a hidden or missing one"),
        ("--nnodes 2", "no key guards them"),
        ("--grpc --port 1", "gRPC"),
    ],
)
def test_serve_refuses_what_would_be_exposed_and_so_does_the_guard(
    dry_run, network, tmp_path, arguments, said
):
    (tmp_path / "server.yaml").write_text("host: tower")
    words = arguments.format(file=tmp_path / "server.yaml").split()
    refused = dry_run("--", *words)
    assert (refused.code, said in refused.err) == (2, True), refused.err

    # As when the printed command is edited, or in an image.
    launch = dry_run("--json").json
    command = [word for word in launch["command"] if word not in ("--host", HERE)]
    command += [part for word in words for part in word.replace("--config=", "--config ").split()]
    ran = subprocess.run(
        [*network.enter, *command], env=launch["env"] | {"PATH": os.defpath}, capture_output=True, text=True
    )
    assert (ran.returncode, said in ran.stderr) == (2, True), ran.stderr


def test_workers_leave_loopback_only_with_an_address_and_open_access(dry_run, monkeypatch):
    def interface(*arguments):
        outcome = dry_run("--json", *arguments)
        return "refused" if outcome.code else outcome.json["env"].get("NCCL_SOCKET_IFNAME")

    ray = ("--", "--distributed-executor-backend", "ray")
    assert interface("--", "--distributed-executor-backend", "mp", "--nnodes", "1") == "lo"
    assert (interface("--open-access"), interface("--open-access", *ray)) == ("lo", "refused")
    monkeypatch.setenv("VLLM_HOST_IP", ADDRESS)
    assert (interface(), interface(*ray), interface("--open-access", *ray)) == ("lo", "refused", None)


@pytest.mark.parametrize(
    "arguments", [f"--api-key a-{KEY} {KEY}", f"--api_key={KEY}", f"--api-k {KEY}", f"--hf-token {KEY}"]
)
def test_no_key_is_printed(dry_run, arguments):
    for options in ((), ("--json",)):
        shown = dry_run(*options, "--", *arguments.split(), "-tp", "1", "--port", "9000")
        assert (shown.code, KEY in shown.out + shown.err, "9000" in shown.out) == (0, False, True)


def test_a_damaged_file_is_refused_without_quoting_its_key(dry_run, tmp_path):
    (tmp_path / "server.yaml").write_text(f"port: 1\napi-key: {KEY}: x\n")
    refused = dry_run("--", "--config", tmp_path / "server.yaml")
    assert (refused.code, "at line 2" in refused.err, KEY in refused.err) == (2, True, False)


def test_the_users_own_sitecustomize_still_runs(vllm, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    launch = prepare(ServeRequest("model", vllm.python, check=False), {"PYTHONPATH": str(tmp_path)}, [MI50])
    script = f"import sys; print({GUARD.name!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=launch.env).split() == [
        b"mine",
        b"True",
    ]
