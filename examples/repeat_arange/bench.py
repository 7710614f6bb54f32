"""Checks repeat_arange, and times it beside PyTorch's cumsum and repeat_interleave."""

from pathlib import Path

import torch
from torch import Tensor, int32, int64

import kiln
from kiln import bench

ops = kiln.load(Path(__file__).with_name("repeat_arange.tile"))

# Batch sizes, with the greatest length.
SETS = {
    "quick": [(10, 10)],
    "batch": [(1000, 1000), (10_000, 1000)],
    "length": [(100_000, 1), (100_000, 100)],
    "scaling": [(100_000, 1000)],
}


def interleave(lengths: Tensor, y: Tensor) -> Tensor:
    starts = lengths.cumsum(0, dtype=y.dtype) - lengths
    positions = torch.arange(len(y), dtype=y.dtype, device=y.device)
    return positions - starts.repeat_interleave(lengths, output_size=len(y))


def case(name: str, batch: int, longest: int, dtype: torch.dtype = int32) -> bench.Case:
    # Every set of inputs has these lengths, in an order of its own, and so the same total.
    lengths = torch.randint(longest + 1, [batch], generator=torch.Generator().manual_seed(0))
    total = int(lengths.sum())
    return bench.Case(
        f"{name}-i{8 * dtype.itemsize}-{batch}x{longest}",
        ops.repeat_arange,
        inputs=lambda: [lengths.to(torch.get_default_device(), dtype)[torch.randperm(batch)]],
        outputs=lambda: [torch.empty(total, dtype=dtype)],
        reference=lambda lengths: interleave(lengths.long(), lengths.new_empty(total, dtype=int64)),
        tolerance=0,
        peers={"eager": interleave},
        beside_copy=name == "scaling",
        small=name == "small",
    )


if __name__ == "__main__":
    small = [case("small", 5000, 3), case("small", 7, 3000, int64)]
    timed = [case(name, *sizes) for name in SETS for sizes in SETS[name]]
    wide = case("scaling", 100_000, 1000, int64)
    bench.main("repeat_arange", [*small, *timed, wide])
