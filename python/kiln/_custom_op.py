"""A kernel as a PyTorch operator: its schema, its outputs' shapes, and its gradient."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef
from torch.autograd import forward_ad

from . import _native, _shapes
from ._native import Error
from ._values import STANDARD_NAMES

Kernel = Callable[..., Any]


class Parameter(NamedTuple):
    name: str
    kind: str
    element: str
    optional: bool
    default: Any

    @property
    def is_tensor(self) -> bool:
        return self.kind in ("In", "Out", "InOut")

    @property
    def is_required(self) -> bool:
        return self.is_tensor and not self.optional

    @property
    def is_written(self) -> bool:
        return self.kind in ("Out", "InOut")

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


class Operator:
    """Takes the kernel's parameters but for the `Out` tensors, which it returns."""

    def __init__(self, kernel: Kernel, fixed: dict[str, Any]) -> None:
        self.kernel, self.fixed = kernel, fixed
        self.parameters = [Parameter(*fields) for fields in _native.parameters_of(kernel)]
        if strays := fixed.keys() - {p.name for p in self.parameters if not p.is_tensor}:
            raise self.error(f"it has no constant, scalar or size named {min(strays)!r}")
        self.outputs = [p for p in self.parameters if p.kind == "Out" and p.is_required]
        self.inputs = [p for p in self.parameters if p not in self.outputs and p.name not in fixed]
        if not any(p.is_required for p in self.inputs):
            raise self.error("a custom op needs a tensor argument, to tell it the device")
        if any(p.optional for p in self.written):
            raise self.error("a custom op cannot write an optional tensor")

    @property
    def written(self) -> list[Parameter]:
        return [p for p in self.inputs if p.is_written]

    def error(self, text: str) -> Error:
        return Error(f"{self.kernel.__name__}: {text}")

    def register(self, name: str) -> CustomOpDef:
        # In a schema, only the parameters after the last required one can have a default.
        last = max(i for i, p in enumerate(self.inputs) if p.is_required)
        inputs = (
            f"{p.schema_type()} {p.name}" + "=None" * (i > last) for i, p in enumerate(self.inputs)
        )
        outputs = ["Tensor"] * len(self.outputs)
        op = torch.library.custom_op(
            name,
            self.run,
            mutates_args=[p.name for p in self.written],
            schema=f"({', '.join(inputs)}) -> ({', '.join(outputs)})",
        )
        op.register_fake(self.fake)
        self.guard_gradients(op)
        return op

    def guard_gradients(self, op: CustomOpDef) -> None:
        """Refuses the gradients that PyTorch's autograd step for a custom op would silently drop.

        The check has to be that step itself, as `torch.func` unwraps its tensors before `run`.
        """
        autograd = make_autograd_impl(op._opoverload, op)
        written = [p.name for p in self.written]

        def checked(keys: Any, *arguments: Any) -> Any:
            if written and torch.is_grad_enabled():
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
            return autograd(keys, *arguments)

        for key in "AutogradCPU", "AutogradCUDA":
            op._lib.impl(op._name, checked, key, with_keyset=True)

    def given(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        pairs = zip(self.inputs, arguments, strict=False)
        return self.fixed | {p.name: value for p, value in pairs if value is not None}

    def run(self, *arguments: Any) -> Any:
        return self.kernel(**self.given(arguments))

    def fake(self, *arguments: Any) -> Any:
        given = self.given(arguments)
        model = next(given[p.name] for p in self.inputs if p.is_required)
        shapes = _native.shapes_of(self.kernel, list(given))
        results = tuple(
            model.new_empty(
                [_shapes.evaluate(extent, given) for extent in shape],
                dtype=self.dtype(output.element, given),
            )
            for output, shape in zip(self.outputs, shapes, strict=True)
        )
        return results[0] if len(results) == 1 else results or None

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
        return getattr(torch, STANDARD_NAMES[chosen]) if isinstance(chosen, str) else chosen


class Gradient:
    """Feeds a backward kernel from a call of its forward one, matching parameters by name."""

    def __init__(self, forward: Operator, kernel: Kernel) -> None:
        shared = {fields[0] for fields in _native.parameters_of(kernel)}
        fixed = {name: value for name, value in forward.fixed.items() if name in shared}
        self.forward, self.backward = forward, Operator(kernel, fixed)
        for operator in forward, self.backward:
            if operator.written:
                name = operator.written[0].name
                raise operator.error(f"it writes its argument {name!r}, so autograd cannot use it")

        # Each maps a parameter of the backward kernel to the tensor that it is the gradient of.
        known = {p.name for p in forward.parameters}
        unknown = [p for p in self.backward.inputs if p.is_tensor and p.name not in known]
        self.incoming = {p.name: self.primal(p, forward.outputs) for p in unknown}
        self.outgoing = {p.name: self.primal(p, forward.inputs) for p in self.backward.outputs}

    def primal(self, gradient: Parameter, candidates: list[Parameter]) -> str:
        names = [p.name for p in candidates if p.is_tensor]
        for name in names:
            if gradient.name in (f"d{name}", f"d_{name}"):
                return name
        raise self.backward.error(
            f"{gradient.name!r} is the gradient of no tensor of {self.forward.kernel.__name__}; "
            f"expected one of {', '.join(f'd{name}' for name in names)}"
        )

    def attach(self, op: CustomOpDef, name: str) -> None:
        self.op = self.backward.register(name)
        op.register_autograd(self.propagate, setup_context=self.save)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        forward = self.forward
        results = dict(zip((p.name for p in forward.outputs), _as_tuple(output), strict=True))
        ctx.mark_non_differentiable(
            *(tensor for name, tensor in results.items() if name not in self.incoming.values())
        )
        defaults = {p.name: p.default for p in forward.inputs if p.kind == "scalar"}
        values = defaults | forward.given(inputs) | results
        kept = {p.name: values.get(p.name) for p in self.backward.inputs}
        tensors = {name: value for name, value in kept.items() if torch.is_tensor(value)}
        ctx.save_for_backward(*tensors.values())
        ctx.tensor_names = list(tensors)
        ctx.others = {name: value for name, value in kept.items() if name not in tensors}

    def propagate(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        # PyTorch leaves out the last arguments if they were not given.
        needs = list(zip((p.name for p in self.forward.inputs), ctx.needs_input_grad, strict=False))
        for name, needed in needs:
            if needed and name not in self.outgoing.values():
                raise self.backward.error(f"{name!r} needs a gradient, but there is no d{name}")
        of_output = dict(zip((p.name for p in self.forward.outputs), gradients, strict=True))
        values = ctx.others | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
        values |= {name: of_output[output] for name, output in self.incoming.items()}
        results = self.op(*(values[p.name] for p in self.backward.inputs))
        of_input = dict(zip(self.outgoing.values(), _as_tuple(results), strict=True))
        return tuple(of_input[name] if needed else None for name, needed in needs)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _is_taken(name: str) -> bool:
    namespace, _, op = name.partition("::")
    return hasattr(getattr(torch.ops, namespace), op)


def _free_name(stem: str) -> str:
    """PyTorch would let a second operator of one name take the place of the first."""
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if not _is_taken(name))


def register(
    kernel: Kernel, name: str | None, backward: Kernel | None, fixed: dict[str, Any]
) -> Kernel:
    forward = Operator(kernel, fixed)
    gradient = Gradient(forward, backward) if backward else None
    if name is None:
        name = _free_name(f"kiln::{kernel.__name__}")
    elif [part.isidentifier() for part in name.split("::")] != [True, True]:
        raise forward.error(f"an operator's name is like 'library::name', but got {name!r}")
    elif _is_taken(name):
        raise forward.error(f"there is already an operator named {name}")
    op = forward.register(name)
    if gradient:
        gradient.attach(op, _free_name(f"{name}_backward"))
    return op
