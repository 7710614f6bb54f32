"""Checks the stream-K product, and times it beside cuBLAS and the plain matmul."""

import sys
from pathlib import Path

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common.products import case, cublas

ops = kiln.load(Path(__file__).with_name("streamk.tile"))
plain = kiln.load(Path(__file__).parents[1] / "gemm/matmul.tile")

if __name__ == "__main__":
    peers = {"cublas": cublas, "plain": plain.matmul}
    shapes = [(72, 264, 136), (1280, 3584, 8192)]
    bench.main("gemm_streamk", [case("bf16", ops.streamk, shape, peers=peers) for shape in shapes])
