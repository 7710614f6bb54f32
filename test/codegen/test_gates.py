"""Several products of one left operand, from slices of one matrix, summed over two loops."""

import pytest
import torch

PARTS = """
@kernel
def f(x: bf16[B, I], h: bf16[B, J], wx: bf16[G * H, I], wh: bf16[G * H, J], y: Out[f32[B, H]],
      G: const, CLUSTER: const):
    for b, n in grid(tiles(B, 64), tiles(H, 64), cluster=CLUSTER):
        parts = [zeros(f32, 64, 64) for _ in range(G)]
        for k in tiles(I, 64):
            xs = x[b, k]
            parts = [parts[j] + dot(xs, wx[n + j * H, k].T) for j in range(G)]
        for k in tiles(J, 64):
            hs = h[b, k]
            parts = [parts[j] + dot(hs, wh[n + j * H, k].T) for j in range(G)]
        y[b, n] = parts[0] + 2 * parts[1] + 5 * parts[G - 2] + 11 * parts[G - 1]
"""

CELL = """
@kernel
def f(x: bf16[B, I], h: bf16[B, H], c: f32[B, H], wx: bf16[4 * H, I], wh: bf16[4 * H, H],
      bias: bf16[4 * H], h_out: Out[bf16[B, H]], c_out: Out[f32[B, H]]):
    for b, n in grid(tiles(B, 64), tiles(H, 64)):
        gates = [zeros(f32, 64, 64) for _ in range(4)]
        for k in tiles(I, 64):
            xs = x[b, k]
            gates = [gates[j] + dot(xs, wx[n + j * H, k].T) for j in range(4)]
        for k in tiles(H, 64):
            hs = h[b, k]
            gates = [gates[j] + dot(hs, wh[n + j * H, k].T) for j in range(4)]
        i, f, g, o = [gates[j] + f32(bias[n + j * H]) for j in range(4)]
        cell = sigmoid(f) * c[b, n] + sigmoid(i) * tanh(g)
        c_out[b, n] = cell
        h_out[b, n] = sigmoid(o) * tanh(cell)
"""


def integers(device, *shape):
    """Small ones, whose products and sums are exact in any order."""
    return torch.randint(-4, 5, shape).to(device.torch, torch.bfloat16)


# The loops end in the middle of a lap of their ring. A part's last tile has rows of the next part.
@pytest.mark.parametrize(
    ("parts", "cluster", "rows", "first", "second"),
    [
        (2, 2, 100, 64, 712),
        (3, 1, 21, 200, 8),
        (4, 4, 250, 456, 136),
        (4, 4, 100, 72, 456),
        (4, 4, 150, 136, 72),
        (5, 1, 21, 72, 136),
    ],
)
def test_parts_over_two_loops(device, parts, cluster, rows, first, second):
    x, h = integers(device, rows, first), integers(device, rows, second)
    wx, wh = integers(device, parts * 72, first), integers(device, parts * 72, second)
    sums = (x.double() @ wx.double().T + h.double() @ wh.double().T).chunk(parts, 1)
    found = device.compile(PARTS).f(x, h, wx, wh, G=parts, CLUSTER=cluster)
    assert torch.equal(found.double(), sums[0] + 2 * sums[1] + 5 * sums[-2] + 11 * sums[-1])


def test_rows_past_a_stop_are_zero_where_they_count(device):
    kernel = device.compile("""
@kernel
def f(x: bf16[64, K], w: bf16[64, K], y: Out[f32[64, 64]], stop: i64):
    for _ in grid(1):
        acc = zeros(f32, 64, 64)
        for k in tiles(K, 64):
            acc += dot(x[:, k], load(w[span(0, 64, stop), k], fill=0).T)
        y[:, :] = acc
""").f
    x, w = integers(device, 64, 128), integers(device, 64, 128)
    wanted = x.double() @ w.double().T
    wanted[:, 40:] = 0
    assert torch.equal(kernel(x, w, stop=40).double(), wanted)


def test_lstm_cell(device):
    rows, inputs, width = 100, 88, 72
    x, h, wx, wh, bias = (
        integers(device, *shape) / 8
        for shape in [
            (rows, inputs),
            (rows, width),
            (4 * width, inputs),
            (4 * width, width),
            (4 * width,),
        ]
    )
    c = torch.randn(rows, width, device=device.torch)
    i, f, g, o = (x.double() @ wx.double().T + h.double() @ wh.double().T + bias).chunk(4, 1)
    cell = f.sigmoid() * c + i.sigmoid() * g.tanh()
    h_out, c_out = device.compile(CELL).f(x, h, c, wx, wh, bias)
    torch.testing.assert_close(c_out, cell.float())
    torch.testing.assert_close(h_out, (o.sigmoid() * cell.tanh()).bfloat16())


@pytest.mark.parametrize(("past", "recent"), [(8, 584), (584, 200)])
def test_attention_over_two_loops(device, past, recent):
    kernel = device.compile("""
@kernel
def f(q: bf16[M, 64], k0: bf16[P, 64], v0: bf16[P, 64], k1: bf16[R, 64], v1: bf16[R, 64],
      y: Out[f32[M, 64]]):
    for m in grid(tiles(M, 128)):
        queries, acc = q[m, :], zeros(f32, 128, 64)
        for n in tiles(P, 64):
            acc += dot(bf16(maximum(dot(queries, k0[n, :].T), 0)), v0[n, :])
        for n in tiles(R, 64):
            acc += dot(bf16(maximum(dot(queries, k1[n, :].T), 0)), v1[n, :])
        y[m, :] = acc
""").f
    q, k0, v0, k1, v1 = (integers(device, n, 64) for n in (150, past, past, recent, recent))
    weights = (q.double() @ torch.cat([k0, k1]).double().T).relu().bfloat16()
    assert torch.equal(
        kernel(q, k0, v0, k1, v1).double(), weights.double() @ torch.cat([v0, v1]).double()
    )
