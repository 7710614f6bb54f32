"""Checks the linear layers of a decoding step, and times chains of them beside cuBLAS."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, bfloat16, float8_e4m3fn

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common import products

ops = kiln.load(Path(__file__).with_name("linear.tile"))

# N, K, and whether there is a bias.
LAYERS = [(7168, 2048, False), (3072, 1536, False), (1280, 2880, True), (2880, 1024, True)]
ROUTER = (256, 7168, False)
TOKENS = [1, 4, 8, 16, 32, 64]


def case(form: str, m: int, n: int, k: int, biased: bool) -> bench.Case:
    fp8 = form == "fp8"

    def inputs() -> list[Tensor | None]:
        x, w = (products.normal(r, k, dtype=float8_e4m3fn if fp8 else bfloat16) for r in (m, n))
        scales = [torch.tensor(s) if fp8 else None for s in (0.3, 1.0)]
        return [x, w, 16 * products.normal(n) if biased else None, *scales]

    def linear(x: Tensor, w: Tensor, bias: Any, scale: Any, _: Any, y: Tensor, **given: Any) -> Any:
        return ops.linear(x, w, y, bias=bias, scale=scale, **{"overlap": form != "serial", **given})

    def cublas(x: Tensor, w: Tensor, bias: Any, scale: Any, one: Any, y: Tensor) -> Tensor:
        if fp8:
            return torch._scaled_mm(x, w.T, scale, one, bias, out_dtype=bfloat16, out=y)
        return torch.addmm(bias, x, w.T, out=y) if biased else torch.mm(x, w.T, out=y)

    def reference(x: Tensor, w: Tensor, bias: Any, scale: Any, _: Any) -> Any:
        return products.product(x, w) * (scale if fp8 else 1) + (bias if biased else 0)

    return products.case(
        form,
        linear,
        (m, n, k),
        inputs=inputs,
        reference=reference,
        tolerance=products.SPLIT_TOLERANCE,
        peers={"cublas": cublas},
    )


if __name__ == "__main__":
    shapes = [(m, *layer) for layer in [*LAYERS, ROUTER] for m in TOKENS + [128] * layer[2]]
    cases = [case(form, *s) for form in ("bf16", "fp8") for s in [(5, 136, 528, True), *shapes]]
    # The timer records its calls back to back, so each is launched behind the one before.
    cases += [case("serial", 8, *layer) for layer in [*LAYERS, ROUTER]]
    bench.main("gemm_low_latency", cases)
