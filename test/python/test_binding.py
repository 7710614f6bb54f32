"""How Python's values reach a kernel, and how its results and errors come back."""

import ctypes
import gc
import os
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kiln

SOURCE = """
@kernel
def copy(x: T[M, N], y: Out[T[M, N]], T: dtype):
    for m, n in grid(tiles(M, 8), tiles(N, 16)):
        y[m, n] = x[m, n]

@kernel
def scale(x: f32[N], y: Out[f32[N]], alpha: f32 = 2.0, SHIFT: const = 0, NEGATE: const = False):
    for n in grid(tiles(N, 32)):
        value = x[n] * alpha + SHIFT
        if NEGATE:
            value = -value
        y[n] = value

@kernel
def sum_and_difference(x: f32[N], y: f32[N], total: Out[f32[N]], difference: Out[f32[N]]):
    for n in grid(tiles(N, 32)):
        total[n] = x[n] + y[n]
        difference[n] = x[n] - y[n]

@kernel
def increment(x: InOut[f32[N]], step: f32[N] = None):
    for n in grid(tiles(N, 32)):
        if step is None:
            x[n] = x[n] + 1
        else:
            x[n] = x[n] + step[n]

@kernel
def count(y: Out[T[N]], T: dtype):
    for n in grid(tiles(N, 32)):
        y[n] = T(n)

@kernel
def fill(y: Out[u64[1]], value: u64):
    for i in grid(1):
        y[i] = value

@kernel
def check_positive(x: f32[N]):
    for i in grid(N):
        assert x[i] > 0, "not positive"
"""

DTYPES = [
    torch.bool,
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.float8_e4m3fn, torch.float8_e5m2),
]


@pytest.fixture
def ops():
    return kiln.compile(SOURCE, device="interp")


@pytest.fixture
def x():
    return torch.arange(5.0)


def raises(text):
    return pytest.raises(kiln.Error, match=re.escape(text))


