"""Programs that reach each of the Hopper rewrites, or its edge, give the plain answer."""

import random

import pytest
import torch

import kiln


def integers(device, *shape, dtype=torch.bfloat16, seed=0):
    """Small whole numbers, whose products and sums are exact in any order."""
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(dtype).to(device.torch)


def test_more_dots_than_channels_fit(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, 64], b: bf16[40, 64, 64], y: Out[f32[64, 64]]):
    for _ in grid(1):
        total = zeros(f32, 64, 64)
        for i in unroll(range(40)):
            total += dot(a[:, :], b[i, :, :])
        y[:, :] = total
""").f
    a, b = integers(device, 64, 64), integers(device, 40, 64, 64)
    assert torch.equal(kernel(a, b), a.float() @ b.float().sum(0))


@pytest.mark.parametrize("skip", [0, 1])
def test_a_pipeline_that_never_runs(device, skip):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, K], y: InOut[f32[64, 64]], skip: i64):
    for _ in grid(1):
        if skip % 3 != 0:
            continue
        total = y[:, :] + 1
        if skip % 3 != 0:
            for k in tiles(K, 64):
                total += dot(a[:, k], a[:, k].T)
        y[:, :] = total
""").f
    y = torch.zeros(64, 64, device=device.torch)
    kernel(integers(device, 64, 128), y, skip)
    assert torch.equal(y, torch.full_like(y, 1 - skip))


@pytest.mark.parametrize("warps", [4, 8])
def test_gathered_rows(device, warps):
    kernel = device.compile("""
@kernel
def f(a: bf16[128, K], b: bf16[R, 64], rows: i32[K], y: Out[f32[128, 64]], W: const):
    for _ in grid(1, warps=W):
        total = zeros(f32, 128, 64)
        for k in tiles(K, 64):
            total += dot(a[:, k], load(b[rows[k], :], mask=k.valid[:, None]))
        y[:, :] = total
""").f
    a, b = integers(device, 128, 648), integers(device, 50, 64)
    rows = (torch.arange(648, dtype=torch.int32, device=device.torch) * 7) % 60 - 5
    inside = ((rows >= 0) & (rows < 50))[:, None]
    expected = a.float() @ (b[rows.clamp(0, 49)].float() * inside)
    assert torch.equal(kernel(a, b, rows, W=warps), expected)


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (-70, 30), (3, 200), (64, 128), (100, 999)])
def test_rows_that_stop_at_run_time(device, start, stop):
    kernel = device.compile("""
@kernel
def f(x: bf16[R, 128], y: Out[f32[128, 128]], start: i64, stop: i64):
    for _ in grid(1):
        total = zeros(f32, 128, 128)
        for r in tiles(start, stop, 64):
            total += dot(x[r, :].T, x[r, :])
        y[:, :] = total
""").f
    x = integers(device, 300, 128)
    x[stop:] = torch.nan
    kept = x[max(start, 0) : stop].float()
    assert torch.equal(kernel(x, start=start, stop=stop), kept.T @ kept)


def test_scaled_products_added_by_several_programs(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[M, K], b: bf16[N, K], scales: f32[N], y: InOut[f32[M, N]]):
    for m, k in grid(tiles(M, 128), tiles(K, 64)):
        rows = a[m, k]
        for n in tiles(N, 96):
            atomic_add(y[m, n], dot(rows, b[n, k].T) * scales[n][None, :])
""").f
    a, b = integers(device, 200, 136), integers(device, 220, 136)
    scales = integers(device, 220, dtype=torch.float32)
    y = torch.ones(200, 220, device=device.torch)
    kernel(a, b, scales, y)
    assert torch.equal(y, 1 + a.float() @ b.float().T * scales)


@pytest.mark.parametrize("length", [0, 100, 1000])
def test_a_running_sum_with_a_start_and_a_decay(device, length):
    kernel = device.compile("""
@kernel
def f(x: f32[2, N], y: Out[f32[2]]):
    for _ in grid(1):
        total = full(f32, 3, 2)
        for n in tiles(N, 512):
            total = total * 2 + sum(x[:, n], axis=1)
        y[:] = total
