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

# Its accumulators leave so few registers that some words spill.
SPILLING = {"varlen_backward"}

# Their default tiles need Hopper's shared memory.
ON_SM_80 = {"sparse_mla_backward": ["WIDE=32"]}

KERNELS = pytest.mark.parametrize(
    ("path", "kernel", "constants"),
    [
        pytest.param(path, kernel, constants, id=" ".join([kernel, *constants]))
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
    return run(PTXAS, "-v", "-arch", target, ptx, "-o", folder / "kernel.cubin")


@KERNELS
def test_hopper_has_no_slowdown_and_no_spill(path, kernel, constants, tmp_path):
    report = assemble(path, kernel, constants, "sm_90a", tmp_path)
    # ptxas reports a serialised wgmma or an ignored setmaxnreg as mere information.
    assert not re.search(r"C75\d\d", report), report
    if kernel not in SPILLING:
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report


@KERNELS
def test_builds_for_sm_80(path, kernel, constants, tmp_path):
    constants = constants + ON_SM_80.get(kernel, [])
    assert "for 'sm_80'" in assemble(path, kernel, constants, "sm_80", tmp_path)
