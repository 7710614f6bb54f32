from typing import Any

class Error(Exception): ...

class Launcher:
    """Calls the handle in its `_loaded`, after `_load()` if that is None or out of date.

    While PyTorch traces, it calls `_trace` instead.
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

def kernels(
    path: bytes, source: str | None, is_gathered: bool, device: str | None, target: str | None, /
) -> dict[str, object]:
    """A handle for each kernel."""

def handle_of(kernel: Launcher, /) -> object: ...
def standard_library() -> dict[str, str]: ...
def synchronize() -> None: ...
def defaults_to_gpu() -> bool:
    """Whether there is a GPU that Kiln can use. If not, standard error says why."""

def prepare(handle: object, gpu: int, values: dict[str, Any], /) -> int: ...
def tune(
    handle: object, arguments: tuple[Any, ...], keywords: dict[str, Any], /
) -> list[tuple[dict[str, Any], float, str]]: ...
def parameters_of(handle: object, /) -> list[tuple[str, str, str, bool, Any, int]]:
    """The fields of `_operator.Parameter` for each parameter, and then for each size."""

def shapes_of(handle: object, given: list[str], outputs: list[str], /) -> list[list[Any]]:
    """Of these outputs, in a call with the `given` arguments. Leading axes count as one.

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

def separate_calls() -> None: ...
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
