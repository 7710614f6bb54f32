"""However a product or an attention is spelt, it gets the same schedule and the same values.

A spelling takes one way from each table below, and the first of each is the original. Every way
is tried alone, and then in random company.
"""

import functools
import random
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
import torch

import kiln

BUILD = Path(__file__).parents[2] / "build"

# Loops that run BODY with `j` at each multiple of STEP below END.
LOOPS = {
    "tiles": "for t in tiles(END, STEP):\n j = t.start\n BODY",
    "range": "for j in range(0, END, STEP):\n BODY",
    "product": "for t in range(cdiv(END, STEP)):\n j = STEP * t\n BODY",
    "shift": "for t in range((END + STEP - 1) // STEP):\n j = t * (STEP // 64) << 6\n BODY",
    "from one": "for t in range(1, cdiv(END, STEP) + 1):\n j = (t - 1) * STEP\n BODY",
    "low bits": "for t in range(7, END + 7, STEP):\n j = t & -64\n BODY",
    "rounded": "for t in range(7, END + 7, STEP):\n j = t - t % 64\n BODY",
    "reversed": "for j in reversed(range(0, END, STEP)):\n BODY",
    "downwards": "for t in range(cdiv(END, STEP) - 1, -1, -1):\n j = t * STEP\n BODY",
    "carried": "j = 0\nfor _ in range(cdiv(END, STEP)):\n BODY\n j += STEP",
    "carried i32": "j = i32(0)\nfor _ in range(cdiv(END, STEP)):\n BODY\n j += STEP",
    "while": "j = 0\nwhile j < END:\n BODY\n j += STEP",
    "while greater": "j = 0\nwhile END > j:\n BODY\n j = STEP + j",
    "while not": "j = 0\nwhile not j > END - 1:\n BODY\n j += STEP",
    "while remaining": "j = 0\nwhile END - j > 0:\n BODY\n j += STEP",
    "while product": "t = 0\nwhile t * STEP < END:\n j = t * STEP\n t += 1\n BODY",
    "while unequal": "t = 0\nwhile t != cdiv(END, STEP):\n j = t * STEP\n BODY\n t += 1",
    "while i32": "j = i32(0)\nwhile j < END:\n BODY\n j += STEP",
    "while u32": "j = u32(0)\nwhile j < END:\n BODY\n j += STEP",
    "carried u32": "j = u32(0)\nfor _ in range(cdiv(END, STEP)):\n BODY\n j += STEP",
    "while span": "t = span(0, STEP)\nwhile t.start < END:\n j = t.start\n BODY\n t += STEP",
    "while both": "j, stop = 0, END\nwhile j < stop:\n BODY\n j, stop = j + STEP, stop",
    "countdown": "left = END\nwhile left > 0:\n j = END - left\n BODY\n left -= STEP",
    "countdown to 0": "t, j = cdiv(END, STEP), 0\nwhile t:\n BODY\n j += STEP\n t -= 1",
    "two counters": "j, left = 0, END\nwhile left > 0:\n BODY\n j += STEP\n left -= STEP",
    "backwards": "j = (END - 1) // STEP * STEP\nwhile j >= 0:\n BODY\n j -= STEP",
    "flag": "j, more = 0, END > 0\nwhile more:\n BODY\n j += STEP\n more = j < END",
    "done": "j, done = 0, False\nwhile not done:\n BODY\n j += STEP\n if j >= END:\n  done = True",
    "break first": "j = 0\nwhile True:\n if j >= END:\n  break\n BODY\n j += STEP",
    "break between": "j = 0\nwhile True:\n BODY\n if j + STEP >= END:\n  break\n j += STEP",
    "break last": "j = 0\nwhile True:\n BODY\n j += STEP\n if j >= END:\n  break",
    "break else": "j = 0\nwhile True:\n if j < END:\n  BODY\n  j += STEP\n else:\n  break",
    "for break": "for j in range(0, 1 << 20, STEP):\n if j >= END:\n  break\n BODY",
    "for last": "for t in range(1 << 10):\n j = t * STEP\n BODY\n if j + STEP >= END:\n  break",
    "for equal": "for t in range(99):\n if t == cdiv(END, STEP):\n  break\n j = t * STEP\n BODY",
    "for if": "for j in range(0, END + 999, STEP):\n if j < END:\n  BODY",
    "for continue": "for j in range(0, END + 999, STEP):\n if j >= END:\n  continue\n BODY",
}

