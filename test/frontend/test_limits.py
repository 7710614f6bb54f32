"""Input past a limit is refused with a message; long and deep input below the limits compiles."""

import subprocess
from pathlib import Path

import pytest

KILN = Path(__file__).parents[2] / "build/bin/kiln"


def build(folder, source):
    (folder / "main.tile").write_text(source)
    command = [KILN, "build", "main.tile", "--emit", "tile", "-o", "out.mlir"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def kernel(*lines):
    head = "@kernel\ndef k(y: InOut[f32[N]]):\n for i in grid(N):\n  x = y[i]\n"
    return head + "".join(f"  {line}\n" for line in lines) + "  y[i] = x\n"


def nested(opener, depth, innermost):
    return [" " * level + opener.format(level) for level in range(depth)] + [
        " " * depth + innermost
    ]


def doubling(body):
    """Helpers that inline `body` 2**60 times."""
    calls = "".join(f"def g{n + 1}(x): return g{n}(g{n}(x))\n" for n in range(60))
    return f"def g0(x): return {body}\n" + calls + kernel("x = g60(x)")


REFUSED = {
    "source": ("#" * (3 << 20), "longer than the limit of 2 MiB"),
    "brackets": (kernel("x = " + "(" * 100_000 + "x" + ")" * 100_000), "more than 200 levels"),
    "signs": (kernel("x = " + "-" * 100_000 + "x"), "more than 200 levels"),
    "nots": (kernel("x = " + "not " * 100_000 + "x"), "more than 200 levels"),
    "powers": (kernel("x = " + "x**" * 100_000 + "x"), "more than 200 levels"),
    "attributes": (kernel("x = x" + ".T" * 100_000), "more than 200 levels"),
    "lambdas": (kernel("x = " + "lambda: " * 100_000 + "x"), "more than 200 levels"),
    "blocks": (kernel(*nested("if x:", 1000, "pass")), "more than 200 levels"),
    "elifs": (kernel("if x: pass", *["elif x: pass"] * 50_000), "more than 200 levels"),
    "comparisons": (kernel("x = " + "x < " * 100_000 + "x"), "control flow nests more than 200"),
    "recursion": ("def f(x): return f(x)\n" + kernel("x = f(x)"), "calls nest more than 100 deep"),
    "inlined nesting": (
        "def f(x): return " + "-" * 150 + "f(x)\n" + kernel("x = f(x)"),
        "more than 1000 levels",
    ),
    "operations": (doubling("x" + " * x" * 50), "more than 250000 operations"),
    "steps": (doubling("x"), "more than 2000000 steps"),
    "unrolling": (kernel(*nested("for _ in (1, 2, 3):", 50, "pass")), "more than 2000000 steps"),
    "range": (kernel("t = unroll(range(1 << 40))"), "at most 4096 items are unrolled"),
    "tuple": (kernel("t = 1", *["t = t, t"] * 100), "at most 4096 items"),
    "repeats": (kernel("t = (1,) * (1 << 60)"), "at most 4096 items"),
    "string": (kernel("t = 'ab'", *["t = f'{t}{t}'"] * 100), "more than 2000000 steps"),
    "tile": (kernel("t = zeros(f32, 1 << 40, 1 << 40)"), "at most 67108864 elements"),
    "broadcast": (kernel("t = arange(9999)[:, None] + arange(9999)"), "at most 67108864 elements"),
    "rank": (kernel("t = x[" + "None, " * 100 + "]"), "at most 8 axes"),
    "extent": (
        "def f(n, k): return f(n * n, k - 1) if k else n\n@kernel\ndef k(y: f32[f(N, 60)]): pass",
        "at most 256 terms",
    ),
}


@pytest.mark.parametrize(("source", "complaint"), REFUSED.values(), ids=REFUSED.keys())
def test_refused(tmp_path, source, complaint):
    result = build(tmp_path, source)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert len(result.stderr) < 4000


def test_a_chain_of_imports_is_refused(tmp_path):
    for n in range(300):
        (tmp_path / f"m{n}.tile").write_text(f"from m{n + 1} import x\n")
    assert "imports nest more than 200" in build(tmp_path, "from m0 import x").stderr


ACCEPTED = {
    "sum": kernel("x = x" + " + x" * 20_000),
    "conjunction": kernel("if x" + " and y[i]" * 5000 + ": x = 0"),
    "exits": kernel(*[f"if y[{n}] > x: continue" for n in range(5000)]),
    "variables": kernel(*[f"if x > {n}: x = v{n} = y[{n}]" for n in range(5000)]),
    # Each loop carries a literal, whose type is found by elaborating the body twice.
    "loops": kernel("t = 0", *nested("for j{0} in range(N):", 60, "t += x"), "x = t"),
}


@pytest.mark.parametrize("source", ACCEPTED.values(), ids=ACCEPTED.keys())
def test_accepted(tmp_path, source):
    result = build(tmp_path, source)
    assert (result.returncode, result.stderr) == (0, "")
