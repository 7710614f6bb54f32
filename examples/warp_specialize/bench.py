"""Checks the matmul under hints and under a schedule written by hand, and times each beside the
schedule that the compiler chooses."""

import functools
import sys
from pathlib import Path

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common.products import case, cublas

hinted = kiln.load(Path(__file__).with_name("hinted.tile")).matmul_hinted
by_hand = kiln.load(Path(__file__).with_name("by_hand.mlir")).matmul_by_hand
automatic = kiln.load(Path(__file__).parents[1] / "gemm/matmul.tile").matmul

SCHEDULES: dict[str, kiln.Kernel] = {
    "by-hand": by_hand,
    "hinted": hinted,
    "two-stages": functools.partial(hinted, STAGES=2),
    "no-cluster": functools.partial(hinted, CLUSTER=1),
    "not-persistent": functools.partial(hinted, PERSISTENT=False),
    "four-warps": functools.partial(hinted, WARPS=4, BN=128),
}

if __name__ == "__main__":
    peers = {"automatic": automatic, "cublas": cublas}
    small = [case(name, SCHEDULES[name], (72, 264, 136)) for name in ("by-hand", "four-warps")]
    large = [case(name, kernel, (8192,) * 3, peers=peers) for name, kernel in SCHEDULES.items()]
    bench.main("warp_specialize", small + large)
