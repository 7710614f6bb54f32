"""Loops that are counted, unrolled or pipelined do what the same text does in Python."""

import textwrap

import pytest
import torch

MOST, LEAST = 2**63 - 1, -(2**63)

# Each sees `a`, `b` and `total = count = 0`, and leaves `total`, `count` and `j`.
LOOPS = {
    "up": "j = a\nwhile j < b:\n total += j\n j += 3",
    "up to": "j = a\nwhile j <= b:\n j += 1\n count += 2",
    "down": "j = b\nwhile j > a:\n total += j\n j -= 2",
    "down to": "j = b\nwhile a <= j:\n total += j\n j -= 4",
    "scaled": "j = 0\nwhile 3 * j + 1 < b - a:\n total += j\n j += 1",
    "two limits": "j = a\nwhile j < b and count < 3:\n j += 1\n count += 1",
    "unequal": "j = a\nwhile j != b and count < 20:\n j += 2\n count += 1",
    "unequal down": "j = b\nwhile j != a and count != 9:\n j -= 1\n count += 1",
    "flag": "j, on = a, a < b\nwhile on:\n j += 2\n on = j < b\n count += 1\ntotal = on + 5",
    "done": "j, done = a, b < a\nwhile not done:\n count += 1\n if count > b - a:\n  done = True",
    "break first": "j = a\nwhile True:\n if j >= b:\n  break\n total += j\n j += 2",
    "break between": "j = a\nwhile True:\n total += j\n if j >= b:\n  break\n j += 2\n count += 1",
    "break unread": "j, t = 0, a\nwhile True:\n total += t\n if t >= b:\n  break\n t += 2",
    "break and set": "j = a\nwhile count < 5:\n if j >= b:\n  total = -1\n  break\n"
    " j += 1\n count += 1",
    "two breaks": "j = a\nwhile True:\n count += 1\n if count > 4:\n  break\n total += 7\n"
    " if j >= b:\n  break\n j += 1",
    "for break": "j = 0\nfor j in range(a, b):\n count += 3\n if count > 7:\n  break\n total += 1",
    "for break first": "j = 0\nfor j in range(a, b, 2):\n if count > 2:\n  break\n count += 1",
    "continue": "j = a\nwhile j < b:\n j += 1\n if j % 2:\n  continue\n count += 1",
    "counters": "j = 5\nfor _ in range(a, b, 3):\n total += j\n j -= b\n count += 2",
    "nested": "j = a\nwhile j < b:\n t = j\n while t < b:\n  t += 1\n  count += 1\n"
    " j += 1\n total += t",
}
ENDS = [(0, 0), (0, 1), (0, 7), (0, 8), (-5, 6), (4, 3), (9, -9)]
ENDS += [(MOST - 14, MOST - 4), (LEAST + 5, LEAST + 14)]


def wrapped(number, bits=64):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize("name", LOOPS)
def test_counted_loops(device, name):
    kernel = device.compile(f"""
@kernel
def f(ends: i64[N, 2], y: Out[i64[N, 3]]):
 for p in grid(N):
  a, b, total, count = ends[p, 0], ends[p, 1], 0, 0
{textwrap.indent(LOOPS[name], "  ")}
  y[p, 0], y[p, 1], y[p, 2] = total, count, j
""").f
    found = kernel(torch.tensor(ENDS, device=device.torch))
    for (a, b), row in zip(ENDS, found.tolist(), strict=True):
        names = {"a": a, "b": b, "total": 0, "count": 0}
        exec(LOOPS[name], names)
        assert row == [wrapped(names[key]) for key in ("total", "count", "j")], (a, b)


