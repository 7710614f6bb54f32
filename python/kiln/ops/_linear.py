"""Linear layers, and their gradients."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, cast

import torch
from torch import Tensor

from ._common import (
    autocast,
    differentiable,
    distinct,
    kernels_of,
    needs_gradient,
    require,
    require_first_order,
    require_floats,
    rows,
)

Activation = Literal["relu", "silu", "gelu", "gelu_tanh"]

_linear, _swiglu, _grouped = map(kernels_of, ("linear", "swiglu", "grouped_linear"))

# The gradient of an activation's input z, from that of its output.
_SLOPES: dict[str, Any] = {
    "relu": lambda dy, z: torch.ops.aten.threshold_backward(dy, z, 0),
    "silu": torch.ops.aten.silu_backward,
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": lambda dy, z: torch.ops.aten.gelu_backward(dy, z, approximate="tanh"),
}


def _linear_backward(
    x: Tensor, weight: Tensor, dy: Tensor, needs: Collection[str]
) -> dict[str, Tensor | None]:
    dy = dy.contiguous()
    return {
        "dx": linear(dy, weight.T) if "x" in needs else None,
        "d_weight": linear(rows(dy).T, rows(x).T) if "weight" in needs else None,
        "d_bias": rows(dy).sum(0) if "bias" in needs else None,
        "d_residual": dy,
    }


def _activated_backward(
    x: Tensor, weight: Tensor, z: Tensor, activation: str, dy: Tensor, needs: Collection[str]
) -> dict[str, Tensor | None]:
    require_first_order("linear")
    return _linear_backward(x, weight, _SLOPES[activation](dy, z), needs) | {"d_residual": dy}


_plain = differentiable("linear", _linear.fused_linear, _linear_backward, z=None, activation="none")
_activated = differentiable("linear_activated", _linear.fused_linear, _activated_backward, z=True)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight.T + bias) + residual`, rounded once.

    `x` is `[..., K]`, `weight` `[N, K]`, `bias` `[N]`, and `residual` `[..., N]`, all of one type.
    """
    require_floats("linear", "x", x)
    if activation is not None and activation not in _SLOPES:
        require(False, "linear", f"activation is one of {', '.join(_SLOPES)}, not {activation!r}")
    x, weight, bias, residual = map(autocast, (x, weight, bias, residual))
    if not needs_gradient(x, weight, bias, residual):
        y, _ = _linear.fused_linear(x, weight, bias=bias, residual=residual, activation=activation)
    elif activation is None:
        y = _plain(x, weight, bias=bias, residual=residual)
    else:
        y = _activated(x, weight, bias=bias, residual=residual, activation=activation)[0]
    return cast(Tensor, y)


def _input_gradient(dys: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Of an input that two or three layers share, rounded once."""
    terms = [part for dy, w in zip(dys, weights, strict=True) for part in (dy.contiguous(), w.T)]
    third = {"x3": terms[4], "weight3": terms[5]} if len(terms) > 4 else {}
    dx: Tensor = _linear.summed_linear(*terms[:4], **third)
    return dx


def _shared_backward(
    x: Tensor, weights: Sequence[Tensor], dys: Sequence[Tensor], needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of `x` and of each weight, where `needs` has them in that order."""
    return [_input_gradient(dys, weights) if needs[0] else None] + [
        linear(rows(dy).T, rows(x).T) if needs[1 + i] else None for i, dy in enumerate(dys)
    ]


class _Qkv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, *weights)
        return tuple(linear(x, weight) for weight in weights)

    @staticmethod
    def backward(ctx: Any, *dys: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order("qkv_linear")
        x, *weights = ctx.saved_tensors
        return tuple(_shared_backward(x, weights, dys, ctx.needs_input_grad))


def qkv_linear(
    x: Tensor, q_weight: Tensor, k_weight: Tensor, v_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`linear(x, weight)` for each of three weights. One product gives the gradient of `x`."""
    require_floats("qkv_linear", "x", x)
    operands = [autocast(operand) for operand in (x, q_weight, k_weight, v_weight)]
    q, k, v = _Qkv.apply(*distinct(*operands))  # type: ignore[no-untyped-call]
    return q, k, v


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gate: Tensor, up: Tensor, down: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        y, *slopes = _swiglu.swiglu(x, gate, up, gate_slope=True, up_slope=True)
        ctx.save_for_backward(x, gate, up, *slopes, *(() if down is None else (y, down)))
        return cast(Tensor, y) if down is None else linear(y, down, residual=residual)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order("swiglu")
        (x, gate, up, *rest), needs, dy = ctx.saved_tensors, ctx.needs_input_grad, dy.contiguous()
        d_down = linear(rows(dy).T, rows(rest[2]).T) if needs[3] else None
        if len(rest) == 2:
            inner = _swiglu.swiglu_backward(*rest, dy)
        else:
            inner = _swiglu.down_backward(*rest[:2], dy, rest[3])
        return *_shared_backward(x, (gate, up), inner, needs), d_down, dy if needs[4] else None


def swiglu(
    x: Tensor,
    gate_weight: Tensor,
    up_weight: Tensor,
    down_weight: Tensor | None = None,
    *,
    residual: Tensor | None = None,
) -> Tensor:
    """`y = silu(x @ gate_weight.T) * (x @ up_weight.T)`, with shapes as for `linear`.

    With `down_weight` it is the whole layer, `linear(y, down_weight, residual=residual)`, whose
    backward pass keeps the gradient of `y` out of memory.
    """
    require_floats("swiglu", "x", x)
    require(down_weight is not None or residual is None, "swiglu", "residual needs a down_weight")
    operands = [autocast(t) for t in (x, gate_weight, up_weight, down_weight, residual)]
    if needs_gradient(*operands):
        return cast(Tensor, _Gated.apply(*distinct(*operands)))  # type: ignore[no-untyped-call]
    y: Tensor = _swiglu.swiglu(*operands[:3])[0]
    return y if down_weight is None else linear(y, down_weight, residual=residual)


def _grouped_product(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    y = x.new_empty(*x.shape[:1], *weight.shape[1:2])
    _grouped.grouped_linear(x, weight, offsets, y)
    return y


class _Grouped(torch.autograd.Function):
    """Supplies the kernel's output, which an operator would first have to clear."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, offsets)
        return _grouped_product(x, weight, offsets)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        require_first_order("grouped_linear")
        (x, weight, offsets), dy = ctx.saved_tensors, dy.contiguous()
        return (
            _grouped_product(dy, weight.mT, offsets) if ctx.needs_input_grad[0] else None,
            _grouped.grouped_weight_gradient(x, dy, offsets) if ctx.needs_input_grad[1] else None,
            None,
        )


def grouped_linear(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    """Multiplies the rows `offsets[e]:offsets[e + 1]` of `x` by `weight[e].T`, for each group e.

    `x` is `[M, K]`, `weight` `[E, N, K]`, and `offsets` `int32[E + 1]`. Other rows give zeros.
    """
    require_floats("grouped_linear", "x", x)
    y: Tensor = _Grouped.apply(autocast(x), autocast(weight), offsets)  # type: ignore[no-untyped-call]
    return y
