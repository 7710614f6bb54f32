"""Operands that are swapped, decoded, folded or skipped give the plain answer."""

from pathlib import Path

import pytest
import torch

INPUTS = Path(__file__).parent / "Inputs"


def integers(device, *shape, dtype=torch.bfloat16, limit=2):
    """Small whole numbers, whose products and sums are exact in any order."""
    return torch.randint(-limit, limit + 1, shape).to(dtype).to(device.torch)


def product(a, b):
    return a.double() @ b.double()


@pytest.mark.parametrize("rows", [8, 48, 128])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int8, torch.float32], ids=str)
@pytest.mark.parametrize("decoded", [False, True])
def test_swapped_operands(device, dtype, rows, decoded):
    kernel = device.compile("""
@kernel
def f(a: T[M, K], b: T[N, K], y: InOut[S[M, N]], T: dtype, S: dtype, BM: const, decoded: const):
    for m, n in grid(tiles(M, BM), tiles(N, 128)):
        acc = y[m, n]
        for k in tiles(K, 32):
            right = (b[n, k] * b[n, k] if decoded else b[n, k]).T
            acc += dot(a[m, k], right, precision="tf32") if T == f32 else dot(a[m, k], right)
        y[m, n] = acc
""").f
    a, b = integers(device, 50, 80, dtype=dtype), integers(device, 136, 80, dtype=dtype)
    y = integers(device, 50, 136, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    expected = y + product(a, (b * b if decoded else b).T)
    kernel(a, b, y, BM=rows, decoded=decoded)
    assert torch.equal(y.double(), expected)


MASKS = ["00000", "11111", "00101", "10010", "00001"]
# Gaps about as long as a warp can look ahead.
MASKS += ["11" + "0" * 31 + "1" + "0" * 32 + "1" + "0" * 33 + "1", "011" + "0" * 64]


@pytest.mark.parametrize("bits", MASKS, ids=lambda bits: f"{bits[:5]}-{len(bits)}")
def test_skipped_trips(device, bits):
    kernels = device.load(INPUTS / "skipping.tile")
    mask = torch.tensor([bit == "1" for bit in bits], device=device.torch)
    length = 64 * len(bits) - 24
    kept = mask.repeat_interleave(64)[:length]
    a = integers(device, 128, length)
    assert torch.equal(kernels.sums(a, mask).double(), product(a * kept, a.T))
    q, k, v = (integers(device, rows, 64, limit=1) for rows in (128, length, length))
    expected = product(product(q, k.T).relu() * kept, v)
    assert torch.equal(kernels.chain(q, k, v, mask).double(), expected)


@pytest.mark.parametrize("shift", [-3, 0, 5])
def test_boxes_that_cross_every_edge(device, shift):
    kernel = device.compile("""
@kernel
def f(x: bf16[B, H, W, 64], w: bf16[64, 64], y: Out[bf16[B, H, W, 64]], shift: i32):
    for b, rows, columns in grid(tiles(B, 2), tiles(H, 4), tiles(W, 16)):
        box = x[b, span(rows.start + shift, 4), span(columns.start + shift, 16), :]
        y[b, rows, columns, :] = reshape(dot(reshape(box, 128, 64), w[:, :]), 2, 4, 16, 64)
""").f
    x, w = integers(device, 3, 7, 19, 64, limit=1), integers(device, 64, 64, limit=1)
    shifted = torch.nn.functional.pad(x, (0, 0, -shift, shift, -shift, shift))
    assert torch.equal(kernel(x, w, shift=shift).double(), product(shifted, w))


@pytest.mark.parametrize("gap", [32, 64])
def test_the_later_of_two_neighbouring_stores_wins(device, gap):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, 64], y: Out[f32[64, gap + 64]], gap: const):
    for _ in grid(1):
        square = dot(a[:, :], a[:, :])
        y[:, :64], y[:, gap:] = square, -square
""").f
    a = integers(device, 64, 64)
    square = product(a, a)
    assert torch.equal(kernel(a, gap=gap).double(), torch.cat([square[:, :gap], -square], 1))


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_no_trip_is_loaded_ahead_that_does_not_run(device, steps):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, 64], y: Out[f32[64, 64]], steps: i64):
    scales = scratch(f32, 8)
    for i in grid(steps):
        scales[i] = i + 1
    for _ in grid(1):
        acc = zeros(f32, 64, 64)
        for i in range(steps):
            acc += scales[i] * dot(a[:, :], a[:, :])
        y[:, :] = acc
""").f
    a = integers(device, 64, 64)
    assert torch.equal(kernel(a, steps=steps).double(), product(a, a) * steps * (steps + 1) / 2)