@pytest.mark.parametrize(("test", "step"), [("<", 3), ("<", 5), ("!=", 1), ("!=", 2), ("!=", -1)])
def test_counters_that_wrap(device, test, step):
    kernel = device.compile(f"""
@kernel
def f(ends: i8[N, 2], y: Out[i64[N]]):
    for p in grid(N):
        j, count = ends[p, 0], 0
        while j {test} ends[p, 1] and count < 999:
            j += {step}
            count += 1
        y[p] = count
""").f
    ends = [(0, 127), (120, 126), (100, -100), (-128, 127), (5, 5), (5, 4)]
    found = kernel(torch.tensor(ends, dtype=torch.int8, device=device.torch))
    for (j, end), steps in zip(ends, found.tolist(), strict=True):
        count = 0
        while eval(f"j {test} {end}") and count < 999:
            j, count = wrapped(j + step, 8), count + 1
        assert steps == count, end


@pytest.mark.parametrize("stages", ["", ", stages=1", ", stages=3", ", stages=32"])
@pytest.mark.parametrize("shift", [0, 1, 128, -128, 256])
def test_a_loop_that_stores_what_it_loads(device, shift, stages):
    kernel = device.compile(f"""
@kernel
def f(x: InOut[f32[N]], start: i64, stop: i32):
    for _ in grid(1, warps=2):
        x[span(1, 128)] = 9
        for n in tiles(start, stop, 128{stages}):
            x[n + {shift}] = x[n] + 1
""").f
    for steps in (0, 1, 2, 3, 4, 19):
        x = torch.arange(128.0 * 24)
        found = x.clone().to(device.torch)
        kernel(found, 128, 128 + 128 * steps)
        x[1:129] = 9
        for at in range(128, 128 + 128 * steps, 128):
            x[at + shift : at + shift + 128] = x[at : at + 128] + 1
        assert torch.equal(found.cpu(), x), steps


@pytest.mark.parametrize("stages", ["", ", stages=4", ", stages=32"])
def test_loads_ahead_of_a_long_loop(device, stages):
    kernel = device.compile(f"""
@kernel
def f(x: f32[R, 64], rows: i32[N], y: Out[f32[3, 64]]):
    for _ in grid(1):
        total = before = last = zeros(f32, 64)
        for j in range(0, N{stages}):
            before, last = last, x[rows[j], :]
            total = last - total
        y[0, :], y[1, :], y[2, :] = total, before, last
""").f
    x = torch.randint(-9, 9, (7, 64)).float()
    for steps in (1, 2, 15, 16, 17, 50):
        rows = torch.randint(7, (steps,), dtype=torch.int32)
        total = before = last = torch.zeros(64)
        for row in rows:
            before, last, total = last, x[row], x[row] - total
        found = kernel(x.to(device.torch), rows.to(device.torch))
        assert torch.equal(found.cpu(), torch.stack((total, before, last))), steps


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_dots_in_a_range_that_ends_with_its_type(device, steps, chained):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, K], y: Out[f32[64, 64]], start: i64, stop: i64, chained: const):
    for _ in grid(1):
        acc = zeros(f32, 64, 64)
        for j in range(start, stop, 64):
            x = a[:, span((j - start) & -64, 64)]
            acc += dot(bf16(dot(x, x.T)), x) if chained else dot(x, x.T)
        y[:, :] = acc
""").f
    a = torch.randint(-1, 2, (64, 256)).float()
    parts = a.split(64, 1)[:steps]
    wanted = sum((x @ x.T @ x if chained else x @ x.T for x in parts), torch.zeros(64, 64))
    start = MOST - max(64 * steps - 10, 0)
    found = kernel(a.bfloat16().to(device.torch), start=start, stop=MOST, chained=chained)
    assert torch.equal(found.cpu(), wanted)


@pytest.mark.parametrize("factor", [float("inf"), float("nan"), 0.0, -2.0])
@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("sign", "*/")
def test_a_factor_that_leaves_its_loop(device, sign, steps, factor):
    kernel = device.compile(f"""
@kernel
def f(a: bf16[64, 128], y: InOut[f32[64, 64]], factor: f32, steps: i64):
    for _ in grid(1):
        acc = y[:, :]
        for k in tiles(64 * steps, 64):
            acc -= dot(a[:, k], a[:, k].T) {sign} factor
        y[:, :] = acc
