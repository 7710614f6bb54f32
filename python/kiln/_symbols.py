"""What the names of `kiln.lang` are to Python, which evaluates a kernel's annotations and defaults.

The compiler reads the text of those, so the values only have to get through that evaluation.
"""

import builtins
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._native import Error

Function = TypeVar("Function", bound=Callable[..., Any])


class Placeholder:
    """Any operation on it gives another."""

    def _combine(self, *operands: Any, **keywords: Any) -> Any:
        return Placeholder()

    def __getattr__(self, name: str) -> Any:
        if name not in ("itemsize", "kind", "min", "max"):
            raise AttributeError(name)
        return Placeholder()

    __getitem__ = __call__ = __neg__ = __pos__ = __abs__ = __invert__ = _combine
    __lt__ = __le__ = __gt__ = __ge__ = _combine
    # Python would otherwise iterate by `__getitem__`, for ever.
    __iter__ = None


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Placeholder, f"__{_name}__", Placeholder._combine)
    setattr(Placeholder, f"__r{_name}__", Placeholder._combine)


class Symbol(Placeholder):
    """Lets a name stand in a kernel's signature, as a size or for one of its own parameters."""


class Word(Placeholder):
    """A name of Kiln's that is no function, such as a type."""

    def __init__(self, name: str) -> None:
        self._kiln_name = name

    def __repr__(self) -> str:
        return self._kiln_name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return stand_in(self._kiln_name, *arguments, **keywords)


def stand_in(name: str, *arguments: Any, **keywords: Any) -> Any:
    """What a call of one of Kiln's functions does outside a kernel."""
    values = (*arguments, *keywords.values())
    if hasattr(builtins, name) and not any(isinstance(value, Placeholder) for value in values):
        return getattr(builtins, name)(*arguments, **keywords)
    if not all(isinstance(value, Placeholder | int | float | str) for value in values):
        raise Error(f"{name} can be called only in a kernel, or in a helper that a kernel calls")
    return Placeholder()


def builtin(declaration: Function) -> Function:
    """Declares a function that the compiler knows. Python runs its body on plain integers alone."""

    @functools.wraps(declaration)
    def outside(*arguments: Any, **keywords: Any) -> Any:
        if arguments and not keywords and all(type(value) is int for value in arguments):
            result = None if hasattr(builtins, name) else declaration(*arguments)
            if result is not None:
                return result
        return stand_in(name, *arguments, **keywords)

    vars(outside)["_kiln_name"] = name = declaration.__name__
    return cast(Function, outside)
