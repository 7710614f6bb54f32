"""What the drivers of matrix products share."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, bfloat16

from kiln.bench.case import Candidate, Case

# Rounding the result to bf16 costs 1.7e-3.
TOLERANCE = 3e-3
# When cuBLAS splits K, it may round each part too.
SPLIT_TOLERANCE = 5e-3


def normal(*shape: int, dtype: torch.dtype = bfloat16) -> Tensor:
    """Of any type. Integers get most of a byte's range."""
    values = torch.randn(shape)
    return (values if dtype.is_floating_point else (32 * values).clamp(-128, 127)).to(dtype)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a.double() @ b.double().mT


def cublas(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.mm(a, b.T, out=c)


def case(
    form: str,
    kernel: Candidate,
    shape: tuple[int, int, int],
    dtype: torch.dtype = bfloat16,
    result: torch.dtype | None = None,
    **changes: Any,
) -> Case:
    """`c[M, N] = a[M, K] @ b[N, K].T` beside cuBLAS, but for the fields in `changes`."""
    m, n, k = shape
    plain = Case(
        f"{form}-{m}x{n}x{k}",
        kernel,
        inputs=lambda: [normal(m, k, dtype=dtype), normal(n, k, dtype=dtype)],
        outputs=lambda: [torch.empty(m, n, dtype=result or dtype)],
        reference=product,
        tolerance=TOLERANCE,
        flops=2 * m * n * k,
        peers={"cublas": cublas},
        small=max(shape) < 1000,
    )
    return dataclasses.replace(plain, **changes)
