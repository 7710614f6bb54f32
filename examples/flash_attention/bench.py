"""Checks attention against float64, and times it beside PyTorch's SDPA on cuDNN and on flash."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, bfloat16
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kiln
from kiln import bench

attention = kiln.load(Path(__file__).with_name("attention.tile")).attention

HEADLINE = [(16, 16, 1024), (4, 16, 4096), (1, 16, 16384)]
SMALL = (1, 2, 200)


def reference(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    k, v, index = k.double(), v.double(), torch.arange(q.shape[2], device=q.device)
    chunks = []
    for rows in index.split(512):
        s = q[:, :, rows].double() @ k.mT / q.shape[3] ** 0.5
        if causal:
            s.masked_fill_(index > rows[:, None], -torch.inf)
        chunks.append(s.softmax(3) @ v)
    return torch.cat(chunks, 2)


def sdpa(backend: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor, o: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(q, k, v, is_causal=causal)


def case(causal: bool, d: int, b: int, h: int, s: int) -> bench.Case:
    return bench.Case(
        f"{'causal' if causal else 'plain'}-d{d}-{b}x{h}x{s}",
        partial(attention, causal=causal, BN=80 if d == 256 else 128),
        inputs=lambda: [torch.randn(b, h, s, d, dtype=bfloat16) for _ in "qkv"],
        outputs=lambda: [torch.empty(b, h, s, d, dtype=bfloat16)],
        reference=partial(reference, causal=causal),
        tolerance=4e-3,
        flops=4 * d * b * h * (s * (s + 1) // 2 if causal else s * s),
        peers={"cudnn": partial(sdpa, SDPBackend.CUDNN_ATTENTION, causal)},
        slow_peers={"flash": partial(sdpa, SDPBackend.FLASH_ATTENTION, causal)},
        small=(b, h, s) == SMALL,
    )


if __name__ == "__main__":
    shapes = {128: [SMALL, *HEADLINE], 64: [SMALL, HEADLINE[1]], 256: [SMALL, HEADLINE[1]]}
    cases = [case(c, d, *shape) for d in shapes for c in (False, True) for shape in shapes[d]]
    bench.main("flash_attention", cases)