def test_what_comes_before_a_skip_runs_on_every_trip(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, 64], x: f32[R, 256], flags: i32[R], y: Out[f32[64, 64]]):
    for _ in grid(1):
        acc = zeros(f32, 64, 64)
        for i in range(R):
            total, other = sum(x[i, :]), f32(flags[R - 1 - i])
            wanted, factor = False, f32(0)
            if i > 0:
                wanted, factor = flags[i] != 0, other + 1
            if wanted:
                acc += dot(bf16(a[:, :] * sum(x[i, :] + total)), bf16(a[:, :] * factor))
        y[:, :] = acc
""").f
    a, x = integers(device, 64, 64), torch.zeros(7, 256, device=device.torch)
    x[:, 0], x[:, 255] = 1 / 257, 1 / 257
    flags = torch.tensor([1, 0, 1, 0, 0, 0, 1], dtype=torch.int32, device=device.torch)
    assert torch.equal(kernel(a, x, flags).double(), product(a, a) * 2 * (1 + 2))


@pytest.mark.parametrize(("step", "start"), [(1, -3), (2, -5), (3, 1), (8, 0), (9, 0), (-1, 99)])
@pytest.mark.parametrize("far", [0, 2**32, -(2**63) + 8])
def test_evenly_spaced_rows(device, step, start, far):
    kernel = device.compile("""
@kernel
def f(x: bf16[R, K], w: bf16[K, 64], y: Out[f32[128, 64]], start: i64, step: const):
    for _ in grid(1):
        acc = zeros(f32, 128, 64)
        for k in tiles(K, 64):
            acc += dot(x[arange(128) * step + start, k], w[k, :])
        y[:, :] = acc
""").f
    x, w = integers(device, 333, 136), integers(device, 136, 64)
    rows = torch.arange(128, device=device.torch) * step + start + far
    picked = x[rows.clamp(0, 332)] * ((rows >= 0) & (rows < 333))[:, None]
    assert torch.equal(kernel(x, w, start=start + far, step=step).double(), product(picked, w))


@pytest.mark.parametrize("groups", [2, 3, 7])
def test_a_few_rows_of_scales(device, groups):
    kernel = device.compile("""
