"""Control flow means what it means in Python: each program is also run by Python itself."""

import random
import textwrap

import pytest
import torch

import kiln

INPUTS = list(range(-3, 13))

KERNEL = """
@kernel
def run(x: i64[N], y: Out[i64[N]], trace: InOut[i64[N]]):
    for i in grid(N):
        def note(value):
            trace[i] = (trace[i] * 31 + value) % 1000003
            return value
        y[i] = f(x[i], note)
"""


def in_python(source):
    """The result of `f` on each input, None where an assert fails, and a hash of its notes."""
    names = {"unroll": tuple}
    exec(source, names)
    results, traces = [], []

    def note(value):
        traces[-1] = (traces[-1] * 31 + value) % 1000003
        return value

    for x in INPUTS:
        traces.append(0)
        try:
            results.append(int(names["f"](x, note)))
        except AssertionError:
            results.append(None)
    return results, traces


def check(device, source):
    results, traces = in_python(source)
    x = torch.tensor(INPUTS, device=device.torch)
    y, trace = torch.full_like(x, -1), torch.zeros_like(x)
    ops = device.compile(source + KERNEL)

    def run():
        ops.run(x, y, trace)
        kiln.synchronize()

    if None in results:
        with pytest.raises(kiln.Error, match="unlucky"):
            run()
    else:
        run()
    assert y.tolist() == [-1 if result is None else result for result in results], source
    assert trace.tolist() == traces, source


BODIES = {
    "chained comparison": "return 1 < x < 3 or 5 <= x != 7 < 9",
    "chain evaluates its middle once": "return note(1) < note(x) < note(6)",
    "conditional with a side effect": "return note(x) if x % 2 else note(-x) + 1",
    "and and or give an operand": "return (note(x) and note(x - 1)) or note(40)",
    "not": "return (not x) + 2 * (not (x > 2 and x % 3))",
    "membership": "return (x in (1, 4, 9)) + 2 * (x not in range(2, 8, 2))",
    "precedence": "return -x ** 2 + 3 * x % 5 - (x << 2 | 1 ^ x & 6) + ~x // 2 + 2 ** 3 ** 2",
    "order of evaluation": """
        a, b = note(1), note(2) - note(3) * note(4)
        a, b = b, a
        a += note(x)
        return (lambda p, q: p * 10 + q)(q=note(a), p=note(b))
    """,
    "elif": """
        if x < 0:
            y = 1
        elif x < 4:
            y = 2
        elif note(x) == 9:
            return 77
        else:
            y = x
        return y
    """,
    "ranges": """
        for i in range(x):
            note(i)
        for i in range(10, x, -3):
            note(i)
        for i in reversed(range(1, x, 4)):
            note(i)
        for i in reversed(range(x, -2, -2)):
            note(i)
        for i in range(0, 9, x or 1):
            note(i)
        return 0
    """,
    "ranges that count down by one": """
        for i in range(x % 7, x % 4, -1):
            note(i)
        for i in reversed(range(x % 5, -1, -1)):
            note(i)
        for i in range(x, 8, -1):
            note(i)
        return 0
    """,
    "the loop variable outlives its loop": """
        i = -5
        for i in range(x):
            if i * i > 20:
                break
        return i
    """,
    "assigning the loop variable or bound": """
        for i in range(x):
            i += 5
            x -= 1
            note(i)
        return x
    """,
    "while": """
        steps = 0
        while note(x) > 1:
            x = 3 * x + 1 if x % 2 else x // 2
            steps += 1
            if steps == 12:
                break
        return steps
    """,
    "return from nested loops": """
        for a in range(2, x):
            b = a
            while True:
                if a * b == x:
                    return 100 * a + b
                if a * b > x:
                    break
                b += 1
        return 0
    """,
    "closures see later assignments": """
        scale = 2
        def g(v, offset=scale):
            return v * scale + offset
        total = 0
        for _ in range(x):
            scale += 1
            total += g(x)
        return total
    """,
    "functions as values": """
        def twice(g):
            return lambda v: g(g(v))
        def power(v, n):
            return 1 if n == 0 else v * power(v, n - 1)
        return twice(twice(lambda v: v + x))(1) + power(x, 3)
    """,
    "tuples": """
        pair = (0, 1)
        for _ in range(x):
            pair = pair[1], pair[0] + pair[1]
        def spread(first, *rest, last=0):
            return first + len(rest) + rest[-1] + last
        items = [k * x for k in range(5) if k != 2]
        for k, (a, b) in enumerate(zip(items, reversed(items))):
            note(k * a - b)
        return spread(*pair, *items[::2], last=max(x, 3, 5)) + ((x, 1) == (4, 1))
    """,
    "an unrolled loop with exits": """
        last = 0
        for k in unroll(range(40)):
            if k % 3 == x % 3:
                continue
            if k > 3 * x:
                break
            last = note(k)
        return last
    """,
    "many asserts in a row": """
        total = 0
        for k in unroll(range(300)):
            assert total < 2000, "unlucky"
            total += x
        return total
    """,
    "an assert inside an expression": """
        def positive(v):
            assert v > 0, "unlucky"
            return v
        return note(1) + (positive(x - 2) if x % 2 else 5) + note(2)
    """,
    "assert False": """
        if x % 4 == 0:
            return 1
        if x > 0:
            return 2
        assert False, "unlucky"
    """,
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES.keys())
def test_construct(device, body):
    check(device, "def f(x, note):\n" + textwrap.indent(textwrap.dedent(body), "    ") + "\n")


