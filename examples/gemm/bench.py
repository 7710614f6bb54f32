"""Checks the matmul and its variants against PyTorch, and times them beside cuBLAS and Triton."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, bfloat16, float16

import kiln
from kiln import bench

plain = kiln.load(Path(__file__).with_name("matmul.tile"))
variants = kiln.load(Path(__file__).with_name("variants.tile"))

HEADLINE = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096), (8192, 8192, 1024)]
TUNED = [(1024, 1024, 1024), (2048, 2048, 2048)]
SMALL = [(264, 520, 200), (257, 511, 129), (1, 1, 1)]


def product(a: Tensor, b: Tensor) -> Tensor:
    return a.double() @ b.double().T


def triton(a: Tensor, b: Tensor, c: Tensor) -> Any:
    from triton_matmul import triton_matmul  # Importing Triton takes a second.

    return triton_matmul(a, b, c)


def case(form: str, m: int, n: int, k: int) -> bench.Case:
    dtype = float16 if form == "f16" else bfloat16
    shapes = [(m, k), (k, n) if form == "kn" else (n, k), *([(n,)] if form == "bias-relu" else [])]
    kernel, reference, cublas = FORMS[form]
    return bench.Case(
        f"{form}-{m}x{n}x{k}",
        kernel,
        inputs=lambda: [torch.randn(shape, dtype=dtype) for shape in shapes],
        outputs=lambda: [torch.empty(m, n, dtype=dtype)],
        reference=reference,
        # Rounding to bf16 costs 1.7e-3 on average, but one element may lose 3.9e-3.
        tolerance=3e-3 if m * n > 1 else 4e-3,
        flops=2 * m * n * k,
        peers={"cublas": cublas},
        slow_peers={"triton": triton} if form in ("bf16", "f16") else {},
        small=(m, n, k) in SMALL,
    )


# Kiln's kernel, the reference, and the matching cuBLAS call.
FORMS: dict[str, tuple[kiln.Kernel, kiln.Kernel, kiln.Kernel]] = {
    "bf16": (plain.matmul, product, lambda a, b, c: torch.mm(a, b.T, out=c)),
    "tuned": (variants.matmul_tuned, product, lambda a, b, c: torch.mm(a, b.T, out=c)),
    "f16": (variants.matmul_typed, product, lambda a, b, c: torch.mm(a, b.T, out=c)),
    "kn": (variants.matmul_kn, lambda a, b: product(a, b.T), lambda a, b, c: torch.mm(a, b, out=c)),
    "bias-relu": (
        variants.matmul_bias_relu,
        lambda a, b, bias: (product(a, b) + bias.double()).relu(),
        lambda a, b, bias, c: torch._addmm_activation(bias, a, b.T, out=c),
    ),
}

if __name__ == "__main__":
    shapes = {form: [SMALL[0], HEADLINE[0]] for form in FORMS}
    shapes |= {"bf16": SMALL + HEADLINE, "tuned": [SMALL[0], *TUNED]}
    bench.main("gemm", [case(form, *shape) for form in FORMS for shape in shapes[form]])
