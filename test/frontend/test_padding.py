"""Positions past a span's stop are absent. test/fuzz/test_padding.py has the plain formulas."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

KILN = Path(__file__).parents[2] / "build/bin/kiln"
N, M = 5, 3
X = np.array([-3, -1, -4, -1.5, -5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3], "f4")
# What `x[n]` and `x[m]` have, and a whole tile whose elements past those are not finite.
V, U = X[:N], X[8 : 8 + M]
W = np.array([1, 2, 3, 4, 5, np.inf, np.nan, -np.inf], "f4")


def source(body):
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    return f"""
from four_bit import read_int4

def either(x, a, b, first):
    if first:
        return x[span(a.start, 8, a.stop - 1)] + 1, 1
    return x[b] + 1, 2

@kernel
def k(x: f32[16], w: f32[8], q: u8[1, 4], y: InOut[f32[8]], N: i64, M: i64):
    for _ in grid(1):
        n, m = span(0, 8, N), span(8, 8, 8 + M)
{lines}"""


def run(device, body):
    arrays = X, W, np.full((1, 4), 0xEF, "u1"), np.full(8, 100, "f4")
    tensors = [torch.tensor(array, device=device.torch) for array in arrays]
    device.compile(source(body)).k(*tensors, N, M)
    return tensors[-1].cpu().numpy()


SCALARS = {
    # What gives an absent position a value, and what does not
    "sum(load(x[n], fill=1))": V.sum() + 3,
    "sum(load(x[n], fill=1) + x[n])": 2 * V.sum(),
    "sum(load(x[2 * n], fill=1))": X[:10:2].sum() + 3,
    "sum(where(n.valid, x[n], 1))": V.sum() + 3,
    "sum(where(~n.valid, 1, x[n]))": V.sum() + 3,
    "sum(where(n.valid, 1, x[n] + 2))": N,
    "sum(where(n < N, x[n], 1))": V.sum() + 3,
    "sum(where(n.stop <= n, 1, x[n]))": V.sum() + 3,
    "sum(where(arange(8) < N, x[n], 1))": V.sum() + 3,
    "sum(where(n.valid & (x[n] < -2), x[n], 1))": -12 + 5,
    "sum(where(n < 2, x[n], 1))": -4 + 3,
    "sum(where(m.valid, x[m], x[n] + 1))": U.sum() + (V[M:] + 1).sum(),
    "sum(~n.valid) + 10 * sum(n >= N)": 33,
    "sum(x[span(-2, 8, N)] + 1)": V.sum() + 7,
    "max(x[span(-2, 8, N)])": 0,
    "sum(x[span(12, 8)] + 1)": X[12:].sum() + 8,
    "sum(x[n] + w[:])": (V + W[:N]).sum(),
    "sum(x[n] * w[:])": (V * W[:N]).sum(),
    "sum(x[n] * w[5])": -np.inf,
    "sum(x[zip(n)] + 1) + max(n) + min(-n)": V.sum() + N,
    # Shapes
    "min(max(reshape(-x[n], 4, 2), axis=1))": 3,
    "sum(max(reshape(x[n], 2, 4), axis=0))": -3 - 1 - 4 - 1.5,
    "sum((x[n][1:] - x[n][:-1]) ** 2)": (np.diff(V) ** 2).sum(),
    "sum(take(x[n] + 1, arange(2, 10)))": (V[2:] + 1).sum(),
    "max(concat((x[n], x[n] - 1)))": -1,
    "cumsum(x[n] + 1)[-1]": V.sum() + N,
    "argmax(minimum(x[n], -inf)[::-1])": 3,
    "sort(minimum(x[n], -inf)[::-1], descending=True)[1][0]": 3,
    "sum(topk(x[n], 7)[0]) + sum(topk(x[n], 7)[1])": V.sum() + 10,
    "max(x[span(0, 8, N - 9)])": -np.inf,
    "argmax(x[span(0, 8, N - 9)]) + sum(x[span(0, 8, N - 9)] + 1)": 0,
    "sum(sum(take(x[n][:, None], full(i64, 7, 2, 8), axis=0), axis=0) + 1)": 8,
    "max(read_int4(q, span(0, 1), n, f32))": -1,
    "sum(read_int4(q, span(0, 1), n, f32) - 1)": -7 - N,
    # Dots
    "dot(read_int4(q, span(0, 1), n, f32)[0], x[:8])": V @ [-1, -2, -1, -2, -1],
    "sum(dot(read_int4(q, span(0, 1), n, f32), x[n]))": V @ [-1, -2, -1, -2, -1],
    "sum(dot(read_int4(q, span(0, 1), n, f32), read_int4(q, span(0, 1), n, f32).T))": 11,
    "dot(1 / x[n], x[n])": N,
    "dot(x[n], w[:]) + dot(w[:], x[n])": 2 * V @ W[:N],
    "dot(x[n] + 1, x[m] + 1)": (V[:M] + 1) @ (U + 1),
    "max(dot(stack((x[n], x[n]))[:, :, None], full(f32, 1, 2, 1, 3)))": -1,
    # Different spans
    "sum(x[n] + x[m])": V.sum() + U.sum(),
    "sum(x[m] ** 0 - exp(x[n]))": M - np.exp(V).sum(),
    "sum(w[:] * 0 == 0) + sum(x[:8] + x[m] + x[n])": N + X[:8].sum() + U.sum() + V.sum(),
    "max(maximum(x[n], -x[m]))": -1,
    "sum((x[n] + 1) * (x[m] + 1))": (V[:M] + 1) @ (U + 1),
    "sum(x[n][:4] + x[n][4:])": V.sum(),
    "sum(where(N > M, x[n], x[m]) + 1)": V.sum() + N,
    # Branches
    "sum((x[n] if N > M else x[m]) + 1)": V.sum() + N,
    "sum((x[n] if N < M else x[:8]) + 1)": X[:8].sum() + 8,
    "sum(either(x, n, m, N > M)[0])": V[:-1].sum() + N - 1,
    "sum(either(x, n, m, N < M)[0])": U.sum() + M,
}


@pytest.mark.parametrize("expression", SCALARS)
def test_expression(device, expression):
    np.testing.assert_allclose(run(device, f"y[0] = {expression}")[0], SCALARS[expression], 1e-5)


LOOPS = {
    "an earlier tile": (
        "t, r = zeros(f32, 8), f32(0)\nfor k in reversed(tiles(13, 8)):\n"
        "    r += sum(t + 1)\n    t = x[k]\ny[0] = r",
        8 + X[8:13].sum() + 5,
    ),
    "a chain of variables": (
        "a = b = c = zeros(f32, 8)\nfor i in range(N):\n    a, b, c = b, c, x[n]\ny[0] = max(a)",
        -1,
    ),
    "a whole tile and then a ragged one": (
        "t, r = x[:8], f32(0)\nfor i in range(M):\n    r += sum(t + 1)\n    t = x[n]\ny[0] = r",
        X[:8].sum() + 8 + 2 * (V.sum() + N),
    ),
    "the same span in each iteration": (
        "t = zeros(f32, 8)\nfor i in range(M):\n    t += x[n + i * 0]\ny[0] = max(t)",
        -3,
    ),
    "a span that slides with its stop": (
        "t = zeros(f32, 8)\nfor i in range(M):\n    t -= abs(x[n + i])\ny[0] = max(t)",
        -6.5,
    ),
    "a total that the loop reads": (
        "t = zeros(f32, 8)\nfor k in tiles(8 + M, 8):\n    t += x[k] + 1\n    y[0] = sum(t)",
        X[:11].sum() + 11,
    ),
    "a term that is partly whole": (
        "t = zeros(f32, 8)\nfor k in tiles(8 + M, 8):\n    t += x[k] + arange(8)\ny[0] = sum(t)",
        X[:11].sum() + 28 + 3,
    ),
    "a ragged first value": (
        "t = x[n]\nfor k in tiles(8, 8 + M, 8):\n    t = maximum(t, -x[k])\ny[0] = max(t)",
        -1,
    ),
    "a tail after the loop": (
        "t = zeros(f32, 8)\nfor i in range(N - 4):\n    t += x[span(8 * i, 8)]\n"
        "y[0] = sum(t + x[m])",
        X[:11].sum(),
    ),
    "a while loop": (
        "t, i = zeros(f32, 8), 0\nwhile i < 8 + M:\n    t += exp(x[span(i, 8, 8 + M)])\n"
        "    i += 8\ny[0] = sum(t)",
        np.exp(X[:11]).sum(),
    ),
    "nested loops": (
        "t = zeros(f32, 8)\nfor i in range(M):\n    for k in tiles(8 + M, 8):\n"
        "        t += (x[k] - 1) ** 2\ny[0] = sum(t)",
        M * ((X[:11] - 1) ** 2).sum(),
    ),
    "a softmax in each lane": (
        "state = full(f32, -inf, 8), zeros(f32, 8)\nfor k in tiles(8 + M, 8):\n"
        "    top = maximum(state[0], x[k])\n"
        "    state = top, state[1] * exp(state[0] - top) + exp(x[k] - top)\n"
        "y[0] = sum(state[1] * exp(state[0]))",
        np.exp(X[:11]).sum(),
    ),
    "a total that is rescaled": (
        "t, top = zeros(f32, 8), -inf\nfor k in tiles(8 + N, 8):\n"
        "    new = maximum(top, max(x[k] + k))\n"
        "    t, top = t * exp(top - new) + exp(x[k] + k - new), new\ny[0] = log(sum(t)) + top",
        np.log(np.exp(X[:13] + np.arange(13)).sum()),
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loop(device, name):
    body, expected = LOOPS[name]
    np.testing.assert_allclose(run(device, body)[0], expected, 1e-5)


WRITES = {
    "y[:] = x[n]": [*V, 0, 0, 0],
    "y[:] = x[n] + 1": [*(V + 1), 1, 1, 1],
    "y[i32(x[m])] = 7": [100, 100, 100, 7, 100, 7, 100, 100],
    "y[7 - arange(8)] = x[m]": [100] * 5 + [*U[::-1]],
    "y[where(m.valid, m - 8, 7)] = x[m]": [*U] + [100] * 5,
    "y[cumsum(load(x[m], fill=1) > 0) - 1] = m": list(range(8, 16)),
    "y[:] += x[m] + 1": [*(101 + U)] + [100] * 5,
    "y[i32(x[m])[:2]] *= 2": [100, 100, 100, 200, 100, 200, 100, 100],
    "atomic_add(y[i32(x[m])], 1)": [100, 100, 100, 101, 100, 102, 100, 100],
    "atomic_add(y[:], x[m] + 1)": [*(101 + U)] + [100] * 5,
    "atomic_min(y[:], x[m])": [*U] + [100] * 5,
}


@pytest.mark.parametrize("statement", WRITES)
def test_write(device, statement):
    np.testing.assert_array_equal(run(device, statement), WRITES[statement])


def test_scales_past_the_stop_may_hold_anything(device):
    product = device.compile("""
