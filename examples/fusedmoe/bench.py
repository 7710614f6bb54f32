"""Checks the mixture-of-experts layer, and times it beside one built on `torch._grouped_mm`."""

import functools
import sys
from pathlib import Path

import torch
from torch import Tensor, bfloat16
from torch.nn.functional import silu

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common.products import normal

ops = kiln.load(Path(__file__).with_name("moe.tile"))


def feed_forward(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return (silu(x @ gate.T) * (x @ up.T)) @ down.T


def reference(k: int, *tensors: Tensor) -> Tensor:
    x, router, gate, up, down, *shared = (tensor.double() for tensor in tensors)
    weights, chosen = (x @ router.T).softmax(1).topk(k)
    y = feed_forward(x, *shared)
    for e in range(len(router)):
        tokens, places = torch.where(chosen == e)
        y[tokens] += weights[tokens, places, None] * feed_forward(
            x[tokens], gate[e], up[e], down[e]
        )
    return y


def grouped(k: int, x: Tensor, router: Tensor, *matrices: Tensor) -> Tensor:
    gate, up, down, *shared, _ = matrices
    weights, chosen = torch.mm(x, router.T, out_dtype=torch.float32).softmax(1).topk(k)
    experts, order = chosen.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(router), device=x.device), right=True).int()
    rows = x.index_select(0, order // k)
    hidden = silu(torch._grouped_mm(rows, gate.mT, ends)) * torch._grouped_mm(rows, up.mT, ends)
    routed = torch._grouped_mm(hidden * weights.flatten()[order, None].to(x.dtype), down.mT, ends)
    return feed_forward(x, *shared) + routed.index_select(0, order.argsort()).view(
        len(x), k, -1
    ).sum(1)


def case(t: int, d: int, h: int, e: int, k: int) -> bench.Case:
    shapes = [(e, d), (e, h, d), (e, h, d), (e, d, h), (h, d), (h, d), (d, h)]
    return bench.Case(
        f"{t}x{d}x{h}-{k}of{e}",
        functools.partial(ops.moe, K=k),
        inputs=lambda: [normal(t, d), *(normal(*shape) * shape[-1] ** -0.5 for shape in shapes)],
        outputs=lambda: [torch.empty(t, d, dtype=bfloat16)],
        reference=functools.partial(reference, k),
        # The peer rounds to bf16 after each of its steps.
        tolerance=6e-3,
        flops=6 * t * d * h * (k + 1),
        peers={"grouped-mm": functools.partial(grouped, k)},
        slow_peers={"compiled": bench.compiled(lambda *tensors: grouped(k, *tensors))},
        small=t < 1000,
    )


if __name__ == "__main__":
    bench.main("fusedmoe", [case(37, 72, 40, 3, 2), case(8192, 7168, 2048, 8, 4)])