""").f
    x = integers(device, 2, length, dtype=torch.float32)
    expected = torch.full([2], 3.0, device=device.torch)
    for start in range(0, length, 512):
        expected = expected * 2 + x[:, start : start + 512].sum(1)
    assert torch.equal(kernel(x), expected)


def test_swap_loops_between_barriers(device):
    kernel = device.compile("""
@kernel
def f(x: f32[8, 11], most: InOut[f32[11]], sums: Out[f32[8, 11]]):
    for r in grid(8, warps=12):
        old = atomic_max(most[:], x[r, :])
        sums[r, :] = cumsum(x[r, :], axis=0) + 0 * sum(old)
""").f
    x = integers(device, 8, 11, dtype=torch.float32)
    most = torch.full([11], -1.0, device=device.torch)
    assert torch.equal(kernel(x, most), x.cumsum(1))
    assert torch.equal(most, x.amax(0).clamp(min=-1))


@pytest.mark.parametrize(
    ("lhs", "rhs", "more"),
    [
        (torch.int8, torch.int8, ""),
        (torch.float8_e4m3fn, torch.float8_e4m3fn, ""),
        (torch.float8_e5m2, torch.float8_e4m3fn, ', precision="fast"'),
    ],
)
@pytest.mark.parametrize("step", [32, 128])
def test_products_of_bytes(device, lhs, rhs, more, step):
    kernel = device.compile(f"""
@kernel
def f(a: A[M, K], b: B[N, K], y: Out[f32[M, N]], A: dtype, B: dtype):
    for m, n in grid(tiles(M, 128), tiles(N, 128)):
        total = zeros(i32 if A == i8 else f32, 128, 128)
        for k in tiles(K, {step}):
            total += dot(a[m, k], b[n, k].T{more})
        y[m, n] = f32(total)
""").f
    a, b = integers(device, 250, 400, dtype=lhs), integers(device, 140, 400, dtype=rhs)
    assert torch.equal(kernel(a, b), a.float() @ b.float().T)


@pytest.mark.parametrize("terms", [128, 512])
def test_fp8_partial_sums_do_not_swallow_small_terms(device, terms):
    kernel = device.compile("""
@kernel
def f(a: e4m3[64, K], y: Out[f32[64, 64]], BK: const):
    for _ in grid(1):
        total = zeros(f32, 64, 64)
        for k in tiles(K, BK):
            total += dot(a[:, k], a[:, k].T)
        y[:, :] = total
""").f
    a = torch.ones(64, 1024, device=device.torch)
    a[:, :128] = 64
    assert torch.equal(kernel(a.to(torch.float8_e4m3fn), BK=terms), a @ a.T)


def test_tf32_truncates_alike_everywhere(device):
    kernel = device.compile("""
@kernel
def f(a: f32[16, 1], b: f32[1, 8], y: Out[f32[16, 8]]):
    for _ in grid(1):
        y[:, :] = dot(a[:, :], b[:, :], precision="tf32")
""").f
    quarters = torch.arange(16, device=device.torch)[:, None]
    y = kernel(1 + quarters / 4096, torch.ones(1, 8, device=device.torch))
    assert torch.equal(y, (1 + quarters // 4 / 1024).expand(16, 8))


def test_a_chain_of_overlapping_launches(device):
    kernel = device.compile("""
@kernel
def f(x: InOut[bf16[M, 64]], w: bf16[64, 64]):
    t = scratch(bf16, M, 64)
    for _ in range(5):
        for m in grid(tiles(M, 64), overlap=True):
            t[m, :] = dot(x[m, :], w[:, :])
        for r in grid(M, overlap=True):
            x[r, :] = t[M - 1 - r, :] + 1
""").f
    x = integers(device, 300, 64)
    expected = x.flip(0).roll(5, 1) + 5
    kernel(x, torch.eye(64, dtype=x.dtype, device=device.torch).roll(1, 1))
    assert torch.equal(x, expected)


LAYERS = """
def layer(x, w, y, rows):
    for m, n in grid(tiles(len(x), rows), tiles(len(w), 64), warps=4, overlap=True):
        acc = zeros(f32, rows, 64)
        for k in tiles(x.shape[1], 64):
            acc += dot(x[m, k], w[n, k].T)
        y[m, n] = acc


@kernel
def one(x: bf16[M, K], w: bf16[N, K], y: Out[bf16[M, N]], rows: const = 8):
    layer(x, w, y, rows)


