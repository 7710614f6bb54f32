"""What the operators share: the library's kernels, and the checks that a kernel cannot make.

A kernel checks its own tensors' shapes, devices and types at each call.
"""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from .. import Error, Kernel, Library, _kernel, _native, custom_op

HALVES = torch.float16, torch.bfloat16
FLOATS = *HALVES, torch.float32


def kernels_of(module: str) -> Library:
    text = _native.standard_library()[module]
    origin = _kernel.Origin(f"<kiln.ops>/{module}.tile".encode(), text, False, None, None)
    return Library(_kernel.parse(origin))


def differentiable(name: str, kernel: Kernel, backward: Kernel, **fixed: Any) -> Kernel:
    """In a namespace of its own, which leaves `torch.ops.kiln.KERNEL` to the user's kernels."""
    return custom_op(kernel, f"kiln_ops::{name}", backward=backward, **fixed)


def require(condition: bool, operator: str, text: str) -> None:
    if not condition:
        raise Error(f"{operator}: {text}")


def require_floats(operator: str, name: str, x: Tensor, types: Collection[Any] = FLOATS) -> None:
    if not isinstance(x, Tensor):
        raise Error(f"{operator}: {name} has to be a tensor, but got a {type(x).__name__}")
    if x.dtype not in types or x.ndim == 0:
        names = " or ".join(str(kind).removeprefix("torch.") for kind in types)
        raise Error(
            f"{operator}: {name} has to have an axis and the type {names}, "
            f"but has {x.ndim} and {x.dtype}"
        )


def require_first_order(operator: str) -> None:
    """For a backward pass, where `create_graph=True` would take what was saved for constants."""
    require(not torch.is_grad_enabled(), operator, "it has no second derivative")


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def autocast(x: Any) -> Any:
    """An operand of a matrix product, in the type that `torch.autocast` asks for."""
    if isinstance(x, Tensor) and x.dtype in FLOATS and torch.is_autocast_enabled(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


def distinct(*tensors: Any) -> list[Any]:
    """For an autograd function, whose compiled gradients are wrong if it gets one tensor twice."""
    is_compiled = torch.compiler.is_compiling()
    return [x.view_as(x) if is_compiled and isinstance(x, Tensor) else x for x in tensors]


def rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
