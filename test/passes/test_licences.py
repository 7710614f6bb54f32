"""The licences of docs/numbers.md keep to their bounds, and to the results that they are for."""

import re
from pathlib import Path

import pytest
import torch

MANUAL = (Path(__file__).parents[2] / "docs/numbers.md").read_text()
# The relative error of each formula, in units of 2^-24.
BOUNDS = dict(re.findall(r"^\| `(.*)` \| `(.*)` \|.*\|$", MANUAL, re.MULTILINE))
FUNCTIONS = {name: getattr(torch, name) for name in ("exp", "sqrt", "tanh", "abs")}

TINY = torch.finfo(torch.float32).smallest_normal
SPECIAL = [0.0, -0.0, 1.0, torch.inf, -torch.inf, torch.nan, TINY, 2.0**-149, 3e-39, 1e38, -3.4e38]


def anything(*shape):
    """Floats of every size, moderate ones, and the special ones."""
    x = torch.randint(-(2**31), 2**31, shape).int().view(torch.float32).flatten()
    x[1::3] = torch.randn(len(x[1::3])) * 40
    x[2::6] = torch.randn(len(x[2::6]))
    x[: len(SPECIAL)] = torch.tensor(SPECIAL)
    return x.view(shape)


def compiled(device, statement, result="bf16"):
    return device.compile(f"""
@kernel
def f(xs: f32[M, 256], rows: f32[M], near: f32[M, 256], y: Out[{result}[M, 256]]):
    for m in grid(tiles(M, 4), warps=1):
        x, row = xs[m, :], rows[m][:, None]
        y[m, :] = {statement}
""").f


@pytest.mark.parametrize(
    ("formula", "divisor"),
    [("x / c", divisor) for divisor in ("row", "3.0", "-1e-38", "1.7e38", "1e-42")]
    + [(formula, "row") for formula in BOUNDS if formula not in ("x / c", "tanh(x)")],
)
def test_bound(device, formula, divisor):
    """A difference from the right value shows the error, though it too is rounded to 16 bits."""
    x, rows = anything(96, 256), anything(96)
    x[:, : len(SPECIAL)] = torch.tensor(SPECIAL)
    c = rows[:, None] if divisor == "row" else torch.tensor(float(divisor))
    names = FUNCTIONS | {"x": x.double(), "c": c.double()}
    exact = eval(formula, names)
    if "1 + exp" in formula:
        exact = x.double() / (1 + (-x.double()).exp().float().double())
    near = exact.float().nan_to_num(0, 0, 0)
    # Errors of small results would underflow in `bf16`.
    spelt = formula.replace("c", divisor)
    statement = f"({spelt} - near[m, :]) * where(abs(near[m, :]) < 1, 1e20, 1)"
    found = compiled(device, statement)(*(t.to(device.torch) for t in (x, rows, near)))
    error = found.cpu().double() / torch.where(near.abs() < 1, 1e20, 1) + near - exact

    assert torch.equal(found.isnan().cpu(), exact.isnan())
    huge = exact.abs() > 3.41e38
    assert torch.equal(found.cpu()[huge].float(), exact[huge].float())
    allowed = eval(BOUNDS[formula], names) * 2**-24 * exact.abs().clamp(min=TINY)
    share = (error.abs() / allowed)[exact.abs() < 3.4e38]
    assert share.nan_to_num(0).max() <= 1


def test_tanh_is_within_one_ulp(device):
    x = anything(64, 256)
    found = compiled(device, "tanh(x)")(*(t.to(device.torch) for t in (x, x[:, 0], x))).cpu()
    wanted = x.double().tanh().bfloat16()
    assert torch.equal(found.isnan(), wanted.isnan())
    apart = found.view(torch.int16).int() - wanted.view(torch.int16).int()
    assert apart[~wanted.isnan()].abs().max() <= 1


