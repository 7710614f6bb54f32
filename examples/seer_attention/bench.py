"""Checks attention over the best blocks against float64, and times it beside FlexAttention."""

import sys
from functools import partial
from pathlib import Path

import torch
from torch import bfloat16

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import attention, sparse_attention

ops = kiln.load(Path(__file__).with_name("seer.tile"))
attend_densely = kiln.load(Path(__file__).parents[1] / "flash_attention/attention.tile").attention

D, BLOCK, THRESHOLD = 128, 128, 0.75


def case(form: str, h: int, queries: int, keys: int) -> bench.Case:
    """Either form keeps about a quarter of the causal blocks."""
    blocks = sparse_attention.Blocks(queries, keys, BLOCK)
    areas = blocks.areas()
    # Every set of inputs has these scores, and so the same work.
    scores = torch.rand(1, h, *areas.shape, generator=torch.Generator().manual_seed(0))
    if form == "top":
        top = -(-(2 * keys - queries) // (8 * BLOCK))
        kernel, mask = partial(ops.seer_top, top=top), blocks.best(scores, top)
    else:
        kernel, mask = partial(ops.seer_threshold, threshold=THRESHOLD), scores > THRESHOLD
    pairs = int((mask * areas).sum())
    return bench.Case(
        f"{form}-{h}x{queries}x{keys}",
        kernel,
        inputs=lambda: [
            *(torch.randn(1, h, length, D, dtype=bfloat16) for length in (queries, keys, keys)),
            scores.to(torch.get_default_device()),
        ],
        outputs=lambda: [torch.empty(1, h, queries, D, dtype=bfloat16)],
        reference=lambda q, k, v, _: blocks.formula(mask.to(q.device)).forward(q, k, v)[0],
        tolerance=attention.TOLERANCE,
        flops=4 * D * pairs,
        slow_peers={"flex": blocks.flex(mask)},
        yardsticks={"dense": sparse_attention.dense(attend_densely, pairs // h)}
        if queries == keys
        else {},
        small=keys < 1000,
    )


if __name__ == "__main__":
    shapes = [(2, 200, 700), (32, 16384, 16384)]
    cases = [case(form, *shape) for shape in shapes for form in ("top", "threshold")]
    bench.main("seer_attention", [*cases, case("top", 32, 4096, 16384)])
