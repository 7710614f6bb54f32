"""Checks MLA decoding against float64, and times it beside PyTorch's matmuls and a device copy."""

import sys
from pathlib import Path

import torch
from torch import Tensor, bfloat16

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import attention

ops = kiln.load(Path(__file__).with_name("mla.tile"))

D, R = 512, 64


def reference(q: Tensor, q_pe: Tensor, kv: Tensor, k_pe: Tensor, *rest: Tensor) -> Tensor:
    *table, lengths = rest
    if table:
        kv, k_pe = kv[table[0]].flatten(1, 2), k_pe[table[0]].flatten(1, 2)
    keys = torch.cat([kv, k_pe], 2)
    return attention.decode(torch.cat([q, q_pe], 2), keys[:, :, None], kv[:, :, None], lengths)


def unfused(q: Tensor, q_pe: Tensor, kv: Tensor, k_pe: Tensor, *_: Tensor) -> Tensor:
    """For a contiguous cache that every request fills. SDPA's fast kernels take no such widths."""
    s = torch.bmm(q, kv.mT, torch.float32) + torch.bmm(q_pe, k_pe.mT, torch.float32)
    return torch.softmax(s / (D + R) ** 0.5, 2).to(kv.dtype) @ kv


def case(page: int, b: int, h: int, s: int) -> bench.Case:
    def inputs() -> list[Tensor]:
        caches = [torch.randn(b, s, width, dtype=bfloat16) for width in (D, R)]
        return [
            *(torch.randn(b, h, width, dtype=bfloat16) for width in (D, R)),
            *(attention.paginate(page, *caches) if page else caches),
            torch.full([b], s, dtype=torch.int32),
        ]

    return bench.Case(
        f"{f'page{page}' if page else 'contiguous'}-{b}x{h}x{s}",
        ops.mla_paged if page else ops.mla,
        inputs=inputs,
        outputs=lambda: [torch.empty(b, h, D, dtype=bfloat16)],
        reference=reference,
        tolerance=attention.TOLERANCE,
        flops=2 * b * h * s * (2 * D + R),
        peers={} if page else {"torch": unfused},
        beside_copy=True,
        small=s < 1000,
    )


if __name__ == "__main__":
    shapes = [(1, 16, 128), (128, 128, 8192), (128, 16, 8192)]
    bench.main("deepseek_mla", [case(page, *shape) for page in (0, 64) for shape in shapes])