class Producer:
    """An array that has nothing but the `__dlpack__` of before version 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_element_type(device, dtype):
    x = torch.randint(9, (9, 17)).to(dtype).to(device.torch)
    y = device.compile(SOURCE).copy(x)
    assert (y.dtype, y.device) == (dtype, x.device)
    assert torch.equal(y.view(torch.uint8), x.view(torch.uint8))


def test_cpu_tensors_need_no_device(x):
    assert torch.equal(kiln.compile(SOURCE).scale(x), 2 * x)


def test_supplied_output_is_returned(ops, x):
    y = torch.empty(5)
    assert ops.scale(x, y) is y
    assert ops.scale(y=y, x=x) is y
    assert torch.equal(y, 2 * x)


def test_allocated_output_is_an_ordinary_tensor(ops, x):
    assert ops.scale(x).resize_(100).shape == (100,)


def test_several_outputs_make_a_tuple(ops, x):
    supplied = torch.empty(5)
    total, difference = ops.sum_and_difference(x, 3 * x, difference=supplied)
    assert difference is supplied
    assert torch.equal(total, 4 * x)
    assert torch.equal(difference, -2 * x)


def test_no_output_and_optional_input(ops, x):
    assert ops.increment(x) is None
    ops.increment(x, None)
    ops.increment(x, torch.full([5], 10.0))
    assert x.tolist() == [12, 13, 14, 15, 16]


def test_scalars_and_constants(ops, x):
    assert torch.equal(ops.scale(x, None, 3, 1, True), -(3 * x + 1))
    assert torch.equal(ops.scale(x, SHIFT=0.5, alpha=0.25), x / 4 + 0.5)
    numpy_numbers = {"alpha": np.float32(3), "SHIFT": np.int16(1), "NEGATE": np.True_}
    assert torch.equal(ops.scale(x, **numpy_numbers), -(3 * x + 1))


def test_integers_of_64_bits(ops):
    assert ops.fill(value=2**64 - 1).item() == 2**64 - 1
    with raises("argument 'value': it does not fit in 64 bits"):
        ops.fill(value=2**64)


@pytest.mark.parametrize("element", ["i16", torch.int16, np.int16, np.dtype("int16")], ids=repr)
def test_element_type_and_size_by_keyword(ops, element):
    torch.testing.assert_close(ops.count(T=element, N=40), torch.arange(40, dtype=torch.int16))


def test_numpy_gives_numpy(ops):
    x = np.arange(60, dtype=np.int32).reshape(6, 10)[::-2, 1::3]
    y = ops.copy(x)
    assert isinstance(y, np.ndarray)
    np.testing.assert_array_equal(y, x, strict=True)


def test_read_only_array_is_read_but_not_written(ops):
    x = np.ones(5, np.float32)
    x.flags.writeable = False
    assert ops.scale(x).tolist() == [2] * 5
    with raises("argument 'y': the kernel writes it, but it is read-only"):
        ops.scale(np.ones(5, np.float32), x)
    with raises("argument 'x': the kernel writes it, but it is read-only"):
        ops.increment(x)


def test_any_producer(ops):
    x, y = np.ones(5, np.float32), np.zeros(5, np.float32)
    ops.scale(Producer(x), Producer(y))
    assert y.tolist() == [2] * 5
    with raises("argument 'y': Kiln cannot make a Producer"):
        ops.scale(Producer(x))


def test_byte_offset_is_honoured(ops):
    class Shifted(Producer):
        def __dlpack__(self, stream=None):
            capsule = self.array.__dlpack__()
            get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            # DLTensor ends with byte_offset, after five words.
            ctypes.c_uint64.from_address(tensor + 40).value = 8
            return capsule

    x = np.arange(5, dtype=np.float32)
    assert ops.scale(Shifted(x[:3]), torch.empty(3)).tolist() == [4, 6, 8]


def test_gradients_are_refused_only_while_they_are_recorded(ops, x):
    weight = torch.nn.Parameter(x)
    with raises("scale: argument 'x': it needs a gradient"):
        ops.scale(weight)
    with torch.no_grad():
        assert torch.equal(ops.scale(weight), 2 * x)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [1.0, 2.0], "but got a list"),
        (lambda: torch.zeros(5, dtype=torch.complex64), "no element type"),
        (lambda: torch.zeros(5, dtype=torch.complex64).conj().imag, "resolve_neg"),
        (lambda: torch.zeros([1] * 9), "it has 9 axes, and the most is 8"),
        (lambda: torch.zeros(5, device="meta"), "argument 'x'"),
        (lambda: torch.zeros(5).to_sparse(), "argument 'x'"),
        (lambda: np.zeros(5, ">f4"), "byte order"),
        (lambda: torch.zeros(5, dtype=torch.float16), "f16"),
        (lambda: 1.5, "'x'"),
    ],
)
def test_unusable_tensor(ops, make, message):
    with raises(message):
        ops.scale(make())


def test_wrong_arguments(ops, x):
    with raises("scale takes 5 arguments, but got 6"):
        ops.scale(x, x, 1, 1, 1, 1)
    with raises("scale has no parameter or size named 'beta'"):
        ops.scale(x, beta=1)
    with raises("scale got two values for 'x'"):
        ops.scale(x, x=x)
    with raises("'x'"):
        ops.scale()
    with pytest.raises(AttributeError, match=r"copy, scale.* has no kernel named 'scael'"):
        ops.scael(x)


def test_wrong_source(tmp_path):
    with raises("<source>:2:"):
        kiln.compile("@kernel\ndef broken(:\n")
    with raises("missing.tile"):
        kiln.load(tmp_path / "missing.tile")
    with raises("tpu"):
        kiln.compile(SOURCE, device="tpu")
    with raises("sm_10"):
        kiln.compile(SOURCE, target="sm_10")


def test_file_name_need_not_be_utf8(tmp_path, x):
    path = tmp_path / os.fsdecode(b"caf\xe9.tile")
    path.write_text(SOURCE)
    assert torch.equal(kiln.load(path, device="interp").scale(x), 2 * x)


def test_failed_assert_is_raised_by_synchronize_at_the_latest(device):
    with raises("not positive"):
        device.compile(SOURCE).check_positive(torch.zeros(3, device=device.torch))
        kiln.synchronize()
    kiln.synchronize()


def test_kernel_outlives_its_library(x):
    scale = kiln.compile(SOURCE, device="interp").scale
    gc.collect()
    assert scale.__name__ == "scale"
    assert torch.equal(scale(x), 2 * x)


@pytest.mark.parametrize("convert", [torch.clone, np.asarray], ids=["torch", "numpy"])
def test_calls_keep_no_reference(ops, x, convert):
    x = convert(x)
    before = sys.getrefcount(x)
    result = weakref.ref(ops.scale(x))
    with pytest.raises(kiln.Error):
        ops.scale(x, alpha=[])
    assert result() is None
    assert sys.getrefcount(x) == before


def test_threads_share_a_kernel(device):
    scale = device.compile(SOURCE).scale
    x = torch.arange(100.0, device=device.torch)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: scale(x, alpha=i, SHIFT=i % 2), range(16)))
    for i, y in enumerate(results):
        assert torch.equal(y, i * x + i % 2)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_gpu_is_refused_where_there_is_none():
    with pytest.raises(kiln.Error, match=r"driver|GPU"):
        kiln.compile(SOURCE, device="gpu")


@pytest.mark.gpu
def test_tensors_must_suit_the_device(ops, x):
    with raises("argument 'y': it is on cpu, but other tensors are on cuda:0"):
        kiln.compile(SOURCE).scale(x.cuda(), x)
    with raises("needs CPU tensors"):
        ops.scale(x.cuda())
    with raises("needs CUDA tensors"):
        kiln.compile(SOURCE, device="gpu").scale(x)


@pytest.mark.gpu
def test_runs_on_the_current_stream():
    scale = kiln.compile(SOURCE).scale
    x = torch.zeros(100, device="cuda")
    scale(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x += 1
        assert scale(x).tolist() == [2] * 100


@pytest.mark.gpu
def test_replays_in_a_cuda_graph():
    scale = kiln.compile(SOURCE).scale
    x = torch.zeros(100, device="cuda")
    scale(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = scale(scale(x))
    x += 1
    graph.replay()
    assert y.tolist() == [4] * 100
