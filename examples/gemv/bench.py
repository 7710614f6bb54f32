"""Checks the matrix-vector product, and times it beside PyTorch and a copy."""

from pathlib import Path

import torch
from torch import bfloat16

import kiln
from kiln import bench

ops = kiln.load(Path(__file__).with_name("gemv.tile"))


def case(m: int, k: int, small: bool = False) -> bench.Case:
    return bench.Case(
        f"{m}x{k}",
        ops.gemv,
        inputs=lambda: [torch.randn(m, k, dtype=bfloat16), torch.randn(k, dtype=bfloat16)],
        outputs=lambda: [torch.empty(m, dtype=bfloat16)],
        reference=lambda w, x: w.double() @ x.double(),
        tolerance=3e-3,
        peers={"eager": lambda w, x, y: torch.mv(w, x, out=y)},
        slow_peers={"compiled": bench.compiled(lambda w, x, y: torch.mv(w, x))},
        beside_copy=True,
        small=small,
    )


if __name__ == "__main__":
    bench.main("gemv", [case(37, 2501, small=True), case(16384, 16384)])