@kernel
def three(x: bf16[M, K], w: bf16[N, K], y: Out[bf16[M, N]], made: Out[bf16[N, K]],
          z: Out[bf16[M, N]], rows: const):
    layer(x, w, y, rows)
    for n in grid(N, overlap=True):
        for k in tiles(K, 256):
            made[n, k] = -w[n, k]
    layer(x, made, z, rows)
    layer(x, w, y, rows)
"""


@pytest.mark.parametrize(("rows", "terms"), [(8, 0), (8, 136), (8, 1000), (64, 1000)])
def test_weights_reach_their_channel_early_unless_the_launch_ahead_makes_them(device, rows, terms):
    x, w = integers(device, rows - 3, terms), integers(device, 700, terms)
    y, _, z = device.compile(LAYERS).three(x, w, rows=rows)
    expected = (x.double() @ w.double().T).to(x.dtype)
    assert torch.equal(y, expected)
    assert torch.equal(z, -expected)


@pytest.mark.parametrize("written", [False, True])
def test_pages_are_read_early_unless_the_launch_ahead_makes_their_table(device, written):
    kernel = device.compile("""
@kernel
def f(x: bf16[8, 64], w: bf16[P, 64, 64], given: i32[B, N], made: Out[i32[B, N]],
      y: Out[f32[B, 8, 64]], written: const):
    for b in grid(B):
        for j in range(N):
            made[b, j] = given[b, j]
    table = made if written else given
    for b in grid(B, warps=4, split=False, overlap=True):
        acc = zeros(f32, 8, 64)
        for j in range(N):
            acc += dot(x[:, :], w[table[b, j], :, :].T)
        y[b, :, :] = acc
""").f
    x, w = integers(device, 8, 64), integers(device, 3, 64, 64)
    table = integers(device, 9, 40, dtype=torch.int32)
    pages = w.float()[table.clamp(min=0)] * (table >= 0)[..., None, None]
    assert torch.equal(kernel(x, w, table, written=written)[1], x.float() @ pages.sum(1).mT)


def test_a_stream_that_goes_on_from_where_another_ends(device, monkeypatch):
    monkeypatch.setenv("KILN_SIM_SMS", "132")
    kernel = device.compile("""
@kernel
def f(x: bf16[16, K], w: bf16[N, K], steps: i32[S], y: Out[f32[8, N]], z: Out[f32[16, N]],
      other: Out[i32[1]]):
    for p in grid(1):
        other[p] = 1
    for n in grid(tiles(N, 64), warps=4, split=False, overlap=True):
        at, head, rest = 0, zeros(f32, 8, 64), zeros(f32, 16, 64)
        for t in range(S):
            head += dot(x[:8, span(at, 64)], w[n, span(at, 64)].T)
            at += 64 * steps[t]
        for k in tiles(at, K, 64):
            rest += dot(x[:, k], w[n, k].T)
        y[:, n], z[:, n] = head, rest
""").f
    x, w, at = integers(device, 16, 64 * 32), integers(device, 64 * 48, 64 * 32), 64 * 28
    y, z, _ = kernel(x, w, torch.ones(28, dtype=torch.int32, device=device.torch))
    assert torch.equal(y, x[:8, :at].float() @ w[:, :at].float().T)
    assert torch.equal(z, x[:, at:].float() @ w[:, at:].float().T)


@pytest.mark.gpu
def test_a_graph_of_layers_reads_weights_that_its_own_steps_make():
    layer, graph = kiln.compile(LAYERS).one, torch.cuda.CUDAGraph()
    x = torch.zeros(8, 512, dtype=torch.bfloat16, device="cuda")
    turn = torch.eye(512, dtype=x.dtype, device="cuda").roll(1, 0)
    w, spare = turn.clone(), turn.clone()

    def run():
        y = layer(layer(x, turn), turn)
        for _ in range(8):
            # Weights come from the launch ahead, then from PyTorch, and then from long before.
            y = layer(y, layer(w, turn, spare))
            y = layer(layer(y, w.copy_(spare)), turn)
        return y

    run()
    with torch.cuda.graph(graph):
        y = run()
    for _ in range(20):
        x.normal_()
        w.copy_(turn)
        graph.replay()
        w.copy_(turn)
        expected = x @ turn.T @ turn.T
        for _ in range(8):
            w.copy_(w @ turn.T)
            expected = expected @ w.T @ w.T @ turn.T
        assert torch.equal(y, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "size"), [(8, 512), (128, 2048)])
def test_a_graph_of_layers_that_may_or_may_not_need_each_other(rows, size):
    """Products by permutations are exact, and any order but the right one shows."""
    layer, graph, draw = kiln.compile(LAYERS).one, torch.cuda.CUDAGraph(), random.Random(rows)
    eye = torch.eye(size, dtype=torch.bfloat16, device="cuda")
    first = torch.stack([eye[torch.randperm(size)] for _ in range(6)])
    tensors, expected = first.clone(), first.clone()
    steps = [draw.sample(range(6), 3) for _ in range(60)]
    layer(*tensors[:3], rows=rows)
    with torch.cuda.graph(graph):
        for x, w, y in steps:
            layer(tensors[x], tensors[w], tensors[y], rows=rows)
    for x, w, y in steps:
        expected[y] = expected[x] @ expected[w].T
    for _ in range(10):
        tensors.copy_(first)
        graph.replay()
        assert torch.equal(tensors, expected)


def test_an_operand_that_folds_to_a_constant(device):
    kernel = device.compile("""