class Writer:
    """Writes random functions that nest every kind of statement and exit."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.helpers = []
        self.counters = 0

    def value(self, depth=2):
        kind = self.random.randrange(7 if depth else 2)
        if kind < 2:
            return self.random.choice("abx") if kind else str(self.random.randrange(5))
        a, b = self.value(depth - 1), self.value(depth - 1)
        if kind == 2 and self.helpers:
            return f"{self.random.choice(self.helpers)}(x + {a}, note)"
        if kind == 3:
            return f"({a} if {self.condition(depth - 1)} else {b})"
        return f"note({a})" if kind == 4 else f"({a} {self.random.choice('+-*')} {b}) % 17"

    def condition(self, depth=1):
        test = f"(x + {self.value(depth)}) % {self.random.randrange(2, 5)} == 0"
        if depth and self.random.random() < 0.3:
            return f"({test} {self.random.choice(['and', 'or'])} {self.condition(depth - 1)})"
        return test

    def block(self, depth, in_loop, may_exit=False):
        count = self.random.randrange(0 if may_exit else 1, 3)
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop)]
        if may_exit and self.random.random() < 0.5:
            exits = [f"return {self.value()}"] + ["break", "continue"] * 2 * in_loop
            lines.append(self.random.choice(exits))
        return ["    " + line for line in lines or ["pass"]]

    def statement(self, depth, in_loop):
        kind = self.random.randrange(9 if depth else 3)
        if kind < 3 and self.random.random() < 0.1:
            return [f'assert (x + {self.value()}) % 11 != 0, "unlucky"']
        if kind < 3:
            return [f"{self.random.choice('ab')} = {self.value()}"]
        if kind < 6:
            lines = [f"if {self.condition()}:", *self.block(depth - 1, in_loop, True)]
            return lines + (["else:", *self.block(depth - 1, in_loop, True)] if kind == 5 else [])
        if kind < 8:
            over = "(1, x)" if kind == 6 else f"range({self.value(1)} % 4)"
            return [f"for {self.random.choice('ab_')} in {over}:", *self.block(depth - 1, True)]
        self.counters += 1
        n = f"n{self.counters}"
        head = [f"{n} = 0", f"while {n} < 3 and not {self.condition()}:", f"    {n} += 1"]
        return head + self.block(depth - 1, True)

    def function(self, name, depth):
        body = self.block(depth, False) + self.block(depth, False)
        self.helpers.append(name)
        return "\n".join([f"def {name}(x, note):", "    a, b = 1, x", *body, "    return a + b\n"])


@pytest.mark.parametrize("seed", range(25))
def test_random_program(device, seed):
    writer = Writer(seed)
    check(device, writer.function("g", 2) + writer.function("f", 4))
