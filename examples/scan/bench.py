"""Checks the two recurrences, and times them beside a copy."""

from pathlib import Path

import torch
from torch import Tensor, bfloat16

import kiln
from kiln import bench

rows = kiln.load(Path(__file__).with_name("recurrence.tile"))
mamba = kiln.load(Path(__file__).with_name("mamba.tile"))


def recurrence(a: Tensor, x: Tensor) -> Tensor:
    a, h = a.T.contiguous(), x.T.double().contiguous()
    for n in range(1, len(h)):
        h[n] += a[n] * h[n - 1]
    return h.T


def selective_scan(*inputs: Tensor) -> Tensor:
    u, delta, a, b, c, skip = (x.double() for x in inputs)
    y = skip * u
    h = u.new_zeros(len(u), *a.shape)
    for t in range(u.shape[1]):
        dt = delta[:, t, :, None]
        h = (dt * a).exp() * h + dt * u[:, t, :, None] * b[:, t, None]
        y[:, t] += (h * c[:, t, None]).sum(2)
    return y


def recurrence_case(m: int, n: int, small: bool = False) -> bench.Case:
    return bench.Case(
        f"recurrence-{m}x{n}",
        rows.recurrence,
        # Decays near 1, so that each result depends on terms that other warps hold.
        inputs=lambda: [(1 - torch.rand(m, n) ** 64).bfloat16(), torch.randn(m, n, dtype=bfloat16)],
        outputs=lambda: [torch.empty(m, n, dtype=bfloat16)],
        reference=recurrence,
        tolerance=3e-3,
        beside_copy=True,
        small=small,
    )


def mamba_case(batch: int, length: int, channels: int, small: bool = False) -> bench.Case:
    states = 16

    def inputs() -> list[Tensor]:
        u = torch.randn(batch, length, channels, dtype=bfloat16)
        b, c = (torch.randn(batch, length, states, dtype=bfloat16) for _ in range(2))
        a = -states * torch.rand(channels, states)
        return [u, torch.rand_like(u) / 10, a, b, c, torch.randn(channels)]

    return bench.Case(
        f"mamba-{batch}x{length}x{channels}",
        mamba.selective_scan,
        inputs=inputs,
        outputs=lambda: [torch.empty(batch, length, channels, dtype=bfloat16)],
        reference=selective_scan,
        tolerance=3e-3,
        beside_copy=True,
        small=small,
    )


if __name__ == "__main__":
    bench.main(
        "scan",
        [
            recurrence_case(3, 777, small=True),
            recurrence_case(2, 9000, small=True),
            recurrence_case(32768, 8192),
            mamba_case(2, 37, 40, small=True),
            mamba_case(8, 8192, 4096),
        ],
    )
