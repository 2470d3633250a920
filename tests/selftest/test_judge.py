"""The checks themselves, on the CPU: right ops must pass, and each kind of wrong one must be caught."""

import pytest
import torch

from rocbuild.fallbacks.shipped.ops import IMPLEMENTATIONS
from rocbuild.fallbacks.signatures import SIGNATURES
from rocbuild.selftest.worker import gptq, judge
from rocbuild.selftest.worker.cases import OpContext
from tests.fallbacks.releases import RELEASES, schemas_of
from tests.selftest import cpu_ops

CACHE = "Tensor key, Tensor value, Tensor! key_cache, Tensor! value_cache, Tensor slot_mapping"
SCHEMAS = {
    **{name: f"{name}({arguments}) -> ()" for name, arguments in SIGNATURES.items()},
    "reshape_and_cache": f"reshape_and_cache({CACHE}) -> ()",
    "moe_align_block_size": "moe_align_block_size(Tensor topk_ids, int num_experts, int block_size, "
    "Tensor! sorted_token_ids, Tensor! experts_ids, Tensor! num_tokens_post_pad) -> ()",
    "static_scaled_int8_quant": "static_scaled_int8_quant(Tensor! result, Tensor input, Tensor scale, "
    "Tensor? azp) -> ()",
    "topk_softmax": "topk_softmax(Tensor! topk_weights, Tensor! topk_indices, Tensor! token_expert_indices, "
    "Tensor gating_output) -> ()",
    "gptq_shuffle": "gptq_shuffle(Tensor! q_weight, Tensor q_perm, int bit) -> ()",
    "gptq_gemm": "gptq_gemm(Tensor a, Tensor b_q_weight, Tensor b_gptq_qzeros, Tensor b_gptq_scales, "
    "Tensor b_g_idx, bool use_exllama, int bit) -> Tensor",
}
# Not the kernel packages' functions, two of which share a name with an op of older vLLMs.
OPS = {op.partition("::")[2]: op for op in (*judge.CHECKS, "_C::gptq_shuffle") if op.startswith("_")}


def right(name):
    return IMPLEMENTATIONS.get(name) or getattr(cpu_ops, name)


@pytest.fixture
def define():
    """Register an op under its real name for one test."""
    libraries = []

    def register(name, function=None, schema=None):
        library = torch.library.Library(OPS[name].partition("::")[0], "FRAGMENT")
        libraries.append(library)
        library.define(schema or SCHEMAS[name])
        library.impl(name, function or right(name), "CPU")

    yield register
    for library in libraries:
        library._destroy()


def fault_of(name):
    """The kind, the message and the case at which the check of an op stops."""
    labels = []
    with pytest.raises(judge.FaultError) as caught:
        judge.check(OPS[name], "cpu", labels.append)
    return caught.value.kind, str(caught.value), labels[-1]


@pytest.mark.network
@pytest.mark.parametrize(("release", "count"), list(zip(RELEASES, (17, 15, 17, 16, 16), strict=True)))
def test_right_ops_pass_under_each_releases_schemas(define, monkeypatch, release, count):
    monkeypatch.setattr(gptq, "OUTPUTS", 32)
    schemas = schemas_of(release)
    for name in OPS.keys() & schemas.keys():
        if name in IMPLEMENTATIONS or hasattr(cpu_ops, name):
            define(name, schema=schemas[name])
    errors = {op: judge.check(op, "cpu", lambda _: None) for op in judge.CHECKS if judge.find(op)}
    assert len(errors) == count
    assert errors["_C_cache_ops::reshape_and_cache"] == 0
    assert 0 < errors["_C::gptq_gemm"] < 1e-3


@pytest.mark.network
@pytest.mark.parametrize("release", RELEASES)
def test_every_case_knows_each_releases_arguments(define, release):
    schemas = schemas_of(release, "**/torch_bindings.cpp")
    known = OPS.keys() & schemas.keys()
    for name in known:
        define(name, lambda *_: None, schemas[name])
    for op in (OPS[name] for name in known - {"gptq_shuffle"}):
        judge.bind(op, next(judge.CHECKS[op](judge.context_of(op, "cpu"))).arguments)
    assert len(known) >= 28