@kernel
def f(a: i32[32, 8], b: i32[8, 8], y: Out[i32[32, 8]]):
    for _ in grid(1):
        x = a[:, :]
        y[:, :] = dot(i32(x <= x), b[:, :])
""").f
    a, b = (integers(device, rows, 8, dtype=torch.int32) for rows in (32, 8))
    assert torch.equal(kernel(a, b), b.sum(0).int().expand(32, 8))


def test_results_that_leave_in_boxes_of_different_widths(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[64, 64], b: bf16[160, 64], y: Out[bf16[64, 160]], z: Out[f32[64, 160]]):
    for _ in grid(1):
        product = dot(a[:, :], b[:, :].T)
        y[:, :] = product
        z[:, :] = product
""").f
    a, b = integers(device, 64, 64), integers(device, 160, 64)
    for result in kernel(a, b):
        assert torch.equal(result.float(), a.float() @ b.float().T)


def test_a_mask_of_an_edge_and_of_data(device):
    kernel = device.compile("""
@kernel
def f(q: bf16[128, 64], k: bf16[L, 64], own: i32[128], theirs: i32[L], y: Out[f32[128, 64]]):
    for _ in grid(1):
        total = zeros(f32, 128, 64)
        for n in tiles(L, 64):
            seen = (n < L - 9)[None, :] & (own[:][:, None] == theirs[n][None, :])
            total += dot(bf16(where(seen, dot(q[:, :], k[n, :].T), 0)), k[n, :])
        y[:, :] = total
""").f
    q, k = integers(device, 128, 64), integers(device, 200, 64)
    own, theirs = (integers(device, n, dtype=torch.int32) for n in (128, 200))
    scores = (q.float() @ k.float().T) * (own[:, None] == theirs)
    assert torch.equal(kernel(q, k, own, theirs), scores[:, :-9] @ k[:-9].float())


