"""The benchmark drivers pass their small cases."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

SMALL = {
    "analyze": ["*-136x*"],
    "elementwise": ["*-3x2501"],
    "cast": ["*-37x300", "grouped-3-*"],
    "norm": ["*-3x777"],
    "scan": ["*-3x*", "*-2x*"],
    "gemv": ["37x*"],
    "topk": ["*-3x1001-*", "route-7x*"],
    "repeat_arange": ["small-*"],
    "paged_kv": ["3x19"],
    "dequantize_gemm": ["*-19x136x320"],
    "sparse_tensorcore": ["*-264x*", "*-9x*"],
    "flash_attention": ["*-1x4x136", "varlen-*-3x1x131"],
    "attention_sink": ["*-4x2x136"],
    "attention_fp8": ["*-1x2x144"],
    "dropout": ["*-3x777", "*-1x2x136"],
    "gated_delta": ["*-1x100x*"],
    "flash_decoding": ["*-2x8x2x256"],
    "deepseek_mla": ["*-1x16x128"],
    "blocksparse_attention": ["*128-1x2x600", "*-2x8x2x768"],
    "seer_attention": ["*-2x200x700"],
    "deepseek_nsa": ["*-1x70"],
    "deepseek_v32": ["*-2x300*"],
    "minference": ["2x448-*"],
    "cross_entropy": ["*-3x*"],
    "norm_backward": ["*-37x*"],
    "rope": ["*-3"],
    "swiglu": ["*-19x*"],
    "grouped_gemm": ["*-152x*"],
    "paged_prefill": ["small-*"],
    "sampling": ["*-2x*"],
    "llama": ["*small-*"],
    "first_drafts": ["*-small"],
}


@pytest.mark.parametrize("family", SMALL)
def test_small_cases(family):
    filters = [f"--filter={glob}" for glob in SMALL[family]]
    run = subprocess.run(
        [sys.executable, EXAMPLES / family / "bench.py", *filters], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert {row.split()[-1] for row in run.stdout.splitlines()[2:]} == {"ok"}