def test_gptq_is_tried_at_every_row_count():
    cases = gptq.CHECKS["_C::gptq_gemm"](OpContext({}))
    assert [len(case.arguments["a"]) for case in cases if case.arguments["bit"] == 4] == list(range(1, 65))


def test_packing_puts_the_first_value_in_the_lowest_bits():
    assert gptq.pack(torch.arange(1, 9), 4).tolist() == [0x87654321 - 2**32]
    assert gptq.pack(torch.arange(1, 5), 8).tolist() == [0x04030201]


def poisoned(value):
    def silu_and_mul(out, input):
        right("silu_and_mul")(out, input)
        out[-1, -1] = value

    return silu_and_mul


def skips_the_tail(out, input):
    whole = out.shape[-1] // 8 * 8
    result = torch.empty_like(out)
    right("silu_and_mul")(result, input)
    out[:, :whole] = result[:, :whole]


def sums_half_of_each_wave(out, input, weight, epsilon):
    lanes = input.float()[:, torch.arange(input.shape[-1]) % 64 < 32]
    out.copy_(input * torch.rsqrt(lanes.square().sum(1, keepdim=True) / input.shape[-1] + epsilon) * weight)


def keeps_the_residual(input, residual, weight, epsilon):
    right("fused_add_rms_norm")(input, residual.clone(), weight, epsilon)


def always_neox(positions, query, key, head_size, cache, is_neox):
    right("rotary_embedding")(positions, query, key, head_size, cache, True)


def ignores_the_offsets(*arguments):
    right("rotary_embedding")(*arguments[:6])


def stores_padding(key, value, key_cache, value_cache, slot_mapping):
    right("reshape_and_cache")(key, value, key_cache, value_cache, slot_mapping.abs())


