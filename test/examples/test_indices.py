"""examples/topk, repeat_arange and paged_kv against plain loops and sorts, on every device."""

import pytest
import torch

import kiln


@pytest.fixture
def integers(device):
    return lambda values, dtype=torch.int32: torch.tensor(values, dtype=dtype, device=device.torch)


@pytest.fixture
def hard_rows(normal):
    """Makes rows that are plain, full of ties, all equal, and mostly -inf, NaN or zeros."""

    def make(n, dtype):
        x = normal(6, n, dtype=dtype)
        x[1], x[2], x[3, 3:] = x[1].round(), -1, -torch.inf
        x[4, ::97], x[4, 1::97], x[4, 2] = torch.nan, -torch.nan, torch.inf
        x[5] *= 0
        return x

    return make


def assert_top(x, values, indices, ordered=True):
    """Ties go to the lowest index, and NaN ranks highest."""
    best = x.cpu().sort(descending=True, stable=True).indices[:, : indices.shape[1]]
    found = indices.cpu().long()
    assert torch.equal(*((best, found) if ordered else (best.sort()[0], found.sort()[0])))
    torch.testing.assert_close(values, x.gather(1, indices.long()), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("n", "k"), [(256, 8), (101, 5)])
def test_top_few(example, hard_rows, n, k):
    x = hard_rows(n, torch.float32)
    assert_top(x, *example("topk/few").top_few(x, K=k))


@pytest.mark.parametrize(
    ("n", "k", "dtype", "ordered"),
    [(2501, 300, torch.float32, False), (1200, 70, torch.bfloat16, True), (9, 9, torch.half, True)],
)
def test_top_many(example, hard_rows, n, k, dtype, ordered):
    x = hard_rows(n, dtype)
    results = example("topk/radix").top_many(x, K=k, sorted=ordered, BN=1024, BC=1024)
    assert_top(x, *results, ordered)


def test_route(example, normal, assert_near):
    logits, bias = normal(7, 256, dtype=torch.float32), normal(256, dtype=torch.float32) / 10
    weights, experts = example("topk/few").route(logits, bias, scale=2.5)
    for row, scores in enumerate(logits.double().sigmoid()):
        choice = (scores + bias).tolist()
        groups = sorted(range(8), key=lambda g: -sum(sorted(choice[32 * g : 32 * g + 32])[-2:]))
        best = sorted((e for e in range(256) if e // 32 in groups[:4]), key=lambda e: -choice[e])
        assert experts[row].tolist() == best[:8]
        assert_near(weights[row], 2.5 * scores[best[:8]] / scores[best[:8]].sum(), 1e-6)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(
    "lengths",
    [[2, 0, 3], [], [0, 0], [9000], [0] * 300 + [4096, 0, 0, 1], [3, 0, 1, 2] * 1100 + [0] * 200],
    ids=len,
)
def test_repeat_arange(example, integers, lengths, dtype):
    ops = example("repeat_arange/repeat_arange")
    y = ops.repeat_arange(integers(lengths, dtype), TOTAL=sum(lengths))
    assert y.tolist() == [i for length in lengths for i in range(length)]


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([4, -1, 2], "a length is negative"),
        ([2, 2], "do not add up"),
        ([3, 3], "do not add up"),
        ([], "do not add up"),
        ([2**62] * 4 + [5], "a length exceeds the total"),
    ],
)
def test_repeat_arange_refuses_bad_lengths(example, integers, lengths, message):
    ops = example("repeat_arange/repeat_arange")
    with pytest.raises(kiln.Error, match=message):
        ops.repeat_arange(integers(lengths, torch.int64), TOTAL=5)
        kiln.synchronize()


@pytest.mark.gpu
def test_repeat_arange_past_32_bits(example, integers, device):
    if device.name != "gpu":
        pytest.skip("too large to simulate")
    lengths = [2**31 - 1, 0, 77, 2**30, 5]
    y = example("repeat_arange/repeat_arange").repeat_arange(integers(lengths), TOTAL=sum(lengths))
    for run in y.split(lengths):
        assert torch.equal(run, torch.arange(len(run), dtype=y.dtype, device=y.device))


@pytest.fixture
def append(example, normal, integers):
    """Appends to three requests with pages of 3. Gives the new tokens, and caches old and new."""

    def run(requests, positions):
        tokens, before = normal(2, len(requests), 3, 40), normal(2, 6, 3, 3, 40)
        after, table = before.clone(), [integers([4, 0, 5, 2, 6]), integers([0, 2, 2, 5])]
        places = integers(requests), integers(positions)
        example("paged_kv/append").append(*tokens, *places, *table, *after)
        kiln.synchronize()
        return tokens, before, after

    return run


def test_append_changes_only_its_slots(append):
    tokens, expected, caches = append([0, 0, 2, 2], [2, 3, 0, 5])
    expected[:, [4, 0, 5, 2], [2, 0, 0, 2]] = tokens
    assert torch.equal(caches, expected)


@pytest.mark.parametrize(("b", "position"), [(0, 6), (1, 0), (2, -1), (2, 6), (3, 0), (-1, 0)])
def test_append_refuses_a_position_with_no_page(append, b, position):
    with pytest.raises(kiln.Error, match="in no page of its request"):
        append([b], [position])
