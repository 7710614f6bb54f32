"""Leading axes as one, scalars that the device reads, and optional outputs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import kiln

COMMAND = Path(__file__).parents[2] / "build/bin/kiln"
SOURCE = """
@kernel
def rows(x: T[..., N], y: Out[T[..., N]], total: Out[f32[...]], T: dtype, extra: f32[...] = None):
    for m in grid(len(x)):
        n = span(0, 16, N)
        y[m, n], total[m] = 2 * x[m, n], sum(x[m, n]) + (0 if extra is None else extra[m])

@kernel
def totals(x: f32[M, N], total: Out[f32[M]]):
    rows(x, total=total)

@kernel
def axpy(x: f32[N], y: Out[f32[N]], alpha: f32 = 1.0, first: u8 = 0, negate: bool = False):
    slope = max(alpha, 0) * 2
    for n in grid(tiles(N, 32)):
        y[n] = slope * x[n]
    for n in grid(tiles(N, 32)):
        y[n] = where(n >= first, -y[n] if negate else y[n], slope + alpha)

@kernel
def repeat(x: InOut[f32[width]], width: i64, times: i64):
    for _ in range(times):
        for n in grid(width):
            x[n] += 1

@kernel
def maybe(x: f32[N], y: Out[f32[N]] = None):
    if y is not None:
        for n in grid(N - 1):
            y[n] = x[n]
"""


def raises(text):
    return pytest.raises(kiln.Error, match=re.escape(text))


def test_leading_axes_are_one(device):
    ops = device.compile(SOURCE)
    whole = torch.arange(2 * 3 * 4 * 5.0, device=device.torch).view(2, 3, 4, 5)
    views = [whole, whole[0, 0, 0], whole[:, :, :1], whole[:0], whole[..., ::2]]
    # No one stride steps through the leading axes of these.
    views += [whole.transpose(0, 2), whole[:, :2], whole[:1].expand(2, 3, 4, 5)]
    for x in views * 2:
        y, total = ops.rows(x)
        assert torch.equal(y, 2 * x)
        assert torch.equal(total, x.sum(-1))
    assert torch.equal(ops.totals(whole[0, 0]), whole[0, 0].sum(-1))


def test_leading_axes_are_checked():
    rows, x = kiln.compile(SOURCE, device="interp").rows, torch.ones(2, 3, 4)
    with raises("the leading axes of 'extra' are [3, 2], but those of 'x' are [2, 3]"):
        rows(x, extra=torch.ones(3, 2))
    with raises("axis -1 of 'y' is 5, but N is 4 from axis -1 of 'x'"):
        rows(x, torch.ones(2, 3, 5))
    with raises("'y' is written, so its leading axes have to make one without a copy"):
        rows(x, torch.ones(3, 2, 4).transpose(0, 1))
    with raises("'x' must be a tensor of rank 1 or more, but got f32[]"):
        rows(x[0, 0, 0])
    with raises("'...' stands for the leading axes, so it comes first"):
        kiln.compile("@kernel\ndef k(x: f32[N, ...]): pass")


def test_the_device_reads_a_scalar_from_a_tensor(device):
    axpy, x = device.compile(SOURCE).axpy, torch.arange(40.0, device=device.torch)
    alpha, negate = torch.tensor(0.0, device=x.device), torch.tensor(True, device=x.device)
    first = torch.tensor(2, dtype=torch.uint8, device=x.device)
    for value in 1.5, -1, 3:
        alpha.fill_(value)
        assert torch.equal(axpy(x, alpha=alpha), 2 * max(value, 0) * x)
        assert torch.equal(axpy(x, None, alpha, first, negate), axpy(x, None, value, 2, True))


def test_a_pipelined_product_reads_a_scalar(device):
    product = device.compile("""
@kernel
def product(a: bf16[..., K], b: bf16[N, K], c: Out[f32[..., N]], alpha: f32):
    for m, n in grid(tiles(len(a), 64), tiles(N, 64)):
        total = zeros(f32, 64, 64)
        for k in tiles(K, 64):
            total += alpha * (a[m, k] @ b[n, k].T)
        c[m, n] = total
""").product
    a, b = (torch.randint(4, s, device=device.torch).float() for s in [(2, 40, 128), (64, 128)])
    alpha = torch.tensor(0.5, device=device.torch)
    assert torch.equal(product(a.bfloat16(), b.bfloat16(), alpha=alpha), 0.5 * a @ b.T)


def test_leading_axes_are_exported_to_c(tmp_path):
    (tmp_path / "k.tile").write_text(SOURCE)
    options = "--kernel=rows", "-DT=f32", "--emit=c", "-o", tmp_path / "k.c"
    subprocess.run([COMMAND, "build", tmp_path / "k.tile", *options], check=True)
    assert "x: f32[..., N]" in (tmp_path / "k.h").read_text()


def test_a_scalar_that_the_host_needs_is_no_tensor():
    ops, x = kiln.compile(SOURCE, device="interp"), torch.ones(2)
    with raises("'times' was passed as a tensor, which only programs can read"):
        ops.repeat(x, 2, torch.tensor(2))
    with raises("'width' must be a number and not a tensor, as 'x' depends on it"):
        ops.repeat(x, torch.tensor(2), 2)
    with raises("'alpha' must hold f32, but got i64[]"):
        ops.axpy(x, alpha=torch.tensor(2))
    with raises("'alpha' must be a tensor of rank 0, but got f32[2]"):
        ops.axpy(x, alpha=x)


@pytest.mark.gpu
def test_a_graph_reads_the_scalar_anew():
    axpy, x = kiln.compile(SOURCE).axpy, torch.ones(4, device="cuda")
    alpha, graph = torch.ones((), device="cuda"), torch.cuda.CUDAGraph()
    axpy(x, alpha=alpha)
    with torch.cuda.graph(graph):
        y = axpy(x, alpha=alpha)
    alpha.fill_(4)
    graph.replay()
    assert y.tolist() == [8] * 4


def test_an_optional_output_is_allocated_on_request(device):
    maybe, x = device.compile(SOURCE).maybe, torch.ones(3, device=device.torch)
    assert maybe(x) is maybe(x, False) is None
    for _ in range(3):
        y = maybe(x, True)
        assert y.tolist() == [1, 1, 0]
        y.fill_(5)
        del y


def test_such_calls_are_captured_and_replayed(tmp_path):
    script = f"""import kiln, numpy
ops, x = kiln.compile({SOURCE!r}), numpy.arange(24, dtype="f").reshape(2, 3, 4)
ops.rows(x.swapaxes(0, 1))
ops.axpy(x[0, 0], alpha=numpy.array(3, "f"))"""
    variables = os.environ | {"KILN_CAPTURE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    assert subprocess.check_output([COMMAND, "replay", tmp_path], text=True).count("identical") == 2
