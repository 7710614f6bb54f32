"""Each card's own way of bringing operands to the tensor cores gives exact products."""

from pathlib import Path

import pytest
import torch

from kiln.bench.case import relative_error

pytestmark = pytest.mark.every_path

EXAMPLES = Path(__file__).parents[2] / "examples"

PRODUCT = """
@kernel
def product(a: T[M, K], b: T[N, K], c: Out[f32[M, N]], T: dtype, BM: const, BN: const, BK: const,
            STAGES: const, precision: const = "full"):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        acc = zeros(i32 if T == i8 else f32, BM, BN)
        for k in tiles(K, BK, stages=STAGES):
            acc += dot(a[m, k], b[n, k].T, precision=precision)
        c[m, n] = acc
"""


def small(device, dtype, *shape):
    """Integers whose products every type holds exactly."""
    return torch.randint(-2, 3, shape).to(dtype).to(device.torch)


def exact(a, b):
    return a.cpu().float() @ b.cpu().float().T


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_loops_shorter_and_longer_than_their_pipeline(device, stages):
    kernel = device.compile(PRODUCT).product
    for terms in 8, 32, 72, 128, 296:
        a, b = small(device, torch.bfloat16, 70, terms), small(device, torch.bfloat16, 72, terms)
        found = kernel(a, b, BM=64, BN=64, BK=32, STAGES=stages)
        assert torch.equal(found.cpu(), exact(a, b)), terms


@pytest.mark.parametrize(
    ("dtype", "precision", "rows"),
    [
        (torch.float16, "full", 8),
        (torch.float32, "tf32", 128),
        (torch.int8, "full", 48),
        (torch.float8_e4m3fn, "full", 128),
        (torch.float8_e5m2, "fast", 16),
    ],
)
def test_every_type_of_operand(device, dtype, precision, rows):
    a, b = small(device, dtype, 130, 208), small(device, dtype, 100, 208)
    kernel = device.compile(PRODUCT).product
    found = kernel(a, b, BM=rows, BN=64, BK=64, STAGES=3, precision=precision)
    assert torch.equal(found.cpu(), exact(a, b))


def test_sparse_operand(device):
    kernels = device.load(EXAMPLES / "sparse_tensorcore/sparse.tile")
    kept = torch.rand(72, 40, 4).argsort().lt(2).flatten(1).to(device.torch)
    a, b = small(device, torch.float16, 72, 160) * kept, small(device, torch.float16, 88, 160)
    values, metadata = kernels.compress(a)
    found = kernels.sparse_matmul(values, kernels.repack(metadata), b)
    assert torch.equal(found.cpu().float(), exact(a, b))


def test_pipelines_within_loops_and_branches(device):
    """Slots are refilled in the next round of an outer loop, and lend their bytes to a store."""
    kernel = device.compile("""
@kernel
def f(a: bf16[R, 64, K], b: bf16[64, K], scales: f32[R, K // 32, 64], wanted: i32[R],
      c: Out[bf16[R, 64, 64]]):
    for _ in grid(1, split=False):
        for r in range(R):
            first = a[r, :, span(0, 32)]
            acc = zeros(f32, 64, 64)
            for k in tiles(K, 32):
                acc += dot(a[r, :, k], b[:, k].T) * scales[r, k.start // 32, :][None, :]
                if wanted[r] > k.start:
                    acc += dot(first, b[:, k].T)
            c[r, :, :] = acc
""").f
    a, b = small(device, torch.bfloat16, 3, 64, 96), small(device, torch.bfloat16, 64, 96)
    scales, wanted = small(device, torch.float32, 3, 3, 64), torch.tensor([0, 96, 1]).int()
    sums = torch.zeros(3, 64, 64)
    for r in range(3):
        for k in range(0, 96, 32):
            sums[r] += exact(a[r, :, k : k + 32], b[:, k : k + 32]) * scales[r, k // 32].cpu()
            sums[r] += exact(a[r, :, :32], b[:, k : k + 32]) * (wanted[r] > k)
    assert torch.equal(kernel(a, b, scales, wanted.to(device.torch)).cpu(), sums.bfloat16())


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_its_own_tiles(device, causal):
    q, k, v = torch.randn(3, 1, 1, 200, 128).bfloat16()
    kernel = device.load(EXAMPLES / "flash_attention/attention.tile").attention
    found = kernel(*(x.to(device.torch) for x in (q, k, v)), causal=causal)
    wanted = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=causal
    )
    assert relative_error(found.cpu(), wanted) < 0.01


def test_rows_that_end_inside_a_vector(device):
    """What follows a row in memory is NaN, and must not reach the sum."""
    kernel = device.compile(PRODUCT).product
    for terms in 1, 37, 67:
        a, b = torch.full([2, 40, 72], torch.nan, dtype=torch.bfloat16, device=device.torch)
        a, b = (x[:, :terms].copy_(small(device, x.dtype, 40, terms)) for x in (a, b))
        assert torch.equal(kernel(a, b, BM=64, BN=64, BK=32, STAGES=2).cpu(), exact(a, b)), terms


def test_operand_whose_rows_are_a_box(device):
    x, w = small(device, torch.bfloat16, 3, 9, 10, 72), small(device, torch.bfloat16, 3, 3, 72, 40)
    y = torch.empty(3, 9, 10, 40, dtype=torch.bfloat16, device=device.torch)
    device.load(EXAMPLES / "convolution/convolution.tile").convolution(x, w, y, padding=1)
    wanted = torch.conv2d(
        x.cpu().float().permute(0, 3, 1, 2), w.cpu().float().permute(3, 2, 0, 1), padding=1
    )
    assert torch.equal(y.cpu(), wanted.permute(0, 2, 3, 1).bfloat16())
