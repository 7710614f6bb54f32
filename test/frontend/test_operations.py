"""Each operation gives NumPy's values, in the type that the language promises."""

import numpy as np
import pytest
import torch

TYPES = {
    "bool": np.bool_,
    **{f"i{bits}": getattr(np, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(np, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(np, f"float{bits}") for bits in (16, 32, 64)},
}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}

rng = np.random.default_rng(0)
TILES = {
    "x": rng.normal(size=(4, 6)).astype(np.float32),
    "y": rng.normal(size=(6, 3)).astype(np.float32),
    "v": rng.normal(size=6).astype(np.float32),
    "cube": rng.normal(size=(2, 4, 6)).astype(np.float32),
    "h": rng.normal(size=6).astype(np.float16),
    "d": rng.normal(size=6),
    "odd": np.array([1, np.inf, np.nan, -np.inf, np.nan, -0.0], np.float32),
    "n": rng.integers(-9, 9, size=(4, 6)).astype(np.int32),
    "k": np.array([3, -2, 1, 5, -7, 2], np.int8),
    "u": np.array([200, 3, 0, 255, 17, 3], np.uint8),
    "big": np.array([2**64 - 1, 2**63, 5, 0, 2**40, 1], np.uint64),
    "picks": rng.integers(0, 4, size=(4, 2)),
    "flags": np.array([True, False, False, True, True, False]),
}


def annotation(array):
    return f"{NAMES[array.dtype]}[{tuple(array.shape)}]"


def check(device, expression, expected):
    """Checks an expression of TILES; the kernel itself asserts its type and shape."""
    expected = np.asarray(expected)
    used = {name: TILES[name] for name in compile(expression, "", "eval").co_names if name in TILES}
    parameters = [f"{name}_in: {annotation(tile)}" for name, tile in used.items()]
    loads = "".join(f"{name} = {name}_in[...]; " for name in used)
    ops = device.compile(f"""
@kernel
def run({", ".join([*parameters, f"out: Out[{annotation(expected)}]"])}):
    for _ in grid(1):
        {loads}result = {expression}
        assert result.dtype == out.dtype and result.shape == out.shape, f"{{result.dtype}}"
        out[...] = result
""")
    out = torch.from_numpy(np.zeros_like(expected)).to(device.torch)
    ops.run(*(torch.from_numpy(tile).to(device.torch) for tile in used.values()), out)
    if expected.dtype.kind == "f":
        tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-12}[expected.itemsize]
        np.testing.assert_allclose(out.cpu().numpy(), expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(out.cpu().numpy(), expected)


def in_numpy(expression):
    with np.errstate(all="ignore"):
        return eval(expression, {**vars(np), **TYPES, **TILES})


@pytest.mark.parametrize(
    "expression",
    [
        # Promotion
        "k + u",
        "u * n",
        "k + 100",
        "h * 2.5 + 1",
        "h + v",
        "v + d * 0.1",
        "u + flags",
        "big + u",
        "big > 2**62",
        "big // 7 + big % 0xFFFFFFFFFFFFFFF0 + (big >> 60)",
        "maximum(big, 9)",
        "u > k",
        "-u",
        "~u",
        "~flags ^ (k > 0)",
        "flags * 3",
        "where(flags, k, u)",
        "where(k, v, -inf)",
        "where(flags, v, float('-inf'))",
        "f32(big)",
        "i8(n * 40)",
        "f16(flags)",
        "bool(odd)",
        # Division and powers
        "n // k",
        "n % k",
        "x // v",
        "x % v",
        "odd // f32(k)",
        "f32(k) // odd",
        "d // 0.1",
        "h // 0.25",
        "n ** 5",
        "k ** 0",
        "n ** abs(k)",
        "2 ** abs(n)",
        "x ** 2 + abs(x) ** v + v ** 3",
        "abs(k) + floor(k)",
        # Shapes
        "x[:, None, :] * y.T",
        "x[1] + x[-1, 2]",
        "x[::-1, 1::2]",
        "x[None, 1:3, ..., None]",
        "cube[..., -2:0:-3]",
        "cube.T",
        "x[picks[0, 0], picks[1, 1]] + cube[:, picks[2, 0]]",
        "reshape(cube, (-1, 3))",
        "broadcast_to(v, (2, 6)) + arange(6)[2:3].shape[0]",
        "concat((x, x[:1] + 1))",
        "concat([x, y.T[:1].T[:4], x], axis=-1)",
        "stack((v, h), 1)",
        "stack([v[0], v[3]])",
        "take(x, picks[0], axis=1)",
        "take(v, picks)",
        "take(x, picks[:, 0] * 6)",
        "take(cube, picks, axis=1)",
        # Along axes
        "sum(x)",
        "sum(cube, axis=(0, 2), keepdims=True)",
        "sum(k) + sum(flags)",
        "max(x, axis=0) + min(x, axis=-1, keepdims=True)",
        "max(u) - min(u)",
        "max(odd)",
        "argmax(odd) + 10 * argmin(odd)",
        "argmax(n, axis=1)",
        "argmin(cube, keepdims=True)",
        "argmax(u) + 10 * argmin(flags)",
        "any(n > 6, axis=0) & all(n, axis=0)",
        "cumsum(n, axis=0)",
        "cumsum(x)",
        # Products
        "x @ y",
        "x @ v",
        "v @ y",
        "v @ v",
        "cube @ y",
        "cube @ v",
        "cube[:, None] @ stack((y, -y, y))",
        "d @ f64(y)",
    ],
)
def test_as_in_numpy(device, expression):
    check(device, expression, in_numpy(expression))


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("n / k", "f32(n) / f32(k)"),
        ("n * 0.5", "f32(n) * 0.5"),
        ("n + h", "f16(n) + h"),
        ("h + bf16(k)", "f32(h) + f32(k)"),
        ("k * i64(100)", "i64(k) * 100"),
        ("sqrt(u)", "sqrt(f32(u))"),
        ("sum(h)", "sum(f32(h))"),
        ("sum(u)", "i64(sum(u))"),
        ("flags - (k > 0)", "i64(flags) - (k > 0)"),
        ("sigmoid(u)", "1 / (1 + exp(-f32(u)))"),
        ("cdiv(n, k)", "-(-n // k)"),
        ("n // (k - k)", "n * 0"),
        ("n << 40", "n * 0"),
        ("n ** -abs(k)", "where(abs(n) == 1, n ** abs(k), 0)"),
        ("next_pow2(u)", "u8([0, 4, 1, 0, 32, 4])"),
        ("i8(odd * 1000)", "i8([127, 127, 0, -128, 0, 0])"),
        ("bitcast(v, u32) >> 31", "u32(v < 0)"),
        ("stack((1 // -2, -7 % 3, cdiv(7, -3), 1 << 64))", "[-1, 2, -2, 0]"),
        ("stack((7 / 2, 2 ** -1, 1 // 0.1, int(-2.7), float(3)))", "f32([3.5, 0.5, 9, -2, 3])"),
        ("stack((f16.max, e4m3.min, i8.min, u8.max))", "f32([65504, -448, -128, 255])"),
        ("permute(cube, 1, 2, 0)", "transpose(cube, (1, 2, 0))"),
        ("take(x, picks)", "take_along_axis(x, picks, 1)"),
        ("take(x, picks[:, :1], axis=0)", "take_along_axis(x, picks[:, :1], 0)"),
        ("take(v, k)", "where((k >= 0) & (k < 6), v[k % 6], 0)"),
        ("sort(n, axis=0)[0]", "sort(n, axis=0)"),
        ("sort(u, descending=True)[1]", "argsort(-i32(u), kind='stable')"),
        ("sort(flags)[0]", "sort(flags)"),
        ("topk(odd, 3)[1]", "[2, 4, 1]"),
        ("histogram(n, 5, mask=flags)", "[sum((n == i) & flags) for i in range(5)]"),
        ("dot(u, u)", "i32(u) @ i32(u)"),
        # The first of the known answers that Philox's authors publish.
        ("random(0, i64(u))[2]", "f32(0x6627E8 / 2**24)"),
    ],
)
def test_where_kiln_differs(device, expression, reference):
    check(device, expression, in_numpy(reference))


def philox(seed, counter):
    low = 2**32 - 1
    key, state = [seed & low, seed >> 32], [counter & low, counter >> 32, 0, 0]
    for _ in range(10):
        p, q = state[0] * 0xD2511F53, state[2] * 0xCD9E8D57
        state = [q >> 32 ^ state[1] ^ key[0], q & low, p >> 32 ^ state[3] ^ key[1], p & low]
        key = [(key[0] + 0x9E3779B9) & low, (key[1] + 0xBB67AE85) & low]
    return (state[0] >> 8) / 2**24


def test_random_uses_all_bits_of_seed_and_counter(device):
    words = TILES["big"].tolist()
    expected = np.float32([[philox(seed, counter) for counter in words] for seed in words])
    check(device, "random(big[:, None], big)", expected)
