"""Checks both ways of splitting K, and times them beside cuBLAS and the plain matmul."""

import sys
from pathlib import Path

import torch
from torch import float32

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common.products import SPLIT_TOLERANCE, case, cublas

ops = kiln.load(Path(__file__).with_name("splitk.tile"))
plain = kiln.load(Path(__file__).parents[1] / "gemm/matmul.tile")


def cases(m: int, n: int, k: int) -> list[bench.Case]:
    wide = {"cublas": lambda a, b, c: torch.mm(a, b.T, out_dtype=float32, out=c)}
    peers = {"cublas": cublas, "plain": plain.matmul}
    return [
        # The tensor cores truncate as they add, which f32 results show.
        case("atomic", ops.splitk_atomic, (m, n, k), result=float32, tolerance=1e-4, peers=wide),
        case("ordered", ops.splitk_ordered, (m, n, k), tolerance=SPLIT_TOLERANCE, peers=peers),
    ]


if __name__ == "__main__":
    bench.main("gemm_splitk", [*cases(72, 136, 200), *cases(128, 4096, 16384)])
