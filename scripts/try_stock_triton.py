"""Check whether this Python's inductor can drive its Triton for gfx906, with no card.

Usage: PYTHON scripts/try_stock_triton.py, where PYTHON has a CPU torch (2.7 or newer) and the Triton to try.

inductor generates kernels, Triton compiles them to gfx906 code, and inductor's own launcher calls them. Only
the two calls into the HIP runtime are replaced, so nothing is computed. `stock_triton` in stack.toml records
the outcome for each torch.
"""

import os

os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER="0")

import torch
import triton
from torch._dynamo.device_interface import DeviceInterface
from torch._inductor import config
from torch._inductor.runtime import hints, triton_helpers, triton_heuristics
from torch.nn import functional
from triton.backends.amd.driver import HIPDriver

CARD = {"type": "hip", "index": 0, "cc": "gfx906", "major": 9, "warp_size": 64, "multi_processor_count": 60}
launched = []


class Runtime:
    def load_binary(self, name, code, shared, device):
        assert b"amdhsa--gfx906" in code
        return 1, 1, 32, 0, 1024

    def unload_module(self, module):
        pass

    def get_device_properties(self, device):
        return {"arch": "gfx906", "warpSize": 64, "max_shared_mem": 1 << 16}


class Launcher:
    def __init__(self, source, metadata):
        self.name, self.parameters = metadata.name, len(source.signature)

    def __call__(self, x, y, z, stream, function, kernel, launch, enter, leave, *arguments):
        assert len(arguments) == self.parameters
        launched.append(self.name)


class Driver(HIPDriver):
    def __init__(self):
        self.utils, self.launcher_cls = Runtime(), Launcher
        self.get_current_device = self.get_current_stream = lambda *_: 0


class Device(DeviceInterface):
    current_device = exchange_device = maybe_exchange_device = staticmethod(lambda *_: 0)
    synchronize = get_raw_stream = staticmethod(lambda *_: 0)


def rms_norm(x, weight):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).half() * weight


def activations(x):
    return functional.silu(x[:, :64]) * functional.gelu(x[:, 64:], approximate="tanh")


def rotary(x, positions, angles):
    (cos, sin), (a, b) = angles.index_select(0, positions).chunk(2, -1), x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)


def sample(x):
    return x.float().softmax(-1).argmax(-1)


def main() -> None:
    triton.runtime.driver.set_active(Driver())
    torch.version.hip, config.cpu_backend = "6.3.42134", "triton"
    hints.DeviceProperties.create = lambda device: hints.DeviceProperties(**CARD)
    triton_helpers.set_driver_to_cpu = triton_helpers.set_driver_to_gpu = lambda: None
    triton_heuristics.CachingAutotuner.get_device_interface = lambda self: Device
    triton_heuristics.CachingAutotuner.bench = lambda *arguments, **options: 1.0
    wide, narrow = torch.ones(8, 4096).half(), torch.ones(8, 128).half()
    cases = {
        rms_norm: (wide, wide[0].clone()),
        activations: (narrow,),
        rotary: (narrow, torch.arange(8), narrow.clone()),
        sample: (wide,),
    }
    for function, arguments in cases.items():
        launched.clear()
        torch._dynamo.maybe_mark_dynamic(arguments[0], 0)
        torch.compile(function, fullgraph=True)(*arguments)
        assert launched, f"{function.__name__} launched no Triton kernel"
    print(f"torch {torch.__version__} launches the gfx906 kernels of Triton {triton.__version__}")


if __name__ == "__main__":
    main()
