"""Kernels that are loaded under chosen settings, in a folder of the test's own."""

from pathlib import Path

import pytest

import kiln

KERNELS = Path(__file__).parent / "Inputs/kernels.tile"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(monkeypatch):
    """`load(device, LOG=3)` gives the kernels under `KILN_LOG=3`. The default device is interp."""

    def under(device=None, **settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"KILN_{name}", str(value))
        return device.load(KERNELS) if device else kiln.load(KERNELS, device="interp")

    return under
