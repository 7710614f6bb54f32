"""The examples that put kernels into models: Llama, and a tensor-parallel layer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("where", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_llama_keeps_its_logits_and_its_calls_replay(where, tmp_path):
    variables = {"CUDA_VISIBLE_DEVICES": ""} if where == "sim" else {}
    script = ROOT / "examples/llama/llama.py"
    size = ["--layers=1", "--width=128", f"--tokens={12 if where == 'sim' else 200}"]
    report = run(sys.executable, script, *size, KILN_CAPTURE=str(tmp_path), **variables)
    assert float(report.splitlines()[0].split()[-1]) < 2e-2

    # The prompt and the decoded token each pass through the layer, the last norm and the head.
    calls = {
        index.parent.name: len([json.loads(line) for line in index.read_text().splitlines()])
        for index in tmp_path.glob("*/index.jsonl")
    }
    twice = {"fused_linear": 5 + 1, "swiglu": 1, "rms_norm": 2 + 1, "rope": 1}
    assert calls == {name: 2 * n for name, n in twice.items()} | {
        "attention_forward": 1,
        "decode": 1,
    }
    replayed = run(ROOT / "build/bin/kiln", "replay", tmp_path, "--exact", "--device", where)
    assert replayed.count(": identical") == sum(calls.values())


@pytest.mark.parametrize(
    ("where", "ranks"), [("sim", 2), pytest.param("cuda:0", 1, marks=pytest.mark.gpu)]
)
def test_tensor_parallel_layer(where, ranks, tmp_path):
    script = ROOT / "examples/tensor_parallel/layer.py"
    command = [sys.executable, script, f"--init-method=file://{tmp_path}/meeting"]
    shared = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    shared |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
    shared |= {"CUDA_VISIBLE_DEVICES": ""} if where == "sim" else {}
    processes = [
        subprocess.Popen(
            command,
            env=shared | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    try:
        for rank, process in enumerate(processes):
            assert f"rank {rank} of {ranks} on {where}" in process.communicate(timeout=300)[0]
            assert process.returncode == 0
    finally:
        for process in processes:
            process.kill()
