"""A router, a low-rank adapter, and a batch of small products."""

import torch
from torch import Tensor, bfloat16, float32, int32

from kiln import bench

from .draft import case, half, load, wide

ops = load("adapters")


def moe_gate(small: bool) -> bench.Case:
    m, d, experts, k = (71, 131, 13, 3) if small else (32768, 2048, 128, 4)

    def inputs() -> list[Tensor]:
        """The products are exact in bf16 and the bias breaks their ties, so one choice is right."""
        x, w = (torch.randint(-1, 2, (rows, d)).bfloat16() for rows in (m, experts))
        return [x, w / 32, torch.randperm(experts) / 32768]

    def formula(x: Tensor, w: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        top, chosen = (wide(x @ w.T) + bias).topk(k)
        return top.softmax(1), chosen.int()

    outputs = [(float32, m, k), (int32, m, k)]
    return case("moe_gate", small, ops.moe_gate, formula, inputs, outputs, 5e-7)


def lora_linear(small: bool) -> bench.Case:
    m, n, k, r = (37, 75, 131, 5) if small else (4096, 4096, 4096, 16)

    def inputs() -> list[Tensor]:
        w, down = (half(rows, k, scale=k**-0.5) for rows in (n, r))
        return [half(m, k), w, down, half(n, r, scale=0.1)]

    def formula(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Tensor:
        return (x @ w.T).addmm_(x @ down.T, up.T, alpha=2)

    kernel, outputs, flops = ops.lora_linear, [(bfloat16, m, n)], 2 * m * (n * k + r * (k + n))
    return case("lora_linear", small, kernel, formula, inputs, outputs, 3e-3, flops=flops)


def small_bmm(small: bool) -> bench.Case:
    batch, m, n, k = (7, 9, 13, 11) if small else (32768, 32, 32, 32)

    def inputs() -> list[Tensor]:
        return [half(batch, m, k), half(batch, k, n)]

    outputs = [(bfloat16, batch, m, n)]
    return case("small_bmm", small, ops.small_bmm, torch.bmm, inputs, outputs, 2e-3)


CASES = [moe_gate, lora_linear, small_bmm]