# The SIZE indices from START, along an axis of EXTENT.
RUNS = {
    "span": "span(START, SIZE)",
    "stopped": "span(START, SIZE, EXTENT)",
    "least stop": "span(START, SIZE, minimum(START + SIZE, EXTENT))",
    "moved": "span(0, SIZE) + START",
    "arange": "START + arange(SIZE)",
    "arange first": "arange(SIZE) + START",
    "arange from one": "arange(1, SIZE + 1) + (START - 1)",
    "arange i32": "i32(START) + i32(arange(SIZE))",
}

# The tile X[R, C] of a tensor of ROWS by COLUMNS.
LOADS = {
    "plain": "X[R, C]",
    "mask": "load(X[R, C], mask=C[None, :] < COLUMNS, fill=0.0)",
    "masks": "load(X[R, C], mask=(R[:, None] < ROWS) & (COLUMNS > C[None, :]))",
    "both ends": "load(X[R, C], mask=((C >= 0) & (C <= COLUMNS - 1))[None, :])",
    "negated": "load(X[R, C], mask=~((R[:, None] >= ROWS) | (C[None, :] >= COLUMNS)))",
    "reshaped": "load(X[R, C], mask=reshape(R < ROWS, len(R), 1))",
    "where": "where(C[None, :] < COLUMNS, X[R, C], 0)",
    "where not": "where((R >= ROWS)[:, None], 0.0, X[R, C])",
    "where twice": "where(R[:, None] < ROWS, where(C < COLUMNS, X[R, C], 0), 0)",
    "times": "X[R, C] * (C < COLUMNS)[None, :]",
    "zip": "X[zip(R[:, None], C[None, :])]",
    "cast": "bf16(X[R, C])",
}

PRODUCT = {
    "loop": LOOPS,
    "rows": RUNS,
    "terms": RUNS
    | {"carried": "carried + START - j", "carried span": "carried_span + (START - j)"},
    "left": LOADS,
    "right": LOADS,
    "grid": {
        "tiles": "for r, s in grid(tiles(M, BM), tiles(N, BN)):\n m0, n0 = r.start, s.start",
        "turned": "for s, r in grid(tiles(N, BN), tiles(M, BM)):\n m0, n0 = r.start, s.start",
        "counts": "for r, s in grid(cdiv(M, BM), cdiv(N, BN)):\n m0, n0 = r * BM, s << 8",
        "flat": "for p in grid(cdiv(M, BM) * cdiv(N, BN)):\n"
        " m0, n0 = p // cdiv(N, BN) * BM, p % cdiv(N, BN) * BN",
        "ranges": "for m0, n0 in grid(range(0, M, BM), range(0, N, BN)):\n pass",
    },
    "dots": {"one": 1, "two": 2},
    # A step, and what makes the product of its sum.
    "sum": {
        "add": ("acc += dot(x, y.T)", "acc"),
        "turned": ("acc = x @ permute(y, 1, 0) + acc", "acc"),
        "named": ("part = f32(dot(x, y.T))\nacc = acc + part", "acc"),
        "helper": ("acc = add_product(acc, x, y)", "acc"),
        "subtract": ("acc -= dot(x, y.T)", "-acc"),
        "negative": ("acc += -dot(x, y.T)", "0 - acc"),
        "negative operand": ("acc -= dot(-x, y.T)", "acc"),
        "scaled": ("acc += 0.5 * dot(x, y.T)", "acc * 2"),
        "scaled twice": ("acc -= dot(x, y.T) * half * 4", "acc * -0.5"),
        "divided": ("acc += dot(x, y.T) / half", "acc / 2"),
        "fma": ("acc = fma(dot(x, y.T), half, acc)", "acc + acc"),
        "by rows": ("acc += dot(x, y.T) * full(f32, half, BM)[:, None]", "acc / half"),
        "transposed term": ("acc += dot(y, x.T).T", "acc"),
    },
    "store": {
        "plain": "c[m, n] = RESULT",
        "cast": "c[m, n] = bf16(RESULT)",
        "mask": "store(c[m, n], RESULT, mask=(m[:, None] < M) & (n[None, :] < N))",
        "add to c": "c[m, n] += RESULT",
        "add in f32": "c[m, n] = RESULT + f32(c[m, n])",
        "transposed": "ct[n, m] = (RESULT).T",
        "transposed cast": "ct[n, m] = bf16(RESULT).T",
    },
}

