"""Products whose epilogues load whole tiles, which on Hopper come through the loop's channel."""

import random
import subprocess
from pathlib import Path

import pytest
import torch

KILN = Path(__file__).parents[2] / "build/bin/kiln"

SOURCE = """
@kernel
def f(a: bf16[M, K], b: bf16[N, K], r: R[M, N], s: bf16[M, N], bias: f32[N], stop: i32[()],
      y: Out[f32[M, N]], z: Out[bf16[M, N]], sums: Out[f32[M, cdiv(N, BN)]],
      R: dtype, BM: const, BN: const):
    for i, n in grid(cdiv(M, BM), tiles(N, BN), split=False):
        m = span(i * BM, BM, {stop})
        early = f32(r[m, n]) * 2
        acc = zeros(f32, BM, BN)
        for _ in unroll(range({loops})):
            for k in tiles(K, 64):
                acc += dot(a[m, k], b[n, k].T)
        {epilogue}
"""

EPILOGUES = {
    "y[m, n] = acc + early": lambda acc, r, s, bias: [acc + 2 * r],
    "y[m, n] = acc * s[m, n] + bias[n] - early": lambda acc, r, s, bias: [acc * s + bias - 2 * r],
    "z[m, n], y[m, n] = acc * s[m, n], acc * early": lambda acc, r, s, bias: [acc * 2 * r, acc * s],
    "y[m, n], z[m, n] = where(s[m, n] > 0, acc, early), s[m, n]": lambda acc, r, s, bias: [
        torch.where(s > 0, acc, 2 * r),
        s,
    ],
    "y[m, n] = acc + early; sums[m, n.start // BN] = sum(acc + early, axis=1)": (
        lambda acc, r, s, bias: [acc + 2 * r]
    ),
}
TILES = [(128, 128), (128, 256), (256, 160), (128, 192), (192, 128)]


def source_of(epilogue, stop="M", loops=1):
    return SOURCE.format(epilogue=epilogue.replace("; ", "\n        "), stop=stop, loops=loops)


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_the_tiles_borrow_the_loops_slots(tmp_path, epilogue):
    (path := tmp_path / "k.tile").write_text(source_of(epilogue))
    line = [KILN, "build", path, "-DR=bf16", "-DBM=128", "-DBN=256", "--emit", "sched"]
    schedule = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    assert " in !sched.channel" in schedule
    assert schedule.count("= sched.channel") == 1
    assert "sched.fence" not in schedule


@pytest.mark.parametrize("seed", range(10))
def test_results(device, monkeypatch, seed):
    monkeypatch.setenv("KILN_SIM_SMS", "2")
    draw = random.Random(seed)
    epilogue, (BM, BN) = list(EPILOGUES)[seed % len(EPILOGUES)], draw.choice(TILES)
    M, N = draw.randrange(BM, 3 * BM), 8 * draw.randrange(BN // 8, BN // 3)
    K, loops, stop = draw.choice([0, 40, 136, 328]), draw.choice([1, 2]), draw.choice([M, M - 70])

    def integers(*shape, dtype=torch.bfloat16):
        return torch.randint(-2, 3, shape, device=device.torch).to(dtype)

    a, b, s, bias = integers(M, K), integers(N, K), integers(M, N), integers(N, dtype=torch.float32)
    r = integers(M, N, dtype=draw.choice([torch.bfloat16, torch.float32, torch.int8]))
    kernel = device.compile(source_of(epilogue, "M" if stop == M else "stop[()]", loops)).f
    count = torch.tensor(stop, dtype=torch.int32, device=device.torch)
    *results, sums = kernel(a, b, r, s, bias, count, BM=BM, BN=BN)
    formulas = EPILOGUES[epilogue](loops * a.float() @ b.float().T, r.float(), s.float(), bias)
    for result, expected in zip(results, formulas, strict=False):
        assert torch.equal(result[:stop], expected[:stop].to(result.dtype))
        assert not result[stop:].any()
    if "sums" in epilogue:
        assert torch.equal(sums.sum(1)[:stop], formulas[0].sum(1)[:stop])
