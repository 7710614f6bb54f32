"""`reduce` and `scan` keep the order of their items, in every layout and on ragged tiles."""

import numpy as np
import pytest
import torch

import kiln

# Affine maps on integers that wrap: exact in any grouping, and different in any other order.
COMPOSE = """
def compose(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]
"""


def items(*shape, dtype=np.int32):
    rng = np.random.default_rng(0)
    a, x = rng.integers(-99, 99, size=(2, *shape)).astype(dtype)
    return a | 1, x


def running(a, x, axis, reverse=False, initial=(1, 0)):
    """Each of the two results of the scan."""
    a, x = np.moveaxis(a, axis, 0), np.moveaxis(x, axis, 0)
    products, sums = np.empty_like(a), np.empty_like(x)
    product, total = (np.full((1, *a.shape[1:]), start, a.dtype) for start in initial)
    for i in reversed(range(len(a))) if reverse else range(len(a)):
        product, total = product * a[i], total * a[i] + x[i]
        products[i], sums[i] = product[0], total[0]
    return np.moveaxis(products, 0, axis), np.moveaxis(sums, 0, axis)


def run(device, kernel, *arrays, **constants):
    results = kernel(*(torch.from_numpy(x).to(device.torch) for x in arrays), **constants)
    return [result.cpu().numpy() for result in results]


def assert_all_equal(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((1, 5), 1, np.int32),
        ((1, 4096), 1, np.int32),
        ((1, 1100), 1, np.int64),
        ((4, 768), 1, np.int32),
        ((6, 40), 1, np.int16),
        ((37, 8), 0, np.int32),
        ((64, 64), 0, np.int8),
        ((3, 512), 0, np.int32),
    ],
)
def test_order_is_kept(device, shape, axis, dtype, reverse):
    kernel = device.compile(f"""{COMPOSE}
@kernel
def f(a: T[M, N], x: T[M, N], products: Out[T[M, N]], sums: Out[T[M, N]],
      totals: Out[T[{shape[1 - axis]}]], T: dtype, M: const, N: const):
    for _ in grid(1):
        steps = a[:, :], x[:, :]
        products[:, :], sums[:, :] = scan(compose, steps, axis={axis}, reverse={reverse})
        totals[:] = reduce(compose, steps, axis={axis})[1]
""").f
    a, x = items(*shape, dtype=dtype)
    totals = running(a, x, axis)[1].take(-1, axis)
    assert_all_equal(run(device, kernel, a, x), [*running(a, x, axis, reverse), totals])


@pytest.mark.parametrize("identity", [None, (1, 0)])
@pytest.mark.parametrize(("length", "block"), [(77, 32), (1203, 1024), (1600, 2048)])
def test_ragged_blocks_carry_their_state_both_ways(device, length, block, identity):
    kernel = device.compile(f"""{COMPOSE}
@kernel
def f(a: i32[M, N], x: i32[M, N], ahead: Out[i32[M, N]], behind: Out[i32[M, N]], last: Out[i32[M]],
      whole: Out[i32[M]]):
    for m in grid(tiles(M, 2)):
        state = total = full(i32, 5, 2)
        for n in tiles(N, {block}):
            steps = a[m, n], x[m, n]
            _, h = scan(compose, steps, axis=1, initial=(1, state), identity={identity})
            ahead[m, n], state = h, h[:, -1]
            _, total = reduce(compose, steps, axis=1, initial=(1, total), identity={identity})
        last[m], whole[m] = state, total
        state = full(i32, 5, 2)
        for n in reversed(tiles(N, {block})):
            _, h = scan(compose, (a[m, n], x[m, n]), 1, True, (1, state), {identity})
            behind[m, n], state = h, h[:, 0]
""").f
    a, x = items(3, length)
    ahead, behind = (running(a, x, 1, reverse, (1, 5))[1] for reverse in (False, True))
    assert_all_equal(run(device, kernel, a, x), [ahead, behind, ahead[:, -1], ahead[:, -1]])


@pytest.mark.parametrize("shape", [(5, 21), (8, 32), (0, 4)])
def test_several_axes_go_in_row_major_order(device, shape):
    kernel = device.compile(f"""{COMPOSE}
@kernel
def f(a: i32[M, N], x: i32[M, N], total: Out[i32[1, 1]], flat: Out[i32[1]]):
    for _ in grid(1):
        m, n = span(0, 8, M), span(0, 32, N)
        total[:, :] = reduce(compose, (a[m, n], x[m, n]), keepdims=True)[1]
        flat[0] = scan(compose, (a[m, n], x[m, n]))[1][-1]
""").f
    a, x = items(*shape)
    wanted = running(a.ravel(), x.ravel(), 0)[1][-1] if a.size else 0
    assert [result.item() for result in run(device, kernel, a, x)] == [wanted, wanted]


def test_combiners_may_branch_and_read_scalars(device):
    kernel = device.compile("""
def welford(a, b):
    count, shift = a[0] + b[0], b[1] - a[1]
    share = b[0] / count
    return count, a[1] + shift * share, a[2] + b[2] + shift * shift * a[0] * share

@kernel
def f(x: f32[M, N], variance: Out[f32[M]], nearest: Out[i64[M]], aim: f32):
    def closer(a, b):
        if abs(b[0] - aim) < abs(a[0] - aim):
            return b
        return a

    for m in grid(M):
        n = span(0, 512, N)
        count, _, squares = reduce(welford, (1.0, x[m, n], 0.0))
        variance[m] = squares / count
        nearest[m] = reduce(closer, (x[m, n], n))[1]
""").f
    x = (torch.randn(3, 300) * 4).round().numpy() + 100
    variance, nearest = run(device, kernel, x, aim=1.0)
    np.testing.assert_allclose(variance, x.var(1), rtol=1e-4)
    np.testing.assert_array_equal(nearest, x.argmin(1))


