"""Each operator of kiln.ops beside its formula in f64: results, gradients, tracing and graphs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch import bfloat16, float8_e4m3fn, float16, float32, int32, uint8
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import kiln
from common import formulas
from kiln import ops
from kiln.bench.case import relative_error


class Case(NamedTuple):
    operator: Callable
    formula: Callable
    inputs: Callable
    tolerance: float = 5e-3


def fixed(*shape, dtype=bfloat16):
    return torch.randn(shape).to(dtype)


def learned(*shape, dtype=bfloat16):
    return fixed(*shape, dtype=dtype).requires_grad_()


def integers(*values, dtype=int32):
    return torch.tensor(values, dtype=dtype)


def codes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=uint8)


def with_settings(operator, formula, inputs, tolerance=5e-3, **settings):
    return Case(partial(operator, **settings), partial(formula, **settings), inputs, tolerance)


def linear(activation):
    slopes = {None: lambda z: z, "gelu_tanh": partial(functional.gelu, approximate="tanh")}
    activate = slopes.get(activation) or getattr(functional, activation)
    return Case(
        lambda x, w, b, r: ops.linear(x, w, b, activation=activation, residual=r),
        lambda x, w, b, r: activate(x @ w.T + b) + r,
        lambda: [learned(2, 12, 40), learned(72, 40), learned(72), learned(2, 12, 72)],
    )


def nibbles(weight):
    return torch.stack([weight & 15, weight >> 4], -1).flatten(1).long()


def int4_formula(x, weight, scales, zeros):
    groups = nibbles(weight).unflatten(1, (-1, 64))
    return x @ ((groups - zeros[..., None]) * scales[..., None]).flatten(1).T


def mxfp4_formula(x, weight, exponents):
    values = x.new_tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    numbers = torch.cat([values, -values])[nibbles(weight)]
    return x @ (numbers * 2 ** (exponents.double() - 127).repeat_interleave(32, 1)).T


def attention(q, k, v, **settings):
    sequences = zip(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), strict=True)
    return torch.stack([formulas.attention(*x, **settings) for x in sequences]).transpose(1, 2)


def varlen_attention(q, k, v, offsets, **settings):
    sequences = zip(*(x.split(offsets.diff().tolist()) for x in (q, k, v)), strict=True)
    return torch.cat([formulas.attention(*x, **settings) for x in sequences])


def decode_attention(q, k, v, lengths, table=None, **settings):
    requests = torch.arange(len(q) + 1, device=q.device)
    table = requests[:-1, None] if table is None else table
    return formulas.prefill_attention(q, k, v, lengths, table, requests, **settings)


def mla_decode(q, q_pe, kv, k_pe, *places, **settings):
    keys = torch.cat([kv, k_pe], -1)[:, :, None]
    return decode_attention(torch.cat([q, q_pe], -1), keys, kv[:, :, None], *places, **settings)


def pages(*row):
    """Two caches in pages of 16, and the lengths and the table of two requests."""
    table = integers([3, 0, 4], [1, 0, 0])
    return [*(fixed(5, 16, *shape) for shape in row), integers(41, 9), table]


def rope_append(q, k, v, positions, cos_sin, k_cache, v_cache, table, requests):
    q, k = formulas.rope(q, k, positions, cos_sin)
    places = table[requests, positions // 16], positions % 16
    return q, k_cache.index_put(places, k), v_cache.index_put(places, v)


def with_caches(*arguments):
    caches = [cache.clone() for cache in arguments[5:7]]
    return ops.rope_append(*arguments[:5], *caches, *arguments[7:]), *caches


def topk(x, k):
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return values[..., :k], indices[..., :k]


def route_softmax(logits, k, renormalize):
    weights, experts = topk(logits.softmax(1), k)
    return weights / weights.sum(1, True) if renormalize else weights, experts


def route_grouped(logits, bias, k, groups, top_groups, scale):
    choice = (logits.sigmoid() + bias).unflatten(1, (groups, -1))
    best = choice.topk(2).values.sum(2).topk(top_groups).indices
    penalty = torch.full_like(choice[..., 0], -torch.inf).scatter(1, best, 0)
    experts = (choice + penalty[..., None]).flatten(1).topk(k).indices
    picked = logits.sigmoid().gather(1, experts)
    return scale * picked / picked.sum(1, True), experts


def rms_norm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


CASES = {
    "linear": linear(None),
    "linear-gelu": linear("gelu"),
    "swiglu": Case(
        ops.swiglu,
        formulas.swiglu,
        lambda: [learned(2, 12, 40), learned(72, 40), learned(72, 40)],
        7e-3,
    ),
    "swiglu-down": Case(
        lambda *x: ops.swiglu(*x[:4], residual=x[4]),
        lambda *x: formulas.swiglu(*x[:3]) @ x[3].T + x[4],
        lambda: [learned(*shape) for shape in [(2, 12, 40), *[(72, 40)] * 2, (8, 72), (2, 12, 8)]],
        7e-3,
    ),
    "swiglu-frozen": Case(
        ops.swiglu,
        lambda *x: formulas.swiglu(*x[:3]) @ x[3].T,
        lambda: [fixed(24, 40), fixed(72, 40), learned(72, 40), fixed(8, 72)],
        7e-3,
    ),
    "qkv_linear": Case(
        ops.qkv_linear,
        lambda x, *weights: [x @ weight.T for weight in weights],
        lambda: [learned(2, 12, 40), learned(136, 40), fixed(24, 40), learned(16, 40)],
    ),
    "grouped_linear": Case(
        ops.grouped_linear,
        formulas.grouped_linear,
        lambda: [learned(150, 40), learned(3, 72, 40), integers(2, 139, 139, 146)],
    ),
    "fp8_linear-weights": Case(
        ops.fp8_linear,
        lambda x, w, scale, bias: x @ w.T * scale + bias,
        lambda: [fixed(2, 3, 96), fixed(72, 96, dtype=float8_e4m3fn), torch.rand(72), fixed(72)],
    ),
    "fp8_linear-both": Case(
        lambda x, w, scale, x_scale: ops.fp8_linear(x, w, scale, x_scale=x_scale),
        lambda x, w, scale, x_scale: x @ w.T * scale * x_scale[:, None],
        lambda: [
            *(fixed(rows, 96, dtype=float8_e4m3fn) for rows in (5, 72)),
            torch.rand(()),
            torch.rand(5),
        ],
    ),
    "int4_linear": Case(
        lambda x, w, *rest: ops.int4_linear(x, ops.repack_4bit(w), *rest, group_size=64),
        int4_formula,
        lambda: [fixed(2, 3, 128), codes(72, 64), fixed(72, 2), codes(72, 2, high=16).bfloat16()],
        7e-3,
    ),
    "mxfp4_linear": Case(
        lambda x, w, exponents: ops.mxfp4_linear(x, ops.repack_4bit(w), exponents),
        mxfp4_formula,
        lambda: [fixed(128), codes(72, 64), codes(72, 4, low=124, high=130)],
    ),
    "attention": with_settings(
        lambda *x, **settings: ops.attention(*(part.transpose(1, 2) for part in x), **settings),
        lambda *x, **settings: attention(*(part.transpose(1, 2) for part in x), **settings),
        lambda: [learned(1, 20, 4, 64), learned(1, 37, 2, 64), learned(1, 37, 2, 64)],
        causal=True,
        scale=0.2,
    ),
    "attention-one-query": Case(
        ops.attention,
        attention,
        lambda: [fixed(2, 4, 1, 64), fixed(2, 2, 37, 64), fixed(2, 2, 37, 64)],
    ),
    "varlen_attention": with_settings(
        lambda q, k, v, ends, **settings: ops.varlen_attention(q, k, v, ends, ends, **settings),
        varlen_attention,
        lambda: [*(learned(30, h, 64, dtype=float16) for h in (2, 1, 1)), integers(0, 23, 30)],
        causal=True,
        scale=0.2,
    ),
    **{
        f"prefill_attention-causal={causal}": with_settings(
            ops.prefill_attention,
            formulas.prefill_attention,
            lambda: [fixed(32, 4, 64), *pages((2, 64), (2, 64)), integers(0, 20, 29)],
            causal=causal,
            scale=0.2,
        )
        for causal in (True, False)
    },
    "decode_attention": with_settings(
        ops.decode_attention,
        decode_attention,
        lambda: [fixed(2, 4, 64), *pages((2, 64), (2, 64))],
        scale=0.2,
    ),
    "mla_decode": with_settings(
        ops.mla_decode,
        mla_decode,
        lambda: [fixed(2, 4, 128), fixed(2, 4, 64), *pages((128,), (64,))],
        scale=0.1,
    ),
    "rms_norm": Case(ops.rms_norm, rms_norm, lambda: [learned(3, 7, 200), learned(200)]),
    "add_rms_norm": Case(
        ops.add_rms_norm,
        lambda x, residual, weight: (rms_norm(x + residual, weight), x + residual),
        lambda: [learned(3, 7, 200), learned(3, 7, 200), learned(200)],
    ),
    "add_rms_norm-none": Case(
        lambda x, weight: ops.add_rms_norm(x, None, weight),
        lambda x, weight: (rms_norm(x, weight), x),
        lambda: [learned(3, 7, 200), learned(200)],
    ),
    "layer_norm": Case(
        ops.layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        lambda: [learned(*shape, dtype=float32) for shape in [(21, 77), (77,), (77,)]],
        1e-6,
    ),
    **{
        f"rope-interleaved={interleaved}": with_settings(
            ops.rope,
            formulas.rope,
            lambda width=width: [
                learned(2, 3, 3, 64),
                learned(2, 3, 1, 64),
                torch.randint(50, (2, 3)),
                formulas.cos_sin(50, width),
            ],
            interleaved=interleaved,
        )
        for interleaved, width in [(False, 32), (True, 64)]
    },
    "rope_append": Case(
        with_caches,
        rope_append,
        lambda: [
            *(fixed(3, heads, 64) for heads in (4, 2, 2)),
            integers(40, 15, 8),
            formulas.cos_sin(50, 64),
            *pages((2, 64), (2, 64))[:2],
            integers([3, 0, 4], [1, 0, 0]),
            integers(0, 0, 1),
        ],
    ),
    **{
        f"cross_entropy-{reduction}": with_settings(
            ops.cross_entropy,
            functional.cross_entropy,
            lambda: [learned(4, 5001), integers(7, -100, 5000, 0, dtype=torch.int64)],
            reduction=reduction,
            label_smoothing=smoothing,
        )
        for reduction, smoothing in [("mean", 0.0), ("none", 0.1)]
    },
    "topk-short": with_settings(ops.topk, topk, lambda: [learned(2, 3, 100)], 0, k=5),
    "topk-long": with_settings(ops.topk, topk, lambda: [fixed(1, 3000)], 0, k=20),
    "sample": Case(
        partial(ops.sample, temperature=0), lambda x: x.argmax(1), lambda: [fixed(3, 1000)], 0
    ),
    **{
        f"route_softmax-renormalize={renormalize}": with_settings(
            ops.route_softmax,
            route_softmax,
            lambda: [learned(9, 60, dtype=float32)],
            1e-6,
            k=4,
            renormalize=renormalize,
        )
        for renormalize in (True, False)
    },
    "route_grouped": with_settings(
        ops.route_grouped,
        route_grouped,
        lambda: [learned(9, 32, dtype=float32), torch.randn(32)],
        1e-6,
        k=3,
        groups=4,
        top_groups=2,
        scale=2.5,
    ),
}
ONE_EACH = list({name.partition("-")[0]: name for name in reversed(CASES)}.values())
ONE_EACH += ["swiglu-down", "add_rms_norm-none"]
CASES |= {f"linear-{name}": linear(name) for name in ("relu", "silu", "gelu_tanh")}

WHERE = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def inputs_of(case, where):
    return [x.detach().to(where).requires_grad_(x.requires_grad) for x in case.inputs()]


def with_gradients(function, inputs):
    """The results, and the gradients of their sum with weights that depend on the shapes alone."""
    results = function(*inputs)
    results = [results] if torch.is_tensor(results) else list(results)
    outputs = [y for y in results if y.requires_grad]
    weights = [torch.arange(y.numel()).cos().bfloat16().view(y.shape).to(y) for y in outputs]
    leaves = [x for x in inputs if x.requires_grad]
    return results + list(torch.autograd.grad(outputs, leaves, weights) if leaves else ())


def assert_right(function, case, inputs):
    exact = [x.double() if x.is_floating_point() else x for x in inputs]
    expected = with_gradients(case.formula, exact)
    assert relative_error(with_gradients(function, inputs), expected) <= case.tolerance


def test_every_operator_has_a_case_and_is_documented(request):
    names = {name for name in ops.__all__ if name.islower()}
    assert names - {name.partition("-")[0] for name in CASES} == {"repack_4bit"}
    manual = (request.config.rootpath / "docs/ops.md").read_text()
    assert all(f"`{name}(" in manual and getattr(ops, name).__doc__ for name in names)


@WHERE
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(name, where):
    case = CASES[name]
    assert_right(case.operator, case, inputs_of(case, where))


@WHERE
@pytest.mark.parametrize("name", [*ONE_EACH, "linear-gelu"])
def test_what_it_traces_to_passes_opcheck(name, where):
    checked, checks = [], ["test_autograd_registration", "test_faketensor"]
    # PyTorch's check of a schema cannot compare fp8 tensors.
    checks += ["test_aot_dispatch_dynamic"] + ["test_schema"] * ("fp8" not in name)

    class Checker(torch.fx.Interpreter):
        def call_function(self, target, arguments, keywords):
            if getattr(target, "namespace", "").startswith("kiln"):
                torch.library.opcheck(target, arguments, keywords, test_utils=checks)
                checked.append(target)
            return super().call_function(target, arguments, keywords)

    case = CASES[name]
    inputs = inputs_of(case, where)
    graph = make_fx(lambda *x: case.operator(*x))(*inputs)
    # Under an autograd function, a kernel sees no gradients.
    is_operator = any("kiln_ops" in str(node.target) for node in graph.graph.nodes)
    Checker(graph).run(*(x if is_operator else x.detach() for x in inputs))
    assert checked


@WHERE
@pytest.mark.parametrize("name", ONE_EACH)
def test_compiles_whole(name, where):
    case = CASES[name]
    torch.compiler.reset()
    backend = "inductor" if where == "cuda" else "aot_eager"
    compiled = torch.compile(case.operator, fullgraph=True, dynamic=True, backend=backend)
    assert_right(compiled, case, inputs_of(case, where))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ops.linear(x, w, residual=x),
        lambda x, w: ops.swiglu(x, w, w, w, residual=x),
        lambda x, w: ops.qkv_linear(x, w, w, w),
        lambda x, w: ops.add_rms_norm(x, x, w[0]),
        lambda x, w: ops.attention(*[(x @ w)[None, None] / 8] * 3),
    ],
)
def test_compiled_gradients_of_a_tensor_that_is_passed_twice(function):
    torch.compiler.reset()
    compiled, inputs = (
        torch.compile(function, fullgraph=True, backend="aot_eager"),
        [learned(24, 64), learned(64, 64)],
    )
    assert relative_error(with_gradients(compiled, inputs), with_gradients(function, inputs)) < 1e-2


@pytest.mark.gpu
@pytest.mark.parametrize("name", ONE_EACH)
def test_a_graph_replays_on_new_values(name):
    case, graph = CASES[name], torch.cuda.CUDAGraph()
    inputs = inputs_of(case, "cuda")
    with torch.no_grad():
        case.operator(*inputs)
        with torch.cuda.graph(graph):
            results = case.operator(*inputs)
        for old, new in zip(inputs, case.inputs(), strict=True):
            old.copy_(new)
        graph.replay()
        assert relative_error(results, case.operator(*inputs)) == 0


def test_autocast_narrows_products_and_gradients_keep_their_type():
    x, w = learned(24, 40, dtype=float32), learned(72, 40, dtype=float32)
    with torch.autocast("cpu"):
        y = ops.linear(x, w)
    y.sum().backward()
    assert (y.dtype, w.grad.dtype) == (bfloat16, float32)
    assert relative_error(w.grad, x.sum(0).expand(72, 40)) < 5e-3


def test_no_rows():
    x, w, scale = learned(0, 40), learned(72, 40), learned(72)
    ops.rms_norm(ops.linear(x, w), scale).sum().backward()
    assert x.grad.shape == (0, 40)
    assert not w.grad.any()
    assert not scale.grad.any()


@WHERE
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0.5, "top_k": 4}, {"top_p": 0.7}, {"top_k": 2, "top_p": 0.99}]
)
def test_sample_draws_from_what_the_filters_keep(settings, where):
    logits = torch.tensor([0.0, 1.0, -torch.inf, 2.0, 0.5, 1.0, -1.0, 1.5], device=where)
    draws = 1000
    counts = ops.sample(logits.expand(draws, 8), **settings).bincount(minlength=8)
    expected = draws * formulas.sampled(logits[None], **settings)[0]
    assert torch.equal(counts > 0, expected > 0)
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()


def test_sample_takes_settings_by_row_and_repeats_with_a_seed():
    logits = fixed(4, 1000)
    settings = {"temperature": torch.tensor([0.0, 9, 9, 9]), "top_k": integers(9, 1, 1000, 1000)}
    first, again, other = (ops.sample(logits, seed=seed, **settings) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert torch.equal(first[:2], logits[:2].argmax(1))
    assert not torch.equal(first[2:], other[2:])
    assert not torch.equal(ops.sample(logits), ops.sample(logits))


def second_derivative(name):
    case = CASES[name]
    inputs = case.inputs()
    torch.autograd.grad(case.operator(*inputs).sum(), inputs[0], create_graph=True)


def changed(name, place, change):
    inputs = CASES[name].inputs()
    inputs[place] = change(inputs[place])
    CASES[name].operator(*inputs)


REFUSALS = [
    (lambda: ops.linear([1.0], fixed(8, 1)), "linear: x has to be a tensor"),
    (lambda: ops.linear(integers(1), integers([1])), "linear: x has to .* torch.int32"),
    (lambda: ops.linear(fixed(2, 8), fixed(4, 9)), "weight"),
    (lambda: ops.linear(fixed(2, 8), fixed(4, 8, dtype=float16)), "weight"),
    (lambda: ops.linear(fixed(2, 8), fixed(4, 8), activation="tanh"), "one of relu.*not 'tanh'"),
    (lambda: ops.swiglu(*[fixed(8, 8)] * 3, residual=fixed(8, 8)), "needs a down_weight"),
    (lambda: ops.fp8_linear(fixed(2, 8), fixed(4, 8), torch.rand(4)), "weight has to .*float8"),
    (lambda: ops.attention(*[fixed(1, 1, 4, 64, dtype=float32)] * 3), "float16 or bfloat16"),
    (lambda: ops.attention(*[fixed(1, 4, 64)] * 3), "has to have 4 axes"),
    (lambda: ops.attention(*[fixed(1, 1, 4, 64)] * 3, scale=0), "scale has to be positive"),
    (lambda: ops.add_rms_norm(fixed(2, 3, 8), fixed(3, 2, 8), fixed(8)), "shape of x"),
    (lambda: ops.cross_entropy(fixed(1, 8), integers(0), reduction="all"), "mean, sum or none"),
    (lambda: ops.topk(fixed(2, 8), 9), "k has to be from 1"),
    (lambda: ops.sample(fixed(2, 8), top_p=0), "top_p has to be above 0"),
    (lambda: ops.sample(fixed(3, 1000), temperature=-torch.ones(3)), "temperature is negative"),
    (lambda: ops.sample(fixed(3, 1000) * torch.nan), "no logit above -inf"),
    (lambda: ops.route_grouped(fixed(2, 9), torch.rand(9), 2, groups=2, top_groups=1), "equal"),
    (partial(changed, "grouped_linear", 2, lambda offsets: offsets.flip(0)), "offsets fall"),
    (partial(changed, "decode_attention", 3, lambda lengths: lengths + 8), "exceeds the cache"),
    (partial(changed, "decode_attention", 0, torch.Tensor.requires_grad_), "gradient"),
    (partial(changed, "rope-interleaved=True", 2, lambda p: p + 50), "outside cos_sin"),
    (partial(changed, "rope_append", 8, lambda requests: requests + 1), "in no page"),
    (partial(changed, "cross_entropy-mean", 1, lambda target: target + 1), "is no class"),
    (partial(second_derivative, "linear-gelu"), "no second derivative"),
    (partial(second_derivative, "swiglu"), "no second derivative"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals(call, message):
    with pytest.raises(kiln.Error, match=message):
        call()
