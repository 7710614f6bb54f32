"""examples/elementwise, cast, norm and gemv against float64, on every device."""

import pytest
import torch
from torch.nn.functional import layer_norm, pad, rms_norm, silu

import kiln

ROWS = pytest.mark.parametrize("n", [1, 777, 16392])


@pytest.mark.parametrize("shape", [(3, 2501), (2, 2056), (0, 8)])
def test_elementwise(example, normal, assert_near, shape):
    ops, a, b = example("elementwise/elementwise"), normal(*shape), normal(*shape)
    assert torch.equal(ops.add(a, b), a + b)
    assert_near(ops.silu_mul(a, b), silu(a.double()) * b, 2e-3)


@pytest.mark.gpu
def test_more_elements_than_fit_32_bits(example, device):
    if device.name != "gpu":
        pytest.skip("too large to simulate")
    a, b = torch.randn(2, 33_000, 100_000, dtype=torch.bfloat16, device="cuda")
    add, exact = example("elementwise/elementwise").add, a + b
    assert torch.equal(add(a, b), exact)
    assert torch.equal(add(a.view(1, -1), b.view(1, -1)), exact.view(1, -1))


def assert_quantized(results, x):
    n = x.shape[-1]
    groups = pad(x.cpu().float(), (0, -n % 128)).unflatten(-1, (-1, 128))
    scales = (groups.abs().amax(-1).clamp(min=1e-4).double() / 448).float()
    y = (groups / scales[..., None]).flatten(-2)[..., :n].to(torch.float8_e4m3fn)
    assert torch.equal(results[0].cpu().view(torch.uint8), y.view(torch.uint8))
    assert torch.equal(results[1].cpu(), scales)


@pytest.mark.parametrize("n", [301, 256])
def test_cast_is_exact(example, normal, n):
    x = normal(37, n)
    x[1], x[2], x[3], x[4, ::2] = 0, x[2] * 1e-30, x[3] * 1e30, -0.0
    assert_quantized(example("cast/cast").cast(x), x)


def test_grouped_cast_pads_with_zeros(example, normal, device):
    sizes = [5, 0, 40, *[1] * 32]
    x = normal(sum(sizes), 136)
    dealt = torch.stack([pad(run, (0, 0, 0, 41 - len(run))) for run in x.split(sizes)])
    sizes = torch.tensor(sizes, dtype=torch.int32, device=device.torch)
    assert_quantized(example("cast/cast").cast_grouped(x, sizes, ROWS=41), dealt)


@pytest.mark.parametrize("sizes", [[-1, 3], [9, 0], [8, 8]])
def test_grouped_cast_refuses_bad_sizes(example, normal, device, sizes):
    sizes = torch.tensor(sizes, dtype=torch.int32, device=device.torch)
    with pytest.raises(kiln.Error, match="a size is negative, or exceeds x or y"):
        example("cast/cast").cast_grouped(normal(10, 128), sizes, ROWS=8)
        kiln.synchronize()


@ROWS
def test_softmax(example, normal, assert_near, n):
    x = normal(5, n, dtype=torch.float32)
    x[1], x[2, : n // 2], x[3], x[4] = x[1] * 100, -torch.inf, -torch.inf, x[4] - 1e4
    assert_near(example("norm/norm").softmax(x), x.double().softmax(1), 1e-6)


@ROWS
def test_rms_norms(example, normal, assert_near, n):
    ops, x, residual, weight = example("norm/norm"), normal(3, n), normal(3, n), normal(n)
    y, h = ops.add_rms_norm(x, residual, weight, eps=0.5)
    assert torch.equal(h, x + residual)
    exact = rms_norm(h.double(), [n], weight.double(), 0.5)
    assert_near((y, ops.rms_norm(h, weight, eps=0.5)), (exact, exact), 4e-3)


@ROWS
def test_layer_norm_with_a_large_mean(example, normal, assert_near, n):
    x, weight, bias = (normal(*shape, dtype=torch.float32) for shape in ([3, n], [n], [n]))
    x += 1000
    exact = layer_norm(x.double(), [n], weight.double(), bias.double())
    assert_near(example("norm/norm").layer_norm(x, weight, bias), exact, 2e-4)


@pytest.mark.parametrize(("m", "k"), [(37, 2501), (6, 2056), (3, 0)])
def test_gemv(example, normal, assert_near, m, k):
    w, x = normal(m, k), normal(k)
    assert_near(example("gemv/gemv").gemv(w, x), w.double() @ x.double(), 3e-3)
