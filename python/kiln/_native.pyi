from collections.abc import Callable
from typing import Any

class Error(Exception): ...

def kernels(
    path: bytes, source: str | None, device: str | None, target: str | None, /
) -> dict[str, Callable[..., Any]]: ...
def synchronize() -> None: ...

# The timer and the report of driver/bench. A report is an opaque handle.

def begin_report(
    family: str,
    constants: str,
    seed: int,
    on_gpu: bool,
    warm_up_ms: float,
    measure_ms: float,
    calls_per_graph: int,
    cold: bool,
    /,
) -> tuple[object, str]:
    """A new report, and the heading of its table."""

def sets_for(report: object, set_bytes: float, /) -> int:
    """How many sets of arguments the calls should take turns among."""

def add_case(
    report: object,
    name: str,
    flops: float,
    moved_bytes: float,
    sets: int,
    stream: int,
    candidates: list[Any],
    /,
) -> str:
    """Times the candidates (name, error, failure, record) that can record. Gives their rows."""

def end_report(report: object, /) -> tuple[str, int]:
    """The report as JSON, and how many of its rows failed."""
