"""Atomic sums of 16-bit floats are right at every width of vector, and at a ragged edge."""

import pytest
import torch


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("tile", "columns"), [(32, 40), (64, 72), (128, 136), (256, 264), (256, 261)]
)
def test_rows_that_collide(device, dtype, tile, columns):
    kernel = device.compile("""
@kernel
def f(x: T[M, N], rows: i64[M], y: InOut[T[V, N]], T: dtype, BN: const):
    for m, n in grid(M, tiles(N, BN), warps=1):
        atomic_add(y[rows[m], n], x[m, n])
""").f
    x = torch.randint(-4, 5, (9, 272)).to(dtype).to(device.torch)[:, :columns]
    rows = torch.randint(3, (9,), device=device.torch)
    y = torch.ones(3, 272, dtype=dtype, device=device.torch)
    expected = y.clone()
    expected[:, :columns].index_add_(0, rows, x)
    kernel(x, rows, y[:, :columns], BN=tile)
    assert torch.equal(y, expected)