""").f
    y = torch.full((64, 64), 3.0, device=device.torch)
    kernel(torch.ones(64, 128, device=device.torch).bfloat16(), y, factor, steps)
    term = eval(f"terms {sign} factor", {"terms": torch.full((64, 64), 64.0), "factor": factor})
    wanted = 3 - sum([term] * steps, torch.zeros(64, 64))
    torch.testing.assert_close(y.cpu(), wanted, rtol=0, atol=0, equal_nan=True)


def test_a_dot_in_a_branch_before_one_that_is_not(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[512, K], y: Out[f32[2, 128, 128]], wanted: i64):
    for _ in grid(1):
        some = every = zeros(f32, 128, 128)
        for k in tiles(K, 64):
            x = a[0:128, k]
            if k.start != wanted:
                some += dot(x, x.T)
            every += dot(a[128:256, k], a[256:384, k].T)
        y[0, :, :], y[1, :, :] = some, every
""").f
    a = torch.randint(-2, 3, (512, 192)).float()
    found = kernel(a.bfloat16().to(device.torch), wanted=64).cpu()
    rest = torch.cat((a[:128, :64], a[:128, 128:]), 1)
    assert torch.equal(found, torch.stack((rest @ rest.T, a[128:256] @ a[256:384].T)))


@pytest.mark.parametrize("stages", [1, 5, 32])
@pytest.mark.parametrize("chained", [False, True])
def test_more_stages_than_fit(device, chained, stages):
    kernel = device.compile(f"""
@kernel
def f(a: bf16[128, K], b: bf16[256, K], y: Out[f32[128, W]], W: const):
    for _ in grid(1):
        acc = zeros(f32, 128, W)
        for k in tiles(K, 64, stages={stages}):
            s = dot(a[:, k], b[:W + 64 * (W == 64), k].T)
            acc += s if W == 256 else dot(bf16(s), b[128:256, k])
        y[:, :] = acc
""").f
    a, b = (torch.randint(-1, 2, (rows, 448)).float() for rows in (128, 256))
    pairs = zip(a.split(64, 1), b.split(64, 1), strict=True)
    wanted = sum(x @ y[:128].T @ y[128:] if chained else x @ y.T for x, y in pairs)
    found = kernel(*(x.bfloat16().to(device.torch) for x in (a, b)), W=64 if chained else 256)
    assert torch.equal(found.cpu(), wanted)


@pytest.mark.parametrize(
    "factor", ["growth", "2.0 ** 40", "exp2(40 - 0 * total)", "exp2(top - low)"]
)
def test_a_running_sum_that_grows(device, factor):
    """The terms of each row cancel, but no thread's own do."""
    kernel = device.compile(f"""
@kernel
def f(x: f32[4, N], y: Out[f32[4]], growth: f32):
    for _ in grid(1):
        total, top = zeros(f32, 4), full(f32, 40, 4)
        low = minimum(top, growth * 0)
        for n in tiles(N, 128):
            total = total * {factor} + sum(x[:, n], axis=1)
        y[:] = total
""").f
    x = torch.ones(4, 6, 128)
    x[:, :, 64:] = -1
    x[:, -1, 0] = 8
    assert kernel(x.view(4, -1).to(device.torch), growth=2.0**40).tolist() == [7] * 4


@pytest.mark.parametrize(
    "mask",
    ["n < edge", "n <= edge", "edge - 1 >= n", "n + 2 < edge", "n >= edge", "arange(8) < edge"],
)
@pytest.mark.parametrize("index", ["start + arange(8)", "i32(start) + i32(arange(8))"])
def test_masks_and_indices_at_the_ends_of_their_types(device, index, mask):
    kernel = device.compile(f"""
@kernel
def f(x: f32[8], ends: i64[N, 2], y: Out[f32[N, 2, 8]]):
    for p in grid(N):
        start, edge = ends[p, 0], ends[p, 1]
        n = {index}
        y[p, 0, :] = load(x[n], mask={mask})
        y[p, 1, :] = where({mask}, x[n], 0)
""").f
    far = [LEAST, LEAST + 1, -3, 0, 5, 2**31 - 2, 2**32 - 2, MOST - 1, MOST]
    ends = torch.cartesian_prod(torch.tensor(far), torch.tensor(far))
    found = kernel(torch.arange(1.0, 9, device=device.torch), ends.to(device.torch)).cpu()
    names = {"start": ends[:, :1], "edge": ends[:, 1:], "arange": torch.arange}
    n = eval(index, names | {"i32": torch.Tensor.int})
    seen = eval(mask, names | {"n": n}) & (n >= 0) & (n < 8)
    assert torch.equal(found, torch.where(seen, n + 1.0, 0)[:, None].expand(-1, 2, -1))


