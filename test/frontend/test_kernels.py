"""Whole kernels: subscripts, loop-carried literals, host code, calls and imports."""

import re
from pathlib import Path

import pytest
import torch

import kiln


def test_the_first_example_of_the_reference(device):
    page = (Path(__file__).parents[2] / "docs/language.md").read_text()
    ops = device.compile(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    x = torch.randn(3, 100, device=device.torch) - 20
    torch.testing.assert_close(ops.softmax(x), x.softmax(1))


def test_subscripts(device):
    ops = device.compile("""
@kernel
def read(x: i64[R, 4], rows: i32[3], columns: i32[3], outer: Out[i64[3, 3]], paired: Out[i64[3]],
         window: Out[i64[2, 4]], diagonal: Out[i64[4]], filled: Out[i64[8]]):
    for _ in grid(1):
        r, c = rows[:], columns[:]
        outer[:, :] = x[r, c]
        paired[:] = x[zip(r, c)]
        first = r[1]
        window[...] = x[first : first + 2]
        n = span(0, 4, 3)
        diagonal[:] = x[zip(n, n)]
        filled[None, :] = load(x[None, span(1, 8) - 2, 1], fill=-9, mask=arange(8) != 2)
""")
    x = torch.arange(1, 21, device=device.torch).reshape(5, 4)
    rows, columns = torch.tensor([[4, 1, -1], [0, 3, 2]], dtype=torch.int32, device=device.torch)
    assert [result.tolist() for result in ops.read(x, rows, columns)] == [
        [[17, 20, 19], [5, 8, 7], [0, 0, 0]],
        [17, 8, 0],
        [[5, 6, 7, 8], [9, 10, 11, 12]],
        [1, 6, 11, 0],
        [-9, 2, -9, 10, 14, 18, -9, -9],
    ]


def test_a_shifted_span_keeps_its_stop(device):
    ops = device.compile("""
@kernel
def number(offsets: i32[B + 1], y: InOut[i64[N]]):
    for b in grid(B):
        for m in reversed(tiles(offsets[b + 1] - offsets[b], 4)):
            y[offsets[b] + m] += m + 100 * m.stop
""")
    y = torch.zeros(9, dtype=torch.int64, device=device.torch)
    ops.number(torch.tensor([0, 2, 2, 7], dtype=torch.int32, device=device.torch), y)
    assert y.tolist() == [200, 201, 400, 401, 402, 403, 504, 0, 0]


def test_a_carried_literal_takes_the_type_it_meets(device):
    ops = device.compile("""
@kernel
def fold(x: f64[N], bytes: u8[N], y: Out[f64[4]], doubled: const = False):
    for _ in grid(1):
        total, checksum, best, width = 0.1, 0, -1, 4
        for _ in range(2):
            for i in range(N):
                total += x[i]
                checksum = checksum * 3 + bytes[i]
                if x[i] > 1:
                    best = i32(i)
                if doubled:
                    width *= 2
        assert (total.dtype, checksum.dtype, best.dtype) == (f64, u8, i32)
        sign = 1 if total > 0 else 0 if total == 0 else -1
        y[0:width] = stack((total, checksum, best, x[0] if N > 5 else sign))
""")
    x = torch.tensor([0.5, 2.0, 1e-12], dtype=torch.float64, device=device.torch)
    data = torch.tensor([200, 100, 7], dtype=torch.uint8, device=device.torch)
    checksum = 0
    for byte in data.tolist() * 2:
        checksum = (checksum * 3 + byte) % 256
    assert ops.fold(x, data).tolist() == pytest.approx([5.1 + 2e-12, checksum, 1, 1], rel=1e-14)


def test_constants_and_optional_tensors(device):
    ops = device.compile('''
"""A docstring."""
from activations import gelu, relu as rectify
BLOCK = 2 * 4

@kernel
def layer(x: T[N], y: Out[T[N]], T: dtype, bias: T[N] = None, activation: const = "relu",
          scale: f32 = 1, BLOCK: const = BLOCK):
    """Another."""
    act = rectify if activation == "relu" else gelu
    for n in grid(tiles(N, BLOCK)):
        value = x[n] * scale
        if bias is not None:
            value += bias[n]
        y[n] = act(value)
''')
    x, bias = torch.randn(2, 19, device=device.torch)
    torch.testing.assert_close(ops.layer(x.half()), x.half().relu())
    torch.testing.assert_close(
        ops.layer(x, bias=bias, activation="gelu", scale=2), torch.nn.functional.gelu(2 * x + bias)
    )


CALLS = """
@kernel
def shift(x: T[N], y: Out[T[N]], T: dtype, by: i32 = 1, B: const = 4):
    for n in grid(tiles(N, B)):
        y[n] = x[n - by]

@kernel
def differences(x: f32[N + 1], y: Out[f32[N]]):
    for n in grid(tiles(N, 4)):
        y[n] = x[n + 1] - x[n]

@kernel
def repeat(x: f32[N], y: Out[f32[N]], times: i64):
    shift(x, y, by=0)
    if times < 0:
        return
    while times > 0:
        shift(y, y, B=2)
        times -= 1

@kernel
def chain(x: f32[N], y: Out[f32[M]]):
    shift(differences(x), y)
"""


@pytest.mark.parametrize("times", [-1, 0, 3])
def test_a_kernel_called_in_place_reads_a_copy(device, times):
    x = torch.arange(1.0, 10.0, device=device.torch)
    steps = max(times, 0)
    expected = [0] * steps + x.tolist()[: 9 - steps]
    assert device.compile(CALLS).repeat(x, times=times).tolist() == expected


def test_a_called_kernel_binds_allocates_and_checks(device):
    ops = device.compile(CALLS)
    x = torch.arange(6.0, device=device.torch) ** 2
    assert ops.chain(x, M=5).tolist() == [0, 1, 3, 5, 7]
    with pytest.raises(kiln.Error, match="axis 0 of 'y' does not have the extent that 'shift'"):
        ops.chain(x, M=4)
    with pytest.raises(kiln.Error, match="'N' of 'differences' would be negative"):
        ops.chain(x[:0], M=0)


def test_a_file_beside_comes_before_the_library(device, tmp_path):
    (tmp_path / "factor.tile").write_text("FACTOR = 3\n")
    (tmp_path / "activations.tile").write_text(
        "from factor import FACTOR\ndef relu(x): return x * FACTOR\n"
    )
    (tmp_path / "main.tile").write_text("""
from activations import relu
FACTOR = 100
@kernel
def run(y: Out[i64[4]]):
    for _ in grid(1):
        y[:] = relu(arange(4) - 1)
""")
    y = torch.zeros(4, dtype=torch.int64, device=device.torch)
    assert device.load(tmp_path / "main.tile").run(y).tolist() == [-3, 0, 3, 6]


CLEAN = """\
@kernel  # größer, 大きい
def run(y: Out[i64[N]],
        step: const = 0x_1_0):
    for i in grid(N):

  # A comment may stand anywhere.
        if i % 2: continue
        y[i] = i * \\
step; pass"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN + "\n\f\n   ",
        CLEAN.replace("    ", "\t"),
    ],
    ids=["crlf", "cr", "bom", "tabs"],
)
def test_files_as_people_save_them(device, tmp_path, text):
    (tmp_path / "saved.tile").write_bytes(text.encode())
    y = torch.ones(4, dtype=torch.int64, device=device.torch)
    assert device.load(tmp_path / "saved.tile").run(y).tolist() == [0, 1, 32, 1]


def test_print(device, capfd):
    ops = device.compile(r"""
@kernel
def show(x: u8[N], name: const = "x"):
    print("host", N, (1.0, True), x.dtype)
    for _ in grid(1):
        first = x[0]
        print(f"{name}[0] is {first}, {{{first + 1 = }}}" '\x21', r"\n")
""")
    ops.show(torch.tensor([200, 1], dtype=torch.uint8, device=device.torch))
    kiln.synchronize()
    assert capfd.readouterr().out == "host 2 (1.0, True) u8\nx[0] is 200, {first + 1 = 201}! \\n\n"
