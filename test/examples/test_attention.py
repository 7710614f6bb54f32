"""examples/flash_attention and examples/attention_sink against float64, on every device."""

import itertools

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import kiln
from common import attention
from common.attention import CAUSAL, GRADIENT_TOLERANCE, PLAIN, TOLERANCE, Formula

FORMULAS = {False: PLAIN, True: CAUSAL}
EITHER = pytest.mark.parametrize("causal", FORMULAS, ids=["plain", "causal"])
# With more queries than keys, a causal mask leaves the first rows empty.
LENGTHS = [(70, 201), (201, 70), (1, 1), (5, 0), (0, 5)]
LSE_TOLERANCE = 1e-5


@pytest.fixture
def qkv(normal):
    def make(queries, keys, batch=1, heads=2, groups=2, d=64, dv=None, **options):
        shapes = (heads, queries, d), (groups, keys, d), (groups, keys, dv or d)
        return [normal(batch, *shape, **options) for shape in shapes]

    return make


@pytest.fixture
def check_training(normal, assert_near):
    def check(forward, backward, formula, inputs, **constants):
        o, lse = forward(*inputs, **constants)
        exact_o, exact_lse = formula.forward(*inputs)
        assert_near(o, exact_o, TOLERANCE)
        assert_near(lse, exact_lse, LSE_TOLERANCE)
        do = normal(*o.shape, dtype=o.dtype)
        gradients, exact = backward(*inputs, o, lse, do, **constants), formula.backward(do, *inputs)
        assert_near(gradients[:3], exact[:3], GRADIENT_TOLERANCE)
        return gradients[3:], exact[3:]

    return check


@pytest.fixture
def check_grouped(example, check_training):
    ops = example("flash_attention/grouped")
    return lambda inputs, causal: check_training(
        ops.attention_forward, ops.attention_backward, FORMULAS[causal], inputs, causal=causal
    )


@pytest.mark.parametrize("causal", [False, True])
def test_the_reference_agrees_with_pytorch(causal, monkeypatch):
    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 4000)
    do, q, k, v = (torch.randn(2, heads, 30, 8, dtype=torch.float64) for heads in (4, 4, 2, 2))

    def sdpa(*inputs):
        return scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=True)

    formula = FORMULAS[causal]
    torch.testing.assert_close(formula.forward(q, k, v)[0], sdpa(q, k, v))
    torch.testing.assert_close(
        formula.backward(do, q, k, v), attention.gradients(sdpa, do, q, k, v)
    )


@EITHER
def test_lengths(example, qkv, assert_near, causal):
    kernel = example("flash_attention/attention").attention
    for lengths in LENGTHS:
        inputs = qkv(*lengths, d=128)
        assert_near(kernel(*inputs, causal=causal), FORMULAS[causal].forward(*inputs)[0], TOLERANCE)


@pytest.mark.parametrize(("d", "bm", "bn"), [(64, 192, 128), (128, 128, 176), (256, 128, 80)])
def test_error_is_at_most_twice_that_of_pytorch(example, qkv, d, bm, bn):
    inputs = qkv(200, 200, heads=1, groups=1, d=d)
    exact = CAUSAL.forward(*inputs)[0]
    ours = example("flash_attention/attention").attention(*inputs, causal=True, BM=bm, BN=bn)
    theirs = scaled_dot_product_attention(*inputs, is_causal=True)
    assert (ours - exact).norm() <= 2 * (theirs - exact).norm()


def test_scores_far_below_zero(example, qkv, assert_near):
    q, k, v = qkv(3, 16384, heads=1, groups=1)
    q[..., 0], k[..., 0] = 640, -768
    o = example("flash_attention/attention").attention(q, k, v, causal=True)
    # An f32 score near -61440 is itself good to only 2e-3, and tensor cores truncate their sums.
    assert_near(o, CAUSAL.forward(q, k, v)[0], 2e-2)


@EITHER
@pytest.mark.parametrize("lengths", [(70, 201), (201, 70), (5, 0), (0, 5)], ids=str)
def test_grouped(check_grouped, qkv, lengths, causal):
    check_grouped(qkv(*lengths, heads=4), causal)


@EITHER
@pytest.mark.parametrize("lengths", [(201, 150), (0, 5)], ids=str)
def test_a_large_group(check_grouped, qkv, lengths, causal):
    check_grouped(qkv(*lengths, heads=5, groups=1), causal)


@pytest.mark.parametrize(("d", "dv"), [(128, 128), (192, 128), (256, 256)])
def test_widths(check_grouped, qkv, d, dv):
    check_grouped(qkv(130, 150, heads=1, groups=1, d=d, dv=dv), causal=True)


def test_f16_with_positions_before_heads(check_grouped, qkv):
    inputs = qkv(70, 90, batch=2, dtype=torch.float16)
    check_grouped([x.transpose(1, 2).contiguous().transpose(1, 2) for x in inputs], causal=True)


def test_heads_have_to_divide(example, qkv):
    with pytest.raises(kiln.Error, match="the same number of query heads"):
        example("flash_attention/grouped").attention_forward(*qkv(8, 8, heads=3))


