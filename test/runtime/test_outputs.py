"""An allocated `Out` has zeros wherever nothing writes it, and is cleared only if need be."""

import random
import re
import subprocess
from pathlib import Path
from textwrap import indent

import pytest
import torch

import kiln

ROOT = Path(__file__).parents[2]
KILN = ROOT / "build/bin/kiln"


@pytest.fixture(autouse=True)
def _poisoned_allocator():
    """In this mode PyTorch fills new tensors with NaN, or with the greatest integer."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def kernel_of(body):
    return "@kernel\ndef k(x: i32[M, N], y: Out[i32[M, N]], G: i64 = 2):\n" + indent(body, "    ")


def lines(*headers):
    """Each line is the body of the one before."""
    return "".join("    " * depth + header + "\n" for depth, header in enumerate(headers))


def command(*words):
    return subprocess.run([KILN, *words], capture_output=True, text=True, check=True).stdout


ROWS = "for m in grid(M):"
USUAL = {
    "tiles": lines("for m, n in grid(tiles(M, 8), tiles(N, 32)):", "y[m, n] = 1"),
    "loops": lines(
        "for _ in grid(1):", "for n in tiles(N, 8):", "for m in range(M):", "y[m, n] = 1"
    ),
    "reversed": lines(
        "for n, m in grid(reversed(tiles(N, 8)), reversed(range(M))):", "y[m, n] = 1"
    ),
    "counting down": lines(ROWS, "for n in range(N - 1, -1, -1):", "y[m, n] = 1"),
    "strips": lines(
        "for m, n in grid(M, tiles(N, 32)):",
        "for i in (0, 2, 1, 3):",
        "y[m, span(n.start + 8 * i, 8)] = 1",
    ),
    "interleaved": lines(
        "for m, n in grid(M, tiles(N, 32)):",
        "for i in (0, 1):",
        "y[m, n.start + 2 * arange(16) + i] = 1",
    ),
    "chunks": lines(
        "for m, c in grid(M, tiles(N, 100)):", "for n in tiles(c.start, c.stop, 8):", "y[m, n] = 1"
    ),
    "both sides": lines(
        "for m, n in grid(M, tiles(N, 8)):",
        "if x[m, 0] > 0:\n        y[m, n] = 1\n        continue\n    y[m, n] = 2",
    ),
    "host if": "if M > N:\n"
    + indent(lines("for m, n in grid(M, tiles(N, 8)):", "y[m, n] = 1"), "    ")
    + "else:\n"
    + indent(lines("for m, n in grid(tiles(M, 8), N):", "y[m, n] = 2"), "    "),
    "flattened": lines(
        "for p in grid(M * cdiv(N, 8)):", "y[p // cdiv(N, 8), span(p % cdiv(N, 8) * 8, 8)] = 1"
    ),
    "persistent": lines(
        "for i in grid(sm_count):",
        "for p in range(i, M * cdiv(N, 8), sm_count):",
        "y[p % M, span(p // M * 8, 8)] = 1",
    ),
    "first program": lines("for m, n, s in grid(M, N, 3):", "if s == 0:", "y[m, n] = 1"),
    "read back": lines("for m, n in grid(M, tiles(N, 8)):", "y[m, n] = 1\n    y[m, n] += x[m, n]"),
    "row": lines(ROWS, "y[m, span(0, 64, N)] = 1"),
    "groups": lines(
        "for g, n in grid(G, tiles(N, 8)):",
        "for m in range(g * (M // G), (g + 1) * (M // G)):",
        "y[m, n] = 1",
    ),
    "halves": lines(
        "for m, n in grid(M, tiles(N // 2, 8)):", "y[m, n] = 1\n    y[m, n + N // 2] = 2"
    ),
    "guarded": lines("for m, n in grid(M + 3, tiles(N, 8)):", "if m < M:", "y[m, n] = 1"),
}


@pytest.mark.parametrize("name", USUAL)
def test_usual_tiling_is_not_cleared(tmp_path, name):
    source = kernel_of(USUAL[name])
    (tmp_path / "k.tile").write_text(source)
    assert "cleared" not in command("explain", tmp_path / "k.tile")
    assert kiln.compile(source, device="sim").k(torch.ones(6, 44, dtype=torch.int32)).min() > 0


@pytest.mark.parametrize(
    "example",
    [
        "gemm/matmul.tile",
        "elementwise/elementwise.tile --kernel add -D T=f32",
        "scan/recurrence.tile -D T=f32",
        "flash_attention/attention.tile -D D=64",
        "flash_attention/grouped.tile --kernel attention_backward -D T=f16 -D D=64 -D DV=64",
    ],
)
def test_example_is_proved_for_all_sizes(example):
    path, *options = example.split()
    text = command("build", ROOT / "examples" / path, *options, "--emit", "sched")
    outputs = re.findall(r"(%\w+) = tile.tensor out", text)
    assert outputs
    assert all(f"tile.covered {output} if %true" in text for output in outputs)


HOLEY = {
    "test on data": lines("for m, n in grid(M, N):", "if x[m, n] > 0:", "y[m, n] = 1"),
    "mask": lines("for m, n in grid(M, tiles(N, 8)):", "store(y[m, n], 1, mask=x[m, n] > 0)"),
    "read first": lines("for m, n in grid(M, tiles(N, 8)):", "y[m, n] += x[m, n]"),
    "atomic": lines("for m, n in grid(M, tiles(N, 8)):", "atomic_add(y[0, n], x[m, n])"),
    "diagonal": lines("for n in grid(tiles(N, 8)):", "y[zip(n, n)] = 1"),
    "break": lines(ROWS, "for n in range(N):", "y[m, n] = 1\n        if x[m, n] > 0:", "break"),
    "nothing": "pass\n",
}


@pytest.mark.parametrize("name", HOLEY)
def test_unwritten_elements_are_zero(device, name):
    source = kernel_of(HOLEY[name]) + (
        "\n@kernel\ndef caller(x: i32[M, N], y: Out[i32[M, N]]):\n"
        "    for _ in range(2):\n"
        "        part = k(x)\n"
        "        for m, n in grid(M, tiles(N, 8)):\n"
        "            y[m, n] = part[m, n]\n"
        "            part[m, n] = 9\n"
    )
    ops = device.compile(source)
    x = torch.randint(-3, 3, (12, 12), dtype=torch.int32, device=device.torch)
    expected = ops.k(x, torch.zeros_like(x))
    assert torch.equal(ops.k(x), expected)
    assert torch.equal(ops.caller(x), expected)


def test_supplied_output_keeps_its_unwritten_elements(device):
    k = device.compile(kernel_of(HOLEY["test on data"])).k
    x = torch.randint(-3, 3, (4, 4), dtype=torch.int32, device=device.torch)
    for _ in range(2):
        assert torch.equal(k(x), (x > 0).int())
        assert torch.equal(k(x, torch.full_like(x, 7)), torch.where(x > 0, 1, 7).int())


def test_operator_and_its_gradient_start_as_zeros(device):
    ops = device.compile("""