from four_bit import read_scaled_u4

@kernel
def product(x: f32[8], q: u8[1, 4], scales: f32[1, 4], y: Out[f32[2]], K: i64):
    for _ in grid(1):
        k = span(0, 8, K)
        weights = read_scaled_u4(q, scales, scales, span(0, 1), k, group=2)
        y[:1], y[1] = dot(weights, x[k]), max(weights)
""").product
    q, scales = torch.full((1, 4), 0x10).byte(), torch.tensor([[2, 3, torch.nan, torch.inf]])
    y = product(*(x.to(device.torch) for x in (torch.ones(8), q, scales)), K=3)
    assert y.tolist() == [-4 - 2 - 9, -2]


def test_an_absent_index_races_with_no_other_program(device):
    add = device.compile("""
@kernel
def add(rows: i32[M], y: InOut[f32[N]]):
    for m in grid(tiles(M, 2)):
        y[rows[m]] += 1
""").add
    y = torch.zeros(4, device=device.torch)
    add(torch.tensor([0, 3, 2], dtype=torch.int32, device=device.torch), y)
    assert y.tolist() == [1, 0, 1, 1]


def test_loops_nest_without_multiplying_the_work(device):
    depth, lines = 20, []
    for i in range(depth):
        lines += [
            f"{'    ' * i}{line}" for line in (f"a{i} = b{i} = w[:]", "for k in tiles(1, 8):")
        ]
    lines.append(f"{'    ' * depth}a{depth} = b{depth} = x[k]")
    for i in reversed(range(depth)):
        lines.append(
            f"{'    ' * (i + 1)}a{i}, b{i} = a{i} * 0 + a{i + 1}, b{i + 1} + b{i + 1} * x[n] * 0"
        )
    assert run(device, "\n".join([*lines, "y[0] = max(b0)"]))[0] == X[0]


@pytest.mark.parametrize(
    "body",
    [
        "y[0] = sum(x[n] * x[n] * 0.5) + max(abs(x[n])) + dot(x[n], exp(x[n]))",
        "y[0] = sum(x[n] + x[m]) + cumsum(x[n])[-1] + any(x[n] > 0)",
        "y[0] = max(load(x[n], fill=-inf) + x[n]) + max(x[span(0, 8, 16)])",
        "y[n] = exp(x[n]) / x[2 * n]",
        "y[:2] = dot(x[n], read_int4(q, span(0, 2), n, f32).T)",
        "t = zeros(f32, 8)\nfor k in tiles(N, 8):\n    t += x[k]\ny[0] = max(t)",
        "t = zeros(f32, 8)\nfor k in unroll(tiles(13, 8)):\n    t -= x[k]\ny[0] = max(t)",
        "t = zeros(f32, 8)\nfor i in range(M):\n    t += x[n + i]\ny[0] = sum(t)",
        "t = zeros(f32, 8, 8)\nfor k in tiles(M, 8):\n    if x[k.start] > 0:\n"
        "        t += dot(x[n][:, None] * x[k], x[k][:, None] * x[m])\ny[n] = t[:, 0]",
    ],
)
def test_nothing_is_selected_where_the_identity_is_there(body, tmp_path):
    path = tmp_path / "k.tile"
    path.write_text(source(body))
    command = [KILN, "build", path, "--emit", "tile"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "xi1>, tensor" not in text and "mask(" not in text, text
