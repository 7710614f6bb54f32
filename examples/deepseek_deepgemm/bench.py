"""Checks the block-scaled products, and times them beside cuBLAS with the same scaling."""

import sys
from pathlib import Path

import torch
from torch import Tensor, bfloat16, float8_e4m3fn

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import products

ops = kiln.load(Path(__file__).with_name("scaled.tile"))


def operands(m: int, n: int, k: int, *groups: int) -> list[Tensor]:
    """The scales of A are contiguous along M, as cuBLAS needs them."""
    a, b = (products.normal(*groups, rows, k, dtype=float8_e4m3fn) for rows in (m, n))
    sa, sb = (torch.rand(*groups, *s) + 0.5 for s in [(k // 128, m), (-(-n // 128), k // 128)])
    return [a, sa.mT, b, sb]


def reference(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor) -> Tensor:
    sb = sb.repeat_interleave(128, -2)[..., : b.shape[-2], :]
    a, b = (x.double() * s.repeat_interleave(128, -1) for x, s in [(a, sa), (b, sb)])
    return products.product(a, b)


def cublas(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, c: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.T, sa, sb.T, out_dtype=bfloat16, out=c)


def dense(m: int, n: int, k: int) -> bench.Case:
    return products.case(
        "dense",
        ops.scaled,
        (m, n, k),
        inputs=lambda: operands(m, n, k),
        reference=reference,
        peers={"cublas": cublas},
    )


def masked(g: int, rows: int, m: int, n: int, k: int) -> bench.Case:
    def inputs() -> list[Tensor]:
        a, sa, b, sb = operands(m, n, k, g)
        counts = torch.full([g], rows, dtype=torch.int32)
        return [a, sa, b, sb, counts, sa[:, :rows].mT.contiguous().mT]

    def each(a: Tensor, _: Tensor, b: Tensor, sb: Tensor, *rest: Tensor) -> Tensor:
        """One call a group, with the count known on the host and the scales cut to it."""
        _, sa, c = rest
        for i in range(g):
            cublas(a[i, :rows], sa[i], b[i], sb[i], c[i, :rows])
        return c

    return products.case(
        f"masked-{g}x{rows}-of",
        lambda *tensors, **constants: ops.scaled_masked(*tensors[:5], tensors[-1], **constants),
        (m, n, k),
        inputs=inputs,
        outputs=lambda: [torch.empty(g, m, n, dtype=bfloat16)],
        reference=lambda a, sa, b, sb, *_: reference(a[:, :rows], sa[:, :rows], b, sb),
        compared=lambda c, *_: c[:, :rows],
        flops=2 * g * rows * n * k,
        bytes=g * ((rows + n) * k + 2 * rows * n),
        peers={"cublas": each},
    )


if __name__ == "__main__":
    small = [dense(136, 264, 256), masked(2, 72, 136, 264, 256)]
    large = [dense(4096, 4096, 7168), masked(4, 256, 4096, 4096, 7168)]
    bench.main("deepseek_deepgemm", small + large)
