"""Fixtures that run a test on every device."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import kiln

ROOT = Path(__file__).parents[1]
os.environ["KILN_CACHE_DIR"] = str(ROOT / "build/cache")
# For the drivers that tests start as processes.
os.environ["PYTHONPATH"] = str(ROOT / "python")


@dataclass(frozen=True)
class Device:
    """Where a test runs: Kiln's device and target, and PyTorch's device for the tensors."""

    name: str
    target: str | None = None

    @property
    def torch(self):
        return "cuda" if self.name == "gpu" else "cpu"

    def load(self, path):
        return kiln.load(path, device=self.name, target=self.target)

    def compile(self, source):
        return kiln.compile(source, device=self.name, target=self.target)


@pytest.fixture(
    params=[
        pytest.param(Device("interp"), id="interp"),
        pytest.param(Device("sim", "sm_90a"), id="sim-sm_90a"),
        pytest.param(Device("sim", "sm_80"), id="sim-sm_80"),
        pytest.param(Device("gpu"), id="gpu", marks=pytest.mark.gpu),
        pytest.param(Device("gpu", "sm_80"), id="gpu-sm_80", marks=pytest.mark.gpu),
    ]
)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
