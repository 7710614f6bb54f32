"""Checks the top-k kernels and the router, and times them beside PyTorch."""

import functools
from pathlib import Path

import torch
from torch import Tensor, int32

import kiln
from kiln import bench

few = kiln.load(Path(__file__).with_name("few.tile"))
radix = kiln.load(Path(__file__).with_name("radix.tile"))

SCALE = 2.5
KERNELS: dict[str, kiln.Kernel] = {
    "few": few.top_few,
    "many": radix.top_many,
    "many-sorted": functools.partial(radix.top_many, sorted=True),
}


def top(form: str, m: int, n: int, k: int, small: bool = False) -> bench.Case:
    ordered = form != "many"

    def compared(results: tuple[Tensor, Tensor], x: Tensor) -> list[Tensor]:
        """The values, and those at the indices, since PyTorch breaks ties as it likes."""
        both = [results[0], x.gather(1, results[1].long())]
        return both if ordered else [values.sort(descending=True).values for values in both]

    return bench.Case(
        f"{form}-{m}x{n}-k{k}",
        KERNELS[form],
        inputs=lambda: [torch.randn(m, n)],
        outputs=lambda: [torch.empty(m, k), torch.empty(m, k, dtype=int32)],
        reference=lambda x: [x.sort(descending=True).values[:, :k]] * 2,
        compared=compared,
        tolerance=0,
        peers={"eager": lambda x, *_: x.topk(k, sorted=ordered)},
        small=small,
    )


def route(logits: Tensor, bias: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    scores = logits.sigmoid()
    choice = (scores + bias).unflatten(1, (8, -1))
    groups = choice.topk(2).values.sum(2).topk(4).indices
    kept = (groups[:, None] == torch.arange(8, device=bias.device)[:, None]).any(2, keepdim=True)
    experts = choice.where(kept, -torch.inf).flatten(1).topk(8).indices
    picked = scores.gather(1, experts)
    return SCALE * picked / picked.sum(1, keepdim=True), experts


def router(m: int, small: bool = False) -> bench.Case:
    def by_expert(results: tuple[Tensor, Tensor], logits: Tensor, bias: Tensor) -> Tensor:
        return logits.new_zeros(m, 256).scatter(1, results[1].long(), results[0])

    return bench.Case(
        f"route-{m}x256",
        functools.partial(few.route, scale=SCALE),
        inputs=lambda: [torch.randn(m, 256), torch.randn(256) / 10],
        outputs=lambda: [torch.empty(m, 8), torch.empty(m, 8, dtype=int32)],
        reference=lambda *inputs: by_expert(route(*inputs), *inputs),
        compared=by_expert,
        # Among thousands of tokens, the last bit of a sigmoid may decide a choice or two.
        tolerance=1e-6 if small else 1e-2,
        peers={"eager": route},
        slow_peers={"compiled": bench.compiled(route)},
        small=small,
    )


if __name__ == "__main__":
    small = [top(form, 3, 1001, 5, small=True) for form in KERNELS] + [router(7, small=True)]
    large = [top(form, 64, 131072, 2048) for form in ("many", "many-sorted")]
    bench.main("topk", [*small, top("few", 16384, 256, 8), router(16384), *large])
