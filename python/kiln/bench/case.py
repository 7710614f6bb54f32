"""A benchmark case, and how a candidate's results are checked."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch

Candidate = Callable[..., Any]
"""Takes a case's inputs followed by its outputs, and returns its results: a tensor or a tuple."""

_ARITHMETIC = {
    torch.int8: "i8",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float32: "f32",
    torch.float64: "f64",
}
"""The types whose peak rate is not that of 16-bit floats."""


@dataclass(frozen=True)
class Case:
    name: str
    kernel: Candidate
    """Kiln's candidate. It also gets the constants of `-D`, as keywords."""
    _: KW_ONLY
    inputs: Callable[[], Sequence[Any]]
    """Makes new random inputs at each call. PyTorch's default device and seed are set for it."""
    outputs: Callable[[], Sequence[torch.Tensor]]
    """Makes the tensors that a call must write in full."""
    reference: Callable[..., Any]
    """The right results for the inputs, in higher precision."""
    tolerance: float
    """The greatest |result - reference| / |reference| that passes, in the 2-norm."""
    compared: Callable[..., Any] = lambda results, *inputs: results
    """Given results and the inputs, what to compare: for results that have several right forms."""
    flops: float = 0
    arithmetic: str | None = None
    """The type whose peak rate bounds `flops`: one of Kiln's, "tf32" or "sparse". By default, that
    of the first tensor among the inputs."""
    bytes: float | None = None
    """What a call has to read and write. By default, each tensor once."""
    peers: Mapping[str, Candidate] = field(default_factory=dict)
    slow_peers: Mapping[str, Candidate] = field(default_factory=dict)
    """Peers that take seconds to compile, and so run only under `--all-peers`."""
    yardsticks: Mapping[str, Candidate] = field(default_factory=dict)
    """Peers that compute something else, such as the dense product, and so are only timed."""
    beside_copy: bool = False
    """Adds a peer that only copies as many bytes: the ceiling for memory-bound work."""
    small: bool = False
    """Small enough for the simulator. Kiln is checked on it, and nothing is timed."""

    def arguments(self, seed: int, device: str) -> tuple[list[Any], list[torch.Tensor]]:
        """Inputs that depend on the seed alone, and poisoned outputs."""
        torch.manual_seed(seed)
        with torch.device(device):
            inputs, outputs = list(self.inputs()), list(self.outputs())
        for output in outputs:
            # All ones is NaN in every float type.
            output.new_empty(0, dtype=torch.uint8).set_(output.untyped_storage()).fill_(0xFF)
        return inputs, outputs

    def arithmetic_of(self, inputs: Sequence[Any]) -> str:
        """Empty for 16-bit floats."""
        first = next((value.dtype for value in inputs if isinstance(value, torch.Tensor)), None)
        return self.arithmetic or (_ARITHMETIC.get(first, "") if first and self.flops else "")

    def argument_sets(self, count: int, seed: int, device: str) -> list[list[Any]]:
        """Arguments for calls that are timed: no two sets share a tensor."""
        torch.manual_seed(seed)
        with torch.device(device):
            return [[*self.inputs(), *self.outputs()] for _ in range(count)]


def compiled(function: Candidate) -> Candidate:
    """`function` under `torch.compile`, for `slow_peers`. It costs nothing until it is called."""
    build = functools.cache(lambda: torch.compile(function, dynamic=False, fullgraph=True))
    return lambda *arguments: build()(*arguments)


def relative_error(results: Any, references: Any) -> float:
    """The worst error among the results. NaN where the reference has none counts as infinite."""
    pairs = zip(_as_tuple(results), _as_tuple(references), strict=True)
    return max(_error_of(result, reference) for result, reference in pairs)


def _as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    return (results,) if isinstance(results, torch.Tensor) else tuple(results)


def _error_of(result: torch.Tensor, reference: torch.Tensor) -> float:
    if result.shape != reference.shape:
        raise ValueError(f"a result has shape {list(result.shape)}, not {list(reference.shape)}")
    result, reference = result.double(), reference.double()
    same = (result == reference) | (result.isnan() & reference.isnan())
    distance = torch.where(same, 0, result - reference).norm()
    error = (distance / reference.nan_to_num(0, 0, 0).norm()).item() if distance != 0 else 0.0
    return math.inf if math.isnan(error) else error