@pytest.mark.parametrize("axis", [0, 1])
def test_of_a_product_on_the_tensor_cores(device, axis):
    kernel = device.compile(f"""{COMPOSE}
@kernel
def f(p: f16[128, 16], q: f16[16, 64], sums: Out[i32[128, 64]],
      totals: Out[i32[{(64, 128)[axis]}]]):
    for _ in grid(1):
        x = i32(dot(p[:, :], q[:, :]))
        sums[:, :] = scan(compose, (x | 1, x), axis={axis})[1]
        totals[:] = reduce(compose, (x | 1, x), axis={axis})[1]
""").f
    p, q = (torch.randint(-3, 4, shape).half().numpy() for shape in [(128, 16), (16, 64)])
    x = p.astype(np.int32) @ q.astype(np.int32)
    sums = running(x | 1, x, axis)[1]
    assert_all_equal(run(device, kernel, p, q), [sums, sums.take(-1, axis)])


def test_a_tile_that_is_cut_among_blocks_along_its_other_axis(device):
    kernel = device.compile(f"""{COMPOSE}
@kernel
def f(a: i32[3, N], x: i32[3, N], sums: Out[i32[3, N]], totals: Out[i32[N]], N: const):
    for _ in grid(1):
        sums[:, :] = scan(compose, (a[:, :], x[:, :]), axis=0)[1]
        totals[:] = reduce(compose, (a[:, :], x[:, :]), axis=0)[1]
""").f
    a, x = items(3, 30000)
    sums = running(a, x, 0)[1]
    assert_all_equal(run(device, kernel, a, x), [sums, sums[-1]])


def test_the_library_on_ragged_rows(device):
    kernel = device.compile("""
@kernel
def f(x: f32[M, N], lines: Out[f32[5, M, N]], totals: Out[f32[3, M]]):
    for m in grid(tiles(M, 4)):
        n = span(0, 64, N)
        v = x[m, n]
        each = cumprod(v, 1), cumprod(v, 1, reverse=True), cummax(-v, 1), cummin(v, 1), flip(v, 1)
        for i, line in enumerate(each):
            lines[i, m, n] = line
        for i, total in enumerate((prod(v, 1), mean(v, 1), reduce(fmin, v, axis=1))):
            totals[i, m] = total
""").f
    x = torch.rand(6, 41) + 0.5
    lines, totals = run(device, kernel, x.numpy())
    backwards = x.flip(1).cumprod(1).flip(1)
    wanted = x.cumprod(1), backwards, (-x).cummax(1).values, x.cummin(1).values, x.flip(1)
    np.testing.assert_allclose(lines, torch.stack(wanted), rtol=1e-5)
    np.testing.assert_allclose(totals, torch.stack((x.prod(1), x.mean(1), x.amin(1))), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("reduce(v, 0, maximum)", "reduce takes a function first"),
        ("reduce(maximum, ())", "needs a tile to combine"),
        ("scan(lambda a, b, c, d: (a, b), (v, v))", "two arguments, each a tuple of 2"),
        ("scan(lambda a, b: a[0], (v, v))", "result has to be a tuple of 2"),
        ("scan(lambda a, b: f32(a) + b, v)", r"has f32 where the tile has bf16; cast the tile"),
        ("scan(lambda a, b: a + x[0], v)", "only computes with scalars; do this before or after"),
        ("scan(lambda a, b: a + bf16(sum(v)), v)", "put the tiles that it needs in the tuple"),
        ("scan(lambda a, b: a**b, i32(v))", "unroll this loop"),
        ("scan(maximum, v, initial=v)", "initial"),
        ("scan(maximum, v, identity=(0, 0))", "identity has to be one value"),
    ],
)
def test_mistakes_are_explained(call, message):
    source = f"""
@kernel
def f(x: bf16[8]):
    for _ in grid(1):
        v = x[:]
        print({call})
"""
    with pytest.raises(kiln.Error, match=message):
        kiln.compile(source, device="interp").f(torch.zeros(8, dtype=torch.bfloat16))


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solve(device, lower, unit):
    kernel = device.compile(f"""
from triangular import solve_triangular

@kernel
def f(a: f32[N, N], b: f32[N, 8], x: Out[f32[N, 8]], first: Out[f32[N]]):
    for _ in grid(1):
        n = span(0, 24, N)
        x[n] = solve_triangular(a[n, n], b[n], lower={lower}, unit_diagonal={unit})
        first[n] = solve_triangular(a[n, n], b[n, 0], lower={lower}, unit_diagonal={unit})
""").f
    a, b = torch.randn(19, 19) / 4 + 2 * torch.eye(19), torch.randn(19, 8)
    wanted = torch.linalg.solve_triangular(
        a.double(), b.double(), upper=not lower, unitriangular=unit
    )
    unread = torch.ones(19, 19).triu(0 if unit else 1).bool()
    a[unread if lower else unread.T] = torch.nan
    x, first = run(device, kernel, a.numpy(), b.numpy())
    np.testing.assert_allclose(x, wanted, atol=1e-5)
    np.testing.assert_allclose(first, wanted[:, 0], atol=1e-5)
