"""Checks block-sparse attention against float64, and times it beside FlexAttention and a copy."""

import sys
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, bfloat16, int32

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import attention, sparse_attention

ops, decoders = (kiln.load(Path(__file__).with_name(f"{x}.tile")) for x in ("prefill", "decode"))
attend_densely = kiln.load(Path(__file__).parents[1] / "flash_attention/attention.tile").attention

D, DECODE_BLOCK, PAGE = 128, 64, 256
FORMS = {
    "listed": decoders.decode_listed,
    "masked": decoders.decode_masked,
    "paged": decoders.decode_listed_paged,
}


def prefill(block: int, h: int, s: int) -> bench.Case:
    blocks = sparse_attention.Blocks(s, s, block)
    areas = blocks.areas()
    # Every set of inputs has this mask, and so the same work.
    mask = torch.rand(1, h, *areas.shape, generator=torch.Generator().manual_seed(0)) < 0.25
    pairs = int((mask * areas).sum())
    return bench.Case(
        f"prefill-block{block}-1x{h}x{s}",
        partial(ops.blocksparse_prefill, BLOCK=block),
        inputs=lambda: [
            *(torch.randn(1, h, s, D, dtype=bfloat16) for _ in "qkv"),
            mask.to(torch.get_default_device()),
        ],
        outputs=lambda: [torch.empty(1, h, s, D, dtype=bfloat16)],
        reference=lambda q, k, v, mask: blocks.formula(mask).forward(q, k, v)[0],
        tolerance=attention.TOLERANCE,
        flops=4 * D * pairs,
        slow_peers={"flex": blocks.flex(mask)},
        yardsticks={"dense": sparse_attention.dense(attend_densely, pairs // h)},
        small=s < 1000,
    )


def decode(form: str, b: int, h: int, g: int, s: int) -> bench.Case:
    """A fifth of the blocks are chosen, and their lists have room for a quarter."""
    count = s // DECODE_BLOCK
    chosen = round(count / 5)

    def inputs() -> list[Tensor]:
        caches = torch.randn(2, b, s, g, D, dtype=bfloat16)
        blocks = torch.rand(b, g, count).topk(count // 4).indices.int()
        blocks[:, :, chosen:] = -1
        return [
            torch.randn(b, h, D, dtype=bfloat16),
            *(attention.paginate(PAGE, *caches) if form == "paged" else caches),
            sparse_attention.as_mask(blocks, count).contiguous() if form == "masked" else blocks,
            torch.full([b], s, dtype=int32),
        ]

    def reference(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> Tensor:
        *table, blocks, lengths = rest
        if table:
            k, v = k[table[0]].flatten(1, 2), v[table[0]].flatten(1, 2)
        mask = blocks if form == "masked" else sparse_attention.as_mask(blocks, count)
        return sparse_attention.decode(q, k, v, mask, lengths, DECODE_BLOCK)

    return bench.Case(
        f"decode-{form}-{b}x{h}x{g}x{s}",
        FORMS[form],
        inputs=inputs,
        outputs=lambda: [torch.empty(b, h, D, dtype=bfloat16)],
        reference=reference,
        tolerance=attention.TOLERANCE,
        flops=4 * D * b * h * chosen * DECODE_BLOCK,
        bytes=4 * D * b * (h + g * chosen * DECODE_BLOCK),
        beside_copy=True,
        small=s < 1000,
    )


if __name__ == "__main__":
    cases = [prefill(block, *shape) for shape in [(2, 600), (32, 16384)] for block in (128, 64)]
    cases += [
        decode(form, *shape) for shape in [(2, 8, 2, 768), (64, 32, 8, 8192)] for form in FORMS
    ]
    bench.main("blocksparse_attention", cases)
