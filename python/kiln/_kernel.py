"""Kernels as Python objects. A call goes straight to the extension, which reads `_loaded`."""

import functools
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Self

from . import _native
from ._gather import Declaration, Gatherer, Watch
from ._native import Error


class Origin(NamedTuple):
    """The arguments of `_native.kernels`."""

    path: bytes
    source: str | None
    is_gathered: bool
    device: str | None
    target: str | None


# `torch.compile` can carry a string into the code that it runs while tracing, but no object.
BY_KEY: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def new_key(owner: object) -> str:
    BY_KEY[key := str(next(_numbers))] = owner
    return key


class Kernel(_native.Launcher):
    __name__: str
    # The parsed kernel, and the watches that say whether it is out of date.
    _loaded: tuple[object, tuple[Watch, ...]] | None = None

    def __init__(self, name: str) -> None:
        self.__name__, key = name, new_key(self)

        def trace(*arguments: Any, **keywords: Any) -> Any:
            from . import _operator

            return _operator.call(key, arguments, keywords)

        # In the place of an object that has the first of these, Dynamo traces the second. A
        # `__call__` that it could read would cost every eager call a Python frame.
        vars(self).update({"__script_if_tracing_wrapper": True, "__original_fn": trace})
        self._key, self._trace = key, trace
        self._operators: dict[object, str] = {}

    def __repr__(self) -> str:
        return f"<kiln kernel {self.__name__}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Parsed(Kernel):
    """A kernel from a file or a text."""

    def __init__(self, origin: Origin, name: str, handle: object) -> None:
        super().__init__(name)
        self._origin, self._loaded = origin, (handle, ())

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, (self._origin, self.__name__)


def parse(origin: Origin) -> dict[str, Any]:
    handles = _native.kernels(*origin)
    if origin.source is None:
        origin = origin._replace(path=os.fsencode(Path(os.fsdecode(origin.path)).absolute()))
    return {name: Parsed(origin, name, handle) for name, handle in handles.items()}


def _reload(origin: Origin, name: str) -> Any:
    kernels = parse(origin)
    if name not in kernels:
        raise Error(f"{os.fsdecode(origin.path)} no longer has a kernel named {name!r}")
    return kernels[name]


class Inline(Kernel):
    """A kernel from a Python function."""

    __qualname__: str

    def __init__(self, function: Callable[..., Any], device: str | None, target: str | None):
        if not isinstance(function, FunctionType):
            raise Error(f"kiln.kernel takes a function, but got a {type(function).__name__}")
        super().__init__(function.__name__)
        functools.update_wrapper(self, function, updated=())
        self._declaration, self._placement = Declaration(function), (device, target)
        # A constant that goes back to an earlier value finds its compiled variants again.
        self._parse = functools.lru_cache(maxsize=32)(_native.kernels)
        self._gather()  # Reads the helpers' source now, before their files can change.

    def _gather(self) -> tuple[Origin, tuple[Watch, ...]]:
        whole = Gatherer()
        whole.add_root(self._declaration)
        path = Path(self._declaration.function.__code__.co_filename).absolute()
        return Origin(os.fsencode(path), whole.text(), True, *self._placement), tuple(whole.watches)

    def _load(self) -> tuple[object, tuple[Watch, ...]]:
        origin, watches = self._gather()
        (handle,) = self._parse(*origin).values()
        self._loaded = handle, watches
        return handle, watches

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is, if an import would find it. Otherwise with its source."""
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, self.__qualname__, None) is self:
            return str(self.__qualname__)
        return _reload, (self._gather()[0], self._declaration.function.__code__.co_name)


def handle_of(kernel: object) -> object:
    if not isinstance(kernel, Kernel):
        raise Error(f"expected a kernel, such as ops.matmul, but got a {type(kernel).__name__}")
    return _native.handle_of(kernel)