@pytest.mark.parametrize("divisor", ["row", "49.0"])
@pytest.mark.parametrize(
    ("result", "statement"),
    [
        ("f32", "Q"),
        ("bf16", "floor(Q)"),
        ("bf16", "ceil(-Q)"),
        ("bf16", "Q % 1"),
        ("bf16", "where(Q >= 1, Q, 0)"),
        ("bf16", "Q == x / 7 / 7"),
        ("bf16", "bitcast(Q, i32) & 3"),
        ("bf16", "sqrt(1 - minimum(Q, 1))"),
        ("bf16", "log(Q)"),
        ("i8", "i8(Q)"),
        ("e4m3", "Q / 32"),
    ],
)
def test_other_results_stay_exact(device, result, statement, divisor):
    """Multiples of 49 times the reciprocal of 49 fall short of whole numbers and of ties."""
    x, rows = 49 * (1 + torch.arange(1024.0) % 120).view(4, 256), torch.full((4,), 49.0)
    arguments = [t.to(device.torch) for t in (x, rows, x / 49)]
    found, wanted = (
        compiled(device, statement.replace("Q", quotient), result)(*arguments).float()
        for quotient in (f"(x / {divisor})", "near[m, :]")
    )
    assert torch.equal(found, wanted)


@pytest.mark.parametrize("function", ["exp", "sqrt", "tanh"])
def test_a_function_that_is_also_stored_whole(device, function):
    kernel = device.compile(f"""
@kernel
def f(x: f32[N], whole: Out[f32[N]], half: Out[bf16[N]], also: const):
    for n in grid(tiles(N, 256)):
        whole[n] = y = {function}(x[n])
        if also:
            half[n] = y
""").f
    x = (torch.rand(2048) * 80).to(device.torch)
    assert torch.equal(kernel(x, also=True)[0], kernel(x, also=False)[0])


# Each makes `p` of the scores `x`, with `c` as their scale and `row` as another tile.
SOFTMAXES = [
    "s = x * c; p = exp(s - max(s))",
    "s = f64(x) * c; p = exp(s - max(s))",
    "s = x * c; p = exp(s - max(s, axis=1)[:, None])",
    "s = c * x; p = exp2(s - max(s, axis=1, keepdims=True))",
    "s = x / (1 / c); p = exp(s - max(s, axis=1)[:, None])",
    "s = x * c; p = exp(-max(s, axis=1)[:, None] + s)",
    "s = x * c; p = exp(-(max(s, axis=1)[:, None] - s))",
    "s = x * -c; p = exp(min(s, axis=1)[:, None] - s)",
    "s = x * c; p = exp2((s - max(s, axis=1)[:, None]) * 1.442695)",
    "s = x * c; p = exp((s - max(s, axis=1)[:, None]) / 0.7)",
    "s = x * c; p = 2.0 ** (s - max(s, axis=1)[:, None])",
    "s = x * c; p = 1 / exp(max(s, axis=1)[:, None] - s)",
    "s = x * c; p = exp(s - max(s, axis=1)[:, None] - 1)",
    "s = x * c; p = exp(s - max(s, axis=1)[:, None] + 0 * row)",
    "s = x * c; d = s - max(s, axis=1)[:, None]; p = exp(d - log(sum(exp(d), axis=1))[:, None])",
    "s = x * c; p = exp(where(x != 1, s - max(s, axis=1)[:, None], -inf))",
    "s = x * c; p = exp(minimum(s - max(s, axis=1)[:, None], 0))",
    "s = x * c; p = exp(f32(bf16(s - max(s, axis=1)[:, None])))",
    "s = x * c; p = exp((s - max(s, axis=1)[:, None]).T).T",
    "s = x.T * c; p = exp(s - max(s, axis=0)).T",
    "s = x * c * 1.1; p = exp(s - max(s, axis=1)[:, None])",
    "s = x * c + row; p = exp(s - max(s, axis=1)[:, None])",
    "s = x * (c * row); p = exp(s - max(s, axis=1)[:, None])",
    "s = where(x != 1, x * c, -inf); p = exp(s - max(s, axis=1)[:, None])",
    "s = x * c + where(x != 1, 0, -inf); p = exp(s - max(s, axis=1)[:, None])",
    "p = exp(x * c - max(x, axis=1)[:, None] * c)",
    "p = exp(x * c - (max(x, axis=1) * c)[:, None])",
    "p = 2.0 ** (x * c - max(x, axis=1)[:, None] * c)",
    "p = exp((x - max(x, axis=1)[:, None]) * c)",
    "p = exp2(x * c * 1.442695 - (max(x, axis=1) * c * 1.442695)[:, None])",
]


