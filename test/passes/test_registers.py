"""The quick forms of division, sums and gathers give the plain answer, at their edges too."""

import subprocess
from pathlib import Path

import pytest
import torch

BUILD = Path(__file__).parents[2] / "build"


def assert_same_floats(result, expected):
    assert torch.equal(result.isnan(), expected.isnan())
    assert torch.equal(*(x.where(~x.isnan(), 0).view(torch.int32) for x in (result, expected)))


@pytest.mark.parametrize("width", [512, 300])
def test_division_is_correctly_rounded(device, width):
    divide = device.compile("""
@kernel
def f(a: f32[M, N], b: f32[M, N], each: Out[f32[M, N]], shared: Out[f32[M, N]], N: const):
    for m in grid(M, warps=1):
        each[m, :], shared[m, :] = a[m, :] / b[m, :], a[m, :] / b[m, 0]
""").f
    exponents = torch.tensor([-140, -100, -59, 0, 58, 100, 127])
    scales = 2.0 ** torch.cartesian_prod(exponents, exponents).T[:, :, None].double()
    moderate = 2.0 ** torch.randint(-59, 59, (2, 20000 if device.name == "gpu" else 20, width))
    scales = torch.cat([scales.expand(-1, -1, width), moderate], 1)
    a, b = (scales * (1 + torch.rand(scales.shape))).float()
    a[:, 1::2] *= -1
    a[:, 2], a[:, 3], b[-1], b[-2] = 0.0, -0.0, -b[-1], 2 - 2**-23
    a[-3, 9], a[-4, 9], b[-5, 0], b[-6, 0], b[-7, 0] = torch.inf, torch.nan, 0, torch.inf, torch.nan
    results = divide(a.to(device.torch), b.to(device.torch))
    for result, divisor in zip(results, (b, b[:, :1]), strict=True):
        assert_same_floats(result.cpu(), (a.double() / divisor).float())


def test_sums_keep_every_bit_that_is_used(device):
    kernel = device.compile("""
@kernel
def f(x: i32[N], counts: Out[i64[N]], wide: Out[i64[N]], low: Out[i32[N]], N: const):
    for _ in grid(1):
        counts[:], wide[:], low[:] = cumsum(x[:] > 0), cumsum(x[:]), cumsum(x[:] // 2)
""").f
    x = torch.randint(-(2**31), 2**31, [3000], dtype=torch.int32, device=device.torch)
    counts, wide, low = kernel(x)
    assert torch.equal(counts, (x > 0).cumsum(0))
    assert torch.equal(wide, x.cumsum(0))
    assert torch.equal(low, (x // 2).cumsum(0).int())


def test_gather_by_extreme_indices(device):
    kernel = device.compile("""
@kernel
def f(x: f32[N], index: i32[8], y: Out[f32[8]]):
    for _ in grid(1):
        y[:] = x[index[:]]
""").f
    x = torch.arange(1.0, 5, device=device.torch)
    index = [-(2**31), -1, 0, 3, 4, 2**30, 2**31 - 2, 2**31 - 1]
    y = kernel(x, torch.tensor(index, dtype=torch.int32, device=device.torch))
    assert y.tolist() == [0, 0, 1, 4, 0, 0, 0, 0]


@pytest.mark.parametrize(("start", "stop"), [(0, 104), (0, 101), (-8, 16), (4, 104), (3, 104)])
def test_a_mask_shared_by_a_vector(device, start, stop):
    kernel = device.compile("""
@kernel
def f(x: bf16[256], y: Out[bf16[256]], start: const, stop: const):
    for _ in grid(1, warps=1):
        y[:] = where(span(start, 256, stop).valid, x[:], 0)
""").f
    x = torch.ones(256, dtype=torch.bfloat16, device=device.torch)
    assert kernel(x, start=start, stop=stop).tolist() == [start + i < stop for i in range(256)]


def test_a_huge_shift_leaves_nothing(device):
    kernel = device.compile("""
@kernel
def f(amounts: i64[5], left: Out[i64[5]], right: Out[i64[5]]):
    for _ in grid(1):
        left[:], right[:] = i64(12) << amounts[:], i64(u64(12) >> u64(amounts[:]))
""").f
    left, right = kernel(torch.tensor([1, 64, 2**32, 2**32 + 1, -(2**32)], device=device.torch))
    assert left.tolist() == [24, 0, 0, 0, 0]
    assert right.tolist() == [6, 0, 0, 0, 0]


def test_a_loop_that_carries_only_indices(device):
    kernel = device.compile("""
@kernel
def f(x: f32[128, 8], inside: Out[f32[128, 8]], after: Out[i64[128]], trips: i64):
    for _ in grid(1):
        carried = arange(128)
        for i in range(trips):
            inside[:, :] = x[:, :] + f32(carried)[:, None]
            carried = arange(128) + i
        after[:] = carried
""").f
    inside, after = kernel(torch.zeros(128, 8, device=device.torch), trips=3)
    assert inside[:, 7].tolist() == list(range(1, 129))
    assert after.tolist() == list(range(2, 130))


DROPOUT = """
from online_softmax import absorb, begin, finish
@kernel
def f(q: bf16[H, S, 128], k: bf16[H, S, 128], v: bf16[H, S, 128], o: Out[bf16[H, S, 128]],
      seed: i64, rate: f32):
    for h, m in grid(H, tiles(S, 128)):
        query, state = q[h, m, :], begin(128, 128)
        for n in tiles(m.stop, 128):
            s = where(n[None, :] <= m[:, None], dot(query, k[h, n, :].T), -inf)
            kept = random(seed, (h * S + m[:, None]) * S + n[None, :]) >= rate
            state = absorb(state, s, v[h, n, :], 0.1, lambda p, x: dot(where(kept, p, 0), x))
        o[h, m, :] = finish(state)[0]
"""
GROUP_NORM = """
from activations import silu
@kernel
def f(x: bf16[B, C, S], gamma: bf16[C], beta: bf16[C], y: Out[bf16[B, C, S]]):
    for b, c in grid(B, tiles(C, 10)):
        s = span(0, 4096, S)
        centred = f32(x[b, c, s]) - mean(f32(x[b, c, s]))
        normal = centred * rsqrt(mean(centred * centred) + 1e-5)
        y[b, c, s] = silu(normal * gamma[c][:, None] + beta[c][:, None])
"""


@pytest.mark.parametrize("source", [DROPOUT, GROUP_NORM], ids=["dropout", "group norm"])
def test_a_crowded_kernel_does_not_spill(tmp_path, source):
    path, ptx = tmp_path / "f.tile", tmp_path / "f.ptx"
    path.write_text(source)
    subprocess.check_call([BUILD / "bin/kiln", "build", path, "-o", ptx])
    command = [BUILD / "tools/ptxas", "-v", "-arch=sm_90a", ptx, "-o", tmp_path / "f.cubin"]
    assert " 0 bytes spill stores" in subprocess.check_output(
        command, text=True, stderr=subprocess.STDOUT
    )
