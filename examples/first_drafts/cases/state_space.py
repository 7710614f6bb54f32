"""Two parts of a Mamba-2 layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from kiln import bench

from .draft import case, changing, half, load, wide

ops = load("state_space")


def selective_state_update(small: bool) -> bench.Case:
    batch, heads, p, n = (2, 3, 11, 19) if small else (64, 80, 64, 128)

    def inputs() -> list[Tensor]:
        x, z = half(batch, heads, p), half(batch, heads, p)
        dt, a, d = torch.randn(batch, heads), -torch.rand(heads), torch.randn(heads)
        return [torch.randn(batch, heads, p, n), x, dt, a, half(batch, n), half(batch, n), d, z]

    def formula(
        state: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, z: Tensor
    ) -> list[Tensor]:
        step = F.softplus(dt)
        state.mul_((step * a).exp()[..., None, None])
        state.addcmul_((step[..., None] * x)[..., None], wide(b)[:, None, None])
        y = (state.flatten(1, 2) @ wide(c)[..., None]).view_as(x) + d[:, None] * x
        return [state, (y * F.silu(wide(z))).to(x.dtype)]

    name, kernel = "selective_state_update", changing(ops.selective_state_update, 0, 8)
    outputs, moved = [(bfloat16, batch, heads, p)], batch * heads * p * (8 * n + 6)
    return case(name, small, kernel, formula, inputs, outputs, 4e-3, bytes=moved)


def causal_conv1d(small: bool) -> bench.Case:
    batch, d, length, taps = (2, 11, 531, 4) if small else (4, 4096, 4096, 4)

    def inputs() -> list[Tensor]:
        return [half(batch, d, length), half(d, taps), half(d)]

    def formula(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.silu(F.conv1d(x, w[:, None], bias, padding=taps - 1, groups=d)[..., :length])

    outputs = [(bfloat16, batch, d, length)]
    return case("causal_conv1d", small, ops.causal_conv1d, formula, inputs, outputs, 4e-3)


CASES = [selective_state_update, causal_conv1d]