@EITHER
def test_varlen_beside_a_sequence_of_nan(example, normal, device, assert_near, causal):
    ops, poisoned = example("flash_attention/varlen"), 1
    lengths = [70, 20, 0, 9, 140, 33], [150, 20, 7, 0, 45, 33]
    starts = [attention.offsets(x).to(device.torch) for x in lengths]
    rows, columns = ([slice(*pair) for pair in itertools.pairwise(x.tolist())] for x in starts)
    q, do = normal(2, sum(lengths[0]), 2, 64)
    k, v = normal(2, sum(lengths[1]), 1, 64)
    q[rows[poisoned]] = do[rows[poisoned]] = k[columns[poisoned]] = v[columns[poisoned]] = torch.nan

    o, lse = ops.varlen_forward(q, k, v, *starts, causal=causal)
    dq, dk, dv = ops.varlen_backward(q, k, v, *starts, o, lse, do, causal=causal)

    def batch(part, *tensors):
        return [x[None, part].transpose(1, 2) for x in tensors]

    del rows[poisoned], columns[poisoned]
    for m, n in zip(rows, columns, strict=True):
        inputs = batch(m, q) + batch(n, k, v)
        assert_near([*batch(m, o), lse[None, :, m]], FORMULAS[causal].forward(*inputs), TOLERANCE)
        exact = FORMULAS[causal].backward(*batch(m, do), *inputs)
        assert_near(batch(m, dq) + batch(n, dk, dv), exact, GRADIENT_TOLERANCE)


@pytest.mark.parametrize("starts", [[0, 20, 50], [200, 200, 210], [7, 7], [5]], ids=str)
def test_varlen_clears_tokens_outside_the_sequences(example, normal, device, starts):
    ops, inside = example("flash_attention/varlen"), slice(starts[0], starts[-1])
    starts = torch.tensor(starts, dtype=torch.int32, device=device.torch)

    def run(q, k, v, do, starts):
        o, dq, dk, dv = (torch.full_like(q, torch.nan) for _ in range(4))
        lse = torch.full((1, len(q)), torch.nan, device=device.torch)
        ops.varlen_forward(q, k, v, starts, starts, o, lse)
        ops.varlen_backward(q, k, v, starts, starts, o, lse, do, dq, dk, dv)
        return o, lse.T, dq, dk, dv

    trimmed = normal(4, inside.stop - inside.start, 1, 64)
    padded = torch.full((4, 450, 1, 64), torch.nan, dtype=torch.bfloat16, device=device.torch)
    padded[:, inside] = trimmed
    for found, wanted in zip(run(*padded, starts), run(*trimmed, starts - starts[0]), strict=True):
        torch.testing.assert_close(found[inside], wanted)
        assert not found[: inside.start].any() and not found[inside.stop :].any()


@pytest.mark.parametrize("bad", [[0, 4, 16, 9], [-1, 4, 9, 16], [0, 4, 9, 17]], ids=str)
def test_varlen_refuses_bad_offsets(example, normal, device, bad):
    q, k, v = normal(3, 16, 1, 64)
    good, bad = torch.tensor([[0, 4, 9, 16], bad], dtype=torch.int32, device=device.torch)
    for starts in [(good, bad), (bad, good)]:
        with pytest.raises(kiln.Error, match="offsets fall, or leave the tensor"):
            example("flash_attention/varlen").varlen_forward(q, k, v, *starts)
            kiln.synchronize()


@pytest.fixture
def check_variant(example, qkv, assert_near):
    def check(name, formula, *tensors, **scalars):
        kernel = getattr(example("flash_attention/variants"), name)
        for lengths in LENGTHS[:2]:
            inputs = qkv(*lengths)
            o = kernel(*inputs, *tensors, **scalars)
            assert_near(o, formula.forward(*inputs)[0], TOLERANCE)

    return check


@pytest.mark.parametrize("cap", [1.5, 50.0])
def test_softcap(check_variant, cap):
    formula = Formula(CAUSAL.sees, lambda x, h, i, j: cap * torch.tanh(x / cap))
    check_variant("attention_softcap", formula, cap=cap)


def test_alibi(check_variant, device):
    slopes = torch.tensor([0.5, 0.01], device=device.torch)
    formula = Formula(CAUSAL.sees, lambda x, h, i, j: x - slopes[h] * (i - j))
    check_variant("attention_alibi", formula, slopes)


@pytest.mark.parametrize("window", [0, 1, 50, 2**31 - 1])
def test_window(check_variant, window):
    check_variant("attention_window", attention.windowed(window), window=window)


@pytest.mark.parametrize("window", [0, 50])
@pytest.mark.parametrize("lengths", [(150, 281), (201, 70)], ids=str)
def test_sink(example, check_training, qkv, device, assert_near, lengths, window):
    ops = example("attention_sink/sink")
    formula = attention.windowed(window) if window else CAUSAL
    sinks = torch.tensor([4.0, -1.0, -torch.inf, 0.5], device=device.torch)
    inputs = [*qkv(*lengths, heads=4), sinks]
    dsinks = check_training(ops.sink_forward, ops.sink_backward, formula, inputs, window=window)
    assert_near(*dsinks, 2 * GRADIENT_TOLERANCE)
