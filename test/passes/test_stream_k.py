"""Stream-K, with the tactic forced, at sizes that leave the last wave short."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

import kiln

BIN = Path(__file__).parents[2] / "build/bin"

SOURCE = """
@kernel
def product(a: bf16[M, K], b: bf16[N, K], c: InOut[f32[M, N]], BM: const, BN: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        acc = c[m, n]
        for k in tiles(K, 64):
            acc += dot(a[m, k], b[n, k].T)
        c[m, n] = acc + 1

@kernel
def gated(a: bf16[M, K], b: bf16[N, K], c: InOut[f32[M, N]], BM: const, BN: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        g, u = zeros(f32, BM, BN), zeros(f32, BM, BN)
        for k in tiles(K, 32):
            g += dot(a[m, k], b[n, k].T)
            u += dot(a[m, k + 32], b[n, k].T)
        c[m, n] += g - u

@kernel
def added(a: bf16[M, K], b: bf16[N, K], r: f32[M, N], c: Out[f32[M, N]], BM: const, BN: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        acc = zeros(f32, BM, BN)
        for k in tiles(K, 64):
            acc += dot(a[m, k], b[n, k].T)
        c[m, n] = maximum(acc + r[m, n], -1e9) + 1
"""


def streamed(folder, device, name, tactics, tile):
    """The kernel as a schedule, which runs as written."""
    source, schedule = folder / "k.tile", folder / "k.mlir"
    source.write_text(SOURCE)
    defines = ["-D", f"BM={tile[0]}", "-D", f"BN={tile[1]}"]
    line = [BIN / "kiln", "build", source, "--kernel", name, *defines, "--emit", "tile"]
    text = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    text = re.sub(r", sched.tactics = \[.*?\]", "", text)
    text = text.replace('"sm_90a"', f'"sm_90a", sched.tactics = {tactics}'.replace("'", '"'))
    line = [BIN / "kiln-opt", "--schedule", "-o", schedule]
    subprocess.run(line, input=text, text=True, check=True)
    assert "sched.resume" in schedule.read_text()
    return getattr(kiln.load(schedule, device=device), name)


@pytest.mark.parametrize("device_name", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "tactics", "tile"),
    [
        ("product", ["stream-k"], (128, 64)),
        ("product", ["ping-pong", "stream-k"], (64, 64)),
        ("gated", ["stream-k"], (128, 32)),
        ("added", ["stream-k"], (128, 128)),
    ],
)
def test_every_step_is_taken_once(tmp_path, monkeypatch, device_name, name, tactics, tile):
    monkeypatch.setenv("KILN_SIM_SMS", "4")
    kernel = streamed(tmp_path, device_name, name, tactics, tile)
    place, wider = ("cuda", 33) if device_name == "gpu" else ("cpu", 1)
    # In tiles: under a wave, whole waves, clusters of one and of two, and a single step.
    for rows, columns, k in [
        (1, 3, 200),
        (2, 4, 200),
        (5, 1, 328),
        (2, 5, 456),
        (3, 5, 200),
        (2, 3, 8),
    ]:
        m, n = rows * tile[0] - 8, columns * wider * tile[1]
        a, b = (torch.randint(-2, 3, (x, k), device=place).bfloat16() for x in (m, n))
        c = torch.randint(-9, 9, (m, n), device=place).float()
        expected = c + a.float() @ b.float().T
        expected += 1 if name != "gated" else -(a[:, 32:].float() @ b[:, :-32].float().T)
        kernel(a, b, *[c.clone()] * (name == "added"), c)
        assert torch.equal(c, expected), (rows, columns, k)
