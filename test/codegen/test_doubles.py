"""f64 products on the tensor cores keep every bit, whichever way their operands lie."""

import pytest
import torch


def whole_numbers(device, rows, columns, by_columns=False):
    """Too long for f32, but their products and sums are exact in f64."""
    x = torch.randint(-(1 << 22), 1 << 22, (rows, columns)).double().to(device.torch)
    return x.T.contiguous().T if by_columns else x


@pytest.mark.parametrize("by_columns", [(0, 1), (0, 0), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize("tile", [(128, 64, 16), (32, 32, 32), (24, 20, 12), (5, 3, 7)], ids=str)
def test_product(device, tile, by_columns):
    kernel = device.compile("""
@kernel
def f(a: f64[M, K], b: f64[K, N], c: Out[f64[M, N]], BM: const, BN: const, BK: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        acc = zeros(f64, BM, BN)
        for k in tiles(K, BK):
            acc += dot(a[m, k], b[k, n])
        c[m, n] = acc
""").f
    a = whole_numbers(device, tile[0] + 6, 42, by_columns[0])
    b = whole_numbers(device, 42, tile[1] + 2, by_columns[1])
    assert torch.equal(kernel(a, b, BM=tile[0], BN=tile[1], BK=tile[2]), a @ b)


def test_a_product_of_a_product_is_subtracted(device):
    kernel = device.compile("""
@kernel
def f(a: f64[64, 16], b: f64[16, 32], c: f64[32, 64], y: InOut[f64[64, 64]]):
    for _ in grid(1):
        y[:, :] -= dot(dot(a[:, :], b[:, :]), c[:, :])
""").f
    a, y = whole_numbers(device, 64, 16), whole_numbers(device, 64, 64)
    b, c = whole_numbers(device, 16, 32) % 64, whole_numbers(device, 32, 64) % 64
    expected = y - a @ b @ c
    kernel(a, b, c, y)
    assert torch.equal(y, expected)
