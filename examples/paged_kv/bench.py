"""Checks the append to a paged cache, and times it beside PyTorch and a copy."""

from pathlib import Path

import torch
from torch import Tensor, bfloat16, int32

import kiln
from kiln import bench

ops = kiln.load(Path(__file__).with_name("append.tile"))

PAGE, HEADS, WIDTH = 16, 8, 128


def append(*arguments: Tensor, **constants: object) -> tuple[Tensor, ...]:
    ops.append(*arguments, **constants)
    return arguments[-2:]


def scatter(*arguments: Tensor) -> tuple[Tensor, Tensor]:
    k, v, requests, positions, indices, indptr, k_cache, v_cache = arguments
    places = indices[indptr[requests] + positions // PAGE], positions % PAGE
    return k_cache.index_put_(places, k), v_cache.index_put_(places, v)


def case(batch: int, new: int, small: bool = False) -> bench.Case:
    """Each request appends `new` tokens to the few that it has."""
    pages = -(-new // PAGE) + 2

    def inputs() -> list[Tensor]:
        tokens = [torch.randn(batch * new, HEADS, WIDTH, dtype=bfloat16) for _ in "kv"]
        requests = torch.arange(batch, dtype=int32).repeat_interleave(new)
        positions = (torch.randint(2 * PAGE, (batch, 1)) + torch.arange(new)).flatten().int()
        table = torch.randperm(batch * pages).int(), torch.arange(batch + 1, dtype=int32) * pages
        caches = [torch.randn(batch * pages, PAGE, HEADS, WIDTH, dtype=bfloat16) for _ in "kv"]
        return [*tokens, requests, positions, *table, *caches]

    return bench.Case(
        f"{batch}x{new}",
        append,
        inputs=inputs,
        outputs=list,
        reference=lambda *inputs: scatter(*(x.clone() for x in inputs)),
        tolerance=0,
        bytes=4 * batch * new * HEADS * WIDTH * bfloat16.itemsize,
        peers={"eager": scatter},
        slow_peers={"compiled": bench.compiled(scatter)},
        beside_copy=True,
        small=small,
    )


if __name__ == "__main__":
    bench.main("paged_kv", [case(3, 19, small=True), case(8, 5000)])
