"""The library and the examples against float64, where a step could overflow, vanish or be 0/0."""

import pytest
import torch
from torch.nn.functional import layer_norm, logsigmoid, rms_norm

from common import linear
from common.attention import CAUSAL, GRADIENT_TOLERANCE, TOLERANCE, Formula

GATES = {
    "silu": torch.sigmoid,
    "gelu": lambda x: torch.special.erfc(-x * 0.5**0.5) / 2,
    "gelu_tanh": lambda x: torch.sigmoid((8 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)),
}


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        (torch.float16, 2**-10, 2**-10),
        (torch.bfloat16, 2**-7, 2**-7),
        (torch.float32, 2e-6, 5e-5),
        (torch.float64, 1e-14, 1e-12),
    ],
    ids=["f16", "bf16", "f32", "f64"],
)
def test_activations(device, name, dtype, near, far):
    kernel = device.compile(f"""
from activations import {name}
@kernel
def k(x: T[N], y: Out[T[N]], T: dtype):
    for n in grid(tiles(N, 128)):
        result = {name}(x[n])
        assert result.dtype == T
        y[n] = result
""").k
    info = torch.finfo(dtype)
    sizes = [torch.arange(0, 16, 1 / 61), torch.arange(16, 110), 3.0 ** torch.arange(-80, 80)]
    sizes.append(torch.tensor([info.max, torch.inf, torch.nan], dtype=torch.float64))
    x = torch.cat([sign * part.to(dtype) for part in sizes for sign in (1, -1)])
    exact = torch.where(x == -torch.inf, 0, x * GATES[name](x.double()))
    found = kernel(x.to(device.torch)).cpu().double()
    for part, tolerance in (x >= -2, near), (~(x >= -2), far):
        floor = max(info.smallest_normal * tolerance, 1e-300)
        torch.testing.assert_close(
            found[part], exact[part], rtol=tolerance, atol=floor, equal_nan=True
        )


@pytest.mark.parametrize("kind", ["f32", "const"])
def test_softmax_with_a_scale_of_any_sign(device, normal, assert_near, kind):
    kernel = device.compile(f"""
from online_softmax import absorb, begin, finish, gradients, row_terms
@kernel
def k(q: f32[4, 8], keys: f32[N, 8], v: f32[N, 8], do: f32[4, 8],
      o: Out[f32[4, 8]], dk: Out[f32[N, 8]], dv: Out[f32[N, 8]], scale: {kind}):
    for _ in grid(1):
        state = begin(4, 8)
        for n in tiles(N, 8):
            s = where(n.valid, dot(q[...], keys[n, :].T), -inf)
            state = absorb(state, s, v[n, :], scale)
        output, lse = finish(state)
        o[...], terms = output, row_terms(output, do[...], lse)
        for n in tiles(N, 8):
            sums = zeros(f32, 8, 8), zeros(f32, 8, 8)
            sums, _ = gradients(sums, keys[n, :], v[n, :], q[...], do[...], *terms,
                                n.valid[:, None], scale)
            dk[n, :], dv[n, :] = sums[0] * scale, sums[1]
""").k
    inputs = [normal(rows, 8, dtype=torch.float32) for rows in (4, 11, 11, 4)]
    for scale in (0.0, -0.5, -8.0, 0.25):
        q, k, v, do = (x.double().requires_grad_() for x in inputs)
        o = (scale * q @ k.T).softmax(1) @ v
        exact = o.detach(), *torch.autograd.grad(o, (k, v), do)
        assert_near(kernel(*inputs, scale=scale), exact, 1e-3)


@pytest.mark.parametrize("kind", ["f32", "const"])
@pytest.mark.parametrize(("rows", "dtype"), [(4, "f32"), (64, "f32"), (64, "bf16")])
def test_softmax_of_scores_near_the_greatest_float(device, normal, assert_near, kind, rows, dtype):
    kernel = device.compile(f"""
from online_softmax import absorb, begin, finish
@kernel
def k(s: f32[{rows}, N], v: {dtype}[N, 16], o: Out[{dtype}[{rows}, 16]], lse: Out[f32[{rows}]],
      scale: {kind}):
    for _ in grid(1):
        state = begin({rows}, 16)
        for n in tiles(N, 32):
            state = absorb(state, load(s[:, n], fill=-inf), v[n, :], scale)
        o[...], lse[...] = finish(state)
""").k
    v = normal(96, 16, dtype=torch.float32 if dtype == "f32" else torch.bfloat16)
    for scale in (1.0, 1.1, 3.0):
        s = (0.9 + torch.rand(rows, 96, device=device.torch) / 10) * (3.3e38 / scale)
        s[1::2] *= -1
        s[1::4, 32:64] = -torch.inf
        s[2::4, 64:] *= -1
        o, lse = kernel(s, v, scale=scale)
        assert_near(o, v[s.argmax(1)], 1e-2)
        assert_near(lse.double() / 1e38, s.amax(1).double() * scale / 1e38, 1e-6)


