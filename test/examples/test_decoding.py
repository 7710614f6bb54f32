"""examples/flash_decoding and examples/deepseek_mla against float64, on every device."""

import pytest
import torch

import kiln
from common import attention
from common.attention import TOLERANCE


@pytest.fixture
def requests(normal, device):
    """Makes lengths, and caches of the given row shapes in which every unused slot is NaN."""

    def make(lengths, capacity, *rows, **options):
        lengths = torch.tensor(lengths, dtype=torch.int32, device=device.torch)
        caches = [normal(len(lengths), capacity, *row, **options) for row in rows]
        for cache in caches:
            cache[torch.arange(capacity, device=device.torch) >= lengths[:, None]] = torch.nan
        return *caches, lengths

    return make


def paged(page, lengths, *caches):
    """The caches as they are, or in pages with a table whose unused entries are -1."""
    if not page:
        return caches
    *pages, table = attention.paginate(page, *caches)
    table[torch.arange(table.shape[1], device=table.device) * page >= lengths[:, None]] = -1
    return *pages, table


@pytest.mark.parametrize("page", [0, 128, 16, 3])
def test_decode(example, requests, normal, assert_near, page):
    ops = example("flash_decoding/decode")
    q, (k, v, lengths) = normal(4, 6, 128), requests([384, 0, 1, 139], 384, (2, 128), (2, 128))
    kernel, caches = ops.decode_paged if page else ops.decode, paged(page, lengths, k, v)
    for splits in (0, 1, 2):
        o = kernel(q, *caches, lengths, splits=splits)
        assert_near(o, attention.decode(q, k, v, lengths), TOLERANCE)


def test_decode_with_many_heads_and_splits(example, requests, normal, assert_near):
    q = normal(1, 20, 64, dtype=torch.float16)
    k, v, lengths = requests([2500], 2600, (1, 64), (1, 64), dtype=torch.float16)
    o = example("flash_decoding/decode").decode(q, k, v, lengths, splits=35, BN=64)
    assert_near(o, attention.decode(q, k, v, lengths), TOLERANCE / 8)


@pytest.mark.parametrize("length", [-1, 385])
def test_decode_refuses_a_length_outside_the_cache(example, requests, normal, length):
    k, v, lengths = requests([5, length], 384, (2, 128), (2, 128))
    with pytest.raises(kiln.Error, match="a length is negative or exceeds the cache"):
        example("flash_decoding/decode").decode(normal(2, 6, 128), k, v, lengths)
        kiln.synchronize()


@pytest.mark.parametrize(("heads", "page"), [(70, 0), (16, 0), (70, 64), (5, 16)])
def test_mla(example, requests, normal, assert_near, heads, page):
    ops = example("deepseek_mla/mla")
    q, (kv, k_pe, lengths) = normal(3, heads, 576), requests([139, 0, 7], 192, (512,), (64,))
    exact = attention.decode(q, torch.cat([kv, k_pe], 2)[:, :, None], kv[:, :, None], lengths)
    kernel, caches = ops.mla_paged if page else ops.mla, paged(page, lengths, kv, k_pe)
    for splits in (1, 2):
        o = kernel(*q.split(512, 2), *caches, lengths, splits=splits)
        assert_near(o, exact, TOLERANCE)