ATTENTION = {
    "loop": LOOPS,
    "rows": RUNS,
    "keys": {name: run for name, run in RUNS.items() if name != "least stop"},
    "values": {name: LOADS[name] for name in ("plain", "masks", "where not")},
    # With `i` and `n` as the indices of rows and keys, and SCORES as what is masked.
    "mask": {
        "seen": "s = where((n < L) & (n <= i), SCORES, -inf)",
        "causal only": "s = where(n <= i, SCORES, -inf)",
        "turned": "s = where((i >= n) & (L > n), SCORES, -inf)",
        "hidden": "s = where((n >= L) | (n > i), -inf, SCORES)",
        "not": "s = where(~(n > i) & ~(n >= L), SCORES, -inf)",
        "not either": "s = where(~((n > i) | (n >= L)), SCORES, -inf)",
        "difference": "s = where((i - n >= 0) & (n < L), SCORES, -inf)",
        "least": "s = where(n < minimum(i + 1, L), SCORES, -inf)",
        "quotient": "s = where((n // 1 <= i) & (n // 8 < cdiv(L, 8)), SCORES, -inf)",
        "i32": "s = where((i32(n) < i32(L)) & (i32(n) <= i32(i)), SCORES, -inf)",
        "twice": "s = where(n < L, SCORES, -inf)\ns = where(n > i, -inf, s)",
        "added": "s = SCORES + where((n < L) & (n <= i), 0.0, -inf)",
        "subtracted": "s = SCORES - where((n >= L) | (n > i), inf, 0.0)",
        "finite": "s = where((n < L) & (n <= i), SCORES, -1e30)",
        "lowest": "s = where((n >= L) | (n > i), f32.min, SCORES)",
        "branch": "s = SCORES\nif j + BN > minimum(m0 + L - S, L):\n"
        " s = where((n < L) & (n <= i), s, -inf)",
    },
    # What is masked, a step after that, the scaled scores, and their maximum.
    "scale": {
        "late": ("dot(query, keys.T)", "", "s * scale", "max(s, axis=1) * scale"),
        "turned": ("query @ keys.T", "", "scale * s", "scale * max(s, axis=1)"),
        "twice": ("dot(query, keys.T)", "", "s * scale", "max(s * scale, axis=1)"),
        "before": ("dot(query, keys.T) * scale", "", "s", "max(s, axis=1)"),
        "divided": ("dot(query, keys.T) / (1 / scale)", "", "s", "max(s, axis=-1)"),
        "after": ("dot(query, keys.T)", "s *= scale", "s", "max(s, axis=1)"),
    },
    "factor": {"constant": "1 / sqrt(D)", "power": "D ** -0.5", "argument": "given"},
    # The power, and what the scale takes on for it.
    "power": {
        "exp2": ("exp2(X)", "1.4426950408889634"),
        "two to the": ("2.0 ** (X)", "1.4426950408889634"),
        "exp": ("exp(X)", "1"),
        "exp2 of a product": ("exp2((X) * 1.4426950408889634)", "1"),
    },
    "shift": {"minus": "X - base[:, None]", "plus": "-base[:, None] + X"},
    "base": {
        "equal": "where(new_top == -inf, 0.0, new_top)",
        "greater": "where(new_top > -inf, new_top, 0)",
        "unequal": "where(new_top != -inf, new_top, 0)",
        "floor": "maximum(new_top, -1e20)",
    },
    "update": {
        "plain": "total = total * decay + sum(p, axis=1)\n"
        "acc = acc * decay[:, None] + dot(bf16(p), values)",
        "turned": "acc = bf16(p) @ values + decay[:, None] * acc\n"
        "total = sum(p, axis=1) + decay * total",
        "in steps": "total *= decay\nacc *= decay[:, None]\n"
        "total += sum(p, axis=1)\nacc += dot(bf16(p), values)",
        "fma": "total = fma(total, decay, sum(p, axis=1))\n"
        "acc = fma(acc, decay[:, None], dot(bf16(p), values))",
        "rounded": "p = bf16(p)\ntotal = total * decay + sum(p, axis=1)\n"
        "acc = acc * reshape(decay, BM, 1) + dot(p, values)",
        "kept axis": "total = total * decay + sum(p, axis=1, keepdims=True)[:, 0]\n"
        "acc = acc * decay[:, None] + dot(bf16(p), values)",
    },
    "finish": {
        "guarded": "acc * where(total == 0, 0.0, 1.0 / total)[:, None]",
        "divided": "acc / total[:, None]",
        "inverse": "bf16((1 / total)[:, None] * acc)",
        "floor": "acc / maximum(total, 1e-30)[:, None]",
    },
}


