"""The end of a tensor-parallel block: a matmul, an all-reduce, and a fused residual RMSNorm.

    torchrun --nproc-per-node 2 layer.py

Each rank takes a GPU if there are enough of them, and otherwise runs on the simulator.
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

import kiln

EXAMPLES = Path(__file__).parents[1]
matmul = kiln.load(EXAMPLES / "gemm/matmul.tile").matmul
add_rms_norm = kiln.load(EXAMPLES / "norm/norm.tile").add_rms_norm


def layer(x: Tensor, weight: Tensor, residual: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    """`h = x weightᵀ + residual` and its RMSNorm, from this rank's columns of `x` and `weight`."""
    product = matmul(x, weight)
    dist.all_reduce(product)
    y, h = add_rms_norm(product, residual, gain)
    return y, h


def error_on(device: torch.device, tokens: int, width: int, hidden: int) -> float:
    """Runs the layer on random tensors, and compares it with the undivided one in f64."""
    torch.manual_seed(0)  # Every rank draws the same.
    x, weight = torch.randn(tokens, hidden), torch.randn(width, hidden) / hidden**0.5
    whole = x, weight, torch.randn(tokens, width), torch.randn(width)
    x, weight, residual, gain = (tensor.to(device, torch.bfloat16) for tensor in whole)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    results = layer(
        x.tensor_split(ranks, 1)[rank], weight.tensor_split(ranks, 1)[rank], residual, gain
    )

    h = x.double() @ weight.double().T + residual
    y = torch.nn.functional.rms_norm(h, [width], gain.double(), 1e-6)
    return float(
        torch.dist(torch.stack(results).double(), exact := torch.stack([y, h])) / exact.norm()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks a tensor-parallel layer.")
    parser.add_argument(
        "--shape", type=int, nargs=3, default=(40, 136, 256), metavar=("TOKENS", "WIDTH", "HIDDEN")
    )
    parser.add_argument("--init-method", default="env://", help="where the ranks meet")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun, as in: torchrun --nproc-per-node 2 layer.py")

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    dist.init_process_group(
        "nccl" if on_gpus else "gloo", options.init_method, world_size=ranks, rank=rank
    )
    error = error_on(device, *options.shape)
    dist.destroy_process_group()
    place = device if on_gpus else "sim"
    # In one write, so that the ranks' lines do not run together.
    print(f"rank {rank} of {ranks} on {place}: relative error {error:.1e}\n", end="")
    return 0 if error <= 5e-3 else 1


if __name__ == "__main__":
    sys.exit(main())
