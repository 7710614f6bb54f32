"""A kernel as a PyTorch operator: its schema, and its outputs' shapes.

An operator's schema is fixed, while a kernel's call may supply an output, or pass a tensor for a
scalar. So a direct call that PyTorch traces goes to an operator made for its own form of call.
"""

import hashlib
import itertools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef
from torch.autograd import forward_ad

from . import _native, _shapes
from ._kernel import BY_KEY, handle_of
from ._native import Error
from ._values import STANDARD_NAMES, simplify

_Key = torch._C.DispatchKey


class Parameter(NamedTuple):
    name: str
    kind: str
    element: str
    optional: bool
    default: Any
    trailing: int
    """How many axes follow a `...`, or -1 if there is none."""

    @property
    def is_tensor(self) -> bool:
        return self.kind in ("In", "Out", "InOut")

    @property
    def is_required(self) -> bool:
        return self.is_tensor and not self.optional

    @property
    def is_written(self) -> bool:
        return self.kind in ("Out", "InOut")

    def as_given_tensor(self) -> "Parameter":
        return self._replace(kind="InOut" if self.is_written else "In", optional=False)

    def schema_type(self) -> str:
        if self.is_tensor:
            return "Tensor" + (
                f"({self.name}!)" if self.is_written else "?" if self.optional else ""
            )
        if self.kind == "size":
            return "SymInt?"
        if self.kind == "dtype":
            return "ScalarType?"
        return "str?" if isinstance(self.default, str) else "Scalar?"


def parameters_of(kernel: Any) -> list[Parameter]:
    """With its sizes, but for that of the leading axes, which has no name."""
    rows = _native.parameters_of(handle_of(kernel))
    return [Parameter(*fields) for fields in rows if fields[0] != "..."]


