"""Arithmetic and loops at the ends of their types."""

import itertools
import operator

import pytest
import torch

import kiln

LOW, HIGH = -(2**63), 2**63 - 1
HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])
ENDS = [LOW, LOW + 6, -3, 9, HIGH - 5, HIGH]


@HALVES
@pytest.mark.parametrize("kind", ["i64", "const"])
def test_16_bit_floats_with_an_integer(device, dtype, kind):
    kernel = device.compile(f"""
@kernel
def k(xs: T[6], y: Out[T[8, 6]], T: dtype, n: {kind}):
    for _ in grid(1):
        x = xs[:]
        results = x / n, x * n, x - n, x % n, x // n, (-x) ** n
        assert all(stack([result.dtype == T for result in results]))
        y[...] = stack((*results, T(x < n), T(x == n)))
""").k
    x = torch.tensor([1000, 2048, 0.001, 60000, 1, torch.inf], dtype=dtype)
    functions = [operator.truediv, operator.mul, operator.sub, operator.mod, operator.floordiv]
    functions += [lambda x, n: (-x) ** n, operator.lt, operator.eq]
    for n in (2049, 70000):
        exact = torch.stack([function(x.double(), n).to(dtype) for function in functions])
        found = kernel(x.to(device.torch), n=n).cpu()
        torch.testing.assert_close(found, exact, rtol=0, atol=0, equal_nan=True)


@HALVES
def test_16_bit_floats_with_a_float_literal(device, dtype):
    kernel = device.compile("""
@kernel
def k(x: T[2], y: Out[T[3, 2]], T: dtype):
    for _ in grid(1):
        y[...] = stack((x[:] * 1e-8, x[:] - 0.1, T(x[:] == 0.1)))
""").k
    x = torch.tensor([0.1, 60000], dtype=dtype)
    exact = torch.stack([x.double() * 1e-8, x.float() - 0.1, x == 0.1]).to(dtype)
    assert torch.equal(kernel(x.to(device.torch)).cpu(), exact)


def first_items(items):
    items = list(itertools.islice(items, 4))
    return items + [7] * (4 - len(items))


@pytest.mark.parametrize("least", [LOW, 0])
@pytest.mark.parametrize("step", ["1", "4", "-1", "-4", "2**62", "step"])
def test_ranges(device, least, step):
    kernel = device.compile(f"""
@kernel
def k(bounds: i64[N, 3], y: Out[i64[N, 2, 4]]):
    for case in grid(N):
        y[case] = 7
        step = bounds[case, 2]
        items = range(maximum(bounds[case, 0], {least}), bounds[case, 1], {step})
        for way, ordered in enumerate((items, reversed(items))):
            count = 0
            for i in ordered:
                y[case, way, count] = i
                count += 1
                if count == 4:
                    break
""").k
    steps = [LOW, -1, 2, HIGH] if step == "step" else [eval(step)]
    bounds = list(itertools.product([max(start, least) for start in ENDS], ENDS, steps))
    exact = [[first_items(range(*b)), first_items(reversed(range(*b)))] for b in bounds]
    assert kernel(torch.tensor(bounds, device=device.torch)).tolist() == exact


@pytest.mark.parametrize(
    "bounds", [(HIGH - 5, HIGH, 4), (LOW, HIGH, 2**62), (9, LOW, 1), (LOW + 3, LOW, -1)], ids=str
)
def test_ranges_on_the_host_and_as_axes(device, bounds):
    kernel = device.compile("""
@kernel
def k(y: InOut[i64[5]], a: i64, b: i64, step: const):
    count = 0
    for _ in range(a, b, step):
        count += 1
    for _ in grid(1):
        y[0], y[1] = count, len(range(a, b, step))
        for _ in range(a, b, step):
            y[2] += 1
    for i in grid(range(a, b, step)):
        atomic_add(y[3], 1)
        atomic_add(y[4], i % 7)
""").k
    y, items = torch.zeros(5, dtype=torch.int64, device=device.torch), range(*bounds)
    kernel(y, *bounds)
    assert y.tolist() == [len(items)] * 4 + [sum(i % 7 for i in items)]


def test_spans(device):
    kernel = device.compile("""
@kernel
def k(x: i64[8], bounds: i64[N, 2], y: Out[i64[N, 4]]):
    for case in grid(N):
        start, stop = bounds[case, 0], bounds[case, 1]
        n = span(start, 8, stop)
        y[case, 0], y[case, 1] = n.stop, sum(n.valid)
        y[case, 2], y[case, 3] = sum(x[n]), sum(x[span(0, 8, stop) + 2])
""").k
    bounds = list(itertools.product(ENDS, ENDS))
    exact = [
        [
            min(a + 8, b),
            len(range(a, min(a + 8, b))),
            sum(a <= i < min(a + 8, b) for i in range(8)),
            sum(2 <= i < b + 2 for i in range(8)),
        ]
        for a, b in bounds
    ]
    x = torch.ones(8, dtype=torch.int64, device=device.torch)
    assert kernel(x, torch.tensor(bounds, device=device.torch)).tolist() == exact


def test_the_largest_size(device):
    kernel = device.compile("""
@kernel
def k(x: u8[N], y: Out[i64[()]]):
    for _ in grid(1):
        for n in reversed(tiles(N, 48)):
            y[()] = sum(n.valid)
            break
""").k
    x = torch.zeros(1, dtype=torch.uint8, device=device.torch)
    assert kernel(x.expand(2**62)) == 2**62 % 48
    with pytest.raises(kiln.Error, match=r"'N' must be at most 2\^62"):
        kernel(x.expand(HIGH))


def test_loops_reuse_a_variable(device):
    kernel = device.compile("""
@kernel
def k(y: InOut[i64[3]]):
    for _ in range(2):
        for i in range(3):
            for _ in grid(1):
                y[0] += i
                for j in range(2):
                    for _ in range(2):
                        for i in range(4):
                            y[1] += i
                    for _ in tiles(5, 4):
                        top, _ = topk(arange(4), 1)
                        y[2] += top[0]
""").k
    y = torch.zeros(3, dtype=torch.int64, device=device.torch)
    kernel(y)
    assert y.tolist() == [2 * 3, 6 * 4 * 6, 6 * 4 * 3]


def test_the_host_cannot_read_what_a_program_reused(device):
    with pytest.raises(kiln.Error, match="'i' belongs to the programs of an earlier grid"):
        device.compile("""
@kernel
def k():
    for i in range(2):
        for i in grid(3):
            pass
        print(i)
""").k()
