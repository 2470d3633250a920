"""Runs single instructions in the emulator, assembled by LLVM, on chosen register contents."""

import re

import numpy as np

from rocbuild.base import process
from tests.emulator.card import card

# A case is a row of 64-bit words, of which the first four are in v[0:7] and in s[20:27].
S0, S1, S2, D0, FLAG, EXEC = range(6)

BEFORE = """
s_mov_b64 exec, s[10:11]
v_mov_b32 v12, {offset}
global_load_dwordx4 v[0:3], v12, s[8:9]
global_load_dwordx4 v[4:7], v12, s[8:9] offset:16
global_load_dword v8, v12, s[8:9] offset:32
v_cmp_ne_u32 {vcc}, 0, v8
v_readfirstlane_b32 s28, v8
s_cmp_lg_u32 s28, 0
"""
TO_SCALARS = "".join(f"v_readfirstlane_b32 s{20 + n}, v{n}\n" for n in range(8))
AFTER_SCALAR = "v_mov_b32 v6, s26\nv_mov_b32 v7, s27\nv_mov_b32 v8, s28\n"
AFTER_VECTOR = "v_cndmask_b32_e64 v8, 0, 1, {vcc}\n"
SAVE = "s_mov_b64 s[30:31], exec\ns_mov_b64 exec, s[10:11]\ns_cselect_b32 s28, 1, 0\n"
STORE = """
v_mov_b32 v10, s30
v_mov_b32 v11, s31
global_store_dwordx2 v12, v[6:7], s[8:9] offset:24
global_store_dwordx4 v12, v[8:11], s[8:9] offset:32
global_store_dwordx4 v12, v[0:3], s[8:9]
"""
KERNEL = """
extern "C" __attribute__((global)) void probe(char* cases) {
  unsigned id = __builtin_amdgcn_workgroup_id_x();
  asm volatile(R"(%s)" : : "{s[8:9]}"(cases + 48 * id), "{s[10:11]}"(1ul << id %% %d) : %s);
}
"""


def wave_size(arch):
    return 64 if arch.startswith("gfx9") else 32


def vcc(arch):
    return "vcc" if wave_size(arch) == 64 else "vcc_lo"


def assemblable(arch, lines):
    """Whether the arch has each of these instructions."""
    command = ["/bin/sh", "-c", 'printf "%s\\n" "$@" | "$0" -triple=amdgcn -mcpu=$ARCH']
    llvm_mc = card().runtime.rocm_root / "llvm/bin/llvm-mc"
    result = process.run([*command, llvm_mc, *lines], env={"ARCH": arch}, separate_errors=True)
    refused = {int(number) for number in re.findall(r"<stdin>:(\d+):\d+: error", result.errors)}
    return [number not in refused for number in range(1, len(lines) + 1)]


def run(arch, snippets, cases, folder):
    """`cases` is indexed by snippet, case and word. Case n runs alone, in lane n modulo the wave size."""
    size, count = wave_size(arch), cases.shape[1]
    blocks = []
    for n, snippet in enumerate(snippets):
        after = AFTER_SCALAR if snippet.startswith(("s_", "v_s_")) else AFTER_VECTOR
        before = BEFORE + TO_SCALARS * bool(re.search(r"\bs\[?2", snippet))
        blocks.append(f"{before}{snippet}\n{SAVE}{after}{STORE}".format(vcc=vcc(arch), offset=48 * count * n))
    clobbered = ", ".join(f'"{name}"' for name in ("v12", "s31", "vcc", "memory"))
    (folder / "probe.hip").write_text(KERNEL % ("".join(blocks), size, clobbered))
    gpu = card().use(arch)
    flags = ("-O1", "-nogpuinc", "-nogpulib", "--offload-device-only", f"--offload-arch={arch}")
    gpu.clang(*flags, folder / "probe.hip", "-o", folder / "probe.co")
    results = gpu.copy(cases)
    assert (
        gpu.launch_from(gpu.load((folder / "probe.co").read_bytes()), "probe", count, size, results) is None
    )
    results[..., FLAG] &= np.uint64(1)
    return results
