"""Makes a case of a kernel and the one formula that is both its reference and its peer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import kiln
from kiln import bench

Function = Callable[..., Any]


def load(topic: str) -> Any:
    return kiln.load(Path(__file__).parents[1] / f"{topic}.tile")


def half(*shape: int, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(shape)).bfloat16()


def wide(x: Tensor) -> Tensor:
    """In `f32` for a peer, and in `f64` for the reference."""
    return x if x.dtype == torch.float64 else x.float()


def doubled(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Floats are copied, so a formula that works in place leaves the originals alone."""
    return [x.to(torch.float64, copy=True) if x.is_floating_point() else x for x in tensors]


def changing(kernel: Function, *places: int) -> Function:
    """Calls a kernel that works in place, and returns the arguments at these places."""

    def call(*tensors: Tensor, **constants: Any) -> list[Tensor]:
        kernel(*tensors, **constants)
        return [tensors[place] for place in places]

    return call


def case(
    name: str,
    small: bool,
    kernel: Function,
    formula: Function,
    inputs: Callable[[], list[Tensor]],
    outputs: Sequence[Sequence[Any]],
    tolerance: float,
    peers: dict[str, Function] | None = None,
    **fields: Any,
) -> bench.Case:
    """Each output is a type and a shape. A case that counts no `flops` is timed beside a copy."""

    def on_inputs(function: Function) -> Function:
        return lambda *tensors: function(*tensors[: len(tensors) - len(outputs)])

    return bench.Case(
        f"{name}-{'small' if small else 'large'}",
        kernel,
        inputs=inputs,
        outputs=lambda: [torch.empty(shape, dtype=dtype) for dtype, *shape in outputs],
        reference=lambda *tensors: formula(*doubled(tensors)),
        tolerance=tolerance,
        peers={key: on_inputs(peer) for key, peer in {"eager": formula, **(peers or {})}.items()},
        slow_peers={"compiled": on_inputs(bench.compiled(formula))},
        beside_copy="flops" not in fields,
        small=small,
        **fields,
    )
