"""Files that commit 63f49b3 wrote still open whole. Nothing in Inputs may be written anew.

The times in results.json and the winners in axpy.tuned.json were chosen, not measured.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import kiln

ROOT = Path(__file__).parents[2]
INPUTS = Path(__file__).parent / "Inputs"
E2M1 = torch.tensor([sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])


def command(*words):
    done = subprocess.run([ROOT / "build/bin/kiln", *words], capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", ["interp", "sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_capture_replays_exactly(name):
    assert "2 calls replayed" in command("replay", INPUTS / "capture", "--exact", "--device", name)


def test_capture_takes_more_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CAPTURE", str(shutil.copytree(INPUTS / "capture", tmp_path / "calls")))
    kiln.load(INPUTS / "axpy.tile", device="interp").axpy(torch.ones(2, 3), torch.ones(2, 3))
    assert "3 calls replayed" in command("replay", tmp_path / "calls", "--device", "interp")


def test_bench_results_keep_every_field(tmp_path):
    assert "1 row failed" in command("bench", INPUTS / "results.json", "--out", tmp_path)
    old, new = (json.loads((folder / "results.json").read_text()) for folder in (INPUTS, tmp_path))
    assert old["format"] == 2
    assert new == old


def test_tuning_record_chooses_the_constant():
    axpy = kiln.load(INPUTS / "axpy.tile", device="sim").axpy
    assert axpy(torch.ones(5, 9), torch.ones(5, 9)).item() == 64
    assert axpy(torch.ones(5, 17), torch.ones(5, 17)).item() == 32


def test_repacked_weights(device):
    stored = load_file(INPUTS / "four_bit.safetensors", device.torch)
    codes, ops = stored["codes"], device.load(ROOT / "examples/dequantize_gemm/dequantize.tile")
    assert torch.equal(ops.repack(codes[:, 0::2] + 16 * codes[:, 1::2]), stored["repacked"])
    identity = torch.eye(codes.shape[1], dtype=torch.float16, device=device.torch)
    decoded = ops.matmul_fp4(identity, stored["repacked"]).T
    assert torch.equal(decoded.float().cpu(), E2M1[codes.long().cpu()])


def test_sparse_metadata(device):
    stored = load_file(INPUTS / "sparse.safetensors", device.torch)
    dense, ops = stored["dense"], device.load(ROOT / "examples/sparse_tensorcore/sparse.tile")
    values, metadata = ops.compress(dense)
    assert torch.equal(values, stored["values"])
    assert torch.equal(metadata, stored["metadata"])
    assert torch.equal(ops.repack(metadata), stored["blocks"])
    identity = torch.eye(dense.shape[1], dtype=torch.float16, device=device.torch)
    assert torch.equal(ops.sparse_matmul(stored["values"], stored["blocks"], identity), dense)