def test_an_exit_that_depends_on_a_later_one(device):
    kernel = device.compile("""
@kernel
def f(y: Out[i32[8]], last: i64, limit: i64):
    for _ in grid(1):
        i = 0
        while True:
            done = i >= last
            if (1000 if done else i) >= limit:
                break
            y[i] = 1
            if done:
                break
            i += 1
""").f
    for limit, count in [(3, 3), (10, 5), (2000, 6)]:
        y = torch.zeros(8, dtype=torch.int32, device=device.torch)
        kernel(y, 5, limit)
        assert y.tolist() == [1] * count + [0] * (8 - count)


def test_a_load_that_its_tensor_s_store_must_not_overtake(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[128, 64], c: InOut[f32[128, 128]], old: Out[f32[128, 128]]):
    for _ in grid(1):
        before = c[:, :]
        c[:, :] = dot(a[:, :], a[:, :].T)
        old[:, :] = before.T
""").f
    a, c = torch.randint(-2, 3, (128, 64)).float(), torch.randn(128, 128)
    found = c.clone().to(device.torch)
    assert torch.equal(kernel(a.bfloat16().to(device.torch), found).cpu(), c.T)
    assert torch.equal(found.cpu(), a @ a.T)


@pytest.mark.parametrize(("rows", "columns"), [(5, 3), (1, 4), (4, 0), (-2, -3)])
@pytest.mark.parametrize("kind", ["i32", "clamped"])
def test_a_grid_flattened_by_hand(device, kind, rows, columns):
    counts = "i64(a), i64(b)" if kind == "i32" else "i64(maximum(a, 0)), i64(maximum(b, 0))"
    kernel = device.compile(f"""
@kernel
def f(seen: InOut[i32[16, 16]], a: i32, b: i32):
    rows, columns = {counts}
    for p in grid(rows * columns):
        seen[p // columns + 8, p % columns + 8] += 1
""").f
    seen, wanted = torch.zeros(2, 16, 16, dtype=torch.int32)
    for p in range(rows * columns if kind == "i32" or rows > 0 else 0):
        wanted[p // columns + 8, p % columns + 8] += 1
    seen = seen.to(device.torch)
    kernel(seen, rows, columns)
    assert torch.equal(seen.cpu(), wanted)


@pytest.mark.parametrize(("first", "limit"), [(0, 200), (5, 0), (2**31 - 70, 2**31 + 200)])
def test_an_unsigned_counter(device, first, limit):
    kernel = device.compile(f"""
@kernel
def f(total: Out[i64[1]]):
    for _ in grid(1):
        j, own = u32({first}), 0
        while j < i64({limit}):
            own += i64(j)
            j += 64
        total[0] = own
""").f
    total = torch.zeros(1, dtype=torch.int64, device=device.torch)
    kernel(total=total)
    assert total.item() == sum(range(first, limit, 64))


@pytest.mark.parametrize("shape", [(7, 5, 3), (3, 699, 499), (3, 700, 500)], ids=str)
def test_each_point_of_a_grid_runs_once(device, shape):
    """The last two lie on either side of where the division of program numbers changes."""
    if shape[1] > 100 and device.torch == "cpu":
        pytest.skip("a million programs are too many for the simulator")
    kernel = device.compile("""
@kernel
def f(y: InOut[i32[A, B, C]]):
    for a, b, c in grid(A, B, C):
        atomic_add(y[a, b, c], 1)
""").f
    y = torch.zeros(shape, dtype=torch.int32, device=device.torch)
    kernel(y)
    assert (y == 1).all()
