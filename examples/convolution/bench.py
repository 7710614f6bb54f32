"""Checks the convolution, and times it beside the fastest of cuDNN's algorithms."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, bfloat16
from torch.nn.functional import conv2d

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common.products import TOLERANCE, normal

ops = kiln.load(Path(__file__).with_name("convolution.tile"))


def case(n: int, size: int, c: int, f: int, taps: int, stride: int = 1) -> bench.Case:
    padding = taps // 2
    side = (size + 2 * padding - taps) // stride + 1

    def inputs() -> list[Tensor]:
        """The weights come twice, the second time in the order that cuDNN reads."""
        w = normal(taps, taps, c, f)
        return [normal(n, size, size, c), w, w.permute(3, 0, 1, 2).contiguous()]

    def kernel(x: Tensor, w: Tensor, _: Tensor, y: Tensor, **constants: Any) -> Any:
        return ops.convolution(x, w, y, stride=stride, padding=padding, **constants)

    def convolve(x: Tensor, filters: Tensor) -> Tensor:
        x, filters = x.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
        return conv2d(x, filters, stride=stride, padding=padding).permute(0, 2, 3, 1)

    def cudnn(x: Tensor, _: Tensor, filters: Tensor, y: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return convolve(x, filters)

    return bench.Case(
        f"{n}x{size}x{size}x{c}-{taps}x{taps}x{f}-stride{stride}",
        kernel,
        inputs=inputs,
        outputs=lambda: [torch.empty(n, side, side, f, dtype=bfloat16)],
        reference=lambda x, _, filters: convolve(x.double(), filters.double()),
        tolerance=TOLERANCE,
        flops=2 * n * side**2 * f * taps**2 * c,
        peers={"cudnn": cudnn},
        small=n < 8,
    )


if __name__ == "__main__":
    large = [case(128, 64, 128, 128, 3, stride) for stride in (1, 2)]
    bench.main("convolution", [case(2, 9, 24, 40, 3), *large])