@kernel
def f(a: bf16[128, K], s: f32[R, 128], y: Out[f32[128, 128]], G: const):
    for _ in grid(1):
        acc = zeros(f32, 128, 128)
        for k in tiles(K, 64):
            scales = sum(s[span(k.start // 64 * G, G), :], axis=0)
            acc += scales[None, :] * dot(a[:, k], a[:, k].T)
        y[:, :] = acc
""").f
    a, s = integers(device, 128, 10, 64), integers(device, 10, groups, 128, dtype=torch.float32)
    expected = torch.einsum("msk,nsk,sgn->mn", a.double(), a.double(), s.double())
    assert torch.equal(kernel(a.flatten(1), s.flatten(0, 1), G=groups).double(), expected)


PRODUCT = """
@kernel
def f(a: T[M, K], b: T[K, N], y: Out[S[M, N]], T: dtype, S: dtype,
      BM: const, BN: const, BK: const, C: const = 2):
    for m, n in grid(tiles(M, BM), tiles(N, BN), cluster=C):
        acc = zeros(S, BM, BN)
        for k in tiles(K, BK):
            acc += dot(a[m, k], b[k, n])
        y[m, n] = acc
"""


def assert_product(device, shape, dtype, turned=(False, True), **constants):
    """`turned` says of each operand whether it is stored transposed."""
    m, n, k = shape
    a, b = (
        integers(device, *size[::-1], dtype=dtype).T
        if turn
        else integers(device, *size, dtype=dtype)
        for size, turn in zip([(m, k), (k, n)], turned, strict=True)
    )
    sums = {torch.float64: dtype, torch.int16: torch.int32}.get(dtype, torch.float32)
    y = torch.full((m, n), 12345, dtype=sums, device=device.torch)
    device.compile(PRODUCT).f(a, b, y, **constants)
    assert torch.equal(y.double(), product(a, b))


@pytest.mark.parametrize(
    ("down", "across", "cluster"),
    [(2, 3, 2), (4, 5, 2), (3, 3, 2), (2, 1, 2), (2, 6, 4), (4, 7, 4)],
)
def test_programs_left_over_from_clusters(device, down, across, cluster):
    shape = (128 * down - 8, 64 * across - 8, 584)
    assert_product(device, shape, torch.bfloat16, BM=128, BN=64, BK=64, C=cluster)


@pytest.mark.parametrize("turned", [(False, True), (True, False), (False, False)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "tile"),
    [
        (torch.float32, (128, 128, 32)),
        (torch.float32, (24, 40, 12)),
        (torch.float64, (64, 32, 6)),
        (torch.int16, (32, 64, 40)),
        (torch.float32, (5, 3, 7)),
    ],
    ids=str,
)
def test_products_without_tensor_cores(device, dtype, tile, turned):
    constants = dict(zip(["BM", "BN", "BK"], tile, strict=True))
    assert_product(device, (72, 48, 56), dtype, turned, **constants)


@pytest.mark.parametrize("turned", [(False, True), (True, False)], ids=str)
@pytest.mark.parametrize("columns", [208, 256])
def test_wide_products_of_three_warpgroups(device, columns, turned):
    assert_product(device, (200, 264, 72), torch.float16, turned, BM=192, BN=columns, BK=64)


@pytest.mark.parametrize("tile", [(128, 256, 128), (256, 128, 128), (64, 72, 288), (16, 64, 256)])
def test_fp8_in_strips(device, tile):
    constants = dict(zip(["BM", "BN", "BK"], tile, strict=True))
    assert_product(device, (136, 264, 304), torch.float8_e4m3fn, **constants)


@pytest.mark.parametrize("step", [48, 64, 80])
def test_the_later_of_two_trips_backwards_wins(device, step):
    kernel = device.compile("""
@kernel
def f(a: bf16[R, 64], y: InOut[f32[R, 64]], step: const):
    for _ in grid(1):
        for row in reversed(range(0, R, step)):
            y[span(row, 64), :] = dot(a[span(row, 64), :], a[:64, :]) + f32(row)
""").f
    a, y = integers(device, 200, 64), torch.zeros(200, 64, device=device.torch)
    expected = y.double()
    for row in reversed(range(0, 200, step)):
        expected[row : row + 64] = product(a[row : row + 64], a[:64]) + row
    kernel(a, y, step=step)
    assert torch.equal(y.double(), expected)


@pytest.mark.parametrize("ends", [(128, 128, 300), (0, 7, 263), (256, 256, 256)])
def test_positions_from_tiles_and_ragged_rows(device, ends):
    kernel = device.compile("""
@kernel
def f(x: bf16[M, K], w: bf16[E, N, K], ends: i32[E], y: InOut[f32[M, N]], E: const):
    for tile, n in grid(cdiv(M, 128) + E, tiles(N, 64)):
        stops, starts = ends[:], ends[arange(E) - 1]
        counts = cdiv(stops - starts, 128)
        last = cumsum(counts)
        e = sum(last <= tile)
        if e >= E:
            continue
        m = span(starts[e] + (tile - last[e] + counts[e]) * 128, 128, stops[e])
        acc = zeros(f32, 128, 64)
        for k in tiles(K, 64):
            acc += dot(x[m, k], w[e, n, k].T)
        y[m, n] = acc
""").f
    x, w = integers(device, 300, 72), integers(device, 3, 72, 72)
    y = torch.full((300, 72), 7.0, device=device.torch)
    expected = y.double()
    for start, stop, weights in zip((0, *ends), ends, w, strict=False):
        expected[start:stop] = product(x[start:stop], weights.T)
    kernel(x, w, torch.tensor(ends, dtype=torch.int32, device=device.torch), y)
    assert torch.equal(y.double(), expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn], ids=str)
def test_a_result_becomes_an_operand_of_eight_bits(device, dtype):
    kernel = device.compile("""
@kernel
def f(a: T[M, 32], b: T[N, 32], c: T[64, N], y: Out[f32[M, 64]], T: dtype):
    for m in grid(tiles(M, 128)):
        left, acc = a[m, :], zeros(f32, 128, 64)
        for n in tiles(N, 64):
            acc += dot(T(clip(dot(left, b[n, :].T), low=-3, high=3)), c[:, n].T)
        y[m, :] = acc
""").f
    a, b, c = (
        integers(device, *s, dtype=dtype, limit=1) for s in ((130, 32), (144, 32), (64, 144))
    )
    assert torch.equal(kernel(a, b, c).double(), product(product(a, b.T).clamp(-3, 3), c.T))


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_sum_that_leaves_in_every_iteration(device, steps):
    kernel = device.compile("""
@kernel
def f(k: f16[128, 128], q: f16[S, 128], y: InOut[f32[S, 128]], stop: i64):
    for _ in grid(2, warps=8):
        keys = k[:, :]
        for i in range(stop):
            m = span(i * 64, 64)
            s = f16(clip(dot(keys, q[m, :].T), low=-3, high=3))
            atomic_add(y[m, :], dot(s.T, keys))
""").f
    k, q = (integers(device, rows, 128, dtype=torch.float16) for rows in (128, 192))
    y = torch.zeros(192, 128, device=device.torch)
    kernel(k, q, y, steps)
    expected = 2 * product(product(q, k.T).clamp(-3, 3), k)
    expected[64 * steps :] = 0
    assert torch.equal(y.double(), expected)


def test_a_long_sum_of_rows_that_are_read_again(device):
    kernel = device.compile("""
@kernel
def f(h: bf16[M, K], w: bf16[N, K], y: Out[f32[M]]):
    for m in grid(tiles(M, 128)):
        top = full(f32, -inf, 128)
        for n in tiles(N, 16):
            acc = zeros(f32, 128, 16)
            for k in tiles(K, 64):
                acc += dot(h[m, k], w[n, k].T)
            top = maximum(top, max(acc, axis=1))
        y[m] = top
""").f
    h, w = integers(device, 20, 904), integers(device, 48, 904)
    assert torch.equal(kernel(h, w).double(), product(h, w.T).amax(1))


def test_a_pipelined_loop_at_the_end_of_the_integers(device):
    kernel = device.compile("""
@kernel
def f(a: f16[64, 64], y: Out[f32[64, 64]], start: i64, stop: i64):
    for _ in grid(1):
        left, acc = a[:, :], zeros(f32, 64, 64)
        for i in range(start, stop, 64):
            rows = span(i - start, 64)
            acc += dot(f16(clip(dot(left, a[rows, :].T), low=-3, high=3)), a[rows, :])
        y[:, :] = acc
""").f
    a = integers(device, 64, 64, dtype=torch.float16)
    found = kernel(a, start=2**63 - 9, stop=2**63 - 1)
    assert torch.equal(found.double(), product(product(a, a.T).clamp(-3, 3), a))


@pytest.mark.parametrize("computed", [False, True])
def test_an_operand_outlasts_an_inner_loop(device, computed):
    """Only a GPU can tell: ptxas would give the operand's registers to the other dot."""
    kernel = device.compile("""
@kernel
def f(q: f16[64, 128], k: f16[H, 64, 128], v: f16[S, 64], y: Out[f32[H, 64, 64]], computed: const):
    for _ in grid(1):
        query = q[:, :] + 1 if computed else q[:, :]
        for h in range(H):
            acc = dot(query, k[h, :, :].T)
            for n in tiles(S, 64):
                acc += dot(v[n, :] + 1, v[n, :])
            y[h, :, :] = acc
""").f
    q, k, v = (
        integers(device, *s, dtype=torch.float16) for s in ((64, 128), (3, 64, 128), (128, 64))
    )
    inner = sum(product(block + 1, block) for block in v.split(64))
    expected = product(q + int(computed), k.mT) + inner
    assert torch.equal(kernel(q, k, v, computed=computed).double(), expected)


@pytest.mark.parametrize(("rows", "widths"), [(128, (128, 128)), (64, (64, 16)), (256, (64, 64))])
@pytest.mark.parametrize("across", [False, True])
def test_dots_that_share_a_left_operand(device, rows, widths, across):
    source = """
@kernel
def both(x: bf16[M, K], u: bf16[U, K], v: bf16[V, K], y: Out[f32[M, U]], z: Out[f32[M, V]],
         U: const, V: const, BM: const):
    for m in grid(tiles(M, BM), split=False):
        first, second = zeros(f32, BM, U), zeros(f32, BM, V)
        for k in tiles(K, 64):
            rows = x[m, k]
            first += dot(rows, u[:, k].T)
            second += dot(rows, v[:, k].T)
        y[m, :], z[m, :] = first, second
"""
    x, u, v = (
        torch.randint(-2, 3, (n, 200)).to(device.torch, torch.bfloat16) for n in (300, *widths)
    )
    if across:
        u, v = u.T.contiguous().T, v.T.contiguous().T
    y, z = device.compile(source).both(x, u, v, BM=rows)
    assert torch.equal(y, x.float() @ u.float().T) and torch.equal(z, x.float() @ v.float().T)
