"""Exchanges that shared memory cannot hold at once."""

import pytest
import torch

CASES = {
    "sort": ("i64", (256, 65), "sort(t, axis=1)[0]", lambda t: t.sort(1)[0]),
    "padded sort": ("i32", (3, 16400), "sort(t, axis=1)[0]", lambda t: t.sort(1)[0]),
    "take rows": (
        "i32",
        (250, 250),
        "take(t, t % 300 - 20, axis=0)",
        lambda t: torch.nn.functional.pad(t, (0, 0, 20, 30)).gather(0, (t % 300).long()),
    ),
    "take flat": (
        "i32",
        (60001,),
        "take(t, t % 61000)",
        lambda t: torch.nn.functional.pad(t, (0, 999))[(t % 61000).long()],
    ),
    "slice": ("i32", (250, 251), "t[::-1, 1::2]", lambda t: t.flip(0)[:, 1::2]),
    "concat": ("i32", (125, 251), "concat((t, -t), axis=1)", lambda t: torch.cat((t, -t), 1)),
    "reshape": ("i32", (250, 249), "reshape(t, 249, 250)", lambda t: t.reshape(249, 250)),
    "transpose": ("i32", (250, 249), "cumsum(t, axis=0).T", lambda t: t.cumsum(0).T),
    "histogram": (
        "i32",
        (5000,),
        "histogram(t, 60000)",
        lambda t: t[t < 60000].bincount(minlength=60000),
    ),
    "dot": (
        "i32",
        (16, 4000),
        "dot(t % 8, (t % 5).T)",
        lambda t: (t % 8) @ (t % 5).T,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_exchange_goes_in_pieces(device, name):
    element, shape, formula, reference = CASES[name]
    x = torch.randint(70000, shape, dtype=getattr(torch, f"int{element[1:]}"))
    expected = reference(x)
    ops = device.compile(f"""
@kernel
def k(x: {element}{list(shape)}, y: Out[{element}{list(expected.shape)}]):
    for _ in grid(1):
        t = x[...]
        y[...] = {formula}
""")
    assert torch.equal(ops.k(x.to(device.torch)).cpu(), expected.to(x.dtype))
