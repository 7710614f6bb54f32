"""Checks the product with half of its blocks left out, and times it beside dense cuBLAS."""

import sys
from pathlib import Path

import torch
from torch import Tensor

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import products

ops = kiln.load(Path(__file__).with_name("blocksparse.tile"))

BM, BN, BK = 128, 256, 64


def reference(a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    """Each block of columns is a dense product, with its own blocks of A set to zero."""
    columns = []
    for blocks, rows in zip(mask.unbind(1), b.split(BN), strict=True):
        kept = blocks.repeat_interleave(BM, 0).repeat_interleave(BK, 1)[: len(a), : a.shape[1]]
        columns.append(products.product(a * kept, rows))
    return torch.cat(columns, 1)


def case(m: int, n: int, k: int) -> bench.Case:
    def inputs() -> list[Tensor]:
        blocks = torch.Size([-(-m // BM), -(-n // BN), -(-k // BK)])
        mask = torch.randperm(blocks.numel()).view(blocks) % 2 == 0
        return [products.normal(m, k), products.normal(n, k), mask]

    return products.case(
        "half",
        ops.blocksparse,
        (m, n, k),
        inputs=inputs,
        reference=reference,
        flops=m * n * k,
        peers={},
        yardsticks={"dense-cublas": lambda a, b, mask, c: products.cublas(a, b, c)},
    )


if __name__ == "__main__":
    bench.main("blocksparse_gemm", [case(136, 264, 200), case(8192, 8192, 8192)])
