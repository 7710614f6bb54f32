"""Layers of diffusion and vision models."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from kiln import bench

from .draft import case, half, load

ops = load("vision")


def group_norm_silu(small: bool) -> bench.Case:
    batch, channels, pixels, groups = (2, 9, 531, 3) if small else (32, 320, 4096, 32)

    def inputs() -> list[Tensor]:
        return [half(batch, channels, pixels) + 1, half(channels), half(channels)]

    def formula(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.silu(F.group_norm(x, groups, weight, bias))

    # The tolerance is for the eager peer, which rounds to bf16 at several steps.
    kernel, outputs = partial(ops.group_norm_silu, G=groups), [(bfloat16, batch, channels, pixels)]
    return case("group_norm_silu", small, kernel, formula, inputs, outputs, 5e-3)


def adaln_modulate(small: bool) -> bench.Case:
    batch, tokens, d = (2, 3, 333) if small else (4, 4096, 3072)

    def inputs() -> list[Tensor]:
        return [half(batch, tokens, d) + 1, half(batch, d), half(batch, d)]

    def formula(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return torch.addcmul(shift[:, None], F.layer_norm(x, (d,), eps=1e-6), 1 + scale[:, None])

    outputs = [(bfloat16, batch, tokens, d)]
    return case("adaln_modulate", small, ops.adaln_modulate, formula, inputs, outputs, 4e-3)


def upsample_bilinear(small: bool) -> bench.Case:
    shape, size = ((1, 3, 13, 29), (35, 67)) if small else ((8, 256, 64, 64), (128, 128))

    def formula(x: Tensor) -> Tensor:
        y: Tensor = F.interpolate(x, size, mode="bilinear")
        return y

    kernel, outputs = ops.upsample_bilinear, [(bfloat16, *shape[:2], *size)]
    return case("upsample_bilinear", small, kernel, formula, lambda: [half(*shape)], outputs, 3e-3)


def depthwise_conv(small: bool) -> bench.Case:
    batch, h, w, channels, k = (1, 9, 11, 21, 3) if small else (64, 56, 56, 128, 7)

    def inputs() -> list[Tensor]:
        return [half(batch, h, w, channels), half(k, k, channels, scale=1 / k), half(channels)]

    def formula(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
        filters = taps.permute(2, 0, 1)[:, None]
        y = F.conv2d(x.permute(0, 3, 1, 2), filters, bias, padding=k // 2, groups=channels)
        return y.permute(0, 2, 3, 1)

    outputs = [(bfloat16, batch, h, w, channels)]
    flops = 2 * batch * h * w * channels * k * k
    return case(
        "depthwise_conv",
        small,
        ops.depthwise_conv,
        formula,
        inputs,
        outputs,
        3e-3,
        flops=flops,
        arithmetic="f32",
    )


def max_pool(small: bool) -> bench.Case:
    batch, h, w, channels = (2, 7, 69, 21) if small else (128, 112, 112, 64)

    def inputs() -> list[Tensor]:
        return [half(batch, h, w, channels)]

    def formula(x: Tensor) -> Tensor:
        return F.max_pool2d(x.permute(0, 3, 1, 2), 3, stride=2, padding=1).permute(0, 2, 3, 1)

    outputs = [(bfloat16, batch, (h + 1) // 2, (w + 1) // 2, channels)]
    return case("max_pool", small, ops.max_pool, formula, inputs, outputs, 0)


CASES = [group_norm_silu, adaln_modulate, upsample_bilinear, depthwise_conv, max_pool]
