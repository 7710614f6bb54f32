"""Losses, and the gradient of a softmax."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float32

from kiln import bench

from .draft import case, half, load, wide

ops = load("losses")


def kl_distill(small: bool) -> bench.Case:
    m, v = (3, 1001) if small else (2048, 32000)

    def inputs() -> list[Tensor]:
        return [half(m, v, scale=3), half(m, v, scale=3)]

    def formula(student: Tensor, teacher: Tensor) -> Tensor:
        log_q, log_p = ((wide(x) / 2).log_softmax(1) for x in (student, teacher))
        return 4 * F.kl_div(log_q, log_p, reduction="none", log_target=True).sum(1)

    return case("kl_distill", small, ops.kl_distill, formula, inputs, [(float32, m)], 2e-6)


def focal_loss(small: bool) -> bench.Case:
    m, classes = (75, 21) if small else (400_000, 80)

    def inputs() -> list[Tensor]:
        return [2 * torch.randn(m, classes), torch.randint(classes + 1, (m,))]

    def formula(logits: Tensor, labels: Tensor) -> Tensor:
        positive = labels[:, None] == torch.arange(classes, device=labels.device)
        wrongness = torch.where(positive, -logits, logits)
        weight = torch.where(positive, 0.25, 0.75) * wrongness.sigmoid().square()
        return (weight * F.softplus(wrongness)).sum(1)

    return case("focal_loss", small, ops.focal_loss, formula, inputs, [(float32, m)], 5e-7)


def linear_logprob(small: bool) -> bench.Case:
    m, v, k = (37, 301, 75) if small else (8192, 32000, 768)

    def inputs() -> list[Tensor]:
        return [half(m, k), half(v, k, scale=k**-0.5), torch.randint(v, (m,))]

    def formula(hidden: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return -F.cross_entropy(wide(hidden @ w.T), labels, reduction="none")

    # The tolerance is for the peers, which round their logits to bf16.
    kernel, outputs = ops.linear_logprob, [(float32, m)]
    return case(
        "linear_logprob", small, kernel, formula, inputs, outputs, 5e-4, flops=2 * m * v * k
    )


def softmax_backward(small: bool) -> bench.Case:
    m, n = (3, 777) if small else (16384, 4096)

    def inputs() -> list[Tensor]:
        return [half(m, n).softmax(1), half(m, n)]

    def formula(y: Tensor, dy: Tensor) -> Tensor:
        return torch._softmax_backward_data(dy, y, 1, y.dtype)

    outputs = [(bfloat16, m, n)]
    return case("softmax_backward", small, ops.softmax_backward, formula, inputs, outputs, 3e-3)


CASES = [kl_distill, focal_loss, linear_logprob, softmax_backward]
