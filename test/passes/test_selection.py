"""Top-k of long lines, which finds a threshold by bisection and sorts only what reaches it."""

import math

import pytest
import torch

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def lines(dtype, length):
    """Smooth values, few distinct ones, both zeros, infinities and NaNs, sorted and constant."""
    smooth = torch.randn(length, dtype=torch.float64)
    if not dtype.is_floating_point:
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        anything = torch.randint(least, most, (length,))
        ends = torch.where(smooth > 2, most, least)
        return torch.stack((anything, anything % 3, ends, anything.sort().values)).to(dtype)
    kinds = (
        smooth,
        smooth.round(),
        torch.where(smooth > 2.7, smooth, smooth * 0),
        torch.where(smooth > 2.5, math.nan, torch.where(smooth > 1, math.inf, smooth)),
        torch.where(smooth > 0, math.nan, smooth),
        torch.where(smooth > 2.7, smooth, -math.inf),
        -smooth.abs().sort().values * 1e-39,
        smooth.sort().values,
    )
    return torch.stack(kinds).to(dtype)


def same_bits(a, b):
    return torch.equal(a.view(BITS[a.element_size()]), b.view(BITS[b.element_size()]))


@pytest.mark.parametrize(
    ("dtype", "block", "length", "k", "rows"),
    [
        (torch.float32, 2048, 2048, 50, 1),
        (torch.float32, 2048, 1100, 9, 2),
        (torch.float32, 1500, 1490, 33, 1),
        (torch.bfloat16, 1024, 1000, 128, 2),
        (torch.float16, 1024, 1024, 16, 1),
        (torch.float64, 1024, 1000, 20, 1),
        (torch.int8, 1024, 1000, 20, 1),
        (torch.uint8, 1024, 1000, 20, 2),
        (torch.int64, 1024, 1000, 20, 1),
    ],
    ids=str,
)
def test_agrees_with_a_stable_sort(device, dtype, block, length, k, rows):
    module = device.compile(f"""
@kernel
def everything(x: T[M, N], values: Out[T[M, {k}]], indices: Out[i64[M, {k}]], T: dtype):
    for m in grid(tiles(M, {rows})):
        values[m, :], indices[m, :] = topk(x[m, span(0, {block}, N)], {k})

@kernel
def last(x: T[M, N], value: Out[T[M]], T: dtype):
    for m in grid(M):
        values, _ = topk(x[m, span(0, {block}, N)], {k})
        value[m] = values[-1]
""")
    x = lines(dtype, length)
    order = x.sort(descending=True, stable=True).indices[:, :k]
    wanted = x.view(BITS[x.element_size()]).gather(1, order)
    values, indices = module.everything(x.to(device.torch))
    assert torch.equal(indices.cpu(), order)
    assert same_bits(values.cpu(), wanted)
    assert same_bits(module.last(x.to(device.torch)).cpu(), wanted[:, -1])


def test_along_the_first_axis(device):
    kernel = device.compile("""
@kernel
def f(x: f32[1024, 8], indices: Out[i64[20, 8]], last: Out[f32[8]]):
    for _ in grid(1):
        _, indices[:, :] = topk(x[:, :], 20, axis=0)
        values, _ = topk(x[:, :], 17, axis=0)
        last[:] = values[16]
""").f
    x = lines(torch.float32, 1024).T.contiguous()
    ranked = x.sort(dim=0, descending=True, stable=True)
    indices, last = kernel(x.to(device.torch))
    assert torch.equal(indices.cpu(), ranked.indices[:20])
    assert same_bits(last.cpu(), ranked.values[16])


@pytest.mark.parametrize(
    "chunk",
    [
        "new, at = topk(load(x[m, v], fill=-inf), 5); at += v.start",
        "new, at = load(x[m, v], fill=-inf), v.start + arange(256)",
        "new, at = x[m, v], v",
    ],
)
def test_a_running_top_k_agrees_with_a_stable_sort(device, chunk):
    kernel = device.compile(f"""
@kernel
def f(x: f32[M, N], values: Out[f32[M, 5]], indices: Out[i64[M, 5]]):
    for m in grid(M):
        best, places = full(f32, -inf, 5), full(i64, -1, 5)
        for v in tiles(N, 256):
            {chunk}
            best, order = topk(concat((best, new)), 5)
            places = take(concat((places, at)), order)
        values[m, :], indices[m, :] = best, places
""").f
    torch.manual_seed(0)
    x = lines(torch.float32, 19 * 256 - 7)[:5]
    wanted = x.sort(dim=1, descending=True, stable=True)
    values, indices = kernel(x.to(device.torch))
    assert torch.equal(indices.cpu(), wanted.indices[:, :5])
    assert same_bits(values.cpu(), wanted.values[:, :5].contiguous())


@pytest.mark.parametrize("length", [1, 37, 64])
def test_absent_positions_go_last_wherever_they_stand(device, length):
    kernel = device.compile("""
@kernel
def f(x: f32[M, N], order: Out[i64[M, 128]]):
    for m in grid(tiles(M, 2)):
        row = x[m, span(0, 64, N)]
        order[m, :] = sort(concat((row, -row), axis=1), descending=True)[1]
""").f
    torch.manual_seed(0)
    x = lines(torch.float32, length)[[1, 5]]
    ranked = torch.cat((x, -x), 1).sort(dim=1, descending=True, stable=True).indices
    absent = torch.cat((torch.arange(length, 64), torch.arange(64 + length, 128)))
    wanted = torch.cat((ranked + (ranked >= length) * (64 - length), absent.expand(2, -1)), 1)
    assert torch.equal(kernel(x.to(device.torch)).cpu(), wanted)
