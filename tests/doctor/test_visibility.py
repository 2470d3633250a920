"""`doctor` and `serve` see the same cards."""

from functools import partial

import pytest

from rocbuild.deploy import serve
from rocbuild.host.cards import offered_cards
from tests.deploy.test_serve import vllm_in
from tests.doctor.conftest import MI50, RX_7900_XTX

pytestmark = pytest.mark.compiler

ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
SECOND = "GPU-9758f813d851a862"
# The one card that is left of an MI50 and an RX 7900 XTX, or the variable that hides both.
CASES = [
    ({HIP: "-1"}, HIP),
    ({HIP: "", CUDA: "1"}, HIP),
    ({HIP: "2,1"}, HIP),
    ({HIP: " 1"}, HIP),
    ({HIP: "GPU-0123456789abcdef"}, HIP),
    ({ROCR: "", HIP: "0"}, ROCR),
    ({ROCR: "GPU-9758"}, ROCR),
    ({ROCR: "1", CUDA: "1"}, CUDA),
    ({HIP: "1,-1,0"}, "gfx1100"),
    ({HIP: "1,all,0"}, "gfx1100"),
    ({HIP: "1", CUDA: "0"}, "gfx1100"),
    ({HIP: SECOND}, "gfx1100"),
    ({HIP: "1", "GPU_DEVICE_ORDINAL": "0"}, "gfx1100"),
    ({ROCR: f" {SECOND.upper()}"}, "gfx1100"),
    ({ROCR: "1,1,0"}, "gfx1100"),
    ({ROCR: "1,0", HIP: "1"}, "gfx906"),
]


def test_doctor_and_serve_agree(machine, examine, cli, monkeypatch):
    machine.cards(MI50, RX_7900_XTX)
    monkeypatch.setattr(serve, "offered_cards", partial(offered_cards, machine.root))
    command = ("serve", "org/model", "--python", vllm_in(machine.root).python, "--no-check", "--dry-run")
    for variables, expected in CASES:
        with monkeypatch.context() as exported:
            for name, value in variables.items():
                exported.setenv(name, value)
                exported.setitem(machine.environ, name, value)
            doctor, server = examine(), cli(*command)
        if expected in variables:
            said = f"{expected}={variables[expected]} hides every card."
            assert (doctor.code, doctor.json["findings"][0]["message"]) == (1, said)
            assert (server.code, said in server.err) == (1, True), server.err
        else:
            assert doctor.json["archs"] == [expected], variables
            assert f"vllm 0.16.0 on {expected}" in server.err, variables