def fill(text, **words):
    """Puts text in place of words, and indents its further lines as the word's own is."""

    def replace(match):
        line = text[text.rfind("\n", 0, match.start()) + 1 :]
        return words[match[0]].replace("\n", "\n" + " " * (len(line) - len(line.lstrip(" "))))

    return re.sub(rf"\b({'|'.join(words)})\b", replace, text)


def product(loop, rows, terms, left, right, grid, dots, sum, store):
    body = [
        line
        for start in ("j", "(j + BK)")[:dots]
        for line in (
            "k = " + fill(terms, START=start, SIZE="BK", EXTENT="K"),
            "x = " + fill(left, X="a", R="m", C="k", ROWS="M", COLUMNS="K"),
            "y = " + fill(right, X="b", R="n", C="k", ROWS="N", COLUMNS="K"),
            sum[0],
        )
    ]
    if "carried" in terms:
        # These stand at `j` only in a loop that goes upwards, but the sum is the same in any.
        body += [f"carried += {dots} * BK", f"carried_span += {dots} * BK"]
    program = """
        BM, BN, BK = 128, 256, 64

        def add_product(total, x, y):
            return total + dot(x, y.T)

        @kernel
        def f(a: bf16[M, K], b: bf16[N, K], c: InOut[bf16[M, N]], ct: InOut[bf16[N, M]], half: f32):
         GRID
          m, n = MS, NS
          acc, carried, carried_span = zeros(f32, BM, BN), arange(BK), span(0, BK)
          LOOP
          STORE
    """
    return fill(
        textwrap.dedent(program),
        GRID=grid,
        MS=fill(rows, START="m0", SIZE="BM", EXTENT="M"),
        NS=fill(rows, START="n0", SIZE="BN", EXTENT="N"),
        LOOP=fill(loop, END="K", STEP=str(64 * dots), BODY="\n".join(body)),
        STORE=fill(store, RESULT=sum[1]),
    )


