"""Checks the casts to e4m3, and times them beside PyTorch and a copy."""

from pathlib import Path

import torch
from torch import Tensor, bfloat16, float8_e4m3fn
from torch.nn.functional import pad

import kiln
from kiln import bench

ops = kiln.load(Path(__file__).with_name("cast.tile"))

# A peer that multiplies by a reciprocal rounds a few ties the other way.
TOLERANCE = 1e-2


def quantize(x: Tensor, precision: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    n = x.shape[-1]
    groups = (pad(x, (0, -n % 128)) if n % 128 else x).unflatten(-1, (-1, 128)).float()
    scales = (groups.abs().amax(-1).clamp(min=1e-4).to(precision) / 448).float()
    return (groups / scales[..., None]).flatten(-2)[..., :n].to(float8_e4m3fn), scales


def deal(x: Tensor, sizes: Tensor, rows: int) -> Tensor:
    """Runs of x's rows, each padded with zeros."""
    row = torch.arange(rows, device=x.device)
    sources = (sizes.cumsum(0) - sizes)[:, None] + row
    return x[sources.clamp(max=len(x) - 1)].where((row < sizes[:, None])[..., None], 0)


def outputs(*shape: int) -> list[Tensor]:
    return [torch.empty(shape, dtype=float8_e4m3fn), torch.empty(*shape[:-1], -(-shape[-1] // 128))]


def plain(m: int, n: int, small: bool = False) -> bench.Case:
    return bench.Case(
        f"cast-{m}x{n}",
        ops.cast,
        inputs=lambda: [torch.randn(m, n, dtype=bfloat16)],
        outputs=lambda: outputs(m, n),
        reference=lambda x: quantize(x, torch.float64),
        tolerance=TOLERANCE,
        peers={"eager": lambda x, *_: quantize(x)},
        slow_peers={"compiled": bench.compiled(lambda x, *_: quantize(x))},
        beside_copy=True,
        small=small,
    )


def grouped(sizes: list[int], n: int, small: bool = False) -> bench.Case:
    m, rows = sum(sizes), max(sizes)

    def peer(x: Tensor, sizes: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        return quantize(deal(x, sizes, rows))

    return bench.Case(
        f"grouped-{len(sizes)}-{m}x{n}",
        ops.cast_grouped,
        inputs=lambda: [torch.randn(m, n, dtype=bfloat16), torch.tensor(sizes, dtype=torch.int32)],
        outputs=lambda: outputs(len(sizes), rows, n),
        reference=lambda x, sizes: quantize(deal(x, sizes, rows), torch.float64),
        tolerance=TOLERANCE,
        peers={"eager": peer},
        slow_peers={"compiled": bench.compiled(peer)},
        beside_copy=True,
        small=small,
    )


if __name__ == "__main__":
    small = [plain(37, 300, small=True), grouped([5, 0, 40], 136, small=True)]
    sizes = [1100, 900, 1280, 768, 1000, 1048, 1196, 900]
    bench.main("cast", [*small, plain(8192, 8192), grouped(sizes, 8192)])