class Operator:
    """Takes the kernel's parameters but for the `Out` tensors, which it returns.

    The parameters in `tensors` are always given as tensors, even if they are outputs or scalars.
    """

    def __init__(self, kernel: Any, fixed: dict[str, Any], tensors: Collection[str] = ()) -> None:
        self.kernel, self.fixed = kernel, fixed
        declared = parameters_of(kernel)
        self.parameters = [p.as_given_tensor() if p.name in tensors else p for p in declared]
        fixable = {p.name for p in declared if not p.is_tensor or (p.is_written and p.optional)}
        if strays := fixed.keys() - fixable:
            raise self.error(f"it has no constant, scalar or size named {min(strays)!r}")
        self.outputs = [
            p for p in self.parameters if p.kind == "Out" and (p.is_required or fixed.get(p.name))
        ]
        self.inputs = [p for p in self.parameters if p not in self.outputs and p.name not in fixed]
        self.names = [p.name for p in self.inputs]
        if not any(p.is_required for p in self.inputs):
            raise self.error("a custom op needs a tensor argument, to tell it the device")
        if optional := next((p.name for p in self.written if p.optional), None):
            raise self.error(
                f"a custom op cannot write an optional tensor; fix {optional!r} as True or None"
            )
        # Where the outputs are among all that the kernel returns, unless they are all of it.
        returned = [p.name for p in declared if p.kind == "Out"]
        places = [returned.index(p.name) for p in self.outputs]
        self.places = places if len(places) < len(returned) else None

    @property
    def written(self) -> list[Parameter]:
        return [p for p in self.inputs if p.is_written]

    def error(self, text: str) -> Error:
        return Error(f"{self.kernel.__name__}: {text}")

    def schema(self) -> str:
        # In a schema, only the parameters after the last required one can have a default.
        last = max(i for i, p in enumerate(self.inputs) if p.is_required)
        inputs = (
            f"{p.schema_type()} {p.name}" + "=None" * (i > last) for i, p in enumerate(self.inputs)
        )
        return f"({', '.join(inputs)}) -> ({', '.join(['Tensor'] * len(self.outputs))})"

    def register(self, op: CustomOpDef, name: str) -> None:
        """Initialises `op`."""
        namespace, _, stem = name.partition("::")
        CustomOpDef.__init__(op, namespace, stem, self.schema(), self.run)
        op.register_kernel(None, self.run)
        # The same, without the microseconds that `CustomOpDef` spends around each call.
        for key in "CPU", "CUDA":
            op._lib.impl(stem, self.run, key)
        op.register_fake(self.fake)
        self.guard_gradients(op)

    def guard_gradients(self, op: CustomOpDef) -> None:
        """Refuses the gradients that PyTorch's autograd step for a custom op would silently drop.

        The check has to be that step itself, as `torch.func` unwraps its tensors before `run`.
        Where only the device's own step would follow, it runs the kernel itself, which spares a
        second pass through the dispatcher.
        """
        autograd = make_autograd_impl(op._opoverload, op)
        written = [p.name for p in self.written]

        below = torch._C._after_autograd_keyset.remove(_Key.ADInplaceOrView)
        devices = _Key.CPU, _Key.CUDA

        def checked(keys: Any, *arguments: Any) -> Any:
            needs_gradient = torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
            if written and needs_gradient:
                for name, value in self.given(arguments).items():
                    if torch.is_tensor(value) and value.requires_grad:
                        raise self.error(
                            f"{name!r} needs a gradient, but autograd cannot follow the write to "
                            f"{written[0]!r}; use .detach() or torch.no_grad()"
                        )
            if forward_ad._current_level >= 0:
                for name, value in self.given(arguments).items():
                    if torch.is_tensor(value) and forward_ad.unpack_dual(value).tangent is not None:
                        raise self.error(
                            f"{name!r} carries a forward-mode gradient, which an operator does "
                            "not pass on"
                        )
            if not needs_gradient and (keys & below).highestPriorityTypeId() in devices:
                return self.run(*arguments)
            return autograd(keys, *arguments)

        for key in "AutogradCPU", "AutogradCUDA":
            op._lib.impl(op._name, checked, key, with_keyset=True)

    def given(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        values = self.fixed | dict(zip(self.names, arguments, strict=False))
        return {name: value for name, value in values.items() if value is not None}

    def run(self, *arguments: Any) -> Any:
        results = self.kernel(**dict(zip(self.names, arguments, strict=False)), **self.fixed)
        if self.places is None:
            return results
        return as_result([as_tuple(results)[place] for place in self.places])

    def fake(self, *arguments: Any) -> Any:
        given = self.given(arguments)
        model = next(given[p.name] for p in self.inputs if p.is_required)
        values, leading = dict(given), None
        for p in self.inputs:
            if p.is_tensor and p.name in given:
                shape = values[p.name] = list(given[p.name].shape)
                if p.trailing >= 0:
                    leading = shape[: len(shape) - p.trailing]
                    shape[: len(leading)] = [math.prod(leading)]
        names = [p.name for p in self.outputs]
        known = [name for name in given if name not in names]
        shapes = _native.shapes_of(handle_of(self.kernel), known, names)
        results = []
        for output, extents in zip(self.outputs, shapes, strict=True):
            shape = [_shapes.evaluate(extent, values) for extent in extents]
            if output.trailing >= 0 and leading is not None:
                shape[:1] = leading
            results.append(model.new_empty(shape, dtype=self.dtype(output.element, given)))
        return as_result(results)

    def dtype(self, element: str, given: dict[str, Any]) -> Any:
        """A type parameter is as given, else that of a tensor, else its default."""
        choices = [
            given.get(element),
            *(
                given[p.name].dtype
                for p in self.inputs
                if p.is_tensor and p.element == element and p.name in given
            ),
            *(p.default for p in self.parameters if p.name == element),
            element if element in STANDARD_NAMES else None,
        ]
        chosen = next((choice for choice in choices if choice is not None), None)
        if chosen is None:
            raise self.error(f"nothing determines {element}; give it as in {element}=torch.float32")
        return torch_type(chosen if isinstance(chosen, str) else str(simplify(chosen)))


def torch_type(element: str) -> Any:
    return getattr(torch, STANDARD_NAMES[element])


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def as_result(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def is_taken(name: str) -> bool:
    namespace, _, op = name.partition("::")
    return hasattr(getattr(torch.ops, namespace), op)


def free_name(stem: str) -> str:
    """PyTorch would let a second operator of one name take the place of the first."""
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if not is_taken(name))


def at_trace_time(function: Any) -> Any:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    function._dynamo_marked_constant = True
    return function


@at_trace_time
def _declared(key: str) -> tuple[tuple[str, str], ...]:
    """The name and kind of each parameter, with a `?` after the kind of an optional one."""
    return tuple((p.name, p.kind + "?" * p.optional) for p in parameters_of(BY_KEY[key]))


@at_trace_time
def _operator_for(
    key: str, tensors: tuple[str, ...], numbers: tuple[str, ...], fixed: tuple[tuple[str, Any], ...]
) -> str:
    kernel = BY_KEY[key]
    handle, given = handle_of(kernel), [*tensors, *numbers, *(name for name, _ in fixed)]
    form = handle, tensors, numbers, repr(fixed)
    if form not in kernel._operators:
        parameters = parameters_of(kernel)
        if strays := set(given) - {p.name for p in parameters}:
            raise Error(f"{kernel.__name__} has no parameter or size named {min(strays)!r}")
        absent = [p for p in parameters if p.name not in given]
        for p in absent:
            if p.is_required and p.kind != "Out":
                raise Error(f"{kernel.__name__}: the tensor {p.name!r} is missing")
        unused = {p.name: None for p in absent if not p.is_tensor or (p.is_written and p.optional)}
        operator = Operator(kernel, unused | dict(fixed), tensors)
        # PyTorch's caches on disk know an operator by its name alone.
        shapes = _native.shapes_of(handle, given, [p.name for p in operator.outputs])
        digest = hashlib.sha256(repr((parameters, form[1:], shapes)).encode()).hexdigest()
        name = free_name(f"kiln::{kernel.__name__}_{digest[:8]}")
        operator.register(CustomOpDef.__new__(CustomOpDef), name)
        kernel._operators[form] = name.removeprefix("kiln::")
    return str(kernel._operators[form])


def call(key: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A direct call of a kernel, made through an operator. Dynamo traces this function."""
    declared = _declared(key)
    values = {name: value for (name, _), value in zip(declared, arguments, strict=False)}
    if len(arguments) > len(declared) or any(name in values for name in keywords):
        raise Error("a kernel was given too many arguments, or two values for one")
    values.update(keywords)
    kinds = dict(declared)
    tensors, numbers = {}, {}
    fixed: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, torch.Tensor):
            tensors[name] = value
        elif isinstance(value, str | torch.dtype) or (kinds.get(name) == "Out?" and value is True):
            fixed[name] = value
        elif isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
            if kinds.get(name) != "Out?":
                numbers[name] = value
        elif value is not None:
            fixed[name] = simplify(value)
    name = _operator_for(key, tuple(tensors), tuple(numbers), tuple(fixed.items()))
    rest = {name: None for name, kind in declared if kind == "In?"}
    made = list(as_tuple(getattr(torch.ops.kiln, name)(**{**rest, **tensors, **numbers})))
    results = []
    for name, kind in declared:
        if kind in ("Out", "Out?"):
            is_made = name not in tensors and (kind == "Out" or name in fixed)
            results.append(made.pop(0) if is_made else tensors.get(name))
    return as_result(results)
