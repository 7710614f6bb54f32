"""`unpack` and `sparse_dot` give what their formats say, for every code."""

import pytest
import torch

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
CODES = {
    "u4": list(range(16)),
    "i4": [*range(8), *range(-8, 0)],
    "e2m1": [*E2M1, *(-float(x) for x in E2M1)],
}

UNPACK = """
@kernel
def run(x: u8[M, N], y: Out[T[M, 2 * N]], T: dtype, format: const, BM: const, BN: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        y[m, span(2 * n.start, 2 * BN)] = unpack(x[m, n], format, T)
"""


def unpacked(x, format):
    codes = torch.stack([x % 16, x // 16], -1).flatten(-2)
    return torch.tensor(CODES[format], dtype=torch.float64)[codes.long()]


def check_unpack(device, x, format, dtype, tile):
    y = torch.empty(x.shape[0], 2 * x.shape[1], dtype=dtype, device=device.torch)
    device.compile(UNPACK).run(x.to(device.torch), y, format=format, BM=tile[0], BN=tile[1])
    expected = unpacked(x, format)
    assert torch.equal(y.cpu().double(), expected)
    assert torch.equal(y.cpu().double().signbit(), expected.signbit())


@pytest.mark.parametrize(
    ("format", "dtype"),
    [
        *((format, dtype) for format in CODES for dtype in (torch.float16, torch.bfloat16)),
        ("u4", torch.uint8),
        ("i4", torch.int8),
        ("i4", torch.int32),
        ("e2m1", torch.float8_e4m3fn),
    ],
    ids=str,
)
def test_unpack_decodes_every_byte(device, format, dtype):
    x = (torch.randperm(2048) % 256).to(torch.uint8).reshape(32, 64)
    check_unpack(device, x, format, dtype, (32, 64))


@pytest.mark.parametrize("tile", [(1, 1), (5, 3), (64, 14)], ids=str)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float32], ids=str)
def test_unpack_takes_any_shape(device, tile, dtype):
    check_unpack(device, torch.randint(256, (17, 7), dtype=torch.uint8).T, "i4", dtype, tile)


SPARSE = """
@kernel
def run(values: T[M, K // 2], metadata: u8[M, K // 8], b: T[K, N], c: Out[f64[M, N]], T: dtype,
        BM: const, BN: const, BK: const):
    for m, n in grid(tiles(M, BM), tiles(N, BN)):
        acc = zeros(f32 if T.kind == "f" else i32, BM, BN)
        for k in tiles(K, BK):
            kept, places = span(k.start // 2, BK // 2), span(k.start // 8, BK // 8)
            acc += sparse_dot(values[m, kept], metadata[m, places], b[k, n])
        c[m, n] = acc
"""


def dense(values, metadata):
    """Spells the format out, one group at a time."""
    a = torch.zeros(values.shape[0], 2 * values.shape[1], dtype=torch.float64)
    for row, nibbles in enumerate(unpacked(metadata, "u4").int().tolist()):
        for group, nibble in enumerate(nibbles):
            i1, i0 = divmod(nibble, 4)
            places = [4 * group + i0, 4 * group + (i0 ^ 1 if i1 == i0 else i1)]
            a[row, places] = values[row, 2 * group : 2 * group + 2].double()
    return a


@pytest.mark.parametrize(
    ("dtype", "tile"),
    [
        (torch.bfloat16, (64, 32, 64)),
        (torch.float16, (5, 3, 8)),
        (torch.float32, (16, 8, 24)),
        (torch.uint8, (64, 16, 64)),
        (torch.float8_e4m3fn, (64, 8, 64)),
    ],
    ids=str,
)
def test_sparse_dot_gives_all_metadata_a_meaning(device, dtype, tile):
    m, n, k = tile[0] + 3, tile[1] + 8, 2 * tile[2] + 16
    low, high = (100, 256) if dtype == torch.uint8 else (-8, 9)
    values = torch.randint(low, high, (m, k // 2)).to(dtype)
    b = torch.randint(low, high, (k, n)).to(dtype)
    metadata = torch.randint(256, (m, k // 8), dtype=torch.uint8)
    arguments = [x.to(device.torch) for x in (values, metadata, b)]
    c = device.compile(SPARSE).run(*arguments, BM=tile[0], BN=tile[1], BK=tile[2])
    assert torch.equal(c.cpu(), dense(values, metadata) @ b.double())


def test_sparse_dot_keeps_nan_to_its_row_and_column(device):
    values, b = torch.ones(16, 16, dtype=torch.float16), torch.ones(32, 8, dtype=torch.float16)
    values[3, 5] = b[1, 2] = torch.nan
    metadata = torch.full((16, 4), 0xD4, dtype=torch.uint8)
    arguments = [x.to(device.torch) for x in (values, metadata, b)]
    c = device.compile(SPARSE).run(*arguments, BM=16, BN=8, BK=32)
    expected = torch.full((16, 8), 16.0, dtype=torch.float64)
    expected[3, :] = expected[:, 2] = torch.nan
    torch.testing.assert_close(c.cpu(), expected, rtol=0, atol=0, equal_nan=True)