@pytest.mark.parametrize("level", [-1e4, -120, -88, 0, 200])
def test_router_weights(example, normal, assert_near, level):
    logits = normal(3, 256, dtype=torch.float32) + level
    weights, experts = example("topk/few").route(logits, normal(256, dtype=torch.float32))
    assert_near(weights, logsigmoid(logits.double().gather(1, experts.long())).softmax(1), 1e-6)


@pytest.mark.parametrize("n", [777, 16392])
@pytest.mark.parametrize("eps", [0.0, 1e-5])
def test_norms(example, normal, assert_near, n, eps):
    ops = example("norm/norm")
    x, weight, bias = (normal(*shape, dtype=torch.float32) for shape in ([6, n], [n], [n]))
    x[0], x[1], x[2], x[3] = x[0] * 1e20, x[1].sign() * 3e38, x[2] * 1e-25, x[3] * 1e-40
    x[4] = 3e38
    x[4, ::50] = -3e38
    exact = rms_norm(x.double(), [n], weight.double(), eps)
    assert_near(list(ops.rms_norm(x, weight, eps=eps)), list(exact), 1e-5)
    assert_near(list(ops.add_rms_norm(x, 0 * x, weight, eps=eps)[0]), list(exact), 1e-5)
    exact = layer_norm(x.double(), [n], weight.double(), bias.double(), eps)
    assert_near(list(ops.layer_norm(x, weight, bias, eps=eps)), list(exact), 1e-5)


@pytest.mark.parametrize("n", [777, 16392])
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_norm_gradients(example, normal, assert_near, name, n):
    x, weight, dy = (normal(*shape, dtype=torch.float32) for shape in ([6, n], [n], [6, n]))
    x[0], x[1], x[2], x[3] = x[0] * 1e20, x[1] * 1e-25, x[2] + 30, x[3] + 1.5
    leaves = [t.double().requires_grad_() for t in (x, weight, weight)][: 2 + (name != "rms_norm")]
    y = getattr(torch.nn.functional, name)(leaves[0], [n], *leaves[1:], eps=0.0)
    dx, *others = torch.autograd.grad(y, leaves, dy.double())
    kernel = getattr(example("norm_backward/norm_backward"), f"{name}_backward")
    found = kernel(x, weight, dy, eps=0.0)
    assert_near([*found[0], *found[1:]], [*dx, *others], 1e-5)


@pytest.mark.parametrize("n", [777, 16392])
def test_layer_norm_of_constant_rows(example, normal, device, n):
    x = torch.tensor([[0], [1234567.9], [-3e38]], device=device.torch).repeat(1, n)
    weight, bias = normal(2, n, dtype=torch.float32)
    assert torch.equal(example("norm/norm").layer_norm(x, weight, bias), bias.expand(3, n))


@pytest.fixture
def halves(normal):
    """f16 tensors of one shape, with the given standard deviations."""
    return lambda shape, *sizes: [(normal(*shape).float() * size).half() for size in sizes]


@pytest.mark.parametrize("sizes", [(1e-3, 300, 300), (300, 300, 1e-3), (3e3, 1e-4, 1e-4)], ids=str)
def test_linear_attention_in_f16(example, halves, assert_near, sizes):
    ops, inputs = example("linear_attention/linear"), halves((1, 150, 1, 64), *sizes)
    assert_near(ops.linear_forward(*inputs), linear.forward(*inputs), linear.TOLERANCE)
    assert_near(ops.retention(*inputs), linear.retention(*inputs), linear.TOLERANCE)


def test_linear_gradients_in_f16(example, halves, assert_near):
    # Every product of two of these is far smaller or larger than that of three.
    inputs = halves((1, 150, 1, 64), 1e-3, 1e-3, 300, 300)
    found = example("linear_attention/linear").linear_backward(*inputs)
    assert_near(found, linear.backward(*inputs), linear.TOLERANCE)


def test_mamba_in_f16(example, halves, device, assert_near):
    ops = example("linear_attention/mamba")
    large, small = halves((1, 64, 1, 64), 1e4, 1e-4)
    dt = torch.full((1, 1, 1, 64), 30.0, device=device.torch)
    a = -dt.cumsum(3) / 1000
    inputs = large, small, dt, a
    assert_near(ops.chunk_state(*inputs), linear.chunk_state(*inputs), linear.TOLERANCE)
    cb, states = halves((1, 1, 1, 64, 64), 1e4, 1)
    inputs = small, small, cb, dt, a, states, dt[0, 0, 0, :1]
    assert_near(ops.chunk_scan(*inputs), linear.chunk_scan(*inputs), linear.TOLERANCE)


@pytest.mark.parametrize("drop", [-1.2345e10, -3e38])
def test_mamba_forgets_at_a_huge_decay(example, normal, device, assert_near, drop):
    (x, c), (cb, states) = normal(2, 1, 64, 1, 64), normal(2, 1, 1, 1, 64, 64)
    dt = torch.ones(1, 1, 1, 64, device=device.torch)
    a = torch.where(dt.cumsum(3) > 20, drop, 0)
    inputs = x, c, cb, dt, a, states, dt[0, 0, 0, :1]
    y = example("linear_attention/mamba").chunk_scan(*inputs)
    assert_near(y, linear.chunk_scan(*inputs), linear.TOLERANCE)


