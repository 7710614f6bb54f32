"""Checks vertical-slash attention against float64, and times it, the building of lists included."""

import sys
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, bfloat16

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import attention
from common.sparse_attention import VerticalSlash, dense

ops = kiln.load(Path(__file__).with_name("vertical_slash.tile"))
attend_densely = kiln.load(Path(__file__).parents[1] / "flash_attention/attention.tile").attention

D = 64


def case(h: int, s: int, columns: int, diagonals: int) -> bench.Case:
    # Every set of inputs has this pattern, and so the same work. It holds the main diagonal.
    draws = torch.rand(2, 1, h, s, generator=torch.Generator().manual_seed(0))
    draws[1, :, :, 0] = 1
    pattern = draws[0].topk(columns).indices.int(), draws[1].topk(diagonals).indices.int()
    pairs = VerticalSlash(*pattern, s).pairs()

    def reference(q: Tensor, k: Tensor, v: Tensor, columns: Tensor, diagonals: Tensor) -> Tensor:
        return attention.Formula(VerticalSlash(columns, diagonals, s).sees).forward(q, k, v)[0]

    return bench.Case(
        f"{h}x{s}-columns{columns}-diagonals{diagonals}",
        ops.vertical_slash,
        inputs=lambda: [
            *torch.randn(3, 1, h, s, D, dtype=bfloat16),
            *(x.to(torch.get_default_device()) for x in pattern),
        ],
        outputs=lambda: [torch.empty(1, h, s, D, dtype=bfloat16)],
        reference=reference,
        tolerance=attention.TOLERANCE,
        flops=4 * D * pairs,
        yardsticks={"dense": dense(partial(attend_densely, BM=192), pairs // h)},
        small=s < 1000,
    )


if __name__ == "__main__":
    bench.main(
        "minference", [case(2, 448, 100, 3), *(case(4, s, 1000, 200) for s in (16384, 65536))]
    )
