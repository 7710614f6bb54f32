"""Evaluates the extents that `_native.shapes_of` gives, on PyTorch's symbolic integers."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

# The rest mean what they do in `operator`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // b if b != 0 else 0,
    "mod": lambda a, b: a % b if b != 0 else 0,
    "cdiv": lambda a, b: (a + b - 1) // b if b > 0 else -(a // -b) if b < 0 else 0,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "next_pow2": lambda a: 1 << max(int(a) - 1, 0).bit_length(),
    "select": lambda condition, a, b: a if condition else b,
}


def evaluate(extent: Any, values: Mapping[str, Any]) -> Any:
    """`values` has the shape of a tensor in its place."""
    if isinstance(extent, int):
        return extent
    if isinstance(extent, str):
        name, _, axis = extent.partition(".")
        return values[name][int(axis)] if axis else values[name]
    name, *operands = extent
    operation = _OPERATIONS.get(name) or getattr(operator, name)
    result = operation(*(evaluate(operand, values) for operand in operands))
    return int(bool(result)) if isinstance(result, bool | torch.SymBool) else result
