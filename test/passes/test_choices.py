"""Choices by size: `auto`, splits, cluster tiles, ping-pong, padding and repacking."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import kiln

ROOT = Path(__file__).parents[2]
TACTICS = Path(__file__).parent / "Inputs/tactics.tile"
MATMUL = ROOT / "examples/gemm/matmul.tile"
ATTENTION = ROOT / "examples/flash_attention/attention.tile"


def command(verb, path, *options, **values):
    defines = [word for name, value in values.items() for word in ("-D", f"{name}={value}")]
    line = [ROOT / "build/bin/kiln", verb, path, *options, *defines]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def chosen(path, *options, **values):
    return json.loads(command("explain", path, "--json", *options, **values))["choices"]


def whole(device, *shape, dtype=torch.bfloat16):
    """Small integers, whose sums are exact in any order."""
    return torch.randint(-2, 3, shape).to(device.torch, dtype)


def multiplies(kernel, device, m, n, k, **constants):
    a, b = whole(device, m, k), whole(device, n, k)
    assert torch.equal(kernel(a, b, **constants), (a.double() @ b.double().T).bfloat16())


@pytest.mark.parametrize("shape", [(1, 72, 2048), (40, 200, 1000), (300, 520, 192), (130, 64, 203)])
def test_auto_tiles_are_right(device, shape):
    multiplies(device.load(MATMUL).matmul, device, *shape)


@pytest.mark.parametrize("shares", [2, 3, 8])
@pytest.mark.parametrize("tile", [(16, 64), (64, 64), (128, 256)])
def test_split_product(device, shares, tile):
    multiplies(
        device.load(TACTICS).matmul, device, 70, 264, 584, BM=tile[0], BN=tile[1], SPLIT=shares
    )


@pytest.mark.parametrize("rows", [129, 200, 250])
def test_ragged_rows_stay_zero_round_the_ring(device, rows):
    source = """
@kernel
def columns(a: bf16[M, K], b: bf16[N, K], sums: Out[f32[cdiv(M, 128), N]]):
    for i, n in grid(cdiv(M, 128), tiles(N, 128), split=False):
        acc = zeros(f32, 128, 128)
        for k in tiles(K, 64):
            acc += dot(a[span(i * 128, 128), k], b[n, k].T)
        sums[i, n] = sum(acc, axis=0)
"""
    a, b = whole(device, rows, 1024), whole(device, 392, 1024)
    assert torch.equal(device.compile(source).columns(a, b).sum(0), a.float().sum(0) @ b.float().T)


def test_split_of_several_loops(device):
    source = """
@kernel
def cut(x: f32[B, V], y: Out[f32[B, V]], total: Out[f32[B]]):
    for b in grid(B, split=4):
        tops, sums = full(f32, -inf, 256), full(f32, 3, 256)
        for n in tiles(V, 256):
            tops = maximum(tops, load(x[b, n], fill=-inf))
            sums += x[b, n]
        for n in tiles(V, 256):
            y[b, n] = x[b, n] - max(tops)
        total[b] = sum(sums)
"""
    x = whole(device, 3, 1500, dtype=torch.float32) - 5
    y, total = device.compile(source).cut(x)
    assert torch.equal(y, x - x.amax(1, keepdim=True))
    assert torch.equal(total, x.sum(1) + 3 * 256)


def test_a_sum_too_long_for_a_cluster_goes_through_scratch():
    first = chosen(TACTICS, "--kernel", "matmul", M=64, N=64, K=1 << 20, BM=64, BN=64)[0]
    assert first["tactics"] == ["split-in-scratch"]


def test_splits_repeat_bit_for_bit_and_can_be_turned_off(device):
    matmul = device.load(TACTICS).matmul
    a, b = (torch.randn(rows, 4096).to(device.torch, torch.bfloat16) for rows in (520, 64))
    tile = {"BM": 64, "BN": 64}
    assert torch.equal(matmul(a[:8], b, **tile), matmul(a[:8], b, **tile))
    assert torch.equal(matmul(a[:8], b, SPLIT=False, **tile), matmul(a, b, SPLIT=False, **tile)[:8])


@pytest.mark.parametrize(
    ("length", "tile"), [(32768, 32768), (50257, 50257), (70000, 131072), (270000, 524288)]
)
def test_long_rows(device, length, tile):
    x = torch.randn(2, length, device=device.torch)
    assert_close(device.load(TACTICS).softmax(x, B=tile), x.softmax(1), rtol=1e-4, atol=0)


@pytest.mark.parametrize("value", ["f32(i)", "y[i] + 1"])
def test_a_long_scatter_may_name_an_element_twice(device, value):
    kernel = device.compile(f"""
@kernel
def f(y: InOut[f32[V]], index: i64[L]):
    for _ in grid(1):
        i = index[span(0, 32768, L)]
        y[i] = {value}
""").f
    y = torch.zeros(101, device=device.torch)
    kernel(y, torch.arange(20000, device=device.torch) % 100)
    assert y.tolist() == [*(range(100) if value == "f32(i)" else [1] * 100), 0]


@pytest.mark.parametrize("parts", [("head[:]", "sums"), ("sums", "head[:]")])
def test_a_long_axis_in_any_part_of_a_concat(device, parts):
    kernel = device.compile(f"""
@kernel
def f(x: f32[4, 8192], head: f32[8], y: Out[f32[8200]]):
    for _ in grid(1):
        sums = sum(x[:, :], axis=0)
        y[:] = concat(({", ".join(parts)}))
""").f
    x, head = whole(device, 4, 8192, dtype=torch.float32), whole(device, 8, dtype=torch.float32)
    tiles = {"head[:]": head, "sums": x.sum(0)}
    assert torch.equal(kernel(x, head), torch.cat([tiles[part] for part in parts]))


def test_a_large_tile_with_only_short_axes(device):
    kernel = device.compile("""
