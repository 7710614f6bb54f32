"""The kernels of examples/linear_attention against their formulas, on every device."""

import pytest

from common import linear

# The last chunk is ragged, and keys and values differ in width.
B, S, H, D, DV = 1, 150, 2, 64, 32


@pytest.fixture
def qkv(normal):
    return normal(B, S, H, D), normal(B, S, H, D), normal(B, S, H, DV)


def test_forward_and_final_state(example, qkv, assert_near):
    o, state = example("linear_attention/linear").linear_forward(*qkv)
    exact_o, exact_state = linear.forward(*qkv)
    assert_near(o, exact_o, linear.TOLERANCE)
    assert_near(state, exact_state, 1e-5)


def test_backward(example, qkv, normal, assert_near):
    do = normal(B, S, H, DV)
    gradients = example("linear_attention/linear").linear_backward(*qkv, do)
    assert_near(gradients, linear.backward(*qkv, do), linear.TOLERANCE)


def test_retention(example, qkv, assert_near):
    o = example("linear_attention/linear").retention(*qkv)
    assert_near(o, linear.retention(*qkv), linear.TOLERANCE)


@pytest.fixture
def steps(device):
    """For six heads in two groups, and two chunks of 128 tokens."""
    return [x.to(device.torch) for x in linear.steps(B, 6, 2, 128)]


def test_chunk_state(example, normal, steps, assert_near):
    inputs = normal(B, S, 6, 64), normal(B, S, 2, 32), *steps
    states = example("linear_attention/mamba").chunk_state(*inputs, BH=2)
    assert_near(states, linear.chunk_state(*inputs), linear.TOLERANCE)


def test_chunk_scan(example, normal, steps, assert_near):
    x, c, cb = normal(B, S, 6, 64), normal(B, S, 2, 32), normal(B, 2, 2, 128, 128)
    inputs = x, c, cb, *steps, normal(B, 2, 6, 64, 32), normal(6).float()
    y = example("linear_attention/mamba").chunk_scan(*inputs, BH=2)
    assert_near(y, linear.chunk_scan(*inputs), linear.TOLERANCE)
