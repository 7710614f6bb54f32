from collections.abc import Callable
from typing import Any

class Error(Exception): ...

def kernels(
    path: bytes, source: str | None, device: str | None, target: str | None, /
) -> dict[str, Callable[..., Any]]: ...
def synchronize() -> None: ...
def defaults_to_gpu() -> bool:
    """Whether there is a GPU that Kiln can use. If not, standard error says why."""

def prepare(kernel: Callable[..., Any], gpu: int, values: dict[str, Any], /) -> int: ...
def tune(
    kernel: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> list[tuple[dict[str, Any], float, str]]: ...
def parameters_of(kernel: Callable[..., Any], /) -> list[tuple[str, str, str, bool, Any]]:
    """The name, kind, element type, whether it is optional, and default of each; then the sizes."""

def shapes_of(kernel: Callable[..., Any], given: list[str], /) -> list[list[Any]]:
    """Of the tensors that a call with the `given` arguments allocates.

    An extent is a number, the name of an argument, `"x.0"` for `x.shape[0]`, or a list of an
    operation's name and its operands.
    """

# The timer and the report of driver/bench. A report is an opaque handle.

def begin_report(
    family: str,
    constants: str,
    peers: str,
    seed: int,
    on_gpu: bool,
    method: tuple[float, float, int, bool, bool],
    /,
) -> tuple[object, str]:
    """A new report, and the heading of its table. `method` holds the fields of `bench::Method`."""

def sets_for(report: object, set_bytes: float, /) -> int:
    """How many sets of arguments the calls should take turns among."""

def add_case(
    report: object,
    family: str,
    name: str,
    flops: float,
    moved_bytes: float,
    sets: int,
    stream: int,
    candidates: list[Any],
    arithmetic: str = "",
    /,
) -> str:
    """Times the candidates (name, error, failure, record) that can record. Gives their rows."""

def send_report(report: object, channel: int, remaining: list[str], /) -> None:
    """Hands the cases added so far to `kiln bench`, with the names of those still to come."""

def end_report(report: object, /) -> tuple[str, int]:
    """The report as JSON, and how many of its rows failed."""