def attention(loop, rows, keys, values, mask, scale, factor, power, shift, base, update, finish):
    body = [
        "ns = " + fill(keys, START="j", SIZE="BN", EXTENT="L"),
        "keys, i, n = k[ns, :], m[:, None] + L - S, ns[None, :]",
        fill(mask, SCORES=scale[0]),
        scale[1],
        f"new_top = maximum(top, {scale[3]})",
        f"base = {base}",
        "p = " + fill(power[0], X=fill(shift, X=scale[2])),
        "decay = " + fill(power[0], X="top - base"),
        "values = " + fill(values, X="v", R="ns", C="d", ROWS="L", COLUMNS="D"),
        update,
        "top = new_top",
    ]
    program = """
        BM, BN, D = 128, 128, 128

        @kernel
        def f(q: bf16[S, D], k: bf16[L, D], v: bf16[L, D], o: Out[bf16[S, D]], given: f32):
         scale = SCALE
         for r in grid(tiles(S, BM)):
          m0 = r.start
          m, d = MS, span(0, D)
          query, acc = q[m, :], zeros(f32, BM, D)
          top, total = full(f32, -inf, BM), zeros(f32, BM)
          end = maximum(0, minimum(L, m0 + BM + L - S))
          LOOP
          o[m, :] = FINISH
    """
    return fill(
        textwrap.dedent(program),
        SCALE=f"{factor} * {power[1]}",
        MS=fill(rows, START="m0", SIZE="BM", EXTENT="S"),
        LOOP=fill(loop, END="end", STEP="128", BODY="\n".join(body)),
        FINISH=finish,
    )


# Ways that are fast alone, but not in the company of these.
APART = [
    # No factor leaves a loop from inside a branch, nor does a counter that only the branch moves.
    ({"for if", "for continue"}, {"scaled", "scaled twice", "divided", "fma", "by rows"}),
    ({"for if", "for continue"}, {"carried", "carried span"}),
    # The front end selects the present positions again, which takes the last registers.
    ({"stopped", "least stop"}, {"zip", "added", "subtracted", "branch"}),
    # These need bounds on `j`, which those loops hide.
    ({"downwards", "backwards", "reversed"}, {"arange i32", "i32"}),
    # The whole of `c` is loaded beside the scaled sum, which spills after such a loop.
    ({"downwards"}, {"add to c", "add in f32"}),
]

KINDS = {"product": (product, PRODUCT), "attention": (attention, ATTENTION)}


def spell(kind, ways):
    write, tables = KINDS[kind]
    return write(
        **{part: table[ways.get(part, next(iter(table)))] for part, table in tables.items()}
    )


def alone():
    return [
        pytest.param(kind, {part: way}, id=f"{kind}-{part}-{way}")
        for kind, (_, tables) in KINDS.items()
        for part, table in tables.items()
        for way in list(table)[1:]
    ]


def mixed(seeds):
    def ways(seed, tables):
        choice = random.Random(seed).choice
        while True:
            drawn = {part: choice(list(table)) for part, table in tables.items()}
            if not any(a & {*drawn.values()} and b & {*drawn.values()} for a, b in APART):
                return drawn

    return [
        pytest.param(kind, ways(seed, tables), id=f"{kind}-{seed}")
        for kind, (_, tables) in KINDS.items()
        for seed in seeds
    ]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    path = tmp_path_factory.mktemp("spellings") / "spelt.tile"

    @functools.cache
    def emit(source, stage):
        path.write_text(source)
        command = [BUILD / "bin/kiln", "build", path, "--emit", stage]
        return subprocess.check_output(command, text=True)

    return emit


