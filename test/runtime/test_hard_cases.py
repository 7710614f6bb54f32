"""Arguments that tile compilers get wrong: huge offsets, odd layouts, odd grids and overlap."""

import mmap
from pathlib import Path

import pytest
import torch

import kiln

MATMUL = Path(__file__).parents[2] / "examples/gemm/matmul.tile"

SOURCE = """
@kernel
def add(x: T[M, N], y: T[M, N], z: Out[T[M, N]], T: dtype):
    for m, n in grid(tiles(M, 8), tiles(N, 128)):
        z[m, n] = x[m, n] + y[m, n]

@kernel
def split(x: f32[M, N], low: Out[f32[M, N]], high: Out[f32[M, N]]):
    for m, n in grid(tiles(M, 8), tiles(N, 32)):
        low[m, n] = x[m, n] - 1
        high[m, n] = x[m, n] + 1

@kernel
def number(y: Out[i32[M, N]]):
    for m, n in grid(M, N):
        y[m, n] = m * N + n

@kernel
def residues(y: Out[u8[N]]):
    for n in grid(tiles(N, 4096)):
        y[n] = u8(n % 251)

@kernel
def reverse(x: f32[N], y: Out[f32[N]]):
    staged = scratch(f32, N, zeroed=True)
    for n in grid(tiles(N, 128)):
        staged[n] = staged[n] + x[n]
    for n in grid(tiles(N, 128)):
        y[n] = staged[N - 1 - n]

@kernel
def positive(x: f32[N]):
    for i in grid(N):
        print("saw", x[i])
        assert x[i] > 0, "not positive"
"""


@pytest.fixture
def ops(device):
    return device.compile(SOURCE)


def whole_numbers(device, *shape, dtype=torch.bfloat16):
    """Small enough that sums of products are exact in f32."""
    return torch.randint(-2, 3, shape, device=device.torch).to(dtype)


def product(a, b):
    return (a.double() @ b.double().T).to(a.dtype)


def untouched_bytes(device, count):
    if device.name == "gpu":
        return torch.empty(count, dtype=torch.uint8, device="cuda")
    return torch.frombuffer(mmap.mmap(-1, count, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)


@pytest.mark.parametrize("shift", [0, 8])
def test_a_row_stride_past_32_bits(device, ops, shift):
    stride = 2**31 + 16
    memory = untouched_bytes(device, 2 * stride + 256)
    x, z = (memory.as_strided((3, 200), (stride, 1), offset) for offset in (0, shift))
    values = torch.randint(0, 100, (3, 200), dtype=torch.uint8, device=device.torch)
    x.copy_(values)
    ops.add(x, values, z)
    assert torch.equal(z, 2 * values)


@pytest.mark.gpu
def test_every_one_of_billions_of_elements_is_reached():
    y = torch.full((3_300_000_000,), 255, dtype=torch.uint8, device="cuda")
    kiln.compile(SOURCE).residues(y)
    period = torch.arange(251, dtype=torch.uint8, device="cuda").repeat(2**20)
    for part in y.split(len(period)):
        assert torch.equal(part, period[: len(part)])


LAYOUTS = {
    "rows of 511": lambda make: make(24, 511),
    "off by one": lambda make: make(24 * 72 + 1)[1:].view(24, 72),
    "transposed": lambda make: make(72, 24).T,
    "sliced": lambda make: make(48, 80)[::2, 3:75],
    "every other column": lambda make: make(24, 144)[:, ::2],
    "repeated row": lambda make: make(1, 72).expand(24, 72),
    "repeated column": lambda make: make(24, 1).expand(24, 72),
    "one row": lambda make: make(1, 72),
    "one column": lambda make: make(24, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_right_answer(device, ops, layout):
    x = LAYOUTS[layout](lambda *shape: whole_numbers(device, *shape))
    y = whole_numbers(device, *x.shape)
    assert torch.equal(ops.add(x, y), x + y)
    assert torch.equal(device.load(MATMUL).matmul(x, y, BM=64, BN=32), product(x, y))


def test_many_programs_on_the_second_axis(device, ops):
    y = torch.full((1, 70000), -1, dtype=torch.int32, device=device.torch)
    ops.number(y)
    assert y.flatten().tolist() == list(range(70000))


def test_no_rows_writes_nothing(device, ops):
    memory = torch.ones(4, 8, device=device.torch)
    ops.add(memory[:0], memory[:0], memory[:0])
    assert memory.eq(1).all()


@pytest.mark.gpu
def test_work_joins_the_current_stream():
    reverse = kiln.compile(SOURCE).reverse
    x = torch.zeros(1000, device="cuda")
    reverse(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(3)
        assert reverse(x).eq(3).all()


@pytest.mark.gpu
def test_a_graph_replays_a_first_call_with_scratch_and_a_copied_input():
    memory, graph = torch.zeros(4000, device="cuda"), torch.cuda.CUDAGraph()
    x, y = memory[::4], memory[:1000]
    with torch.cuda.graph(graph):
        kiln.compile(SOURCE).reverse(x, y)
    for _ in range(3):
        memory.normal_()
        expected = x.flip(0)
        graph.replay()
        assert torch.equal(y, expected)


@pytest.mark.parametrize(
    ("read", "written"),
    [
        pytest.param(lambda t: t, lambda t: t, id="same view"),
        pytest.param(lambda t: t[:-1], lambda t: t[1:], id="shifted"),
        pytest.param(lambda t: t.T, lambda t: t, id="transposed"),
        pytest.param(lambda t: t[:1].expand(40, 40), lambda t: t, id="broadcast"),
        pytest.param(lambda t: t[::4, ::4], lambda t: t[:10, :10], id="sparse"),
    ],
)
def test_an_overlapping_input_is_read_as_it_was(device, ops, read, written):
    memory = torch.randn(40, 40, device=device.torch)
    x, y = read(memory), torch.randn_like(written(memory))
    expected = memory.clone()
    written(expected).copy_(x + y)
    ops.add(x, y, written(memory))
    assert torch.equal(memory, expected)


def test_a_product_may_replace_its_operand(device):
    a, b = whole_numbers(device, 96, 96), whole_numbers(device, 96, 96)
    expected = product(a, b)
    device.load(MATMUL).matmul(a, b, a, BM=64, BN=32)
    assert torch.equal(a, expected)


def test_outputs_may_interleave_but_not_overlap(device, ops):
    x, both = torch.randn(9, 20, device=device.torch), torch.zeros(9, 40, device=device.torch)
    with pytest.raises(kiln.Error, match="'low' and 'high' are both written"):
        ops.split(x, both[:, :20], both[:, 19:39])
    assert not both.any()
    for low, high in (both[:, :20], both[:, 20:]), (both[:, ::2], both[:, 1::2]):
        ops.split(x, low, high)
        assert torch.equal(low, x - 1)
        assert torch.equal(high, x + 1)


def test_a_failed_assert_is_raised_once_and_spares_the_device(device, ops, capfd):
    good = torch.tensor([1.5], device=device.torch)
    with pytest.raises(kiln.Error, match="assertion failed: not positive"):
        ops.positive(-good)
        ops.positive(good)
    ops.positive(good)
    kiln.synchronize()
    assert capfd.readouterr().out == "saw -1.5\nsaw 1.5\n"