@kernel
def f(x: i32[12, 10, 9, 8, 7], y: Out[i64[()]]):
    for _ in grid(1):
        y[()] = sum(x[:, :, :, :, :])
""").f
    x = whole(device, 12, 10, 9, 8, 7, dtype=torch.int32)
    assert kernel(x) == x.sum()


def test_a_square_tile_says_why_it_is_not_cut(tmp_path):
    (tmp_path / "f.tile").write_text("""
@kernel
def f(x: f32[256, 256], y: Out[f32[()]]):
    for _ in grid(1):
        y[()] = sum(x[:, :])
""")
    assert "it has two longest axes" in command("explain", tmp_path / "f.tile")


def test_a_long_row_is_read_once():
    schedule = command("build", TACTICS, "--kernel", "softmax", "--emit", "sched", N=131072)
    loads = [line for line in schedule.splitlines() if "tile.load" in line]
    assert sum("sched.prefetched" not in line for line in loads) == 1
    assert schedule.count("sched.combine") == 2


@pytest.mark.parametrize("width", [40, 72, 80])
def test_odd_head_widths_use_wgmma(device, width):
    q, k, v = torch.randn(3, 1, 2, 150, width).to(device.torch, torch.bfloat16)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    result = device.load(ATTENTION).attention(q, k, v, BM=128, BN=64)
    assert_close(result.float(), expected, atol=1e-2, rtol=2e-2)
    assert "mma.sync" not in command("build", ATTENTION, D=width, BM=128, BN=64)


def test_the_choice_follows_the_sizes():
    few, many = chosen(MATMUL, M=1, N=1024, K=8192), chosen(MATMUL, M=8192, N=8192, K=8192)
    assert few[0]["constants"]["BM"] <= 32 and few[0]["tactics"] == ["split-in-cluster"]
    assert many[0]["constants"]["BM"] * many[0]["constants"]["BN"] >= 128 * 160
    assert len(many) <= 16 and [c["seconds"] for c in many] == sorted(c["seconds"] for c in many)
    assert "repack" in chosen(MATMUL, M=4093, N=4096, K=4093)[0]["tactics"]
    assert "BM" not in chosen(MATMUL, M=1, N=1024, K=8192, BM=128)[0]["constants"]


def test_decoded_weights_stay_in_registers():
    """With more than 256 rows they would be the right operand, and pass through shared memory."""
    path, sizes = ROOT / "examples/dequantize_gemm/dequantize.tile", {"N": 16384, "K": 16384}
    for rows in (384, 8192):
        schedule = command("build", path, "--kernel=matmul_i4", "--emit=sched", M=rows, **sizes)
        assert "sched.dot wgmma transposed" in schedule


def test_auto_keeps_to_asserts_and_reaches_called_kernels(device):
    source = """
@kernel
def twice(x: f32[N], y: Out[f32[N]], B: const = auto):
    assert B % 256 == 0, "whole lines"
    for n in grid(tiles(N, B)):
        y[n] = 2 * x[n]

@kernel
def four_times(x: f32[N], y: Out[f32[N]]):
    twice(twice(x), y)
"""
    x = torch.randn(3000, device=device.torch)
    assert torch.equal(device.compile(source).four_times(x), 4 * x)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("x: f32[B], B: const = auto", "'B' is auto, so it cannot shape a parameter"),
        ("B: const = auto, C: const = 2 * B", "the default of 'C' cannot depend on it"),
        ("s: i64 = auto", "only a 'const' parameter can be auto"),
    ],
)
def test_misuses_of_auto(parameters, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.compile(f"@kernel\ndef k({parameters}):\n    pass\n")


def variants_in(folder):
    return len(list((folder / "kernels").glob("llvmcache-*")))


def test_a_table_of_any_shape_makes_one_variant(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "KILN_CACHE_DIR", str(tmp_path))
    source = """
@kernel
def pick(table: i32[B, N], lengths: i32[B], x: f32[P, 64], y: Out[f32[B, 64]]):
    for b in grid(B):
        y[b, :] = x[table[b, lengths[b]], :]
"""
    pick, x = kiln.compile(source, device="sim").pick, torch.randn(5, 64)
    for batch, width in [(1, 1), (1, 4), (3, 1), (3, 3), (4, 4), (8, 6)]:
        table = torch.randint(5, (batch, width), dtype=torch.int32)
        assert torch.equal(pick(table, torch.zeros(batch, dtype=torch.int32), x), x[table[:, 0]])
    assert variants_in(tmp_path) == 1


def test_prepared_calls_compile_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "KILN_CACHE_DIR", str(tmp_path))
    matmul = kiln.load(MATMUL, device="sim").matmul
    assert 1 < kiln.prepare(matmul, M=range(1, 301), N=64, K=512) <= 16
    before = variants_in(tmp_path)
    for rows in (1, 17, 100, 300):
        matmul(torch.zeros(rows, 512).bfloat16(), torch.zeros(64, 512).bfloat16())
    assert variants_in(tmp_path) == before
    with pytest.raises(kiln.Error, match="the range of 'M' has to rise"):
        kiln.prepare(matmul, M=range(5, 5))


def test_tuning_needs_no_candidates():
    matmul = kiln.compile(MATMUL.read_text(), device="sim").matmul
    trials = kiln.tune(
        matmul, torch.randn(24, 256).bfloat16(), torch.randn(64, 256).bfloat16(), BK=64
    )
    assert 1 < len(trials) <= 12 and not any(trial.failure for trial in trials)
    assert {trial.constants["BK"] for trial in trials} == {64}
