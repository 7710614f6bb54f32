"""Sweeps of stencils."""

import torch
from torch import Tensor, float32

from kiln import bench

from .draft import case, load

ops = load("stencils")


def jacobi2d(small: bool) -> bench.Case:
    shape = (37, 131) if small else (8192, 8192)

    def formula(u: Tensor) -> Tensor:
        out = u.clone()
        out[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return out

    outputs = [(float32, *shape)]
    return case(
        "jacobi2d", small, ops.jacobi2d, formula, lambda: [torch.randn(shape)], outputs, 2e-7
    )


def heat3d(small: bool) -> bench.Case:
    shape = (7, 11, 67) if small else (384, 384, 384)

    def formula(u: Tensor) -> Tensor:
        i = slice(1, -1)
        around = (
            u[:-2, i, i] + u[2:, i, i] + u[i, :-2, i] + u[i, 2:, i] + u[i, i, :-2] + u[i, i, 2:]
        )
        out = u.clone()
        out[i, i, i].add_(around.sub_(u[i, i, i], alpha=6), alpha=0.1)
        return out

    outputs = [(float32, *shape)]
    return case("heat3d", small, ops.heat3d, formula, lambda: [torch.randn(shape)], outputs, 3e-7)


CASES = [jacobi2d, heat3d]