def test_attention_gradients_in_f16(example, halves, assert_near):
    ops = example("flash_attention/grouped")
    *inputs, do = halves((1, 1, 70, 64), 1e-2, 1e-2, 300, 300)
    o, lse = ops.attention_forward(*inputs, causal=True)
    found = ops.attention_backward(*inputs, o, lse, do, causal=True)
    assert_near(found, CAUSAL.backward(do, *inputs), GRADIENT_TOLERANCE)


def test_sparse_attention_gradients_in_f16(example, halves, device, assert_near):
    ops = example("deepseek_nsa/nsa")
    *inputs, do = halves((1, 30, 1, 64), 1e-2, 1e-2, 300, 300)
    picks = torch.zeros(1, 30, 1, 1, dtype=torch.int32, device=device.torch)
    found = ops.nsa_backward(*inputs, picks, *ops.nsa_forward(*inputs, picks), do)
    exact = CAUSAL.backward(*(x.transpose(1, 2) for x in (do, *inputs)))
    assert_near([x.transpose(1, 2) for x in found], exact, GRADIENT_TOLERANCE)


def test_latent_attention_gradients_in_f16(example, halves, device, assert_near):
    ops = example("deepseek_v32/sparse_mla")
    (q,), (kv,), (do,) = halves((1, 2, 128), 1e-3), halves((4, 128), 1e-3), halves((1, 2, 64), 1e-4)
    # dS is below the least f16, but its products with the rest of the keys are not.
    kv[:, 64:] = halves((4, 64), 1e4)[0]
    q[..., 64:] = 0
    indices = torch.arange(4, dtype=torch.int32, device=device.torch)[None]
    o, lse = ops.sparse_mla_forward(q, kv, indices, D=64)
    x, y = q.double().requires_grad_(), kv.double().requires_grad_()
    exact = torch.autograd.grad((x @ y.T / 128**0.5).softmax(2) @ y[:, :64], (x, y), do.double())
    assert_near(ops.sparse_mla_backward(q, kv, indices, o, lse, do), exact, GRADIENT_TOLERANCE)


@pytest.mark.parametrize("cap", [1e-44, 3e38])
def test_extreme_caps(example, normal, assert_near, cap):
    inputs = normal(3, 1, 1, 20, 64)
    inputs[0, :, :, 3] = 0
    o = example("flash_attention/variants").attention_softcap(*inputs, cap=cap)
    formula = Formula(CAUSAL.sees, lambda x, h, i, j: cap * torch.tanh(x / cap))
    assert_near(o, formula.forward(*inputs)[0], TOLERANCE)


def test_steepest_slope_leaves_only_the_nearest_key(example, normal, device, assert_near):
    q, k, v = normal(3, 1, 1, 20, 64)
    slopes = torch.tensor([3e38], device=device.torch)
    assert_near(example("flash_attention/variants").attention_alibi(q, k, v, slopes), v, TOLERANCE)


def towering(device, size, rows, keys):
    """Queries and keys of this size, for which key 5 has by far the greatest score, and values."""
    q, k, v = (
        torch.ones(1, 1, rows, 64),
        torch.rand(1, 1, keys, 64) / 2,
        torch.randn(1, 1, keys, 64),
    )
    k[:, :, 5] = 1
    q *= 1 + torch.rand(rows, 1)
    return [x.to(device.torch, torch.bfloat16) for x in (q * size, k * size, v)]


@pytest.mark.parametrize("size", [30, 700, 3e3, 1e5, 1e10, 1e17])
def test_attention_with_huge_scores(example, device, assert_near, size):
    ops = example("flash_attention/grouped")
    q, k, v = towering(device, size, 70, 200)
    o, lse = ops.attention_forward(q, k, v)
    assert_near(o, v[:, :, 5:6].expand_as(o), TOLERANCE)
    do = torch.randn_like(o)
    dq, dk, dv = ops.attention_backward(q, k, v, o, lse, do)
    exact = torch.zeros_like(dv, dtype=torch.float64)
    exact[:, :, 5] = do.double().sum(2)
    assert_near(dv, exact, GRADIENT_TOLERANCE)
    assert dq.isfinite().all()
    assert dk.isfinite().all()


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize("size", [30, 700, 3e3, 1e5, 1e10, 1e17])
def test_decoding_with_huge_scores(example, device, assert_near, size, splits):
    q, k, v = towering(device, size, 8, 200)
    lengths = torch.tensor([190], dtype=torch.int32, device=device.torch)
    decode = example("flash_decoding/decode").decode
    o = decode(q[0], k.transpose(1, 2), v.transpose(1, 2), lengths, splits=splits)
    assert_near(o, v[0, :, 5:6].expand_as(o), TOLERANCE)
