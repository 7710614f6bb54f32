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
        # Rounding and choosing
        "round(x * 3) + 100 * trunc(x * 3)",
        "round(f32(k) / 2) + round(f16(k) / 2) + trunc(d)",
        "sign(odd)",
        "sign(k) + sign(u)",
        "clip(x, -0.5, v) + clip(odd, None, 2)",
        "clip(n, -3, 4)",
        "fmax(odd, v) + fmin(v, odd[::-1])",
        "fmax(f16(odd), f16(odd[::-1]))",
        "fmin(f64(odd), d)",
        "fmax(k, u)",
        "stack((isnan(odd), isinf(odd), isfinite(odd), isfinite(k), isinf(big), isnan(flags)))",
        "atan2(odd, odd[:, None])",
        # Shapes
        "flip(cube) + flip(cube, 1) + flip(cube, -1)",
        "tril(cube) + triu(x, 2) + tril(x, -1)",
        "triu(n > 0) | zeros_like(flags)",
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
        "mean(x) + mean(cube, axis=(0, 1), keepdims=True)",
        "prod(k) + prod(n, axis=0)",
        "prod(cube, axis=(0, 2), keepdims=True)",
        "cumprod(x, axis=1)",
        "cumprod(k)",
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
        ("round(k) + round(2.5) + round(3.5)", "k + 6"),
        ("mulhi(~u32(u), ~u32(u))", "u32(u64(~u32(u)) ** 2 >> 32)"),
        ("mean(n, axis=1)", "f32(mean(n, axis=1))"),
        ("cummax(odd)", "maximum.accumulate(odd)"),
        ("cummin(n, axis=0, reverse=True)", "minimum.accumulate(n[::-1])[::-1].copy()"),
        ("cummax(flags[1:]) ^ cummin(flags[:5])", "[True, False, True, True, True]"),
        ("popcount(big) + popcount(u)", "u64([67, 3, 2, 8, 3, 3])"),
        ("popcount(k) + popcount(i64(k))", "[4, 70, 2, 4, 68, 2]"),
        ("mulhi(n * 99999999, n[0] * 77777)", "i32(i64(n * 99999999) * (n[0] * 77777) >> 32)"),
        ("mulhi(u, 200)", "u8(i32(u) * 200 >> 8)"),
        (
            "mulhi(big, ~big[:, None])",
            "u64(big.astype(object) * (~big[:, None]).astype(object) >> 64)",
        ),
        (
            "mulhi(i64(big), ~i64(big)[:, None])",
            "i64(i64(big).astype(object) * (~i64(big)[:, None]).astype(object) >> 64)",
        ),
        (
            "stack((isnan(e5m2(odd)), isinf(bitcast(u8(124) + 0 * u, e5m2))))",
            "[isnan(odd), u == u]",
        ),
        ("stack((e8m0.min, e8m0.max))", "f32([2.0**-127, 2.0**127])"),
        # The first of the known answers that Philox's authors publish.
        ("random(0, i64(u))[2]", "f32(0x6627E8 / 2**24)"),
    ],
)
def test_where_kiln_differs(device, expression, reference):
    check(device, expression, in_numpy(reference))


def test_slices_of_tensors_take_steps(device):
    kernel = device.compile("""
@kernel
def f(x: i32[6, 8], y: Out[i32[6, 8]], i: i64):
    for _ in grid(1):
        y[::2, ::-1] = x[1::2]
        y[1, 6:1:-2] = x[0, i : i + 7 : 3]
        y[3, :3:5] = x[::-9, 2]
""").f
    x = torch.arange(48, dtype=torch.int32).reshape(6, 8)
    wanted = np.zeros((6, 8), np.int32)
    wanted[::2, ::-1], wanted[1, 6:1:-2], wanted[3, 0] = x[1::2], x[0, 1:8:3], x[5, 2]
    np.testing.assert_array_equal(kernel(x.to(device.torch), i=1).cpu(), wanted)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_bitwise_atomics(device, dtype):
    kernel = device.compile("""
@kernel
def f(x: T[M, 40], y: InOut[T[3, 40]], T: dtype):
    for m in grid(M):
        for i, update in enumerate((atomic_and, atomic_or, atomic_xor)):
            update(y[i, :], x[m])
""").f
    x, y = (torch.randint(-(2**62), 2**62, (3, 40)).to(dtype) for _ in range(2))
    wanted = y[0] & x[0] & x[1] & x[2], y[1] | x[0] | x[1] | x[2], y[2] ^ x[0] ^ x[1] ^ x[2]
    y = y.to(device.torch)
    kernel(x.to(device.torch), y)
    assert torch.equal(y.cpu(), torch.stack(wanted))


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.int64])
def test_exchange_loses_no_value(device, dtype):
    kernel = device.compile("""
@kernel
def f(slots: InOut[T[2]], old: Out[T[9]], T: dtype):
    for i in grid(9):
        old[i] = atomic_xchg(slots[0], T(i + 1))
        atomic_xchg(slots[1], 7)
""").f
    slots = torch.zeros(2, dtype=dtype, device=device.torch)
    old = kernel(slots)
    assert sorted([*old.tolist(), slots[0].item()]) == list(range(10)) and slots[1] == 7


def test_e8m0_holds_powers_of_two(device):
    kernel = device.compile("""
@kernel
def f(scales: e8m0[256], x: f32[N], values: Out[f32[256]], rounded: Out[e8m0[N]],
      total: Out[f32[1]]):
    for _ in grid(1):
        n = span(0, 16, N)
        values[:] = scales[:]
        rounded[n] = x[n]
        total[0] = sum(scales[span(0, 16, 2)])
""").f
    scales = torch.arange(256).byte().view(torch.float8_e8m0fnu)
    codes = {1.0: 127, 1.49: 127, 1.5: 128, -3.0: 129, 0.0: 0, 1.49 * 2**-127: 0, 1.5 * 2**-127: 1}
    codes |= {3.3e38: 254, np.inf: 254, np.nan: 255}
    values, rounded, total = kernel(
        scales.to(device.torch), torch.tensor([*codes]).to(device.torch)
    )
    np.testing.assert_array_equal(values.cpu(), scales.float())
    assert rounded.view(torch.uint8).tolist() == [*codes.values()]
    assert total.item() == 3 * 2.0**-127


def test_three_tf32_products_keep_nineteen_bits(device):
    kernel = device.compile("""
@kernel
def f(a: f32[64, K], b: f32[64, K], c: Out[f32[64, 64]]):
    for _ in grid(1):
        k = span(0, 32, K)
        c[:, :] = dot(a[:, k], b[:, k].T, precision="tf32x3")
""").f
    a, b = torch.rand(2, 64, 28) + 0.5
    a[3, 5] = torch.inf
    found = kernel(a.to(device.torch), b.to(device.torch)).cpu()
    np.testing.assert_allclose(found, a.double() @ b.double().T, rtol=2**-19)