@kernel
def relu(x: f32[N], y: Out[f32[N]]):
    for i in grid(N):
        if x[i] > 0:
            y[i] = x[i]

@kernel
def backward(x: f32[N], dy: f32[N], dx: Out[f32[N]]):
    for i in grid(N):
        if x[i] > 0:
            dx[i] = dy[i]
""")
    relu = kiln.custom_op(ops.relu, backward=ops.backward)
    for function in relu, torch.compile(lambda x: relu(x), backend="aot_eager"):
        x = torch.randn(20, device=device.torch, requires_grad=True)
        y = function(x)
        y.sum().backward()
        assert torch.equal(y, x.relu())
        assert torch.equal(x.grad, (x > 0).float())


def test_explain_says_why_an_output_is_cleared(tmp_path):
    (tmp_path / "k.tile").write_text(kernel_of(HOLEY["mask"]))
    assert "cleared when allocated: a store has a mask" in command("explain", tmp_path / "k.tile")


def random_axis(rng, v, size):
    """The grid's axis, the loops and tests inside it, and the subscripts of some tiling."""

    def near(value):
        return f"({value} + {rng.choice([-1, 1])})" if rng.random() < 0.12 else f"({value})"

    b = rng.choice([2, 3, 4])
    count, j = f"cdiv({near(size)}, {near(b)})", v + v
    tile = f"span({v} * {near(b)} + {near(0)}, {b})"
    per = f"{rng.choice(['cdiv({}, G)', '({} // G)']).format(size)}"
    return rng.choice(
        [
            (f"tiles({near(0)}, {near(size)}, {b})", [], [f"{v} + {near(0)}"]),
            (f"reversed(tiles({near(size)}, {b}))", [], [v]),
            (near(size), [], [f"{near(size)} - 1 - {v}"]),
            (count, [], [tile]),
            (f"{size} // {b}", [], [tile]),
            ("1", [], [f"span({near(0)}, 8, {near(size)})"]),
            (f"{size} + 2", [f"if {v} {rng.choice(['<', '<=', '!=', '=='])} {near(size)}:"], [v]),
            (f"tiles({size} // 2, {b})", [], [v, f"{v} + {near(f'{size} // 2')}"]),
            (count, [], [f"{v} * {b} + {near(i)}" for i in range(b)]),
            (near("G"), [f"for {j} in range({v} * {per}, {near(f'({v} + 1) * {per}')}):"], [j]),
            (near("G"), [f"for {j} in range({near(v)}, {near(size)}, {near('G + 0')}):"], [j]),
            (
                near(3),
                [f"for {j} in range({v} * {b}, {size}, {near(3 * b)}):"],
                [f"span({j}, {b})"],
            ),
            (f"tiles({size}, 5)", [f"for {j} in tiles({v}.start, {near(f'{v}.stop')}, {b}):"], [j]),
            (f"{near(per)} * G", [], [f"{v} % {near('G')} * {per} + {v} // G"]),
            (
                f"cdiv({size}, 4)",
                [],
                [f"{v} * 4 + {near(2)} * arange(2) + {near(i)}" for i in (0, 1)],
            ),
        ]
    )


