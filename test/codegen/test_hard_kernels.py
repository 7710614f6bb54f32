"""Kernels that tile compilers get wrong: ragged edges, odd shapes, short loops and odd numbers."""

import math
from pathlib import Path

import pytest
import torch

import kiln

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def integers(device):
    """Makes tensors of small integers, whose products and sums are exact in any order."""
    return lambda *shape, dtype=torch.bfloat16: torch.randint(-4, 5, shape).to(device.torch, dtype)


def assert_same(found, wanted):
    wanted = torch.as_tensor(wanted).to(found.device, found.dtype)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


# Edges.


@pytest.mark.parametrize("columns", [466, 464, 1, 511])
@pytest.mark.parametrize("bound", ["view", "span"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16], ids=str)
def test_ragged_store(device, integers, dtype, bound, columns):
    kernel = device.compile("""
@kernel
def f(x: T[M, 512], y: Out[T[M, N]], stop: i64, T: dtype):
    for m, n in grid(tiles(M, 32), tiles(stop, 128)):
        y[m, n] = x[m, n]
""").f
    x, y = integers(45, 512, dtype=dtype), integers(48, 512, dtype=dtype) + 20
    wanted = y.clone()
    wanted[:45, :columns] = x[:, :columns]
    kernel(x, y[:45, :columns] if bound == "view" else y[:45], columns)
    assert_same(y, wanted)


@pytest.mark.parametrize("shape", [(60, 60), (64, 56), (1, 64), (0, 0)])
@pytest.mark.parametrize("through_dot", [False, True])
def test_ragged_load(device, integers, shape, through_dot):
    kernel = device.compile("""
@kernel
def f(x: f16[M, N], y: Out[f32[64, 64]], through_dot: const):
    for i in grid(1):
        t = load(x[span(i, 64), span(i, 64)], fill=-99)
        y[:, :] = dot(t, f16(arange(64)[:, None] == arange(64))) if through_dot else t
""").f
    x = integers(64, 64, dtype=torch.float16)[: shape[0], : shape[1]]
    wanted = torch.full((64, 64), -99.0)
    wanted[: shape[0], : shape[1]] = x
    assert_same(kernel(x, through_dot=through_dot), wanted)


SEQUENCES = """
@kernel
def gram(x: bf16[T, 64], offsets: i32[B + 1], y: Out[f32[B, 64, 64]], only: i64):
    for _ in grid(1):
        start = offsets[only]
        acc = zeros(f32, 64, 64)
        for n in tiles(offsets[only + 1] - start, 64):
            acc += dot(x[start + n, :].T, x[start + n, :])
        y[only, :, :] = acc

@kernel
def project(x: bf16[T, 64], w: bf16[64, 64], offsets: i32[B + 1], y: Out[bf16[T, 64]], only: i64):
    for block in grid(3):
        start = offsets[only]
        m = span(64 * block, 64, offsets[only + 1] - start)
        y[start + m, :] = dot(x[start + m, :], w[:, :])
"""
LENGTHS = pytest.mark.parametrize("length", [0, 1, 64, 100])


@LENGTHS
def test_a_neighbouring_sequence_of_nan_stays_out_of_a_dot(device, integers, length):
    x = integers(256, 64)
    x[:8] = x[8 + length :] = math.nan
    offsets = torch.tensor([0, 8, 8 + length, 256], dtype=torch.int32, device=device.torch)
    own = x[8 : 8 + length].double()
    assert_same(device.compile(SEQUENCES).gram(x, offsets, only=1)[1], own.T @ own)


@LENGTHS
def test_a_shifted_span_spares_the_next_sequence(device, integers, length):
    x, w, y = integers(256, 64), integers(64, 64), integers(256, 64)
    offsets = torch.tensor([0, 3, 3 + length, 256], dtype=torch.int32, device=device.torch)
    wanted = y.double()
    wanted[3 : 3 + length] = x[3 : 3 + length].double() @ w.double()
    assert_same(device.compile(SEQUENCES).project(x, w, offsets, y, 1), wanted)