def outline(schedule):
    """The roles, transfers and overlap of a schedule, without its numbers."""
    inputs = "|".join(re.findall(r"(%\d+) = tile\.tensor in ", schedule))
    marks = {
        "TMA loads": r"sched\.copy ",
        "multicast": r"sched\.copy multicast",
        "cp.async": r"sched\.copy_tile",
        "operands through registers": rf"tile\.load ({inputs})\[|sched\.read .* to tensor<\d+x\d+x",
        "exchanges": r"sched\.write",
        "TMA stores": r"sched\.store_block",
        "plain stores": r"tile\.store .*<\d, b?f\d+>",
        "slower dots": r"sched\.dot (mma|fma)",
        "dots left running": r"sched\.wait pending [1-9]",
        "sums in the tensor cores": r"sched\.dot wgmma .* plus\(",
        "ping-pong": r"sched\.take_turn",
        "deferred sums": r"sched\.fold per_thread",
        "masks skipped": r"select .*128x128xf32.*\n(.*\n)?.*yield %\w+ : tensor<128x128xf32",
        "slow functions": r"(math\.(exp|powf)|arith\.divf) [^<]* : tensor<128x128xf32",
    }
    roles = re.findall(r"sched\.role (?:single )?warps \d+", schedule)
    return {*roles, *(name for name, mark in marks.items() if re.search(mark, schedule))}


def test_the_originals_are_fast(build):
    common = {"sched.role warps 8", "sched.role single warps 4", "TMA loads", "TMA stores"}
    common |= {"dots left running", "sums in the tensor cores"}
    softmax = {"ping-pong", "deferred sums", "masks skipped"}
    assert outline(build(spell("product", {}), "sched")) == common | {"multicast"}
    assert outline(build(spell("attention", {}), "sched")) == common | softmax


@pytest.mark.parametrize(("kind", "ways"), alone() + mixed(range(40)))
def test_same_schedule(build, kind, ways):
    source = spell(kind, ways)
    assert outline(build(source, "sched")) == outline(build(spell(kind, {}), "sched")), source


def test_state_with_a_kept_axis(build):
    source = spell("attention", {})
    for old, new in [
        ("full(f32, -inf, BM), zeros(f32, BM)", "full(f32, -inf, BM, 1), zeros(f32, BM, 1)"),
        ("axis=1)", "axis=1, keepdims=True)"),
        ("base[:, None]", "base"),
        ("decay[:, None]", "decay"),
        ("total)[:, None]", "total)"),
    ]:
        assert old in source
        source = source.replace(old, new)
    assert outline(build(source, "sched")) == outline(build(spell("attention", {}), "sched"))
    found, wanted, tolerance = run_attention(kiln.compile(source, device="sim").f, "cpu")
    assert (found - wanted).abs().max() <= tolerance


@pytest.mark.parametrize(("kind", "ways"), mixed(range(4)))
def test_no_spills(build, tmp_path, kind, ways):
    source, ptx = spell(kind, ways), tmp_path / "spelt.ptx"
    ptx.write_text(build(source, "ptx"))
    command = [BUILD / "tools/ptxas", "-v", "-arch=sm_90a", ptx, "-o", tmp_path / "spelt.cubin"]
    report = subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, source
    assert "Performance Loss" not in report, source


def run_product(kernel, place):
    a, b = (torch.randint(-1, 2, (rows, 200)).bfloat16() for rows in (136, 40))
    c, ct = torch.zeros(136, 40).bfloat16().to(place), torch.zeros(40, 136).bfloat16().to(place)
    kernel(a.to(place), b.to(place), c, ct, 0.5)
    return (c + ct.T).cpu().float(), a.float() @ b.float().T, 0


def run_attention(kernel, place):
    q, k, v = (torch.randn(rows, 128).bfloat16() for rows in (100, 296, 296))
    found = kernel(q.to(place), k.to(place), v.to(place), given=128**-0.5)
    hidden = torch.arange(296) > torch.arange(100)[:, None] + 196
    weights = (q.float() @ k.float().T * 128**-0.5).masked_fill(hidden, -torch.inf).softmax(1)
    return found.cpu().float(), weights @ v.float(), 4e-3


@pytest.mark.parametrize("name", ["interp", "sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("kind", "ways"), mixed(range(12)))
def test_same_values(kind, ways, name):
    source = spell(kind, ways)
    run = run_product if kind == "product" else run_attention
    kernel = kiln.compile(source, device=name).f
    found, wanted, tolerance = run(kernel, "cuda" if name == "gpu" else "cpu")
    assert (found - wanted).abs().max() <= tolerance, source