@pytest.mark.parametrize("result", ["f32", "bf16"])
@pytest.mark.parametrize("scale", ["0.3", "given"])
@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_softmax_of_large_scores(device, softmax, scale, result):
    kernel = device.compile(f"""
@kernel
def f(xs: f32[M, 256], ones: f32[M], y: Out[{result}[M, 256]], given: f32):
    for m in grid(tiles(M, {4 if "axis" in softmax else 1}), warps=1):
        x, row, c = xs[m, :], ones[m][:, None], {scale}
        {softmax}
        y[m, :] = p / sum(p, axis=1)[:, None]
""").f
    # The two greatest of each row are equal, and far above the others.
    sizes = torch.logspace(4, 37, 100) * torch.tensor([1, -1]).repeat(50)
    x = sizes[:, None] - sizes.abs()[:, None] * (0.1 + torch.rand(100, 256))
    x[:, 3] = x[:, 200] = sizes
    found = kernel(x.to(device.torch), torch.ones(100, device=device.torch), given=0.3).cpu()
    torch.testing.assert_close(found.float(), (x == sizes[:, None]) / 2, rtol=0, atol=1e-6)


def test_the_greatest_8_bit_weight_is_never_raised(device):
    kernel = device.compile("""
@kernel
def f(xs: f32[M, 256], y: Out[e4m3[M, 256]], c: f32):
    for m in grid(tiles(M, 4), warps=1):
        x = xs[m, :]
        y[m, :] = e4m3(exp2(x * c - (max(x, axis=1) * c - 4)[:, None]))
""").f
    sizes = torch.logspace(2, 37, 400) * torch.tensor([1, -1]).repeat(200)
    x = sizes[:, None] - sizes.abs()[:, None] * (0.9 + torch.rand(400, 256))
    x[:, 3] = sizes
    found = kernel(x.to(device.torch), c=0.3).cpu().float()
    top = sizes * 0.3
    written = torch.exp2(top - (top - 4))
    assert (found[:, 3] <= written).all() and (found[:, 3] >= written / 4).all()
    assert (found[:40, 3] == 16).all()
    assert found.count_nonzero() == 400


@pytest.mark.parametrize("scale", [0.3, -0.3])
def test_an_outlier_spoils_no_other_exponential(device, scale):
    """The maximum of the rows is at hand, but is not what shifts them."""
    kernel = device.compile(f"""
@kernel
def f(x: f32[4, 256], shift: f32[4], top: Out[f32[4]], y: Out[bf16[4, 256]]):
    for _ in grid(1, warps=1):
        scores = x[:, :]
        top[:] = max(scores, axis=1)
        y[:, :] = exp(scores * {scale} - shift[:][:, None])
""").f
    x, shift = torch.randn(4, 256), torch.randn(4)
    x[:, 0] = 1e9
    found = kernel(x.to(device.torch), shift.to(device.torch))[1]
    torch.testing.assert_close(found.cpu(), (x * scale - shift[:, None]).exp().bfloat16())


def test_the_terms_of_a_long_sum_of_exponentials(device):
    """Each row has one term that is not zero, and so shows that term's error."""
    kernel = device.compile("""
@kernel
def f(xs: f32[M, 256], rows: f32[M], sums: Out[f32[M]]):
    for m in grid(tiles(M, 4)):
        sums[m] = sum(exp(xs[m, :] - rows[m][:, None]), axis=1)
""").f
    exponents, rows = anything(512), torch.randint(-3, 4, (512,)).float()
    x = torch.full((512, 256), -torch.inf)
    x[:, 77] = exponents + rows
    found = kernel(x.to(device.torch), rows.to(device.torch)).cpu()
    shifted = (x[:, 77] - rows).double()
    exact = shifted.exp()
    finite = exact < 3.4e38
    assert torch.equal(found.isnan(), exact.isnan())
    assert found[exact > 3.41e38].isinf().all()
    bound = (10 + 2 * shifted.abs().clamp(max=200)) * 2.0**-24 * exact.clamp(min=TINY)
    assert ((found - exact).abs() <= bound)[finite].all()
