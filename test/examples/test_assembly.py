"""Every kernel under examples/ assembles, and on Hopper loses no speed in doing so."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from common.builds import BUILDS

ROOT = Path(__file__).parents[2]
PTXAS = shutil.which("ptxas", path=f"{ROOT / 'build/tools'}{os.pathsep}{os.environ['PATH']}")

# Off Hopper, backward passes may spill this many bytes. Any other build spills none.
SPILLS_OF_BACKWARD_PASSES = 192

# Blackwell's code is for a family of cards.
ARCHITECTURES = {"sm_100": "sm_100f", "sm_103": "sm_103f", "sm_120": "sm_120f"}

KERNELS = pytest.mark.parametrize(
    ("path", "kernel", "constants"),
    [
        pytest.param(path, kernel, constants, id=" ".join([path.parent.name, kernel, *constants]))
        for path, kernel, constants in BUILDS
    ],
)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assemble(path, kernel, constants, target, folder):
    """What `ptxas -v` says of the kernel."""
    ptx = folder / "kernel.ptx"
    options = [word for constant in constants for word in ("-D", constant)]
    options += ["--kernel", kernel, "--target", target, "-o", ptx]
    run(ROOT / "build/bin/kiln", "build", path, *options)
    architecture = ARCHITECTURES.get(target, target)
    return run(PTXAS, "-v", "-arch", architecture, ptx, "-o", folder / "kernel.cubin")


def spills(report):
    return max(map(int, re.findall(r"(\d+) bytes spill", report)))


@KERNELS
def test_hopper_has_no_slowdown_and_no_spill(path, kernel, constants, tmp_path):
    report = assemble(path, kernel, constants, "sm_90a", tmp_path)
    # ptxas reports a serialised wgmma or an ignored setmaxnreg as mere information.
    assert not re.search(r"C75\d\d", report), report
    assert spills(report) == 0, report


def pytest_generate_tests(metafunc):
    """The oldest card, the newest, which has the least shared memory, and those of `--cards`."""
    if "card" in metafunc.fixturenames:
        more = filter(None, metafunc.config.getoption("cards").split(","))
        metafunc.parametrize("card", dict.fromkeys(["sm_80", "sm_120", *more]))


@KERNELS
def test_fits_the_other_cards(path, kernel, constants, card, tmp_path):
    report = assemble(path, kernel, constants, card, tmp_path)
    assert not re.search(r"C75\d\d", report), report
    assert spills(report) <= (SPILLS_OF_BACKWARD_PASSES if "backward" in kernel else 0), report
