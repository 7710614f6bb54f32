"""Kernels as PyTorch operators."""

import re
from pathlib import Path

import pytest
import torch

import kiln

SOURCE = """
@kernel
def scale(x: T[M, N], weight: T[N], y: Out[T[M, N]], peak: Out[f32[M]], T: dtype, alpha: f32 = 3.0,
          square: const = False, B: const = next_pow2(N)):
    for m in grid(M):
        n = span(0, B, N)
        values = alpha * weight[n] * (x[m, n] ** 2 if square else x[m, n])
        y[m, n], peak[m] = values, max(where(n.valid, f32(values), -inf))

@kernel
def scale_backward(x: T[M, N], weight: T[N], dy: T[M, N], dx: Out[T[M, N]], T: dtype, alpha: f32,
                   square: const = False):
    for m, n in grid(M, tiles(N, 32)):
        dx[m, n] = alpha * weight[n] * dy[m, n] * (2 * x[m, n] if square else 1)

@kernel
def shapes(starts: i32[B + 1], pairs: u8[2 * K], a: Out[T[B, cdiv(K, STEP)]],
           b: Out[i64[minimum(B, K) + 1, count, next_pow2(B), X if K > B else 1]], count: i32 = 3,
           extra: f32[E] = None, STEP: const = 4, T: dtype = f16):
    pass

@kernel
def add_to(total: InOut[f32[N]], step: f32[N] = None, action: const = "add"):
    for n in grid(tiles(N, 32)):
        amount = 1.0 if step is None else step[n]
        total[n] = total[n] + (amount if action == "add" else -amount)

@kernel
def count(y: Out[i32[N]]):
    for n in grid(tiles(N, 32)):
        y[n] = n
"""

ON_CPU_AND_GPU = pytest.mark.parametrize(
    ("where", "backend"),
    [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=pytest.mark.gpu)],
)


@pytest.fixture(scope="module")
def ops():
    return kiln.compile(SOURCE)


def raises(text):
    return pytest.raises(kiln.Error, match=re.escape(text))


@ON_CPU_AND_GPU
def test_compiles_whole_with_gradients_for_any_number_of_rows(ops, where, backend):
    scale = kiln.custom_op(ops.scale, backward=ops.scale_backward)
    weight = torch.randn(5, device=where)

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def loss(x):
        return scale(x.sin(), weight, square=True)[0].sum()

    for rows, stance in (3, "default"), (7, "fail_on_recompile"):
        x = torch.randn(rows, 5, device=where, requires_grad=True)
        with torch.compiler.set_stance(stance):
            ours = loss(x)
        theirs = (3 * weight * x.sin() ** 2).sum()
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


def test_gradients_in_eager_mode(ops):
    scale = kiln.custom_op(ops.scale, backward=ops.scale_backward, alpha=0.5)
    x, weight = torch.randn(2, 5, requires_grad=True), torch.randn(5)
    y, peak = scale(x, weight)
    assert not peak.requires_grad
    y.sum().backward()
    torch.testing.assert_close(x.grad, 0.5 * weight.expand(2, 5))
    with raises("'weight' needs a gradient, but there is no dweight"):
        scale(x, weight.requires_grad_())[0].sum().backward()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        kiln.custom_op(ops.scale)(x, weight)[0].sum().backward()


def test_attention_trains_through_its_backward_kernel():
    ops = kiln.load(
        Path(__file__).parents[2] / "examples/flash_attention/grouped.tile", device="interp"
    )
    attention = kiln.custom_op(ops.attention_forward, backward=ops.attention_backward)
    inputs = [torch.randn(1, heads, 9, 16, requires_grad=True) for heads in (2, 1, 1)]
    ours = attention(*inputs, causal=True)[0]
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *inputs, is_causal=True, enable_gqa=True
    )
    slope = torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, slope), torch.autograd.grad(theirs, inputs, slope)
    )


@pytest.mark.parametrize(
    ("pairs", "keywords"),
    [(4, {}), (22, {"count": 0, "STEP": 3, "T": torch.int8, "extra": torch.zeros(2)})],
)
def test_traced_shapes_are_the_real_ones(ops, pairs, keywords):
    arguments = torch.zeros(6, dtype=torch.int32), torch.zeros(pairs, dtype=torch.uint8)
    op = kiln.custom_op(ops.shapes)
    checks = "test_schema", "test_faketensor"
    results = torch.library.opcheck(op, arguments, keywords | {"X": 7}, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


@ON_CPU_AND_GPU
def test_writes_in_place(ops, where, backend):
    add_to = kiln.custom_op(ops.add_to)

    @torch.compile(fullgraph=True, backend=backend)
    def update(total):
        add_to(total)
        add_to(total, 3 * total, action="subtract")

    total = torch.ones(5, device=where)
    update(total)
    assert total.tolist() == [-4] * 5
    before = total._version
    add_to(total)
    assert total._version > before


def test_operators_of_one_kernel_name_stay_apart(ops):
    double, triple = (kiln.custom_op(ops.scale, alpha=alpha) for alpha in (2, 3))
    kiln.custom_op(ops.scale, "kiln_test::quadruple", alpha=4)
    x, weight = torch.ones(1, 1), torch.ones(1)
    results = [op(x, weight)[0].item() for op in (double, triple, torch.ops.kiln_test.quadruple)]
    assert results == [2, 3, 4]
    with raises("there is already an operator named kiln_test::quadruple"):
        kiln.custom_op(ops.scale, "kiln_test::quadruple")


def test_wrong_registrations(ops):
    with raises("expected a kernel"):
        kiln.custom_op(print)
    with raises("like 'library::name'"):
        kiln.custom_op(ops.scale, "scale")
    with raises("no constant, scalar or size named 'beta'"):
        kiln.custom_op(ops.scale, beta=1)
    with raises("needs a tensor argument"):
        kiln.custom_op(ops.count)
    with raises("it writes its argument 'total'"):
        kiln.custom_op(ops.add_to, backward=ops.scale_backward)
    with raises("'starts' is the gradient of no tensor of scale; expected one of dy, dpeak"):
        kiln.custom_op(ops.scale, backward=ops.shapes)


@pytest.mark.gpu
def test_replays_in_cuda_graphs(ops):
    scale = kiln.custom_op(ops.scale)
    x, weight = torch.zeros(3, 5, device="cuda"), torch.ones(5, device="cuda")

    def twice(x):
        return scale(scale(x, weight)[0] + 1, weight)[0]

    twice(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = twice(x)
    compiled = torch.compile(twice, fullgraph=True, mode="reduce-overhead")
    for value in range(4):
        x.fill_(value)
        graph.replay()
        assert y.unique().tolist() == compiled(x).unique().tolist() == [9 * value + 3]
