"""The kernels of examples/gemm against PyTorch, on every device."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

GEMM = Path(__file__).parents[2] / "examples/gemm"


@pytest.fixture
def matmul(device):
    return device.load(GEMM / "matmul.tile").matmul


@pytest.fixture
def variants(device):
    return device.load(GEMM / "variants.tile")


@pytest.fixture
def integers(device):
    """Makes tensors of small integers, whose products and sums are exact in any order."""
    return lambda *shape, dtype=torch.bfloat16: torch.randint(-4, 5, shape).to(device.torch, dtype)


def product(a, b):
    return a.double() @ b.double().T


def poisoned(like, *shape):
    return like.new_full(shape, torch.nan)


def assert_rounded(result, exact):
    torch.testing.assert_close(result, exact.to(result.dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(1, 1, 1), (1000, 1016, 520), (257, 511, 129), (8, 8, 8), (40, 72, 0), (0, 72, 64), (8, 0, 8)],
)
def test_shapes(matmul, integers, m, n, k):
    a, b = integers(m, k), integers(n, k)
    assert_rounded(matmul(a, b, poisoned(a, m, n)), product(a, b))


def test_error_on_normal_data(matmul, device):
    a, b = torch.randn(2, 256, 512, dtype=torch.bfloat16, device=device.torch)
    exact = product(a, b)
    assert (matmul(a, b) - exact).norm() / exact.norm() < 3e-3


VIEWS = {
    "transposed": lambda make, rows, columns: make(columns, rows).T,
    "aligned-slice": lambda make, rows, columns: make(rows + 5, columns + 24)[3:-2, 8:-16],
    "odd-offset": lambda make, rows, columns: make(rows, columns + 8)[:, 1:-7],
    "stepped": lambda make, rows, columns: make(2 * rows, 3 * columns)[::2, ::3],
    "broadcast": lambda make, rows, columns: make(1, columns).expand(rows, columns),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_as_inputs(matmul, integers, view):
    a, b = VIEWS[view](integers, 136, 72), VIEWS[view](integers, 264, 72)
    assert_rounded(matmul(a, b, poisoned(a, 136, 264)), product(a, b))


@pytest.mark.parametrize("transposed", ["a", "b", "c"])
def test_one_operand_transposed(matmul, integers, transposed):
    tensors = {"a": integers(136, 72), "b": integers(264, 72)}
    tensors["c"] = poisoned(tensors["a"], 136, 264)
    tensors[transposed] = tensors[transposed].T.contiguous().T
    assert_rounded(matmul(**tensors), product(tensors["a"], tensors["b"]))


@pytest.mark.parametrize("columns", [264, 259])
def test_sliced_output_leaves_its_surroundings(matmul, integers, columns):
    a, b, whole = integers(130, 72), integers(columns, 72), integers(140, 288)
    expected = whole.double()
    expected[4:134, 8 : 8 + columns] = product(a, b)
    matmul(a, b, whole[4:134, 8 : 8 + columns])
    assert_rounded(whole, expected)


def test_output_may_be_an_input(matmul, integers):
    a, b = integers(264, 264), integers(264, 264)
    exact = product(a, b)
    assert_rounded(matmul(a, b, a), exact)


def test_other_tile_sizes(matmul, integers):
    a, b = integers(200, 136), integers(264, 136)
    assert_rounded(matmul(a, b, poisoned(a, 200, 264), BN=128), product(a, b))


RAGGED = pytest.mark.parametrize(("m", "n", "k"), [(200, 264, 136), (33, 47, 19)])


@RAGGED
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_typed(variants, integers, dtype, m, n, k):
    a, b = integers(m, k, dtype=dtype), integers(n, k, dtype=dtype)
    assert_rounded(variants.matmul_typed(a, b, poisoned(a, m, n)), product(a, b))


@RAGGED
def test_b_as_k_by_n(variants, integers, m, n, k):
    a, b = integers(m, k), integers(k, n)
    assert_rounded(variants.matmul_kn(a, b, poisoned(a, m, n)), product(a, b.T))


@RAGGED
def test_bias_and_relu(variants, integers, m, n, k):
    a, b, bias = integers(m, k), integers(n, k), integers(n)
    result = variants.matmul_bias_relu(a, b, bias, poisoned(a, m, n))
    assert_rounded(result, (product(a, b) + bias).relu())


def test_driver_checks_its_small_cases():
    run = subprocess.run(
        [sys.executable, GEMM / "bench.py", "--filter", "*x200"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert [row.split()[-1] for row in run.stdout.splitlines()[2:]] == ["ok"] * 8