# Products.

MATMUL = """
@kernel
def f(a: T[M, K], b: T[N, K], c: InOut[f32[M, N]], T: dtype, BM: const = 64, BN: const = 32,
      BK: const = 32, STAGES: const = 2, CLUSTER: const = 1):
    for m, n in grid(tiles(M, BM), tiles(N, BN), cluster=CLUSTER):
        acc = zeros(f32, BM, BN)
        for k in tiles(K, BK, stages=STAGES):
            acc += dot(a[m, k], b[n, k].T)
        atomic_add(c[m, n], acc)
"""


@pytest.fixture
def check_product(device, integers):
    """As the kernel adds into its result, a tile that is done twice shows, like one left out."""

    def check(m, n, k, dtype=torch.bfloat16, **constants):
        a, b = integers(m, k, dtype=dtype), integers(n, k, dtype=dtype)
        c = torch.ones(m, n, device=device.torch)
        device.compile(MATMUL).f(a, b, c, **constants)
        assert_same(c, 1 + a.double() @ b.double().T)

    return check


@pytest.mark.parametrize("cluster", [1, 2, 4])
@pytest.mark.parametrize(("rows", "columns"), [(4, 9), (9, 4), (17, 3), (1, 1)])
def test_each_tile_is_done_once(check_product, rows, columns, cluster):
    check_product(64 * rows - 3, 32 * columns - 8, 40, CLUSTER=cluster)


