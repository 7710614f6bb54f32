"""What PyTorch keeps beside a tensor's memory: each either works with a kernel or is refused."""

import re

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import kiln

SOURCE = """
@kernel
def double(x: f32[N], y: Out[f32[N]]):
    for n in grid(tiles(N, 32)):
        y[n] = 2 * x[n]

@kernel
def double_backward(dy: f32[N], dx: Out[f32[N]]):
    double(dy, dx)

@kernel
def add_to(total: InOut[f32[N]], step: f32[N]):
    for n in grid(tiles(N, 32)):
        total[n] += step[n]

@kernel
def count_through_scratch(count: InOut[i32[1]], size: i64):
    for _ in grid(1):
        count[0] += 1
    s = scratch(u8, size, zeroed=True)
    for _ in grid(1):
        count[0] += s[size - 1]
"""

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


@pytest.fixture(scope="module")
def ops():
    return kiln.compile(SOURCE)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    return torch.arange(1.0, 5.0, device=request.param)


def raises(text):
    return pytest.raises(kiln.Error, match=re.escape(text))


def test_every_write_raises_the_version_and_no_read_does(ops, x):
    y, operator = torch.empty_like(x), kiln.custom_op(ops.add_to)
    writes = [ops.double, lambda x, y: ops.add_to(y[:], x), lambda x, y: operator(y, x)]
    # On a GPU, a call that repeats takes the shortcut.
    for write in writes * 3:
        before = y._version
        write(x, y)
        assert y._version > before
    assert x._version == 0


def test_autograd_refuses_a_saved_tensor_that_was_overwritten(ops, x):
    loss = (torch.ones_like(x, requires_grad=True) * x).sum()
    ops.add_to(x.detach(), torch.ones_like(x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(ops, x):
    with torch.inference_mode():
        y = ops.double(x)
        ops.add_to(y, x)
        ops.add_to(x, y)
    ops.add_to(y, x)
    assert (y.tolist(), x._version) == ([7, 14, 21, 28], 1)


def shrunk(x, size):
    view = x[2:]
    x.untyped_storage().resize_(size)
    return view


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (torch._neg_view, "resolve_neg"),
        (lambda x: torch.complex(x, x).conj().imag.as_strided([4], [1]), "resolve_neg"),
        (lambda x: torch._efficientzerotensor(4, device=x.device)[1:], "no memory"),
        (lambda x: shrunk(x, 0), "no memory"),
        (lambda x: shrunk(x, 12), "reaches 16 bytes into a storage that has only 12"),
        (lambda x: TwoTensor(x, x)[1:], "a TwoTensor defines its own operations"),
        (lambda x: FakeTensorMode().from_tensor(x)[1:], "a FakeTensor defines its own operations"),
        (lambda x: torch._to_functional_tensor(x[1:]), "no memory"),
        (lambda x: x.to("meta")[1:], "argument 'x'"),
        (lambda x: x[None].to_sparse_csr(), "argument 'x'"),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_memory_that_does_not_hold_the_values_is_refused(ops, x, make, message):
    tensor = make(x)
    with raises(message):
        ops.double(tensor)


def test_views_and_subclasses_with_ordinary_memory_work(ops, x):
    class Tagged(torch.Tensor):
        pass

    assert ops.double(x.as_subclass(Tagged)[1:]).tolist() == [4, 6, 8]
    assert ops.double(x[3:].expand(2)).tolist() == [8, 8]
    assert ops.double(shrunk(x, 0)[:0]).tolist() == []
    with torch.device(x.device):
        assert ops.double(torch.ones(1)).tolist() == [2]


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: torch.vmap(f)(x[None]),
        lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
        lambda f, x: torch.func.functionalize(f)(x),
    ],
)
def test_function_transforms_refuse_a_direct_call(ops, x, transform):
    with raises("argument 'x'"):
        transform(ops.double, x)


@pytest.mark.parametrize(
    "trace",
    [
        lambda f, x: make_fx(f)(x),
        lambda f, x: make_fx(f, pre_dispatch=True)(x),
        lambda f, x: torch.jit.trace(f, x),
    ],
    ids=["make_fx", "pre_dispatch", "jit"],
)
def test_a_trace_records_an_operator_and_a_direct_call(ops, x, trace):
    for double in ops.double, kiln.custom_op(ops.double):
        assert torch.equal(trace(lambda x: double(x) + 1, x)(5 * x), 10 * x + 1)  # noqa: B023


def test_a_dispatch_mode_sees_an_operator_and_a_direct_call(ops, x):
    operator = kiln.custom_op(ops.double)
    with FlopCounterMode(display=False):
        assert operator(x).tolist() == ops.double(x).tolist() == [2, 4, 6, 8]


def test_export_records_a_direct_call(ops, x):
    class Double(torch.nn.Module):
        def forward(self, x):
            return ops.double(x + 1)

    assert torch.equal(torch.export.export(Double(), (x,)).module()(3 * x), 6 * x + 2)


@pytest.mark.parametrize("kind", ["direct", "operator", "with_backward"])
def test_forward_mode_gradients_are_refused(ops, x, kind):
    backward = ops.double_backward if kind == "with_backward" else None
    double = ops.double if kind == "direct" else kiln.custom_op(ops.double, backward=backward)
    with raises("'x'"):
        torch.func.jvp(double, (x,), (x,))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        for tensor in dual, dual[1:]:
            with raises("forward-mode gradient"), torch.no_grad():
                double(tensor)
        assert torch.equal(double(dual.detach()), 2 * x)


def test_an_operator_writes_nothing_that_needs_a_gradient(ops, x):
    add_to, tracked = kiln.custom_op(ops.add_to), x.clone().requires_grad_() * 1
    with raises("'total' needs a gradient"):
        add_to(tracked, x)
    with raises("'step' needs a gradient, but autograd cannot follow the write to 'total'"):
        add_to(x, tracked)
    with torch.no_grad():
        add_to(tracked, x)
    assert tracked.tolist() == [2, 4, 6, 8]


@pytest.mark.gpu
def test_scratch_takes_memory_from_the_cache_and_repeats_no_launch(ops):
    count = torch.zeros(1, dtype=torch.int32, device="cuda")
    ops.count_through_scratch(count, 1)
    size = torch.cuda.mem_get_info()[0] * 3 // 5
    torch.empty(size, dtype=torch.uint8, device="cuda")
    assert torch.cuda.mem_get_info()[0] < size
    ops.count_through_scratch(count, size)
    assert count.item() == 2
    # PyTorch can have the memory back.
    torch.cuda.synchronize()
    torch.empty(size, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
