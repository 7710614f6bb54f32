"""Checks one compiled product on even and on awkward sizes, and times it beside cuBLAS."""

import functools
import sys
from pathlib import Path

import torch
from torch import Tensor

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import products

ops = kiln.load(Path(__file__).with_name("dynamic.tile"))


def case(form: str, m: int, n: int, k: int) -> bench.Case:
    """The form has a letter for each operand: t if it is transposed, and n if not."""
    ta, tb = (letter == "t" for letter in form)

    def multiply(a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        return torch.mm(a.T if ta else a, b.T if tb else b, out=c)

    shapes = [(k, m) if ta else (m, k), (n, k) if tb else (k, n)]
    return products.case(
        form,
        functools.partial(ops.matmul_dynamic, TA=ta, TB=tb),
        (m, n, k),
        inputs=lambda: [products.normal(*shape) for shape in shapes],
        reference=lambda a, b: multiply(a.double(), b.double()),
        peers={"cublas": multiply},
    )


if __name__ == "__main__":
    shapes = [(71, 136, 72), (71, 131, 69), (4096,) * 3, (4095, 4104, 4088), (4093,) * 3]
    cases = [case(form, *shape) for form in ("nn", "nt") for shape in shapes]
    bench.main("dynamic_shape", [*cases, *(case(form, *shapes[2]) for form in ("tn", "tt"))])
