"""Optimiser steps. They work in place, and so do their formulas."""

import torch
from torch import Tensor, float32

from kiln import bench

from .draft import case, changing, load

ops = load("optimisers")

LR, EPS = 1e-2, 1e-8


def adamw(small: bool) -> bench.Case:
    n = 5003 if small else 1 << 25
    beta1, beta2, decay = 0.9, 0.95, 0.1

    def inputs() -> list[Tensor]:
        p, g, m = (0.02 * torch.randn(n) for _ in range(3))
        return [p, g, m, 4e-4 * torch.rand(n), torch.full((), 7.0)]

    def formula(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> list[Tensor]:
        m.lerp_(g, 1 - beta1)
        v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
        divisor = (v / (1 - beta2**step)).sqrt_().add_(EPS).mul_(1 - beta1**step)
        return [p.mul_(1 - LR * decay).addcdiv_(m, divisor, value=-LR), m, v]

    def fused(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> list[Tensor]:
        torch._fused_adamw_(
            [p], [g], [m], [v], [], [step], lr=LR, beta1=beta1, beta2=beta2,
            weight_decay=decay, eps=EPS, amsgrad=False, maximize=False,
        )  # fmt: skip
        return [p, m, v]

    kernel = changing(ops.adamw, 0, 2, 3)
    return case("adamw", small, kernel, formula, inputs, [], 5e-7, {"fused": fused}, bytes=28 * n)


def adafactor(small: bool) -> bench.Case:
    m, n = (71, 133) if small else (4096, 8192)

    def inputs() -> list[Tensor]:
        return [0.02 * torch.randn(m, n), torch.randn(m, n), torch.rand(m), torch.rand(n)]

    def formula(p: Tensor, g: Tensor, rows: Tensor, columns: Tensor) -> list[Tensor]:
        squares = g.square() + 1e-30
        rows.lerp_(squares.mean(1), 0.1)
        columns.lerp_(squares.mean(0), 0.1)
        update = g * (rows / rows.mean()).rsqrt()[:, None] * columns.rsqrt()
        rms = update.square().mean().sqrt()
        return [p.addcdiv_(update, rms.clamp(min=1), value=-LR), rows, columns]

    kernel = changing(ops.adafactor, 0, 2, 3)
    # The gradient is read three times, and the parameters are read and written.
    return case("adafactor", small, kernel, formula, inputs, [], 2e-6, bytes=20 * m * n)


def clip_grad_norm(small: bool) -> bench.Case:
    n = 20011 if small else 1 << 26

    def inputs() -> list[Tensor]:
        return [torch.randn(n)]

    def formula(g: Tensor) -> list[Tensor]:
        norm = torch.linalg.vector_norm(g)
        return [g.mul_((1 / (norm + 1e-6)).clamp(max=1)), norm]

    kernel = changing(ops.clip_grad_norm, 0, 1)
    return case("clip_grad_norm", small, kernel, formula, inputs, [(float32,)], 2e-6, bytes=12 * n)


CASES = [adamw, adafactor, clip_grad_norm]
