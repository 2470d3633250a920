"""Machines with a second kind of card, before the engines' own code for finding theirs."""

import ast
import sys
from unittest import mock

import pytest

from tests.patching.engines import release, select

pytestmark = pytest.mark.network


def before_and_after(engine, version, patch):
    source = release(engine, version)
    ((path, patched),) = select(source, names=[patch]).overlay.items()
    return (source.root / path).read_text(), patched.decode()


def call(text, name, **names):
    (function,) = (node for node in ast.parse(text).body if getattr(node, "name", "") == name)
    function.decorator_list, function.returns = [], None
    exec(ast.unparse(function), names)
    return names[name]()


@pytest.mark.parametrize(
    ("engine", "version"), [("aphrodite", "0.10.0"), ("vllm", "0.7.3"), ("vllm", "0.35.0")]
)
def test_an_nvidia_card_does_not_activate_cuda(engine, version):
    utils = mock.Mock()
    utils.import_pynvml().nvmlDeviceGetCount.return_value = 1
    modules = dict.fromkeys((engine, f"{engine}.utils", f"{engine}.utils.import_utils"), utils)
    names = {"logger": mock.Mock(), f"{engine}_version_matches_substr": lambda _: False}
    with mock.patch.dict(sys.modules, modules):
        texts = before_and_after(engine, version, "rocm-platform-only")
        found = [call(text, "cuda_platform_plugin", **names) for text in texts]
    assert found == [f"{engine}.platforms.cuda.CudaPlatform", None]


def test_the_arch_is_the_visible_cards_and_hip_starts_only_if_the_cards_differ():
    def arch(text, *cards):
        torch = mock.Mock()
        torch.cuda.get_device_properties.return_value.gcnArchName = "gfx906, says HIP"
        amdsmi = {
            "amdsmi_get_processor_handles": lambda: cards,
            "amdsmi_get_gpu_asic_info": lambda card: {"target_graphics_version": card},
        }
        return call(text, "_query_gcn_arch_from_amdsmi", torch=torch, **amdsmi)

    before, after = before_and_after("vllm", "0.35.0", "visible-card-arch")
    assert arch(before, "gfx1100", "gfx906") == "gfx1100"
    assert arch(after, "gfx1100", "gfx906") == "gfx906, says HIP"
    assert arch(after, "gfx906", "gfx906") == "gfx906"
