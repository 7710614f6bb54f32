"""Random numbers are Philox's words, whatever the tiles, and follow their distributions."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

WORDS = [2**64 - 1, 2**63, 5, 0, 2**40, 1]

DRAW = """
@kernel
def f(bits: Out[u32[M, N]], normals: Out[f32[M, N]], BM: const, BN: const, first: const = 0):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        counter = first + m[:, None] * N + n
        bits[m, n], normals[m, n] = random_bits(7, counter), normal(7, counter)
"""


def philox(seed, counter):
    low = 2**32 - 1
    key, state = [seed & low, seed >> 32], [counter & low, counter >> 32, 0, 0]
    for _ in range(10):
        p, q = state[0] * 0xD2511F53, state[2] * 0xCD9E8D57
        state = [q >> 32 ^ state[1] ^ key[0], q & low, p >> 32 ^ state[3] ^ key[1], p & low]
        key = [(key[0] + 0x9E3779B9) & low, (key[1] + 0xBB67AE85) & low]
    return state


def pair(seed, block, rounds=7):
    low = 2**32 - 1
    key, first, second = seed & low, block & low, block >> 32 ^ seed >> 32
    for _ in range(rounds):
        product = first * 0xD256D193
        first, second, key = product >> 32 ^ second ^ key, product & low, (key + 0x9E3779B9) & low
    return first, second


def test_the_reference_gives_the_published_words():
    assert pair(0, 0, 10) == (0xFF1DAE59, 0x6CD10DF2)
    assert pair(2**32 - 1, 2**64 - 1, 10) == (0x2C3F628B, 0xAB4FD7AD)


def box_muller(counter):
    first, second = pair(7, counter // 2)
    angle = (np.uint32(second).view(np.int32) >> 8) * np.pi / 2**25 + (second & 3) * np.pi / 2
    radius = np.sqrt(-2 * np.log(float(np.float32((first >> 1) + 1)) / 2**31))
    return radius * (np.sin(angle) if counter & 1 else np.cos(angle))


def test_all_bits_of_seed_and_counter_are_used(device):
    kernel = device.compile("""
@kernel
def f(words: u64[6], fractions: Out[f32[2, 6, 6]]):
    for _ in grid(1):
        fractions[0] = random(words[:, None], words[:])
        fractions[1] = uniform(words[:, None], words[:])
""").f
    found = kernel(torch.tensor(WORDS, dtype=torch.uint64).to(device.torch)).cpu() * 2**24
    assert found[0].tolist() == [[philox(seed, i)[0] >> 8 for i in WORDS] for seed in WORDS]
    assert found[1].tolist() == [[pair(s, i // 2)[i % 2] >> 8 for i in WORDS] for s in WORDS]


@pytest.mark.parametrize(
    ("columns", "rows", "width", "first"),
    [(264, 4, 256, 0), (264, 1, 32, 0), (264, 4, 256, 1), (131, 8, 128, 0), (130, 8, 128, 0)],
)
def test_tiles_make_no_difference(device, columns, rows, width, first):
    bits = torch.empty(5, columns, dtype=torch.uint32, device=device.torch)
    normals = torch.empty(5, columns, device=device.torch)
    device.compile(DRAW).f(bits, normals, BM=rows, BN=width, first=first)
    counters = range(first, first + bits.numel())
    assert bits.flatten().tolist() == [pair(7, i // 2)[i % 2] for i in counters]
    np.testing.assert_allclose(normals.cpu().flatten(), [*map(box_muller, counters)], atol=2e-6)


def test_two_neighbours_share_one_block(tmp_path):
    def products(first):
        (tmp_path / "draw.tile").write_text(DRAW)
        command = [Path(__file__).parents[2] / "build/bin/kiln", "build", tmp_path / "draw.tile"]
        command += ["-D", "BM=4", "-D", "BN=256", "-D", f"first={first}", "--emit", "ptx"]
        ptx = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return len(re.findall(f"{0xD256D193}|{0xD256D193 - 2**32}", ptx))

    assert 0 < 1.8 * products(0) <= products(1)


def test_distributions(device):
    kernel = device.compile("""
@kernel
def f(normals: Out[f32[N]], dice: Out[i64[N]], kept: Out[bool[3, N]]):
    for n in grid(tiles(N, 512)):
        normals[n], dice[n] = normal(1, n), randint(2, n, -2, 4)
        for i, p in enumerate((0, 0.25, 1)):
            kept[i, n] = dropout_mask(3, n, p)
""").f
    count = 2**14
    normals, dice, kept = (x.cpu() for x in kernel(torch.empty(count, device=device.torch)))
    # The distance of Kolmogorov and Smirnov, at a significance of 0.001.
    ranks = torch.special.ndtr(normals.sort().values)
    assert (ranks - torch.arange(count) / count).abs().max() < 1.95 / count**0.5
    assert abs(torch.corrcoef(normals.reshape(-1, 2).T)[0, 1]) < 0.04
    np.testing.assert_allclose(torch.bincount(dice + 2) / count, [1 / 6] * 6, atol=0.012)
    assert kept[0].all() and not kept[2].any() and abs(kept[1].float().mean() - 0.75) < 0.012
