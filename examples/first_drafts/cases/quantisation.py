"""Quantisers, and an 8-bit product."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float8_e4m3fn, float32, int8, uint8

from kiln import bench

from .draft import case, half, load, wide

ops = load("quantisation")


def quant_int8(small: bool) -> bench.Case:
    m, n = (5, 777) if small else (16384, 4096)

    def formula(x: Tensor) -> tuple[Tensor, Tensor]:
        scales = wide(x.abs().amax(1)).clamp(min=1e-10) / 127
        return (x / scales[:, None]).round().to(int8), scales

    # Quotients of bf16 values often lie on a tie, which the rounding of the scale then decides.
    outputs = [(int8, m, n), (float32, m)]
    return case("quant_int8", small, ops.quant_int8, formula, lambda: [half(m, n)], outputs, 3e-3)


def quant_fp8_groups(small: bool) -> bench.Case:
    m, n = (37, 301) if small else (8192, 7168)

    def formula(x: Tensor) -> tuple[Tensor, Tensor]:
        groups = (F.pad(x, (0, -n % 128)) if n % 128 else x).view(m, -1, 128)
        scales = wide(groups.abs().amax(2)).clamp(min=1e-10) / 448
        return (groups / scales[..., None]).to(float8_e4m3fn).flatten(1)[:, :n], scales

    # Here too the tolerance is for ties.
    kernel, outputs = ops.quant_fp8_groups, [(float8_e4m3fn, m, n), (float32, m, -(-n // 128))]
    return case("quant_fp8_groups", small, kernel, formula, lambda: [half(m, n)], outputs, 8e-3)


def quant_mxfp4(small: bool) -> bench.Case:
    m, n = (19, 352) if small else (8192, 8192)

    def formula(x: Tensor) -> tuple[Tensor, Tensor]:
        blocks = x.view(m, -1, 32)
        exponent = torch.frexp(wide(blocks.abs().amax(2)).clamp(min=2.0**-125)).exponent - 3
        a = blocks.abs() * torch.exp2(-wide(exponent)).to(x.dtype)[..., None]
        above_two = torch.where(a < 4, a.round() + 2, ((a / 2).round() + 4).clamp(max=7))
        codes = torch.where(a < 2, (2 * a).round(), above_two).to(uint8).view(m, n)
        codes |= (x < 0).to(uint8) << 3
        return codes[:, ::2] | (codes[:, 1::2] << 4), (exponent + 127).to(uint8)

    outputs = [(uint8, m, n // 2), (uint8, m, n // 32)]
    return case("quant_mxfp4", small, ops.quant_mxfp4, formula, lambda: [half(m, n)], outputs, 0)


def w8a8_gemm(small: bool) -> bench.Case:
    m, n, k = (37, 75, 131) if small else (4096, 4096, 4096)

    def inputs() -> list[Tensor]:
        a, b = (torch.randint(-127, 128, (rows, k), dtype=int8) for rows in (m, n))
        return [a, b, torch.rand(m) / 500, torch.rand(n) / 500, torch.randn(n)]

    def formula(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor) -> Tensor:
        exact = bias.dtype == torch.float64
        product = a.double() @ b.double().T if exact else torch._int_mm(a, b.T)
        c = torch.addcmul(bias, product * a_scales[:, None], b_scales)
        return c if exact else c.bfloat16()

    kernel, outputs = ops.w8a8_gemm, [(bfloat16, m, n)]
    return case("w8a8_gemm", small, kernel, formula, inputs, outputs, 2e-3, flops=2 * m * n * k)


CASES = [quant_int8, quant_fp8_groups, quant_mxfp4, w8a8_gemm]
