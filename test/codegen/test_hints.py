"""No hint, and no tile however thin, makes a program fail."""

from pathlib import Path

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

ROOT = Path(__file__).parents[2]

MATMUL = """
@kernel
def k(a: T[M, K], b: T[N, K], c: Out[f32[M, N]], T: dtype, BM: const, BN: const, BK: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN), {hints}):
        acc = zeros(f32, BM, BN)
        for k in tiles(K, BK, stages={stages}):
            acc += dot(a[m, k], b[n, k].T)
        c[m, n] = acc
"""


@pytest.mark.parametrize(
    ("hints", "stages", "dtype", "tile"),
    [
        ("warps=1", 1, torch.bfloat16, (128, 128, 64)),
        ("warps=7, cluster=3", 1000, torch.bfloat16, (64, 64, 64)),
        ("warps=100, cluster=100", 2, torch.bfloat16, (128, 128, 64)),
        ("persistent=False, cluster=4, overlap=True", 32, torch.float16, (64, 128, 64)),
        ("persistent=True, warps=20", 32, torch.float32, (32, 32, 16)),
        # Two warps cannot use wgmma, and these operands fit only as fp8.
        ("warps=2", 4, torch.float8_e4m3fn, (128, 128, 512)),
    ],
)
def test_hint_changes_no_result(device, hints, stages, dtype, tile):
    a, b = torch.randint(-2, 3, (250, 144)).float(), torch.randint(-2, 3, (192, 144)).float()
    k = device.compile(MATMUL.format(hints=hints, stages=stages)).k
    sizes = dict(zip(("BM", "BN", "BK"), tile, strict=True))
    c = k(a.to(device.torch, dtype), b.to(device.torch, dtype), **sizes)
    assert torch.equal(c.cpu(), a @ b.T)


@pytest.mark.parametrize(
    ("bm", "bn", "d"), [(1, 128, 64), (1, 1, 1), (2, 1, 16), (1, 3, 5), (3, 17, 1)]
)
def test_attention_on_thin_tiles(device, bm, bn, d):
    q, k, v = torch.randn(3, 1, 2, 5, d, device=device.torch).bfloat16()
    attention = device.load(ROOT / "examples/flash_attention/attention.tile").attention
    expected = scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    actual = attention(q, k, v, causal=True, BM=bm, BN=bn)
    torch.testing.assert_close(actual.float(), expected, atol=3e-2, rtol=0)
