"""The kernels of examples/dequantize_gemm and examples/sparse_tensorcore, on every device.

Inputs are small multiples of powers of two, so each result is the exact one, rounded once.
"""

import pytest
import torch
from torch import bfloat16, float16, int8, uint8

import kiln

E2M1 = torch.tensor([sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])


@pytest.fixture
def run(device):
    """Calls a kernel on the device, with tensors and results on the CPU."""

    def call(kernel, *tensors, **constants):
        results = kernel(*(x.to(device.torch) for x in tensors), **constants)
        kiln.synchronize()
        return results.cpu() if torch.is_tensor(results) else [x.cpu() for x in results]

    return call


@pytest.fixture
def dequantize(example):
    return example("dequantize_gemm/dequantize")


@pytest.fixture
def sparse(example):
    return example("sparse_tensorcore/sparse")


def random_codes(n, k):
    """With an odd `k`, the last byte of a row has four bits to spare."""
    codes = torch.randint(16, (n, k + k % 2))
    return codes[:, :k], (codes[:, 0::2] + 16 * codes[:, 1::2]).to(uint8)


def spread(x, group, k):
    return x.double().repeat_interleave(group, 1)[:, :k]


def assert_product(c, a, b):
    assert torch.equal(c, (a.double() @ b.double().T).to(c.dtype))


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "transposed"),
    [
        (1, 136, 544, bfloat16, True),
        (3, 136, 1184, bfloat16, True),
        (16, 40, 301, float16, False),
        (130, 72, 192, bfloat16, True),
    ],
    ids=str,
)
def test_u4(dequantize, run, m, n, k, dtype, transposed):
    a = torch.randint(-4, 5, (m, k)).to(dtype)
    codes, w = random_codes(n, k)
    groups = -(-k // 128)
    scales = (torch.randint(1, 16, (groups, n)) / 16).to(dtype).T
    zeros = torch.randint(16, (groups, n)).to(dtype).T
    if not transposed:
        scales, zeros = scales.contiguous(), zeros.contiguous()
    c = run(dequantize.matmul_u4, a, run(dequantize.repack, w), scales, zeros)
    assert_product(c, a, (codes - spread(zeros, 128, k)) * spread(scales, 128, k))


@pytest.mark.parametrize(("m", "dtype"), [(3, float16), (64, bfloat16)], ids=str)
def test_fp4(dequantize, run, m, dtype):
    a = torch.randint(-4, 5, (m, 288)).to(dtype)
    codes, w = random_codes(72, 288)
    assert_product(run(dequantize.matmul_fp4, a, run(dequantize.repack, w)), a, E2M1[codes])


@pytest.mark.parametrize("columns", [64, 128])
def test_several_programs_on_a_multiprocessor(dequantize, run, columns):
    a = torch.randint(-4, 5, (5, 1056)).to(bfloat16)
    codes, w = random_codes(136, 1056)
    c = run(dequantize.matmul_fp4, a, run(dequantize.repack, w), BN=columns)
    assert_product(c, a, E2M1[codes])


@pytest.mark.parametrize("m", [16, 64])
def test_mxfp4(dequantize, run, m):
    a = torch.randint(-4, 5, (m, 288)).to(bfloat16)
    codes, w = random_codes(48, 288)
    # Each row has its own range of exponents, and together they span the format.
    exponents = torch.randint(3, (9, 48)).T + torch.linspace(8, 230, 48).long()[:, None]
    c = run(dequantize.matmul_mxfp4, a, run(dequantize.repack, w), exponents.to(uint8))
    assert_product(c, a, E2M1[codes] * spread(2.0 ** (exponents.double() - 127), 32, 288))


def test_mxfp4_least_scale(dequantize, run):
    a = (torch.eye(16, 32) * 2.0**100).to(bfloat16)
    codes, w = random_codes(16, 32)
    c = run(dequantize.matmul_mxfp4, a, run(dequantize.repack, w), torch.zeros(16, 1, dtype=uint8))
    assert_product(c, a, E2M1[codes].double() * 2.0**-127)


@pytest.mark.parametrize(("m", "k"), [(1, 1600), (20, 288), (64, 288), (0, 32), (2, 0)])
def test_i4(dequantize, run, m, k):
    a = torch.randint(-128, 128, (m, k), dtype=int8)
    codes, w = random_codes(72, k)
    assert_product(run(dequantize.matmul_i4, a, w), a, torch.where(codes < 8, codes, codes - 16))


def random_sparse(m, k, dtype):
    """Groups of four with none, one or two non-zeros."""
    kept = torch.rand(m, k // 4, 4).argsort(-1) < torch.randint(3, (m, k // 4, 1))
    return torch.where(kept.view(m, k), torch.randint(1, 9, (m, k)) - 4.5, 0).to(dtype)


def test_compress_writes_the_documented_format(sparse, run):
    a = torch.tensor([[0, 5, 0, 7, 1, 2, 0, 0, 0, 0, 0, 3, torch.nan, 0, 0, 0]], dtype=float16)
    values, metadata = run(sparse.compress, a)
    assert values.nan_to_num(9).tolist() == [[5, 7, 1, 2, 0, 3, 9, 0]]
    assert metadata.tolist() == [[0x4D, 0x4E]]


def test_compress_refuses_a_dense_group(sparse, run):
    a = random_sparse(3, 16, float16)
    a[2, 9:12] = 1
    with pytest.raises(kiln.Error, match="more than two non-zeros"):
        run(sparse.compress, a)


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype"), [(264, 40, 384, bfloat16), (9, 131, 136, float16)], ids=str
)
def test_sparse_matmul(sparse, run, m, n, k, dtype):
    a, b = random_sparse(m, k, dtype), torch.randint(-4, 5, (n, k)).to(dtype)
    values, metadata = run(sparse.compress, a)
    assert_product(run(sparse.sparse_matmul, values, run(sparse.repack, metadata), b), a, b)
