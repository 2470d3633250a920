"""The fallbacks, called through torch's dispatcher and compared with scalar arithmetic."""

import inspect
import math

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from rocbuild.fallbacks.shipped import ops as shipped
from rocbuild.fallbacks.signatures import SIGNATURES, parse_arguments

pytestmark = pytest.mark.slow

ops = torch.ops.fallbacks_under_test
shipped.register({f"fallbacks_under_test::{n}": f"{n}({text}) -> ()" for n, text in SIGNATURES.items()})

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def silu(x):
    return x * sigmoid(x)


def gelu(x):
    return x * math.erfc(-x / math.sqrt(2)) / 2


def gelu_tanh(x):
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def clip(x, limit):
    return max(-limit, min(x, limit))


def swiglu(limit, alpha, beta):
    return lambda g, u: min(g, limit) * sigmoid(alpha * min(g, limit)) * (clip(u, limit) + beta)


def situ(beta, linear_beta):
    return lambda g, u: beta * math.tanh(g / beta) * sigmoid(g) * linear_beta * math.tanh(u / linear_beta)


def each(formula):
    return lambda row: [formula(x) for x in row]


def halves(formula):
    return lambda row: list(map(formula, row[: len(row) // 2], row[len(row) // 2 :]))


def interleaved(formula):
    return lambda row: list(map(formula, row[0::2], row[1::2]))


def by_row(reference, x):
    rows = [reference(row) for row in x.flatten(0, -2).tolist()]
    return torch.tensor(rows, dtype=torch.float64).unflatten(0, x.shape[:-1]).to(x.dtype)


def random(*shape, dtype=torch.float32):
    return (3 * torch.randn(*shape)).to(dtype)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


ACTIVATIONS = [
    ("silu_and_mul", (), halves(lambda g, u: silu(g) * u)),
    ("mul_and_silu", (), halves(lambda u, g: silu(g) * u)),
    ("gelu_and_mul", (), halves(lambda g, u: gelu(g) * u)),
    ("gelu_tanh_and_mul", (), halves(lambda g, u: gelu_tanh(g) * u)),
    ("fatrelu_and_mul", (1.5,), halves(lambda g, u: g * u if g > 1.5 else 0)),
    ("silu_and_mul_with_clamp", (2.0,), halves(swiglu(2.0, 1.0, 0.0))),
    ("silu_and_mul_with_clamp", (2.0, 1.5, 0.25), halves(swiglu(2.0, 1.5, 0.25))),
    ("swigluoai_and_mul", (), interleaved(swiglu(7.0, 1.702, 1.0))),
    ("swigluoai_and_mul", (1.25, 2.0), interleaved(swiglu(2.0, 1.25, 1.0))),
    ("situ_and_mul", (), halves(lambda g, u: math.tanh(g) * sigmoid(g) * u)),
    ("situ_and_mul", (4.0, 2.0), halves(situ(4.0, 2.0))),
    ("gelu_new", (), each(gelu_tanh)),
    ("gelu_fast", (), each(gelu_tanh)),
    ("gelu_quick", (), each(lambda x: x * sigmoid(1.702 * x))),
    ("relu_squared", (), each(lambda x: max(x, 0) ** 2)),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("name", "more", "reference"), ACTIVATIONS, ids=[row[0] for row in ACTIVATIONS])
def test_activations(name, more, reference, dtype):
    x = random(2, 3, 26, dtype=dtype)
    before, expected = x.clone(), by_row(reference, x)
    out = torch.full_like(expected, math.nan)
    getattr(ops, name)(out, x, *more)
    torch.testing.assert_close(out, expected)
    assert torch.equal(x, before)


MOE_ACTIVATIONS = {
    "silu": halves(lambda g, u: silu(g) * u),
    "gelu": halves(lambda g, u: gelu(g) * u),
    "gelu_tanh": halves(lambda g, u: gelu_tanh(g) * u),
    "situ": halves(situ(4.0, 3.0)),
    "silu_with_clamp": halves(swiglu(2.0, 1.5, 0.25)),
    "swigluoai_uninterleave": halves(swiglu(2.0, 1.5, 0.25)),
    "swigluoai": interleaved(swiglu(2.0, 1.5, 1.0)),
    "swiglustep": halves(lambda g, u: min(silu(g), 2.0) * clip(u, 2.0)),
    "silu_no_mul": each(silu),
    "gelu_no_mul": each(gelu),
    "gelu_tanh_no_mul": each(gelu_tanh),
    "relu2_no_mul": each(lambda x: max(x, 0) ** 2),
}


@pytest.mark.parametrize("activation", MOE_ACTIVATIONS)
@pytest.mark.parametrize(("shape", "counts"), [((3, 4, 10), [2, 0, 9]), ((4, 10), [3])])
def test_masked_activations_write_only_the_valid_tokens(activation, shape, counts):
    x = random(*shape)
    expected = by_row(MOE_ACTIVATIONS[activation], x)
    for expert, count in zip(expected.view(len(counts), 4, -1), counts, strict=True):
        expert[count:] = 99
    out = torch.full_like(expected, 99)
    ops.masked_moe_activation(out, x, torch.tensor(counts).int(), activation, 2.0, 1.5, 0.25, 4.0, 3.0)
    torch.testing.assert_close(out, expected)


def test_an_unknown_masked_activation_is_named():
    with pytest.raises(RuntimeError, match="no MoE activation named mish"):
        ops.masked_moe_activation(random(2, 2), random(2, 4), torch.tensor([2]), "mish")


def normalised(weight, epsilon=0.5):
    def reference(row):
        size = math.sqrt(math.fsum(x * x for x in row) / len(row) + epsilon)
        return [x / size * w for x, w in zip(row, weight, strict=True)]

    return reference


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("weighted", [True, False])
def test_norms(dtype, weighted):
    x, residual = random(3, 2, 40, dtype=dtype)[..., :17], random(3, 2, 17, dtype=dtype)
    weight = torch.nn.Parameter(random(17, dtype=dtype)) if weighted else None
    reference = normalised(weight.tolist() if weighted else [1] * 17)
    out = torch.empty_like(residual)
    ops.rms_norm(out, x, weight, 0.5)
    torch.testing.assert_close(out, by_row(reference, x))

    total = x + residual
    with torch.inference_mode():
        ops.fused_add_rms_norm(x, residual, weight, 0.5)
    assert torch.equal(residual, total)
    torch.testing.assert_close(x, by_row(reference, total))


def test_a_norm_takes_one_weight_for_each_leading_index():
    x, weights, out = random(3, 3, 8), random(3, 8), random(3, 3, 8)
    ops.rms_norm(out, x, weights, 0.5)
    for index in range(3):
        torch.testing.assert_close(out[index], by_row(normalised(weights[index].tolist()), x[index]))


def test_float16_squares_do_not_overflow():
    x = torch.full((1, 8), 60000, dtype=torch.float16)
    out = torch.empty_like(x)
    ops.rms_norm(out, x, None, 1e-6)
    assert out.tolist() == [[1.0] * 8]


HEAD = 12


def rotated(x, positions, cache, is_neox, offset=0, sign=1):
    tokens = x.reshape(positions.numel(), -1, HEAD).tolist()
    half = cache.shape[1] // 2
    for heads, position in zip(tokens, positions.flatten().tolist(), strict=True):
        for head in heads:
            for pair in range(half):
                i, j = (pair, pair + half) if is_neox else (2 * pair, 2 * pair + 1)
                turn = complex(cache[position, pair], sign * cache[position, half + pair])
                value = complex(head[offset + i], head[offset + j]) * turn
                head[offset + i], head[offset + j] = value.real, value.imag
    return torch.tensor(tokens, dtype=torch.float64).reshape(x.shape).to(x.dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("tokens", [(5,), (2, 3)])
@pytest.mark.parametrize("split_heads", [True, False])
@pytest.mark.parametrize(("rot_dim", "offset", "inverse"), [(HEAD, 0, False), (4, 0, False), (4, 6, True)])
def test_rotary_embedding_on_views_of_a_fused_projection(
    dtype, is_neox, tokens, split_heads, rot_dim, offset, inverse
):
    positions, cache = torch.randint(16, tokens), random(16, rot_dim)
    parts = random(*tokens, 5 * HEAD, dtype=dtype).split([3 * HEAD, HEAD, HEAD], dim=-1)
    query, key, value = (part.unflatten(-1, (-1, HEAD)) if split_heads else part for part in parts)
    expected = [rotated(x, positions, cache, is_neox, offset, -1 if inverse else 1) for x in (query, key)]
    expected.append(value.clone())
    ops.rotary_embedding(positions, query, key, HEAD, cache, is_neox, offset, inverse)
    torch.testing.assert_close([query, key, value], expected)


def test_batched_rotary_embedding_adds_the_offsets():
    positions, offsets, cache = torch.randint(8, (2, 2)), torch.tensor([0, 8, 8, 0]), random(16, 8)
    query, key = random(2, 2, 2 * HEAD), random(2, 2, HEAD)
    expected = [rotated(x, positions.flatten() + offsets, cache, True) for x in (query, key)]
    ops.batched_rotary_embedding(positions, query, key, HEAD, cache, True, 8, offsets)
    torch.testing.assert_close([query, key], expected)


@pytest.mark.parametrize("with_key", [True, False])
def test_rotary_embedding_out_leaves_its_inputs(with_key):
    positions, cache, inputs = torch.randint(16, (4,)), random(16, 8), random(2, 4, 2 * HEAD)
    before, outputs = inputs.clone(), torch.zeros_like(inputs)
    key, key_out = (inputs[1], outputs[1]) if with_key else (None, None)
    ops.rotary_embedding_out(positions, inputs[0], key, outputs[0], key_out, HEAD, cache, False)
    for index in range(1 + with_key):
        torch.testing.assert_close(outputs[index], rotated(inputs[index], positions, cache, False))
    assert torch.equal(inputs, before)


def sample_call(name, tokens=3):
    """Arguments that suit the op, chosen by the names in its signature."""
    positions = torch.randint(8, (tokens,))
    wide = "_and_" in name or name.startswith("masked")
    values = {
        "input": random(tokens, 2 * HEAD if wide else HEAD),
        "weight": random(HEAD),
        "positions": positions,
        "cos_sin_cache": random(16, 8),
        "cos_sin_cache_offsets": positions.clone(),
        "valid_token_counts": torch.tensor([2]),
        "head_size": HEAD,
        "rot_dim": 8,
    }
    by_type = {"float": 0.5, "bool": True, "int": 0, "str": "silu"}
    arguments = parse_arguments(SIGNATURES[name])
    return tuple(values.get(a.name, by_type.get(a.type, random(tokens, HEAD))) for a in arguments)


@pytest.mark.parametrize("name", SIGNATURES)
def test_opcheck(name):
    results = torch.library.opcheck(getattr(ops, name).default, sample_call(name))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", SIGNATURES)
def test_an_empty_batch_is_accepted(name):
    assert getattr(ops, name)(*sample_call(name, tokens=0)) is None


@pytest.mark.parametrize("name", SIGNATURES)
def test_no_fallback_reads_a_value_back_from_the_device(name):
    """Fake tensors hold no values, so reading one raises, as it does during graph capture."""
    arguments = sample_call(name)
    with FakeTensorMode() as mode:
        fakes = [mode.from_tensor(a) if isinstance(a, torch.Tensor) else a for a in arguments]
        assert shipped.IMPLEMENTATIONS[name](*fakes) is None


def test_the_signatures_describe_the_functions():
    assert shipped.IMPLEMENTATIONS.keys() == SIGNATURES.keys()
    for name, function in shipped.IMPLEMENTATIONS.items():
        parameters = inspect.signature(function).parameters.values()
        schema = getattr(ops, name).default._schema
        defaults = [a.default_value if a.has_default_value() else inspect._empty for a in schema.arguments]
        assert [p.name for p in parameters] == [a.name for a in schema.arguments]
        assert [p.default for p in parameters] == defaults


def test_the_releases_own_names_and_defaults_hold():
    schema = "swigluoai_and_mul(Tensor! result, Tensor input, float alpha=1.25, float limit=2.0) -> ()"
    shipped.register({"other_defaults::swigluoai_and_mul": schema})
    x, out = random(2, 20), random(2, 10)
    torch.ops.other_defaults.swigluoai_and_mul(input=x, result=out)
    torch.testing.assert_close(out, by_row(interleaved(swiglu(2.0, 1.25, 1.0)), x))


def test_a_kernel_is_never_displaced_and_a_bare_definition_is_completed():
    schemas = {
        f"half_bound::{n}": f"{n}(Tensor! out, Tensor input) -> ()" for n in ("gelu_new", "relu_squared")
    }
    library = torch.library.Library("half_bound", "DEF")
    for schema in schemas.values():
        library.define(schema)
    library.impl("gelu_new", lambda out, input: None, "CUDA")
    shipped.register(schemas)
    assert shipped.REGISTERED.keys() & schemas.keys() == {"half_bound::relu_squared"}
    out = torch.zeros(1)
    torch.ops.half_bound.relu_squared(out, torch.tensor([3.0]))
    assert out.item() == 9
