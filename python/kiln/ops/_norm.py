"""Normalisations of the last axis, with statistics in f32."""

from typing import Any

import torch
from torch import Tensor

from ._common import (
    differentiable,
    kernels_of,
    needs_gradient,
    require,
    require_first_order,
    require_floats,
    rows,
)

_forward, _backward = kernels_of("norm"), kernels_of("norm_backward")


def _rms_backward(x: Tensor, weight: Tensor, eps: float, dy: Tensor) -> Any:
    require_first_order("rms_norm")
    return _backward.rms_norm_backward(x, weight, dy, eps=eps)


def _add_backward(
    h: Tensor, weight: Tensor, eps: float, dy: Tensor, dh: Tensor
) -> tuple[Tensor, ...]:
    require_first_order("add_rms_norm")
    dx, d_weight = _backward.rms_norm_backward(h, weight, dy, eps=eps, dh=dh)
    return dx, dx, d_weight


_rms = differentiable("rms_norm", _forward.rms_norm, _rms_backward, overlap=True)
_add = differentiable("add_rms_norm", _forward.add_rms_norm, _add_backward, overlap=True)
_layer = differentiable("layer_norm", _forward.layer_norm, _backward.layer_norm_backward)


class _Branch(torch.autograd.Function):
    """Gives `x` beside its norm, so that one kernel can add up the gradients of both."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return _rms(x, weight, eps=eps), x.view(x.shape)

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dh: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return *_add_backward(x, weight, ctx.eps, dy, dh)[1:], None


def _checked_rows(operator: str, x: Tensor, eps: float) -> Tensor:
    require_floats(operator, "x", x)
    require(eps >= 0, operator, "eps may not be negative")
    return rows(x)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, for `x` of `[..., N]` and `weight` of `[N]`."""
    y: Tensor = _rms(_checked_rows("rms_norm", x, eps), weight, eps=eps)
    return y.view(x.shape)


def add_rms_norm(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """The `rms_norm` of `x + residual`, and that sum.

    With no residual, the sum is a view of `x`. A residual connection that starts from that view,
    and not from `x`, saves an addition in the backward pass.
    """
    matrix = _checked_rows("add_rms_norm", x, eps)
    if residual is not None:
        require(x.shape == residual.shape, "add_rms_norm", "residual has to have the shape of x")
        y, h = _add(matrix, rows(residual), weight, eps=eps)
    elif needs_gradient(x):
        y, h = _Branch.apply(matrix, weight, eps)  # type: ignore[no-untyped-call]
    else:
        y, h = _rms(matrix, weight, eps=eps), matrix
    return y.view(x.shape), h.view(x.shape)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, for `x` of `[..., N]`."""
    y: Tensor = _layer(_checked_rows("layer_norm", x, eps), weight, bias, eps=eps)
    return y.view(x.shape)