def align(ids, experts, block_size, tokens, owners, total):
    """Each expert's tokens in descending order, which is as right as any other."""
    end = 0
    for expert in range(experts):
        own = (ids.flatten() == expert).nonzero().flatten().flip(0)
        tokens[end : end + len(own)] = own
        start, end = end, end + -(-len(own) // block_size) * block_size
        owners[start // block_size : end // block_size] = expert
    total.fill_(end)


def repeats_a_token(ids, experts, block_size, tokens, *rest):
    align(ids, experts, block_size, tokens, *rest)
    tokens[0] = tokens[block_size]


def quantise(rounding):
    def static_scaled_int8_quant(result, input, scale, azp):
        result.copy_((rounding(input.float() / scale) + (0 if azp is None else azp)).clamp(-128, 127))

    return static_scaled_int8_quant


def test_ops_with_exact_answers_pass_exactly(define):
    define("moe_align_block_size", align)
    define("static_scaled_int8_quant", quantise(torch.round))
    for name in ("moe_align_block_size", "static_scaled_int8_quant"):
        assert judge.check(OPS[name], "cpu", lambda _: None) == 0


@pytest.mark.parametrize(
    ("name", "function", "kind", "words", "case"),
    [
        ("silu_and_mul", poisoned(torch.nan), "nan-output", "1 of 24 values of out", "float16, 1 x 48"),
        ("silu_and_mul", poisoned(torch.inf), "nan-output", "infinite", "float16, 1 x 48"),
        ("silu_and_mul", lambda *_: None, "kernel-stub", "without writing to out", "1 x 48"),
        ("silu_and_mul", right("gelu_and_mul"), "wrong-result", "of out are wrong", "float16"),
        ("silu_and_mul", skips_the_tail, "wrong-result", "21 of 5397", "7 x 1542"),
        ("gelu_and_mul", right("gelu_tanh_and_mul"), "wrong-result", "of out are wrong", "float32"),
        ("rms_norm", sums_half_of_each_wave, "wrong-result", "of out are wrong", "7 x 771"),
        ("fused_add_rms_norm", keeps_the_residual, "kernel-stub", "writing to residual", "1 x 24"),
        ("rotary_embedding", always_neox, "wrong-result", "of query are wrong", "GPT-J"),
        ("batched_rotary_embedding", ignores_the_offsets, "wrong-result", "of query are wrong", "NeoX"),
        ("static_scaled_int8_quant", quantise(torch.trunc), "wrong-result", "of out are wrong", "1 x 24"),
        ("moe_align_block_size", repeats_a_token, "wrong-result", "of sorted_token_ids", "3 tokens"),
        ("reshape_and_cache", stores_padding, "wrong-result", "of key_cache are wrong", "float16"),
    ],
)
def test_wrong_ops_are_caught(define, name, function, kind, words, case):
    define(name, function)
    found = fault_of(name)
    assert found[0] == kind
    assert words in found[1]
    assert case in found[2]


def loses_a_block_at_three_rows(a, *rest):
    if len(a) == 3:
        a = torch.cat([a[:, :-128], torch.zeros_like(a[:, -128:])], dim=1)
    return cpu_ops.gptq_gemm(a, *rest)


def ignores_act_order(a, weight, zeros, scales, order, *rest):
    return cpu_ops.gptq_gemm(a, weight, zeros, scales, order[:0], *rest)


@pytest.mark.parametrize(
    ("gemm", "shuffle", "words", "case"),
    [
        (loses_a_block_at_three_rows, None, "are wrong", "4-bit, 3 x 1024"),
        (ignores_act_order, None, "are wrong", "4-bit act-order, 1 x 1024"),
        (None, lambda *_: None, "are wrong", "4-bit, 1 x 1024"),
        (lambda *a: cpu_ops.gptq_gemm(*a)[:1], None, "has shape [1, 32], not [2, 32]", "4-bit, 2 x 1024"),
    ],
)
def test_wrong_gptq_is_caught(define, monkeypatch, gemm, shuffle, words, case):
    monkeypatch.setattr(gptq, "OUTPUTS", 32)
    define("gptq_gemm", gemm)
    define("gptq_shuffle", shuffle)
    kind, message, label = fault_of("gptq_gemm")
    assert (kind, label) == ("wrong-result", case)
    assert words in message


def test_gptq_that_launches_nothing_returns_its_zeros(define):
    define("gptq_gemm", lambda a, weight, *_: a.new_zeros(len(a), weight.shape[1]))
    define("gptq_shuffle")
    assert fault_of("gptq_gemm")[0] == "kernel-stub"


def test_gptq_without_its_shuffle_fails(define):
    define("gptq_gemm")
    assert fault_of("gptq_gemm")[:2] == ("op-missing", "_C::gptq_shuffle is not registered")


def test_an_unknown_argument_leaves_the_op_unchecked(define):
    define("gelu_new", schema="gelu_new(Tensor! out, Tensor input, int mode) -> ()")
    assert fault_of("gelu_new")[:2] == (
        "op-unchecked",
        "selftest does not know the argument `mode` of _C::gelu_new",
    )


def softmax_that_overflows(weights, indices, _, scores):
    found = (scores.exp() / scores.exp().sum(dim=1, keepdim=True)).topk(weights.shape[1])
    weights.copy_(found.values), indices.copy_(found.indices)


def rotates_the_values_too(positions, query, key, *rest):
    right("rotary_embedding")(positions, query, key, *rest)
    key.as_strided((1,), (1,), key.shape[1]).zero_()


def uses_its_weight_as_scratch(input, residual, weight, epsilon):
    right("fused_add_rms_norm")(input, residual, weight, epsilon)
    weight.zero_()


def has_its_own_epsilon(input, residual, weight, epsilon):
    right("fused_add_rms_norm")(input, residual, weight, 1e-5)


def counts_positions_in_16_bits(positions, *rest):
    right("rotary_embedding")(positions % 65536, *rest)


@pytest.mark.parametrize(
    ("name", "function", "words"),
    [
        ("topk_softmax", softmax_that_overflows, "NaN"),
        ("rotary_embedding", rotates_the_values_too, "overwrote the memory between the rows of key"),
        ("rotary_embedding", counts_positions_in_16_bits, "are wrong"),
        ("fused_add_rms_norm", uses_its_weight_as_scratch, "overwrote its input weight"),
        ("fused_add_rms_norm", has_its_own_epsilon, "are wrong"),
    ],
)
def test_faults_that_mild_inputs_and_results_alone_do_not_show(define, name, function, words):
    define(name, function)
    assert words in fault_of(name)[1]
