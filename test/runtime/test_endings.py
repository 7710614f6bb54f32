"""How calls end: failed asserts, interrupts, and the release of scratch."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import kiln

KILN = Path(__file__).parents[2] / "build/bin/kiln"

SOURCE = """
@kernel
def positive(x: f32[1], y: Out[f32[1]]):
    s = scratch(f32, 1)
    for _ in grid(1):
        assert x[0] > 0, "not positive"
        s[0] = x[0]
    for _ in grid(1):
        y[0] = s[0]

@kernel
def endless(x: InOut[i64[1]], n: i64, how: const):
    if how == "host":
        while n > 0:
            n -= 1
            assert n != 5
    for _ in grid((1 << 31) - 1 if how == "grid" else 1):
        if how == "for":
            for i in range(n):
                x[0] += 1
        while how == "while" and x[0] >= 0:
            x[0] += 1
        atomic_add(x[0], 1)

@kernel
def steps(x: InOut[f32[1]], size: i64, trips: i64, unrolled: const = False):
    kept = scratch(f32, 1)
    for _ in grid(1):
        kept[0] = 1
    for step in unroll(range(24)) if unrolled else range(trips):
        s = scratch(f32, size)
        for _ in grid(1):
            s[size - 1] = kept[0]
        other = scratch(f32, 1, zeroed=True)
        for _ in grid(1):
            x[0] += s[size - 1] + other[0]

@kernel
def stale(x: InOut[f32[1]], trips: i64):
    for step in range(trips):
        s = scratch(f32, 1)
        for _ in grid(1):
            if step == 0:
                s[0] = 1
            x[0] += s[0]
"""

ON_THE_CPU = pytest.mark.parametrize("name", ["sim", "interp"])


@ON_THE_CPU
def test_a_failed_assert_is_raised_by_its_own_call(name):
    positive = kiln.compile(SOURCE, device=name).positive

    def outcome(value):
        try:
            return positive(torch.tensor([value])).item()
        except kiln.Error as error:
            return str(error).rpartition(": ")[2]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, [-1.0, 2.0] * 100)) == ["not positive", 2] * 100
    kiln.synchronize()


@pytest.mark.gpu
def test_a_failed_assert_in_the_last_call_fails_the_process():
    call = f"kiln.compile({SOURCE!r}).positive(-torch.ones(1, device='cuda'))"
    script = f"import torch, kiln; torch.cuda._sleep(10**9); {call}; print('done')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "done\n")
    assert "assertion failed: not positive" in done.stderr


@ON_THE_CPU
@pytest.mark.parametrize("how", ["for", "while", "grid", "host"])
@pytest.mark.parametrize("exception", [KeyboardInterrupt, TimeoutError])
def test_a_signal_stops_a_call(name, how, exception):
    def handle(*_):
        raise exception

    ops, x = kiln.compile(SOURCE, device=name), torch.zeros(1, dtype=torch.int64)
    before = signal.signal(signal.SIGALRM, handle)
    try:
        with pytest.raises(exception):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            ops.endless(x, 1 << 60, how)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert ops.positive(torch.ones(1)).item() == 1


@pytest.mark.parametrize("unrolled", [False, True])
def test_scratch_from_before_a_loop_lasts_through_it(device, unrolled):
    x = torch.zeros(1, device=device.torch)
    device.compile(SOURCE).steps(x, 100, 24, unrolled)
    assert x.item() == 24


@ON_THE_CPU
def test_each_trip_has_new_scratch(name):
    with pytest.raises(kiln.Error, match="which nothing has written"):
        kiln.compile(SOURCE, device=name).stale(torch.zeros(1), 20)


@ON_THE_CPU
@pytest.mark.parametrize("unrolled", [False, True])
def test_scratch_does_not_pile_up(tmp_path, name, unrolled):
    (tmp_path / "k.tile").write_text(SOURCE)
    words = f"--kernel steps -D size={1 << 27} -D trips=24 -D unrolled={unrolled} --device {name}"
    script = f'ulimit -v 4000000; "$0" run k.tile {words}'
    done = subprocess.run(["bash", "-c", script, KILN], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_scratch_does_not_pile_up_on_a_gpu_or_in_its_graphs():
    steps, x = kiln.compile(SOURCE).steps, torch.zeros(1, device="cuda")
    trips = 2 * torch.cuda.mem_get_info()[1] >> 30
    steps(x, 1 << 28, trips)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        steps(x, 1 << 28, trips)
    graph.replay()
    assert x.item() == 2 * trips
