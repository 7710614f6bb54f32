"""Random formulas on ragged tiles give what NumPy gives on the data without its padding.

One text serves both. For Kiln, `m` and `n` are spans that stop early. For NumPy they are the
indices before those stops, so its arrays simply have no absent positions.
"""

import math
import random
import re

import numpy as np
import pytest
import torch

import kiln

RESULTS = 6
PARAMETERS = (
    "x: f32[4, 8], u: f32[4], v: f32[8], whole: f32[8], picks: i32[8], long: f32[40], "
    "y: InOut[f32[6, 4, 8]], M: i64, N: i64, L: i64, flag: bool"
)


class Formulas:
    """Writes expressions by their axes: "", "m", "n" or "mn". Their values are small integers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []

    def one_of(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def leaf(self, axes):
        return self.one_of(
            *{
                "": ["f32(2)", "f32(-3)", "v[0]", "f32(N)"],
                "m": ["u[m]", "f32(m)", "v[picks[m]]", "x[m, 0]"],
                "n": ["v[n]", "f32(n - 2)", "v[picks[n]]", "load(v[n], mask=n % 3 != 1)"],
                "mn": ["x[m, n]", "x[m, picks[n]]", "(u[m][:, None] - v[n])"],
            }[axes]
        )

    def operand(self, axes, depth):
        """An expression that broadcasts to the axes."""
        own = self.one_of(axes, axes, "", *axes)
        return self.value(own, depth) + ("[:, None]" if (own, axes) == ("m", "mn") else "")

    def condition(self, axes, depth):
        compare = self.one_of("<", ">=", "!=")
        choices = [lambda: f"({self.value(axes, depth)} {compare} {self.operand(axes, depth)})"]
        if axes == "mn":
            choices += ["(n <= m[:, None] + N - M)", "(m[:, None] >= n)"]
        if axes == "n":
            choices += ["(n < N - 1)", "(n > 2)"]
        return self.one_of(*choices)

    def value(self, axes, depth):
        if depth == 0:
            return self.leaf(axes)
        a = lambda: self.value(axes, depth - 1)  # noqa: E731
        b = lambda: self.operand(axes, depth - 1)  # noqa: E731
        choices = [
            lambda: f"({a()} {self.one_of('+', '-')} {b()})",
            lambda: f"({b()} {self.one_of('+', '-')} {a()})",
            lambda: f"({a()} * {self.operand(axes, 0)})",
            lambda: f"{self.one_of('maximum', 'minimum')}({a()}, {b()})",
            lambda: f"({self.one_of('abs', '-', 'f32')}({a()}) - 1)",
            lambda: f"where({self.condition(axes, depth - 1)}, {a()}, {b()})",
            lambda: f"({a()} if flag else {a()})",
            lambda: self.carried(axes, depth - 1),
        ]
        if axes != "mn":
            choices += [lambda: self.reduction(axes, depth - 1)] * (8 if axes == "" else 3)
        if axes:
            choices += [lambda: self.along(axes, depth - 1)] * 2
        if axes == "":
            choices += [lambda: self.accumulation(depth - 1)] * 3
        return self.one_of(*choices)

    def reduction(self, axes, depth):
        source = "mn" if axes else self.one_of("m", "n", "n", "mn")
        axis = f", axis={1 - source.index(axes)}" if axes else ""
        a = self.value(source, depth)
        choices = [
            f"{self.one_of('sum', 'sum', 'max', 'min')}({a}{axis})",
            f"f32({self.one_of('any', 'all', 'sum')}({a} {self.one_of('<= 0', '> -2')}{axis}))",
            f"f32(sum(histogram(i32({a}), 5) * arange(5)))" if not axes else f"sum({a}{axis})",
        ]
        if source != "mn" or axes:
            choices.append(f"f32({self.one_of('argmax', 'argmin')}({a}{axis}))")
        if axes == "m":
            choices.append(lambda: f"dot({a}, {self.value('n', depth)})")
        elif axes == "n":
            choices.append(lambda: f"dot({self.value('m', depth)}, {a})")
        else:
            view = self.one_of("reshape({}, -1)", "concat(({0}, {0} + 1))", "{}[::2]", "{}.T")
            choices.append(f"{self.one_of('sum', 'max', 'min')}({view.format(f'({a})')})")
        return self.one_of(*choices)

    def along(self, axes, depth):
        a, axis = self.value(axes, depth), self.random.randrange(len(axes))
        order = f"axis={axis}, descending={self.one_of(True, False)}"
        choices = [
            f"cumsum({a}, axis={axis})",
            f"sort({a}, {order})[0]",
            f"f32(sort({a}, {order})[1])",
            f"take({a}, sort({self.leaf(axes)}, {order})[1], axis={axis})",
            f"({a})[::-1][::-1]",
            f"sum(stack(({a}, {self.leaf(axes)})), axis=0)",
        ]
        if axes == "mn":
            choices.append(f"dot(dot({a}, {self.leaf(axes)}.T), {self.leaf(axes)})")
        return self.one_of(*choices)

    def name(self):
        return f"t{len(self.lines)}"

    def carried(self, axes, depth):
        """A variable that a loop updates, on the same spans throughout."""
        first, step = self.value(axes, depth), self.operand(axes, depth)
        name = self.name()
        update = self.one_of("{0} + {1}", "maximum({0}, {1})", "{1} - {0}").format(name, step)
        loop = self.one_of("range(2)", "unroll(range(2))", "range(N % 3)")
        self.lines += [f"{name} = {first}", f"for i in {loop}:", f"    {name} = {update}"]
        return name

    def accumulation(self, depth):
        """A reduction of a tile that a loop updates from one span after another."""
        shared = self.value("", depth)
        name = self.name()
        term = self.one_of("{0}", "({0} - {1})", "abs({0} + 1)", "f32(k)").format("long[k]", shared)
        update = self.one_of(
            "{0} + {1}",
            "{0} - {1}",
            "{0} + {1} - 1",
            "maximum({0}, {1})",
            "minimum({1}, {0})",
            "where({1} > {0}, {1}, {0})",
            "{0} * minimum(abs({1}), 2)",
        ).format(f"OLD({name})", term)
        spans = self.one_of(
            "tiles(L, 8)",
            "reversed(tiles(L, 8))",
            "unroll(tiles(19, 8))",
            "(n, n + 8, span(20, 8, L))",
        )
        self.lines += [f"{name} = {self.one_of('zeros(f32, 8)', 'whole[:]')}", f"for k in {spans}:"]
        if self.random.random() < 0.3:
            self.lines += ["    if flag and len(whole) > L % 16:", "        continue"]
        self.lines.append(f"    OLD({name}) = {update}")
        return f"{self.one_of('sum', 'max', 'min')}({name})"

    def program(self):
        for i in range(RESULTS):
            axes = self.one_of("", "", "", "m", "n", "mn")
            value = self.value(axes, self.random.randint(1, 3))
            rows, columns = ("m" if "m" in axes else "0"), ("n" if "n" in axes else "0")
            place = f"y[{i}, {rows}, {self.one_of(columns, f'(7 - {columns})')}]"
            self.lines.append(self.one_of(f"{place} = {value}", f"atomic_add({place}, {value})"))
        return ["m, n = span(0, 4, M), span(0, 8, N)", *self.lines]


class Memory:
    """A tensor whose index arrays each have an axis of their own, as in Kiln."""

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    @staticmethod
    def place(items):
        if not isinstance(items, tuple) or sum(np.ndim(item) for item in items) < 2:
            return items
        return (*items[:-2], *np.ix_(*items[-2:]))

    def __getitem__(self, items):
        return self.array[self.place(items)].copy()

    def __setitem__(self, items, value):
        self.array[self.place(items)] = value


def sort(x, axis, descending):
    # NaN ranks highest, and ties keep their order.
    keys = (-x, ~np.isnan(x)) if descending else (x,)
    order = np.lexsort(keys, axis=axis)
    return np.take_along_axis(x, order, axis), order


def first_extreme(function):
    def find(x, axis=0):
        return function(x, axis) if x.shape[axis] else np.zeros(np.delete(x.shape, axis), int)

    return find


def span(start, size, stop):
    return np.arange(start, min(start + size, stop))


NUMPY = {
    **vars(np),
    "f32": np.float64,
    "i32": lambda x: np.nan_to_num(x).clip(-99, 99).astype(int),
    "max": lambda x, axis=None: np.max(x, axis, initial=-np.inf),
    "min": lambda x, axis=None: np.min(x, axis, initial=np.inf),
    "argmax": first_extreme(np.argmax),
    "argmin": first_extreme(np.argmin),
    "histogram": lambda x, bins: np.bincount(x[(x >= 0) & (x < bins)], minlength=bins),
    "concat": np.concatenate,
    "take": np.take_along_axis,
    "load": lambda x, mask: np.where(mask, x, 0),
    "zeros": lambda dtype, size: np.zeros(size),
    "sort": sort,
    "span": span,
    "tiles": lambda stop, size: [span(start, size, stop) for start in range(0, stop, size)],
    "unroll": list,
}


def for_kiln(line):
    return re.sub(r"OLD\((\w+)\)", r"\1", line)


def for_numpy(line):
    """An accumulator is updated only as far as the span goes."""
    line = re.sub(r"OLD\((\w+)\)", r"\1[: len(k)]", line)
    return re.sub(r"^atomic_add\((y\[.*?\]), (.*)\)$", r"\1 += \2", line)


def check(compile_source, seed, where="cpu"):
    lines = Formulas(seed).program()
    source = f"@kernel\ndef k({PARAMETERS}):\n    for _ in grid(1):\n"
    source += "".join(f"        {for_kiln(line)}\n" for line in lines)
    kernel = compile_source(source).k
    rng = np.random.default_rng(seed)
    # The extreme of an empty span is infinite, and a dot of infinities may give NaN instead.
    least = 1 if "dot(" in source else 0
    for flag in False, True, False:
        shapes = {"x": (4, 8), "u": 4, "v": 8, "whole": 8, "long": 40, "y": (RESULTS, 4, 8)}
        arrays = {name: rng.integers(-4, 5, shape).astype("f4") for name, shape in shapes.items()}
        arrays["picks"] = rng.integers(0, 8, 8).astype("i4")
        stops = {"M": rng.integers(least, 5), "N": rng.integers(least, 9), "L": rng.integers(41)}
        scalars = {"flag": flag, **{name: int(stop) for name, stop in stops.items()}}
        tensors = {name: torch.tensor(array, device=where) for name, array in arrays.items()}
        kernel(**tensors, **scalars)

        memory = {name: Memory(array) for name, array in arrays.items()}
        with np.errstate(all="ignore"):
            exec("\n".join(map(for_numpy, lines)), {**NUMPY, **memory, **scalars})
        found = tensors["y"].cpu().numpy()
        wrong = np.unique(np.nonzero(~np.isclose(found, arrays["y"], equal_nan=True))[0])
        assert wrong.size == 0, f"results {wrong} of seed {seed} with {scalars}\n{source}"


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_the_interpreter_agrees_with_unpadded_numpy(first):
    for seed in range(first, first + 50):
        check(lambda source: kiln.compile(source, device="interp"), seed)


def test_every_device_agrees_with_unpadded_numpy(device):
    for seed in range(1000, 1010):
        check(device.compile, seed, device.torch)


def rearrange(generator, array):
    """A random operation on the shape of a tile `t`, as text, and its result on an array."""
    axis = generator.randrange(array.ndim)
    extent = array.shape[axis]
    kind = generator.choice(["reshape", "reshape", "permute", "slice", "concat", "take", "repeat"])
    if kind == "reshape":
        shape = []
        for _ in range(generator.randrange(3)):
            rest = array.size // math.prod(shape)
            shape.append(generator.choice([i for i in range(1, rest + 1) if rest % i == 0]))
        return f"reshape(t, {[*shape, -1]})", array.reshape([*shape, -1])
    if kind == "slice" and extent > 3:
        cut = generator.choice(["1:", ":-2", "::2", "::-1", "::-2"])
        text = f"t[{':, ' * axis}{cut}]"
        return text, eval(text, {"t": array})
    if kind == "concat":
        return f"concat((t, t * 2), axis={axis})", np.concatenate((array, array * 2), axis)
    if kind == "take" and array.ndim > 1:
        index = np.arange(3) * 2 % extent
        return f"take(t, arange(3) * 2 % {extent}, axis={axis})", array.take(index, axis)
    if kind == "repeat" and array.ndim < 4:
        return f"broadcast_to(t, {(2, *array.shape)})", np.stack((array, array))
    order = generator.sample(range(array.ndim), array.ndim)
    return f"permute(t, {order})", array.transpose(order)


def test_absent_positions_move_with_their_elements():
    """NaN stands for them in NumPy."""
    x = np.arange(24, dtype="f4").reshape(4, 6)
    for seed in range(300):
        generator = random.Random(seed)
        stops = generator.randint(0, 4), generator.randint(0, 6)
        array = np.full(x.shape, np.nan)
        array[: stops[0], : stops[1]] = x[: stops[0], : stops[1]] + 1
        lines = ["t = x[span(0, 4, M), span(0, 6, N)] + 1"]
        for _ in range(generator.randint(1, 5)):
            text, array = rearrange(generator, array)
            lines.append(f"t = {text}")
        axis = generator.randrange(array.ndim)
        lines.append(f"y[0], y[1] = sum(sum(t, axis={axis})), sum(t != 0)")
        source = "@kernel\ndef k(x: f32[4, 6], M: i64, N: i64, y: Out[f32[2]]):\n"
        source += "    for _ in grid(1):\n" + "".join(f"        {line}\n" for line in lines)
        found = kiln.compile(source, device="interp").k(torch.from_numpy(x), *stops)
        assert found.tolist() == [np.nansum(array), np.isfinite(array).sum()], f"{stops}\n{source}"