@pytest.mark.parametrize(
    ("bm", "bn", "bk"),
    [(64, 32, 24), (64, 32, 1), (1, 32, 32), (16, 32, 32), (1, 1, 1), (192, 24, 48), (65, 9, 17)]
    + [(64, bn, 32) for bn in (24, 40, 56, 72)],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_odd_tile_shapes(check_product, dtype, bm, bn, bk):
    check_product(bm + 8, 2 * bn + 3, 2 * bk + 8, dtype, BM=bm, BN=bn, BK=bk)


@pytest.mark.parametrize("k", [0, 8, 32, 64, 128, 160])
def test_loops_shorter_than_their_pipeline(check_product, k):
    check_product(130, 72, k, STAGES=4)


@pytest.mark.parametrize(("trips", "stages"), [(3, 2), (1, 2), (2, 3), (3, 1)])
def test_more_tiles_than_blocks(device, check_product, trips, stages):
    rows = 4000 if device.name == "gpu" else 40
    check_product(64 * rows, 32, 32 * trips, STAGES=stages)


def test_an_f32_dot_is_really_f32(device):
    a, b = torch.randn(2, 512, 32, device=device.torch)
    c = torch.zeros(512, 512, device=device.torch)
    device.compile(MATMUL).f(a, b, c, BN=64)
    exact = a.double() @ b.double().T
    assert (c - exact).norm() / exact.norm() < 3e-7


def test_fp8_partial_sums_move_to_f32(device):
    a = torch.ones(64, 2048, device=device.torch)
    a[:, 0] = 448
    a = a.to(torch.float8_e4m3fn)
    c = torch.zeros(64, 64, device=device.torch)
    device.compile(MATMUL).f(a, a, c, BK=128)
    # Only the terms that share a stretch of 128 with the large one may be lost.
    assert ((c - (448 * 448 + 2047)).abs() <= 128).all()


# Order.


@pytest.mark.parametrize("stages", [1, 3])
def test_a_loop_loads_what_its_last_trip_stored(device, integers, stages):
    kernel = device.compile("""
@kernel
def f(x: InOut[bf16[B, N, 64, 64]], w: bf16[64, 64], STAGES: const):
    for b in grid(B):
        for i in range(N - 1, stages=STAGES):
            x[b, i + 1, :, :] = dot(x[b, i, :, :], w[:, :]) + 1
""").f
    x, shift = integers(2, 6, 64, 64), torch.eye(64).roll(1, 1).to(device.torch, torch.bfloat16)
    wanted = torch.stack([x[:, 0].roll(i, 2) + i for i in range(6)], 1)
    kernel(x, shift, stages)
    assert_same(x, wanted)


@pytest.mark.parametrize("side", [64, 24, 5])
@pytest.mark.parametrize("through_dot", [False, True])
def test_store_then_load_transposed(device, integers, side, through_dot):
    kernel = device.compile("""
@kernel
def f(x: bf16[B, D, D], t: Out[bf16[B, D, D]], y: Out[f32[B, D, D]], D: const, through_dot: const):
    for b in grid(B):
        one = bf16(arange(D)[:, None] == arange(D))
        t[b, :, :] = dot(x[b, :, :], one) if through_dot else x[b, :, :]
        back = t[b, :, :].T
        t[b, :, :] = back
        y[b, :, :] = dot(t[b, :, :], one) if through_dot else t[b, :, :]
""").f
    x = integers(3, side, side)
    for result in kernel(x, through_dot=through_dot):
        assert_same(result, x.mT)


# Layouts.


@pytest.mark.parametrize("count", [1, 8, 33])
def test_replicas_count_once(device, integers, count):
    kernel = device.compile("""
@kernel
def f(x: i32[C], total: InOut[i32[C + 2]], y: Out[i32[C]], z: Out[i32[256]], C: const):
    for _ in grid(1, warps=4):
        old = atomic_add(total[C], 5)
        y[:] = x[:] + old
        z[:] = arange(256) + old
        atomic_add(total[0:C], x[:])
        atomic_add(total[C + 1], i32(sum(x[:])))
""").f
    x = integers(count, dtype=torch.int32)
    total = torch.full((count + 2,), 7, dtype=torch.int32, device=device.torch)
    y, z = kernel(x, total)
    assert total.tolist() == [*(x + 7).tolist(), 12, 7 + x.sum().item()]
    assert_same(y, x + 7)
    assert_same(z, torch.arange(256) + 7)


@pytest.mark.parametrize("width", [96, 100, 127])
@pytest.mark.parametrize("axis", [0, 1])
def test_layout_padding_plays_no_part(device, integers, width, axis):
    kernel = device.compile("""
@kernel
def f(x: f32[R, C], y: Out[f32[5, 3]], R: const, C: const, axis: const):
    for _ in grid(1):
        t = x[:, :]
        y[0, :] = sum(t + 1, axis=axis)
        y[1, :] = max(t, axis=axis)
        y[2, :] = min(-t, axis=axis)
        y[3, :] = argmax(t, axis=axis)
        y[4, :] = sum(topk(t, 2, axis=axis)[0], axis=axis)
""").f
    x = integers(3, width, dtype=torch.float32) - 10
    wanted = [(x + 1).sum(1), x.amax(1), -x.amax(1), x.cpu().argmax(1), x.topk(2)[0].sum(1)]
    wanted = torch.stack([row.cpu().float() for row in wanted])
    assert_same(kernel(x if axis else x.T.contiguous(), axis=axis), wanted)


# Numbers.


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("divisor", ["b[n]", "-2", "3", "-3", "4"])
def test_division_floors(device, dtype, divisor):
    kernel = device.compile(f"""
@kernel
def f(a: T[N], b: T[N], y: Out[T[3, N]], T: dtype):
    for n in grid(tiles(N, 128)):
        y[0, n] = a[n] // {divisor}
        y[1, n] = a[n] % {divisor}
        y[2, n] = cdiv(a[n], {divisor})
""").f
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    values = torch.tensor([least, -7, -3, -2, -1, 0, 1, 3, 7, most], dtype=dtype)
    a, b = torch.cartesian_prod(values, values).T.to(device.torch)
    divisors = b.tolist() if divisor == "b[n]" else [int(divisor)] * len(a)
    wanted = [
        [
            (r - least) % (2 * -least) + least
            for r in ((x // d, x % d, -(-x // d)) if d else (0,) * 3)
        ]
        for x, d in zip(a.tolist(), divisors, strict=True)
    ]
    assert kernel(a, b).T.tolist() == wanted


def test_nan_ranks_highest(device):
    kernel = device.compile("""
@kernel
def f(x: f32[R, 2], first: Out[i64[R]], top: Out[f32[R]]):
    for r in grid(R):
        first[r] = argmax(x[r, :])
        top[r] = max(x[r, :])
""").f
    nan, inf = math.nan, math.inf
    x = torch.tensor([[nan, inf], [inf, nan], [nan, nan], [-inf, -inf]], device=device.torch)
    first, top = kernel(x)
    assert first.tolist() == [0, 1, 0, 0]
    assert_same(top, [nan, nan, nan, -inf])


@pytest.mark.parametrize("source", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("target", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_every_pattern_rounds_to_the_same_fp8_bits(device, source, target):
    kernel = device.compile("""
@kernel
def f(x: S[N], y: Out[T[N]], S: dtype, T: dtype):
    for n in grid(tiles(N, 1024)):
        y[n] = T(x[n])
""").f
    x = (
        torch.arange(-(2**15), 2**15)
        .short()
        .view(torch.float16 if source.itemsize == 4 else source)
    )
    # Just past each f16, where rounding twice would fall back on a tie.
    x = x.float().nextafter(2 * x.float()) if source == torch.float32 else x
    largest = torch.finfo(target).max
    wanted = x.float().clamp(-largest, largest).to(target).view(torch.uint8)
    found = kernel(x.to(device.torch), T=target).view(torch.uint8)
    assert_same(found, wanted.masked_fill(x.isnan(), 0x7F))


def test_attention_rows_with_no_key_are_zero(device, integers):
    attention = device.load(EXAMPLES / "flash_attention/attention.tile").attention
    q, k, v = integers(1, 1, 200, 64), integers(1, 1, 30, 64), integers(1, 1, 30, 64)
    o = attention(q, k, v, causal=True)[0, 0]
    assert_same(o[:170], torch.zeros(170, 64))
    assert_same(o[170], v[0, 0, 0])


# Resources.


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y[m, n] = x[m, n] * 2", r":5:.*error: .*\d+ bytes.*registers.*\d+"),
        (
            "held = [x[span(128 * i, 128), 0:256] for i in range(4)]\n"
            "        for k in tiles(N, 64):\n"
            "            for a in held: atomic_add(y[0:128, k], dot(a, x[0:256, k]))",
            r"(?s)error: .*\d+ bytes of shared memory, but the limit is \d+.*:5:",
        ),
    ],
    ids=["registers", "shared"],
)
def test_what_cannot_fit_is_an_error(body, complaint):
    kernel = kiln.compile(f"""
@kernel
def f(x: bf16[M, N], y: Out[f32[M, N]]):
    for m, n in grid(tiles(M, 1024), tiles(N, 1024)):
        {body}
""").f
    with pytest.raises(kiln.Error, match=complaint):
        kernel(torch.ones(256, 256, dtype=torch.bfloat16))


def test_a_chain_that_skips_iterations_and_has_a_ragged_end(device, integers):
    kernel = device.compile("""
@kernel
def f(q: bf16[128, 64], k: bf16[N, 64], v: bf16[N, 64], kept: i32[B], o: Out[f32[128, 64]],
      stop: i32):
    for _ in grid(1):
        query, acc = q[:, :], zeros(f32, 128, 64)
        for n in tiles(minimum(N, stop), 16):
            if kept[n.start // 16] != 0:
                acc += dot(bf16(maximum(dot(query, k[n, :].T), 0)), v[n, :])
        o[:, :] = acc
""").f
    q, k, v = integers(128, 64).sign(), integers(144, 64).sign(), integers(144, 64)
    kept = torch.tensor([1, 0, 0, 1, 1, 0, 1, 0, 1], dtype=torch.int32, device=device.torch)
    weights = (q.double() @ k.double().T).relu() * kept.repeat_interleave(16)
    assert_same(kernel(q, k, v, kept, stop=140), weights[:, :140] @ v[:140].double())


def test_a_copy_stops_inside_a_vector_whatever_its_start(device, integers):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, H], b: bf16[64, K], kept: i32[B], c: Out[f32[64, 64]]):
    for _ in grid(1):
        acc = zeros(f32, 64, 64)
        for k in reversed(tiles(K, 128)):
            if kept[k.start // 128] != 0:
                half = span(k.start // 2, 64)
                acc += dot(a[:, half], b[:, half].T)
        c[:, :] = acc
""").f
    a, b = integers(64, 24)[:, :18], integers(64, 40)[:, :36]
    kept = torch.ones(1, dtype=torch.int32, device=device.torch)
    assert_same(kernel(a, b, kept), a.double() @ b[:, :18].double().T)


@pytest.mark.parametrize("steps", [0, 1, 2, 11])
def test_operands_placed_by_counters(device, integers, steps):
    kernel = device.compile("""
@kernel
def f(a: bf16[3, 64, 256], b: bf16[3, 64, 256], c: Out[f32[64, 64]], steps: i32):
    for _ in grid(1):
        acc, part, start = zeros(f32, 64, 64), 0, 3
        for i in range(steps):
            k = span(start * 64, 64)
            acc += dot(a[part, :, k], b[(part + i) % 3, :, k].T)
            part += 1
            if part == 3:
                part, start = 0, start - 1
        c[:, :] = acc
""").f
    a, b = integers(2, 3, 64, 256)
    left, right = (x.double().unflatten(2, (4, 64)) for x in (a, b))
    terms = (left[i % 3, :, 3 - i // 3] @ right[2 * i % 3, :, 3 - i // 3].T for i in range(steps))
    assert_same(kernel(a, b, steps=steps), sum(terms, left.new_zeros(64, 64)))


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32, torch.int64], ids=str)
def test_many_integers_by_one_divisor(device, dtype):
    kernel = device.compile("""
@kernel
def f(x: T[4, 256], by: T[N], quotients: Out[T[N, 4, 256]], rests: Out[T[N, 4, 256]], T: dtype):
    for n, row in grid(N, 4, warps=1):
        quotients[n, row, :], rests[n, row, :] = x[row, :] // by[n], x[row, :] % by[n]
""").f
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    torch.manual_seed(0)
    ranges = (0, 3000), (2**31 - 3000, 2**31), (0, min(most, 2**32)), (least, most)
    x = torch.stack([torch.randint(*ends, (256,)) for ends in ranges])
    x[1, 0], x[2, 0] = 2**31 - 1, min(most, 2**32 - 1)
    divisors = [1, 2, 3, 7, 640, 65537, 2**30 + 1, 2**31 - 1, most] + [-3] * (least < 0)
    by = torch.tensor([*divisors, 0])
    found = kernel(x.to(dtype).to(device.torch), by.to(dtype).to(device.torch))
    quotients, rests = (result.cpu().long() for result in found)
    assert torch.equal(quotients[:-1], x // by[:-1, None, None])
    assert torch.equal(rests[:-1], x % by[:-1, None, None])
    assert not quotients[-1].any() and not rests[-1].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["max", "min"])
def test_atomic_extremes_of_special_floats(device, name, dtype):
    kernel = device.compile(f"""
@kernel
def f(x: T[M, N], y: InOut[T[N]], T: dtype):
    for m, n in grid(M, tiles(N, 256)):
        atomic_{name}(y[n], x[m, n])
""").f
    sizes = torch.tensor([0, 1e-40, 1, 3, math.inf, math.nan], dtype=dtype)
    rows = torch.cartesian_prod(*[torch.cat((sizes, -sizes))] * 3).T.contiguous()
    y = rows[0].clone().to(device.torch)
    kernel(rows[1:].to(device.torch), y)
    wanted = getattr(rows, f"a{name}")(0)
    torch.testing.assert_close(y.cpu(), wanted, rtol=0, atol=0, equal_nan=True)
    # Of two zeros, the positive one is the greater.
    winning = (rows == 0) & (rows.signbit() == (name == "min"))
    assert torch.equal(
        (y.cpu().signbit() == (name == "min"))[wanted == 0], winning.any(0)[wanted == 0]
    )


@pytest.mark.parametrize("inner", [1, 72, 131])
def test_a_product_through_scratch_with_rows_of_any_length(device, integers, inner):
    kernel = device.compile("""
@kernel
def f(a: f16[M, 64], b: f16[K, 64], c: f16[K, 64], y: Out[f32[M, 64]]):
    middle = scratch(f16, M, K)
    for m, k in grid(tiles(M, 64), tiles(K, 64)):
        middle[m, k] = dot(a[m, :], b[k, :].T)
    for m in grid(tiles(M, 64)):
        acc = zeros(f32, 64, 64)
        for k in tiles(K, 64):
            acc += dot(middle[m, k], c[k, :])
        y[m, :] = acc
""").f
    a, b, c = (integers(rows, 64, dtype=torch.float16) for rows in (70, inner, inner))
    assert_same(kernel(a, b, c), a.double() @ b.double().T @ c.double())


def test_padding_hides_no_negative_extent_of_scratch(device):
    kernel = device.compile("""
@kernel
def f(y: Out[f32[4, 64]], length: i64):
    rows = scratch(f32, 4, length, zeroed=True)
    for m in grid(4):
        y[m, :] = rows[m, 0:64] + 1
""").f
    y = torch.empty(4, 64, device=device.torch)
    assert_same(kernel(y, 3), torch.ones(4, 64))
    with pytest.raises(kiln.Error, match=r"f32\[4, -3\] has a negative extent"):
        kernel(y, -3)


def test_zipped_indices_out_of_bounds_read_zero(device, integers):
    kernel = device.compile("""
@kernel
def f(x: f16[M, N], rows: i64[64], columns: i64[64], y: Out[f16[64]]):
    for _ in grid(1):
        y[:] = x[zip(rows[:], columns[:])]
""").f
    x = integers(9, 7, dtype=torch.float16).T
    places = torch.tensor([0, 3, 6, 8, -1, 2**32, 2**32 + 1, -(2**32)], device=device.torch)
    rows, columns = torch.cartesian_prod(places, places).T.contiguous()
    inside = (rows >= 0) & (rows < 7) & (columns >= 0) & (columns < 9)
    assert_same(kernel(x, rows, columns), x[rows * inside, columns * inside] * inside)


def test_sums_over_two_axes_in_nested_loops(device, integers):
    kernel = device.compile("""
@kernel
def f(x: f16[B, M, N], y: Out[f32[2]]):
    for _ in grid(1):
        total, top = f32(5), f32(-9)
        for b in range(B):
            for m in tiles(M, 32):
                values = f32(x[b, m, span(0, 64, N)])
                total, top = total + sum(values), maximum(top, max(values - 20))
        y[0], y[1] = total, top
""").f
    x = integers(3, 70, 56, dtype=torch.float16)
    assert_same(kernel(x), torch.stack((5 + x.double().sum(), (x.double().max() - 20).clamp(-9))))


@pytest.mark.parametrize("count", [5, 64, 200])
def test_all_pairs_up_to_a_ragged_edge(device, integers, count):
    kernel = device.compile("""
@kernel
def f(x: bf16[N], y: Out[f32[N]]):
    for i in grid(tiles(N, 64)):
        acc = zeros(f32, 64)
        for j in tiles(N, 64):
            acc += sum(abs(f32(x[i])[:, None] - x[j][None, :]) + 1, axis=1)
        y[i] = acc
""").f
    x = integers(count)
    assert_same(kernel(x), ((x[:, None] - x).abs().double() + 1).sum(1))
