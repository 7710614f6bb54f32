"""Attention: dense and packed with gradients, and over a cache for inference.

Each operator supplies its kernel's outputs, to keep the queries' layout and to save clearing them.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ._common import (
    HALVES,
    autocast,
    distinct,
    kernels_of,
    needs_gradient,
    require,
    require_first_order,
    require_floats,
)

_dense, _varlen, _prefill, _decode, _mla = map(
    kernels_of, ("attention", "varlen", "prefill", "decode", "mla")
)


def _checked_scale(operator: str, q: Tensor, axes: int, scale: float | None) -> float:
    """Checks the queries too. The kernels take zero for their default scale."""
    require_floats(operator, "the query", q, HALVES)
    if q.ndim != axes:
        require(False, operator, f"the query has to have {axes} axes, but has {q.ndim}")
    require(scale is None or 0 < scale < math.inf, operator, "scale has to be positive and finite")
    return scale or 0


class _Attention(torch.autograd.Function):
    """Of packed sequences if it is given their offsets."""

    @staticmethod
    def forward(
        ctx: Any, causal: bool, scale: float, q: Tensor, k: Tensor, v: Tensor, *offsets: Tensor
    ) -> Tensor:
        same = v.shape[-1:] == q.shape[-1:]
        o = torch.empty_like(q) if same else q.new_empty(*q.shape[:-1], *v.shape[-1:])
        lse = q.new_empty(q.shape[1::-1] if offsets else q.shape[:3], dtype=torch.float32)
        kernel = _varlen.varlen_forward if offsets else _dense.attention_forward
        kernel(q, k, v, *offsets, o, lse, causal=causal, scale=scale)
        ctx.save_for_backward(q, k, v, *offsets, o, lse)
        ctx.causal, ctx.scale, ctx.offsets = causal, scale, len(offsets)
        return o

    @staticmethod
    def backward(ctx: Any, do: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order("attention")
        saved = ctx.saved_tensors
        gradients = [torch.empty_like(x) for x in saved[:3]]
        kernel = _varlen.varlen_backward if ctx.offsets else _dense.attention_backward
        # A compiled copy vanishes where the strides agree, but asking for them would force one.
        if torch.compiler.is_compiling() or do.stride(-1) != 1:
            do = torch.empty_like(saved[-2]).copy_(do)
        kernel(*saved, do, *gradients, causal=ctx.causal, scale=ctx.scale)
        return None, None, *gradients, *[None] * ctx.offsets


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, scale: float | None = None
) -> Tensor:
    """`softmax(scale * q @ k.mT) @ v`, where H query heads share G key heads.

    `q` is `[B, H, S, D]`, `k` `[B, G, L, D]`, and `v` `[B, G, L, DV]`. `causal` lines the last
    query up with the last key. `scale` defaults to `D ** -0.5`.
    """
    q, k, v = autocast(q), autocast(k), autocast(v)
    factor = _checked_scale("attention", q, 4, scale)
    if q.shape[2] == 1 and k.ndim == 4 and k.shape == v.shape and not needs_gradient(q, k, v):
        lengths = q.new_full(q.shape[:1], k.shape[2], dtype=torch.int32)
        keys, values = k.transpose(1, 2), v.transpose(1, 2)
        return decode_attention(q[:, :, 0], keys, values, lengths, scale=scale)[:, :, None]
    o: Tensor = _Attention.apply(causal, factor, *distinct(q, k, v))  # type: ignore[no-untyped-call]
    return o


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`attention` within each of B sequences that are packed one after another.

    `q` is `[S, H, D]`, `k` `[L, G, D]`, and `v` `[L, G, DV]`. Sequence b is the rows from
    `cu_seqlens[b]` to `cu_seqlens[b + 1]`, which are `int32[B + 1]`. Other rows give zeros.
    """
    q, k, v = autocast(q), autocast(k), autocast(v)
    factor = _checked_scale("varlen_attention", q, 3, scale)
    operands = distinct(q, k, v, cu_seqlens_q, cu_seqlens_k)
    o: Tensor = _Attention.apply(causal, factor, *operands)  # type: ignore[no-untyped-call]
    return o


def prefill_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    seq_lens: Tensor,
    block_tables: Tensor,
    cu_seqlens_q: Tensor,
    *,
    causal: bool = True,
    scale: float | None = None,
) -> Tensor:
    """Attention for the newest tokens of B requests, over a paged cache that already holds them.

    `q` is `[S, H, D]`, packed as for `varlen_attention`. The cache is as for `decode_attention`.
    """
    factor, o = _checked_scale("prefill_attention", q, 3, scale), torch.empty_like(q)
    cache = k_cache, v_cache, block_tables, seq_lens
    _prefill.prefill_paged(q, *cache, cu_seqlens_q, o, causal=causal, scale=factor)
    return o


def decode_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    seq_lens: Tensor,
    block_tables: Tensor | None = None,
    *,
    scale: float | None = None,
) -> Tensor:
    """Attention for one query of each request, `[B, H, D]`, over its first `seq_lens[b]` tokens.

    The caches are `[pages, page_size, G, D]`, with token j of request b in the page
    `block_tables[b, j // page_size]`. With no table they are `[B, L, G, D]`. Indices are `int32`.
    """
    factor, o = _checked_scale("decode_attention", q, 3, scale), torch.empty_like(q)
    if block_tables is None:
        _decode.decode(q, k_cache, v_cache, seq_lens, o, scale=factor)
    else:
        _decode.decode_paged(q, k_cache, v_cache, block_tables, seq_lens, o, scale=factor)
    return o


def mla_decode(
    q_nope: Tensor,
    q_pe: Tensor,
    ckv_cache: Tensor,
    kpe_cache: Tensor,
    seq_lens: Tensor,
    block_tables: Tensor | None = None,
    *,
    scale: float | None = None,
) -> Tensor:
    """Multi-head latent attention: `softmax(scale * (q_nope @ ckv.T + q_pe @ kpe.T)) @ ckv`.

    The queries are `[B, H, D]` and `[B, H, R]`. The caches are as for `decode_attention`, but with
    no axis of heads, and D and R wide. `scale` defaults to `(D + R) ** -0.5`.
    """
    factor, o = _checked_scale("mla_decode", q_nope, 3, scale), torch.empty_like(q_nope)
    operands = q_nope, q_pe, ckv_cache, kpe_cache
    if block_tables is None:
        _mla.mla(*operands, seq_lens, o, scale=factor)
    else:
        _mla.mla_paged(*operands, block_tables, seq_lens, o, scale=factor)
    return o
