"""Fixtures that the tests of several families share."""

from pathlib import Path

import pytest
import torch

from kiln.bench.case import relative_error

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(device):
    """Loads a file of kernels, such as "gemm/matmul"."""
    return lambda name: device.load(EXAMPLES / f"{name}.tile")


@pytest.fixture
def normal(device):
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape).to(device.torch, dtype)


@pytest.fixture
def assert_near():
    """Compares a tensor, or each of several, in the 2-norm. Infinities and NaNs have to match."""

    def check(results, references, tolerance):
        assert relative_error(results, references) <= tolerance

    return check
