"""The interpreter is the reference for the other devices, and PyTorch the reference for it."""

import math

import pytest
import torch

import kiln


def interpret(source):
    return kiln.compile(source, device="interp")


def apply(expression, x, like):
    """The value of an expression in the tile `v`, which holds all of `x`."""

    def declared(tensor):
        names = {torch.float32: "f32", torch.int64: "i64", torch.int32: "i32", torch.uint8: "u8"}
        return f"{names[tensor.dtype]}[{', '.join(map(str, tensor.shape))}]"

    return interpret(f"""
@kernel
def f(x: {declared(x)}, y: Out[{declared(like)}]):
    for _ in grid(1):
        v = x[{", ".join(":" * x.dim())}]
        y[{", ".join(":" * like.dim())}] = {expression}
""").f(x)


def taken(v):
    index = v.long()[:, :2]
    return v.gather(1, index.clamp(0, 4)) * ((index >= 0) & (index < 5))


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("permute(v, 2, 0, 1)", lambda v: v.permute(2, 0, 1)),
        ("reshape(v, 7, 15)", lambda v: v.reshape(7, 15)),
        ("v[1:, ::2, 5::-2]", lambda v: v[1:, ::2, [5, 3, 1]]),
        ("v[:, :1, :] - v[0]", lambda v: v[:, :1, :] - v[0]),
        ("concat((v, v[:, :2, :]), axis=1)", lambda v: torch.cat((v, v[:, :2]), 1)),
        ("sum(v, axis=0)", lambda v: v.sum(0)),
        ("min(v, axis=1)", lambda v: v.amin(1)),
        ("argmax(v, axis=2)", lambda v: v.argmax(2)),
        ("max(u8(i32(v)), axis=2)", lambda v: v.int().to(torch.uint8).amax(2)),
        ("cumsum(v, axis=1)", lambda v: v.cumsum(1)),
        ("sort(v, axis=1)[0]", lambda v: v.sort(dim=1)[0]),
        ("sort(v, axis=1)[1]", lambda v: v.sort(dim=1, stable=True)[1]),
        ("topk(v, 3)[1]", lambda v: v.sort(descending=True, stable=True)[1][..., :3]),
        ("take(v, i64(v)[:, :2, :], axis=1)", taken),
        (
            "histogram(i32(v), 4, axis=1)",
            lambda v: torch.stack([(v == value).sum(1) for value in range(4)], 1),
        ),
        ("dot(v[0], v[1].T) + 1", lambda v: v[0] @ v[1].T + 1),
        ("dot(i8(v[0]), i8(v[1].T))", lambda v: (v[0] @ v[1].T).int()),
        (
            "dot(u8(i32(v[0])), u8(i32(v[1].T)))",
            lambda v: ((v[0] % 256) @ (v[1] % 256).T).int(),
        ),
        ("where(v > 0, v // 2, v % -3)", lambda v: torch.where(v > 0, v // 2, v % -3)),
    ],
)
def test_tile_operation(expression, reference):
    x = torch.randint(-6, 7, (3, 5, 7)).float()
    expected = reference(x)
    assert torch.equal(apply(expression, x, expected), expected)


def test_sort_ranks_nan_highest_and_the_zeros_alike():
    x = torch.tensor([0.0, math.nan, -math.inf, -0.0, math.inf, math.nan])
    assert apply("sort(v)[1]", x, x.long()).tolist() == [2, 0, 3, 4, 1, 5]
    assert apply("sort(v, descending=True)[1]", x, x.long()).tolist() == [1, 5, 4, 0, 3, 2]


def test_ragged_matmul():
    a, b = torch.randn(70, 50).bfloat16(), torch.randn(33, 50).bfloat16()
    c = interpret("""
@kernel
def f(a: bf16[M, K], b: bf16[N, K], c: Out[f32[M, N]]):
    for m, n in grid(tiles(M, 32), tiles(N, 16)):
        acc = zeros(f32, 32, 16)
        for k in tiles(K, 18):
            acc += dot(a[m, k], b[n, k].T)
        c[m, n] = acc
""").f(a, b)
    torch.testing.assert_close(c, (a.double() @ b.double().T).float(), rtol=1e-6, atol=1e-6)


def test_accesses_are_bounded():
    x = torch.arange(1, 13, dtype=torch.int32).reshape(4, 3).T
    y = torch.zeros(3, 4, dtype=torch.int32)
    interpret("""
@kernel
def f(x: i32[M, N], y: InOut[i32[M, N]]):
    for i in grid(1):
        y[0, span(i, 8)] = load(x[1, span(i - 1, 8, 2)], fill=-9)
        y[1, span(i, 4)] = x[zip(arange(4), 3 - arange(4))]
        store(y[2, 3 - arange(6)], x[0, span(i, 6)], mask=arange(6) != 1)
""").f(x, y)
    assert y.tolist() == [[-9, 2, 5, -9], [10, 8, 6, 0], [10, 7, 0, 1]]


def test_loops_assign_their_variables_at_once():
    y = interpret("""
@kernel
def f(y: Out[i64[N]], N: i64):
    for i in grid(N):
        a, b = 0, 1
        for _ in range(i):
            a, b = b, a + b
        while True:
            if a % 2 == 1 or a == 0:
                break
            a //= 2
        y[i] = a
""").f(N=10)
    assert y.tolist() == [0, 1, 1, 1, 3, 5, 1, 13, 21, 17]


def test_atomics_apply_once_for_each_element():
    total, swapped = torch.tensor([10, 20], dtype=torch.int32), torch.tensor([5, 6]).int()
    old = interpret("""
@kernel
def f(total: InOut[i32[2]], swapped: InOut[i32[2]], old: Out[i32[4]]):
    for _ in grid(1):
        old[:] = atomic_add(total[arange(4) % 3], 1)
        atomic_cas(swapped[:], 6, 7)
""").f(total, swapped)
    assert (total.tolist(), old.tolist(), swapped.tolist()) == ([12, 21], [10, 20, 0, 11], [5, 7])


def test_f32_atomics_flush_subnormals():
    y = torch.tensor([2.0**-125, 0.0])
    interpret("""
@kernel
def f(x: f32[2], y: InOut[f32[2]]):
    for _ in grid(1):
        atomic_add(y[:], x[:])
""").f(torch.tensor([-1.75 * 2.0**-126, 2.0**-126]), y)
    assert y.tolist() == [0, 2.0**-126]


def test_a_view_past_32_bits_touches_only_its_own_pages():
    stride = 2**31 + 16
    y = torch.empty(stride + 4, dtype=torch.int8).as_strided((2, 4), (stride, 1))
    interpret("""
@kernel
def f(y: Out[i8[M, 4]]):
    for m in grid(M):
        y[m, :] = arange(4) + 4 * m
""").f(y)
    assert y.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