@pytest.mark.parametrize("seed", range(12))
def test_masks_of_indices_and_scalars(device, seed):
    pick = random.Random(seed).choice
    tests = ["<", "<=", ">", ">=", "==", "!="]
    edge = f"(columns {pick(tests[:4])} {pick(['rows', 'rows + 64', '2 * rows - 30', '100'])})"
    scalar = f"({pick(['j', 'j - 1', '2 * j'])} {tests[seed % 6]} flag)"
    other = f"({pick(['rows', 'columns', 'j * 70'])} {pick(tests)} 70)"
    short = f"({edge} {'&|'[seed // 6]} {scalar})"
    long = f"{short} {pick('&|')} {other}"
    kernel = device.compile(f"""
@kernel
def f(q: bf16[128, 64], k: bf16[L, 64], flag: i64, y: Out[f32[2, 128, L]]):
    for _ in grid(1):
        for j in range(L // 64):
            n = span(j * 64, 64)
            rows, columns, scores = arange(128)[:, None], n[None, :], dot(q[:, :], k[n, :].T)
            y[0, :, n] = where({short}, scores, 0)
            y[1, :, n] = where({long}, scores, 0)
""").f
    q, k = integers(device, 128, 64), integers(device, 256, 64)
    columns = torch.arange(256, device=device.torch)
    names = {"rows": columns[:128, None], "columns": columns, "j": columns // 64, "flag": 2}
    seen = torch.stack([eval(mask, names).expand(128, 256) for mask in (short, long)])
    assert torch.equal(kernel(q, k, 2), seen * (q.float() @ k.float().T))


def test_a_mask_on_a_finished_sum_of_dots(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[128, K], b: bf16[N, K], y: Out[f32[2, 128]]):
    for _ in grid(1):
        top, total = full(f32, -inf, 128), zeros(f32, 128)
        for n in tiles(N, 128):
            acc = zeros(f32, 128, 128)
            for k in tiles(K, 64):
                acc += dot(a[:, k], b[n, k].T)
            acc = where(n.valid, acc, -999)
            top, total = maximum(top, max(acc, axis=1)), total + sum(acc, axis=1)
        y[0, :], y[1, :] = top, total
""").f
    a, b = integers(device, 128, 128), integers(device, 300, 128)
    acc = a.float() @ b.float().T
    assert torch.equal(kernel(a, b), torch.stack([acc.amax(1), acc.sum(1) - 999 * 84]))


def test_an_epilogue_with_more_inputs_than_registers(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[M, K], b: bf16[N, K], scale: f32[N], bias: f32[N], c: Out[bf16[M, N]]):
    for m, n in grid(tiles(M, 128), tiles(N, 256)):
        acc = zeros(f32, 128, 256)
        for k in tiles(K, 64):
            acc += dot(a[m, k], b[n, k].T)
        c[m, n] = acc * scale[n] + bias[n]
""").f
    a, b = integers(device, 130, 72), integers(device, 328, 72)
    scale, bias = integers(device, 2, 328, dtype=torch.float32)
    expected = (a.float() @ b.float().T * scale + bias).bfloat16()
    assert torch.equal(kernel(a, b, scale, bias), expected)


def test_an_accumulator_that_is_handed_to_a_neighbour(device):
    kernel = device.compile("""
@kernel
def f(a: bf16[512, K], b: bf16[K, 64], c: Out[f32[512, 64]], sums: Out[f32[2, 128, 64]]):
    arrived = scratch(i32, 2, zeroed=True)
    for p in grid(4):
        m, acc = span(p * 128, 128), zeros(f32, 128, 64)
        for k in tiles(K, 64):
            acc += dot(a[m, k], b[k, :])
        c[m, :] = acc
        if atomic_add(arrived[p // 2], 1, order="acq_rel") == 1:
            sums[p // 2, :, :] = acc + (c[m + 128, :] if p % 2 == 0 else c[m - 128, :])
""").f
    a, b = integers(device, 512, 128), integers(device, 128, 64)
    assert torch.equal(kernel(a, b)[1], (a.float() @ b.float()).view(2, 2, 128, 64).sum(1))


def test_a_short_sum_of_a_tile_too_large_to_pad(device):
    kernel = device.compile("""
@kernel
def f(a: f64[4096, 2], b: f16[2, 2], y: Out[f32[2]]):
    for _ in grid(1):
        y[:] = sum(dot(f16(a[:, :]), b[:, :]), axis=0)
""").f
    a, b = integers(device, 4096, 2, dtype=torch.float64), integers(device, 2, 2, dtype=torch.half)
    assert torch.equal(kernel(a, b), (a.float() @ b.float()).sum(0))


def test_a_dot_that_is_folded_away_after_its_operand_is_fetched(device):
    kernel = device.compile("""
@kernel
def f(a: f32[32, 64], b: bf16[3, 64, 64], y: InOut[f64[32, 64]]):
    for _ in grid(1, warps=3):
        for j in range(3):
            product = dot(bf16(a[:, :]), b[j, :, :])
            nothing = i64(product) ^ i64(product)
            store(y[:, :], nothing, mask=i32(nothing) % 3 != 0)
""").f
    y = torch.ones(32, 64, dtype=torch.float64, device=device.torch)
    kernel(integers(device, 32, 64, dtype=torch.float32), integers(device, 3, 64, 64), y)
    assert torch.equal(y, torch.ones_like(y))
