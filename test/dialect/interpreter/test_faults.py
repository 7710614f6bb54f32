"""The faults that the interpreter reports, and the near misses that it must not."""

import pytest
import torch

import kiln


def run(body, programs=3):
    """Runs host code that starts on line 3, and gives `y`."""
    source = "@kernel\ndef f(y: InOut[i32[4]], fresh: Out[i32[4]], P: i64):" + body
    y = torch.zeros(4, dtype=torch.int32)
    kiln.compile(source, device="interp").f(y, P=programs)
    return y.tolist()


def test_reading_scratch_that_nothing_wrote():
    with pytest.raises(
        kiln.Error, match=r":6:\d+: error: program \(0\) reads scratch\[2\], which no"
    ):
        run("""
    part = scratch(i32, 4)
    for _ in grid(1):
        part[0:2] = 1
        y[:] = part[:]
""")


def test_an_output_reads_as_zeros_until_it_is_written():
    assert run("""
    for _ in grid(1):
        fresh[0:2] = 1
        y[:] = fresh[:]
""") == [1, 1, 0, 0]


def test_updating_scratch_that_nothing_wrote():
    with pytest.raises(
        kiln.Error, match=r":5:.* atomically updates scratch\[1, 0\], which nothing"
    ):
        run("""
    t = scratch(i32, 2, 2)
    for _ in grid(1):
        atomic_add(t[1, 0], 1)
""")


def test_what_is_masked_or_out_of_bounds_is_not_read():
    assert run("""
    for _ in grid(1):
        fresh[0:2] = 7
        y[:] = load(fresh[:], mask=arange(4) < 1) + fresh[span(0, 4, 2)]
""") == [14, 7, 0, 0]


STORE, LOAD, ATOMIC = "y[1] = 5", "fresh[p] = y[1]", "atomic_add(y[1], 1)"
VERBS = {STORE: "writes", LOAD: "reads", ATOMIC: "atomically updates"}


@pytest.mark.parametrize("first", VERBS)
@pytest.mark.parametrize("second", VERBS)
def test_two_programs_on_one_element(first, second):
    body = f"""
    for p in grid(2):
        if p == 0:
            {first}
        else:
            {second}
"""
    if first == second != STORE:
        assert run(body) == [0, 2 * (first == ATOMIC), 0, 0]
        return
    message = rf":7:.*\(1\) {VERBS[second]} y\[1\], which another .* {VERBS[first]} at \S+:5:"
    with pytest.raises(kiln.Error, match=message):
        run(body)


def test_a_read_of_its_own_does_not_hide_another_programs():
    with pytest.raises(kiln.Error, match=r"program \(2\) writes y\[0\], which another"):
        run("""
    for p in grid(3):
        fresh[p] = y[0]
        if p == 2:
            y[0] = 1
""")


def test_grids_run_one_after_the_other():
    assert run("""
    for p in grid(4):
        fresh[p] = p
    for p in grid(4):
        y[p] = fresh[3 - p]
""") == [3, 2, 1, 0]


def last_to_arrive(order, after="pass"):
    return f"""
    parts = scratch(i32, P)
    for p in grid(P):
        parts[p] = 2
        arrived = atomic_add(y[0], 1, order="{order}")
        {after}
        if arrived == P - 1:
            y[0] = 0
            for n in tiles(P, 256):
                y[1] = y[1] + sum(parts[n])
"""


def test_acq_rel_hands_over_the_stores_of_all_who_came_before():
    assert run(last_to_arrive("acq_rel"), programs=70000) == [0, 140000, 0, 0]


def test_a_relaxed_atomic_hands_over_nothing():
    with pytest.raises(kiln.Error, match="only atomics may race"):
        run(last_to_arrive("relaxed"))


def test_a_store_after_the_atomic_is_not_handed_over():
    with pytest.raises(kiln.Error, match=r"reads scratch\[0\], which another .* writes at \S+:7:"):
        run(last_to_arrive("acq_rel", after="parts[p] = 3"))


def test_an_atomic_on_another_element_takes_over_nothing():
    with pytest.raises(kiln.Error, match=r"program \(1\) reads y\[3\]"):
        run("""
    for p in grid(2):
        if p == 0:
            y[3] = 1
        atomic_add(y[p], 1, order="acq_rel")
        fresh[p] = y[3]
""")
