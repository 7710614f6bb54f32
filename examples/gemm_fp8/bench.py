"""Checks the fp8 products, and times them beside cuBLAS with the same accumulation."""

import sys
from pathlib import Path

import torch
from torch import Tensor, bfloat16

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import products

ops = kiln.load(Path(__file__).with_name("fp8.tile"))

TYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}

# The short accumulator drops bits at each step. One wrong tile in 8192 x 8192 costs 3e-2.
FAST_TOLERANCE = 2e-2


def case(left: str, fast: bool, m: int, n: int, k: int) -> bench.Case:
    """B is e4m3, since cuBLAS has no product of two e5m2 matrices."""
    kernel = ops.matmul_fp8_fast if fast else ops.matmul_fp8

    def inputs() -> list[Tensor]:
        a, b = products.normal(m, k, dtype=TYPES[left]), products.normal(n, k, dtype=TYPES["e4m3"])
        return [a, b, torch.tensor(0.3), torch.tensor(1.0)]

    def cublas(a: Tensor, b: Tensor, scale: Tensor, one: Tensor, c: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.T, scale, one, out_dtype=bfloat16, use_fast_accum=fast, out=c)

    return products.case(
        f"{left}-{'fast' if fast else 'promoted'}",
        lambda a, b, scale, one, c, **constants: kernel(a, b, scale, c, **constants),
        (m, n, k),
        inputs=inputs,
        reference=lambda a, b, scale, one: products.product(a, b) * scale,
        tolerance=FAST_TOLERANCE if fast else products.TOLERANCE,
        peers={"cublas": cublas},
    )


if __name__ == "__main__":
    shapes = [(136, 264, 272), (4096, 4096, 4096), (8192, 8192, 8192)]
    cases = [case("e4m3", fast, *shape) for fast in (False, True) for shape in shapes]
    bench.main("gemm_fp8", [*cases, *(case("e5m2", fast, *shapes[1]) for fast in (False, True))])
