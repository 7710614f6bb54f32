"""Kernels long enough to take the code generator's shorter pipeline."""

import torch

SOURCE = """
@kernel
def k(x: i32[M, 64], y: Out[i32[64, 64]]):
    for _ in grid(1, warps=4):
        v, w = x[span(0, 64), :], x[span(64, 64), :]
        for j in range(M // 64):
""" + "".join(f"            v, w = w, (v ^ {i}) + (w >> 1)\n" for i in range(400))


def test_a_loop_with_a_long_body(device):
    x = torch.randint(-1000, 1000, (128, 64), dtype=torch.int32, device=device.torch)
    v, w = x[:64], x[64:]
    for i in [*range(400)] * 2:
        v, w = w, (v ^ i) + (w >> 1)
    assert torch.equal(device.compile(SOURCE + "        y[...] = v\n").k(x), v)
