"""A peer for the matmul: a persistent Triton kernel that moves its tiles by TMA."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BM, BN, BK = 128, 256, 64


@triton.jit
def kernel(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    rows: int,
    columns: int,
    steps: int,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    # Flattening lets a tile's first loads overlap the store of the tile before. The store counts
    # tiles for itself, since sharing the loads' counter would keep them from running ahead.
    finished = tl.program_id(0) - BLOCKS
    for tile in tl.range(tl.program_id(0), rows * columns, BLOCKS, flatten=True):
        row, column = place(tile, rows, columns)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(steps):
            acc = tl.dot(a.load([row * BM, step * BK]), b.load([column * BN, step * BK]).T, acc)

        finished += BLOCKS
        row, column = place(finished, rows, columns)
        # Storing by halves leaves shared memory for a fourth stage.
        left, right = acc.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        c.store([row * BM, column * BN], left.to(c.dtype))
        c.store([row * BM, column * BN + BN // 2], right.to(c.dtype))


@triton.jit
def place(tile: int, rows: int, columns: int) -> tuple[int, int]:
    """Walks bands of eight rows column by column, so that a wave's operands stay in L2."""
    top = tile // (8 * columns) * 8
    height = min(rows - top, 8)
    within = tile % (8 * columns)
    return top + within % height, within // height


def triton_matmul(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    """c[M, N] = a[M, K] @ b[N, K].T"""
    rows, columns = triton.cdiv(c.shape[0], BM), triton.cdiv(c.shape[1], BN)
    blocks = min(rows * columns, torch.cuda.get_device_properties(c.device).multi_processor_count)
    kernel[(blocks,)](
        TensorDescriptor.from_tensor(a, [BM, BK]),
        TensorDescriptor.from_tensor(b, [BN, BK]),
        TensorDescriptor.from_tensor(c, [BM, BN // 2]),
        rows,
        columns,
        triton.cdiv(a.shape[1], BK),
        BM,
        BN,
        BK,
        blocks,
        num_warps=8,
        num_stages=4,
    )
    return c