def random_tiling(rng):
    (rows, outer, ms), (columns, inner, ns) = random_axis(rng, "m", "M"), random_axis(rng, "n", "N")
    stores = "; ".join(f"y[{m}, {n}] = 1" for m in ms for n in ns)
    if rng.random() < 0.1:
        stores = f"y[{ms[0]}, {ns[0]}] += 1; {stores}"
    test = rng.choice([[]] * 6 + [["if x[0, 0] > 0:"], ["if M > G:"]])
    # One program does it all, as the tiles may overlap.
    loops = [
        f"for {v} in {axis if 'tiles' in axis else f'range({axis})'}:"
        for v, axis in (("m", rows), ("n", columns))
    ]
    rng.shuffle(loops)
    return lines("for _ in grid(1):", *loops, *outer, *test, *inner, stores)


@pytest.mark.parametrize("seed", range(60))
def test_random_tiling_agrees_with_a_run_on_zeros(seed):
    rng = random.Random(seed)
    source = kernel_of(random_tiling(rng))
    proved, reference = (kiln.compile(source, device=name).k for name in ("sim", "interp"))
    for _ in range(20):
        shape = rng.randint(2, 13), rng.choice([2, 3, 5, 6, 7, 9, 10, 11])
        x, groups = torch.randint(2, shape, dtype=torch.int32), rng.choice([2, 2, 3, 4, 5])
        expected = reference(x, torch.zeros_like(x), groups)
        assert torch.equal(proved(x, G=groups), expected), (source, shape, groups)
