"""What the drivers and tests of sparse attention share: which keys each kind of query sees."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from kiln.bench.case import Candidate, compiled

from .attention import Formula


def as_mask(lists: Tensor, count: int) -> Tensor:
    """Which of `count` things each list names. Any other entry is padding."""
    places = lists.long().where((lists >= 0) & (lists < count), count)
    mask = lists.new_zeros(*lists.shape[:-1], count + 1, dtype=torch.bool)
    return mask.scatter_(-1, places, True)[..., :count]


def dense(kernel: Candidate, pairs: int) -> Candidate:
    """Dense causal attention on as many positions as give each head about `pairs` to compute."""
    length = 128 * round((2 * pairs) ** 0.5 / 128)
    return lambda q, k, v, *rest: kernel(
        *(x[:, :, :length] for x in (q, k, v, rest[-1])), causal=True
    )


@dataclass(frozen=True)
class Blocks:
    """Causal attention in square blocks. A mask is [batch, head, block of queries, of keys]."""

    queries: int
    keys: int
    size: int

    def areas(self) -> Tensor:
        """How many pairs of a query and a key are causal in each block."""
        stops = torch.arange(self.queries)[:, None] + self.keys - self.queries + 1
        seen = (stops - torch.arange(0, self.keys, self.size)).clamp(0, self.size)
        seen = pad(seen, (0, 0, 0, -self.queries % self.size))
        return seen.view(len(seen) // self.size, self.size, seen.shape[1]).sum(1)

    def best(self, scores: Tensor, top: int) -> Tensor:
        """The mask of each row's best causal blocks."""
        causal = self.areas().to(scores.device) > 0
        order = scores.where(causal, -torch.inf).argsort(descending=True, stable=True)
        return as_mask(order[..., :top], scores.shape[3])

    def formula(self, mask: Tensor) -> Formula:
        shift, size = self.keys - self.queries, self.size
        return Formula(lambda i, j: mask[:, :, (i - shift) // size, j // size] & (j <= i))

    def flex(self, mask: Tensor) -> Candidate:
        """FlexAttention. Its first call, which is not timed, turns the mask into lists."""
        shift = self.keys - self.queries
        # Its default tiles do not divide a block of 64.
        options: Any = {"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4} if self.size == 64 else None

        @functools.cache
        def lists(device: torch.device) -> Any:
            whole = self.areas() == self.size**2
            cut = (self.areas() > 0) & ~whole
            parts = [(mask & part).to(device, torch.int32) for part in (cut, whole)]
            counts = [part.sum(3, dtype=torch.int32) for part in parts]
            blocks = [part.argsort(descending=True, stable=True).int() for part in parts]
            return BlockMask.from_kv_blocks(
                counts[0],
                blocks[0],
                counts[1],
                blocks[1],
                self.size,
                lambda b, h, i, j: j <= i + shift,
                (self.queries, self.keys),
            )

        attend = compiled(
            lambda q, k, v, mask: flex_attention(q, k, v, block_mask=mask, kernel_options=options)
        )
        return lambda q, k, v, *_: attend(q, k, v, lists(q.device))


def decode(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, lengths: Tensor, block: int) -> Tensor:
    """As `attention.decode`, over the blocks set in `mask[batch, key head, block]`."""

    def request(b: int, length: int) -> Tensor:
        own = mask[b].repeat_interleave(q.shape[1] // k.shape[2], 0)
        caches = (x[None, b, :length].transpose(1, 2) for x in (k, v))
        formula = Formula(lambda i, j: own[:, None, j // block])
        return formula.forward(q[None, b, :, None], *caches)[0]

    return torch.cat([request(*pair) for pair in enumerate(lengths.tolist())])[:, :, 0]


def picked(picks: Tensor, heads: int, block: int) -> Formula:
    """Each token sees, causally, the blocks in `picks[batch, token, key head]`."""
    _, tokens, groups, _ = picks.shape
    mask = as_mask(picks, -(-tokens // block)).transpose(1, 2)
    if groups > 1:
        mask = mask.repeat_interleave(heads // groups, 1)
    return Formula(lambda i, j: mask[:, :, i, j // block] & (j <= i))


def heads_first(*tensors: Tensor) -> list[Tensor]:
    """Exchanges positions and heads, either way."""
    return [x.transpose(1, 2) for x in tensors]


def index_scores(
    q: Tensor, k: Tensor, scales: Tensor, weights: Tensor, lo: Tensor, hi: Tensor
) -> Tensor:
    keys = k.double()
    scores = keys.new_zeros(len(q), len(k))
    for query, weight in zip(q.double().unbind(1), weights.unbind(1), strict=True):
        scores.addcmul_((query @ keys.T).relu_(), weight[:, None])
    return (scores * scales).where(in_range(lo, hi, len(k)), -torch.inf)


def in_range(lo: Tensor, hi: Tensor, keys: int) -> Tensor:
    j = torch.arange(keys, device=lo.device)
    return (lo[:, None] <= j) & (j < hi[:, None])


def latent(q: Tensor, kv: Tensor, indices: Tensor, width: int, do: Any = None) -> Sequence[Tensor]:
    """Sparse MLA's output and log-sum-exp, or given `do` its gradients. No index may repeat."""
    mask, shift = as_mask(indices, len(kv)), len(kv) - len(q)
    formula = Formula(lambda i, j: mask[i - shift, j])
    inputs = *heads_first(q[None]), kv[None, None], kv[None, None, :, :width]
    if do is None:
        return [x[0] for x in heads_first(*formula.forward(*inputs))]
    dq, dk, dv = formula.backward(*heads_first(do[None]), *inputs)
    return dq[0].transpose(0, 1), (dk + pad(dv, (0, kv.shape[1] - width)))[0, 0]


class VerticalSlash:
    """A block of 64 queries sees, causally, the columns and a range of keys for each diagonal."""

    BLOCK = 64

    def __init__(self, columns: Tensor, diagonals: Tensor, length: int) -> None:
        self.length = length
        self.columns = as_mask(columns, length)
        # Indexed by how far a key lies behind the last query of a block.
        ranges = torch.zeros(*diagonals.shape[:2], length + self.BLOCK, dtype=torch.bool)
        for own, chosen in zip(ranges.flatten(0, 1), diagonals.flatten(0, 1).tolist(), strict=True):
            lag = -self.BLOCK
            for diagonal in sorted(d for d in chosen if d >= 0):
                if diagonal > lag:
                    lag = max(diagonal, lag + self.BLOCK)
                    own[lag : lag + self.BLOCK] = True
        self.ranges = ranges.to(columns.device)

    def sees(self, i: Tensor, j: Tensor) -> Tensor:
        behind = ((i | self.BLOCK - 1) - j).clamp(min=0)
        return (self.ranges[:, :, behind] | self.columns[:, :, None, j]) & (j <= i)

    def pairs(self) -> int:
        """How many keys the queries see in all, for a length of whole blocks."""
        rows = torch.arange(1, self.length + self.BLOCK + 1).clamp(max=self.BLOCK)
        lasts = torch.arange(self.BLOCK - 1, self.length, self.BLOCK)
        total = (self.ranges * rows).cumsum(2)[:, :, lasts].sum()
        for ranges, columns in zip(
            *(x.flatten(0, 1) for x in (self.ranges, self.columns)), strict=True
        ):
            behind = lasts[:, None] - columns.nonzero().T
            total += (~ranges * rows)[behind[behind >= 0]].sum()
        return int(total)
