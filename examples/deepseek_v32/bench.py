"""Checks the three steps of DeepSeek-V3.2's attention, and times the selection beside PyTorch's."""

import sys
from pathlib import Path

import torch
from torch import Tensor, bfloat16, int32

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import attention, sparse_attention

indexer, select, mla = (
    kiln.load(Path(__file__).with_name(f"{name}.tile"))
    for name in ("indexer", "select", "sparse_mla")
)

INDEX_HEADS, INDEX_WIDTH = 32, 64
W, D = 576, 512


def ranges(s: int, keys: int) -> tuple[Tensor, Tensor]:
    """Causal: the last token's range is all the keys."""
    return torch.zeros(s, dtype=int32), torch.arange(keys - s + 1, keys + 1, dtype=int32)


def pairs(s: int, keys: int) -> int:
    return s * keys - s * (s - 1) // 2


def random_scores(s: int, keys: int) -> Tensor:
    return torch.randn(s, keys).where(sparse_attention.in_range(*ranges(s, keys), keys), -torch.inf)


def scoring(s: int, keys: int) -> bench.Case:
    def fp8(*shape: int) -> Tensor:
        return torch.randn(*shape, INDEX_WIDTH).to(torch.float8_e4m3fn)

    return bench.Case(
        f"indexer-{s}x{keys}",
        indexer.index_scores,
        inputs=lambda: [
            *(fp8(s, INDEX_HEADS), fp8(keys)),
            *(torch.rand(keys) + 0.5, torch.randn(s, INDEX_HEADS)),
            *ranges(s, keys),
        ],
        outputs=lambda: [torch.empty(s, keys)],
        reference=sparse_attention.index_scores,
        # Tensor cores add fp8 products with about 14 bits.
        tolerance=1e-3,
        flops=2 * INDEX_HEADS * INDEX_WIDTH * pairs(s, keys),
        small=keys < 1000,
    )


def selection(s: int, keys: int, k: int) -> bench.Case:
    def chosen(indices: Tensor, scores: Tensor, *_: Tensor) -> Tensor:
        """The scores, since PyTorch breaks ties as it likes."""
        return scores.gather(1, indices.long()).sort(descending=True).values

    return bench.Case(
        f"select-{s}x{keys}-k{k}",
        select.select_keys,
        inputs=lambda: [random_scores(s, keys), *ranges(s, keys)],
        outputs=lambda: [torch.empty(s, k, dtype=int32)],
        reference=lambda scores, *_: scores.sort(descending=True).values[:, :k],
        compared=chosen,
        tolerance=0,
        bytes=4 * (pairs(s, keys) + s * k),
        peers={"eager": lambda scores, *_: scores.topk(k, sorted=False).indices},
        small=keys < 1000,
    )


def attend(backward: bool, s: int, keys: int, k: int, h: int) -> bench.Case:
    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=bfloat16)

    def inputs() -> list[Tensor]:
        indices = random_scores(s, keys).topk(k, sorted=False).indices.int()
        saved = [normal(s, h, W), normal(keys, W), indices]
        return [*saved, *mla.sparse_mla_forward(*saved), normal(s, h, D)] if backward else saved

    def outputs() -> list[Tensor]:
        if backward:
            return [normal(s, h, W), normal(keys, W)]
        return [normal(s, h, D), torch.empty(s, h)]

    return bench.Case(
        f"mla-{'backward' if backward else 'forward'}-{s}x{keys}-k{k}",
        mla.sparse_mla_backward if backward else mla.sparse_mla_forward,
        inputs=inputs,
        outputs=outputs,
        reference=lambda q, kv, indices, *rest: sparse_attention.latent(
            q, kv, indices, D, *rest[-1:]
        ),
        tolerance=attention.GRADIENT_TOLERANCE if backward else attention.TOLERANCE,
        flops=(5 if backward else 2) * (W + D) * s * h * k,
        small=keys < 1000,
    )


if __name__ == "__main__":
    cases: list[bench.Case] = []
    for s, keys, k, h in [(2, 300, 70, 64), (4096, 8192, 2048, 128)]:
        cases += [scoring(s, keys), selection(s, keys, k)]
        cases += [attend(backward, s, keys, k, h) for backward in (False, True)]
    bench.main("deepseek_v32", cases)
