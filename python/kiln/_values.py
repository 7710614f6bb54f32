"""The extension's slow paths: arguments that take more than a C call to understand.

The extension reports any exception from here as a `kiln.Error` that names the argument.
"""

import numbers
import sys
from typing import Any

from ._symbols import Word

# Kiln's element types, as the array API standard, NumPy and PyTorch all name them.
STANDARD_NAMES = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
}
_KILN_NAMES = {standard: name for name, standard in STANDARD_NAMES.items()}


def simplify(value: Any) -> bool | int | float | str:
    """Another library's number as Python's own, or its element type as Kiln's name for it."""
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    if isinstance(value, Word) and repr(value) in STANDARD_NAMES:
        return repr(value)
    spelling = getattr(value, "__name__", None) if isinstance(value, type) else None
    if "dtype" in type(value).__name__.lower():
        spelling = str(value).removeprefix("torch.")
    if spelling in _KILN_NAMES:
        return _KILN_NAMES[spelling]
    raise TypeError(
        f"expected a DLPack array, a number or an element type, but got a {type(value).__name__}"
    )


def export(array: Any, stream: int) -> object:
    """A DLPack capsule of the array, ready for work in `stream`. Zero is the default stream."""
    try:
        return array.__dlpack__(stream=stream or None, max_version=(1, 3))
    except TypeError:  # The producer is older than DLPack 1.0.
        return array.__dlpack__(stream=stream or None)


def _belongs_to(library: str, kind: str, array: Any) -> bool:
    return library in sys.modules and isinstance(array, getattr(sys.modules[library], kind))


def habits(array: Any) -> tuple[int | None, bool]:
    """The stream in which the array's library now works, if known; and whether it is immutable."""
    if _belongs_to("cupy", "ndarray", array):
        with array.device:
            return sys.modules["cupy"].cuda.get_current_stream().ptr, False
    return None, _belongs_to("jax", "Array", array)


def empty_like(model: Any, element: str, shape: tuple[int, ...]) -> object:
    if _belongs_to("cupy", "ndarray", model):
        with model.device:
            return sys.modules["cupy"].empty(shape, STANDARD_NAMES[element])
    if not hasattr(model, "__array_namespace__"):
        raise TypeError(f"Kiln cannot make a {type(model).__name__}, so the call must supply it")
    arrays = model.__array_namespace__()
    dtype = getattr(arrays, STANDARD_NAMES[element], None)
    if dtype is None:
        raise TypeError(f"{arrays.__name__} has no element type for {element}")
    return arrays.empty(shape, dtype=dtype, device=model.device)


def torch_keywords(element: str) -> dict[str, object]:
    return {"dtype": getattr(sys.modules["torch"], STANDARD_NAMES[element])}


def torch_empty(element: str) -> object:
    return sys.modules["torch"].empty(0, device="cpu", **torch_keywords(element))


def default_model(on_gpu: bool) -> object:
    """Stands in for the tensors of a call that has none."""
    import torch

    return torch.empty(0, device="cuda" if on_gpu else "cpu")


def is_torch_tensor(value: Any) -> bool:
    return "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].Tensor)


def require_plain_tensor(tensor: Any) -> None:
    torch, kind = sys.modules["torch"], type(tensor)
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"a {kind.__name__} defines its own operations, so its memory need not hold its "
            "values; pass the plain tensor inside it, or make the kernel a kiln.custom_op"
        )


def makes_plain_tensors(kind: type) -> bool:
    return kind in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)


def dispatch_key(name: str) -> int:
    return int(sys.modules["torch"]._C._parse_dispatch_key(name))


def release_cached_memory() -> None:
    """Has the array libraries hand their idle GPU memory back to the driver."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    # PyTorch cannot free memory while it captures a graph; `torch.cuda.graph` does so beforehand.
    if torch and torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
        torch.cuda.empty_cache()
    if cupy:
        cupy.get_default_memory_pool().free_all_blocks()
