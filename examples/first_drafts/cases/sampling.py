"""Steps of sampling."""

import torch
from torch import Tensor, float32, int64

from kiln import bench

from .draft import case, changing, load

ops = load("sampling")


def gumbel_max(small: bool) -> bench.Case:
    m, v = (3, 9001) if small else (256, 128256)

    def inputs() -> list[Tensor]:
        return [torch.randn(m, v), torch.rand(m, v), 0.5 + torch.rand(m)]

    def formula(logits: Tensor, noise: Tensor, temperatures: Tensor) -> Tensor:
        return (logits / temperatures[:, None] - (-noise.log()).log()).argmax(1)

    return case("gumbel_max", small, ops.gumbel_max, formula, inputs, [(int64, m)], 0)


def topk_mask(small: bool) -> bench.Case:
    m, v = (2, 2501) if small else (128, 128256)

    def inputs() -> list[Tensor]:
        return [torch.randn(m, v)]

    def formula(logits: Tensor) -> Tensor:
        least = logits.topk(50, sorted=False).values.amin(1, keepdim=True)
        return logits.masked_fill(logits < least, -torch.inf)

    return case("topk_mask", small, ops.topk_mask, formula, inputs, [(float32, m, v)], 0)


def repetition_penalty(small: bool) -> bench.Case:
    m, v, length = (3, 301, 77) if small else (512, 128256, 2048)

    def inputs() -> list[Tensor]:
        return [torch.randn(m, v), torch.randint(v, (m, length))]

    def formula(logits: Tensor, history: Tensor) -> list[Tensor]:
        x = logits.gather(1, history)
        return [logits.scatter_(1, history, torch.where(x > 0, x / 1.2, x * 1.2))]

    # For each token, its index, and a sector of 32 bytes that is read and written.
    kernel, moved = changing(ops.repetition_penalty, 0), 72 * m * length
    return case("repetition_penalty", small, kernel, formula, inputs, [], 1e-7, bytes=moved)


CASES = [gumbel_max, topk_mask, repetition_penalty]
