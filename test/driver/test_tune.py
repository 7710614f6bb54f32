"""The tuner, and the record from which launches take its winners."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

import kiln

KILN = Path(__file__).parents[2] / "build/bin/kiln"

SOURCE = """
@kernel
def add_into(x: f32[M, N], y: InOut[f32[M, N]], B: const = tune(1, 256), R: const = tune(1, 2)):
    for m, n in grid(tiles(M, R), tiles(N, B)):
        y[m, n] = y[m, n] + x[m, n]

@kernel
def flawed(x: f32[N], y: Out[f32[N]],
           flaw: const = tune("none", "wrong", "lazy", "asserts", "huge", "harmless")):
    for n in grid(tiles(N, 1 << 28 if flaw == "huge" else 64)):
        if flaw == "asserts":
            assert n.start == 0, "only one tile"
        if flaw != "lazy":
            y[n] = x[n] * (3 if flaw == "wrong" else 2)

@kernel
def show(x: T[N], y: Out[i32[2]], T: dtype, mode: const = 0, B: const = tune(8, 16, 32),
         H: const = B // 2):
    for _ in grid(1):
        y[0] = B
        y[1] = H

@kernel
def plain(x: f32[N]):
    pass
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "kernels.tile"
    path.write_text(SOURCE)
    return path


def record_of(path):
    return path.with_suffix(".tuned.json")


def winner(size=128, value=16, device="sim (sm_90a) sm_90a", **bucket):
    bucket = {"N": size, "T": "f32", "mode": 0} | bucket
    return {"kernel": "show", "device": device, "bucket": bucket, "constants": {"B": value}}


def shown(path, winners, x, **constants):
    record_of(path).write_text(json.dumps(winners))
    return kiln.load(path).show(x, **constants).tolist()


def test_the_callers_tensor_is_updated_once(device, path):
    ops = device.load(path)
    x, whole = torch.randn(2, 3, 40, device=device.torch)
    y = whole.flip(1)[:, 1:]
    before = y.clone()
    trials = kiln.tune(ops.add_into, x[:, 1:], y)
    assert [trial.failure for trial in trials] == [None] * 4
    assert torch.equal(y, before)
    ops.add_into(x[:, 1:], y)
    assert torch.equal(y, before + x[:, 1:])


def test_candidates_that_fail_or_disagree_are_dropped(device, path):
    x = torch.randn(100, device=device.torch)
    # The output already holds the right answer, which must not save the lazy candidate.
    trials = kiln.tune(device.load(path).flawed, x, 2 * x)
    failures = {trial.constants["flaw"]: trial.failure for trial in trials}
    assert set(list(failures)[:2]) == {"none", "harmless"}
    assert failures["none"] is failures["harmless"] is None
    assert "but the default gives" in failures["wrong"]
    assert "is nan, but the default gives" in failures["lazy"]
    assert "only one tile" in failures["asserts"]
    assert "error" in failures["huge"]


def test_a_given_constant_is_not_varied(path):
    trials = kiln.tune(kiln.load(path).add_into, torch.ones(2, 2), torch.ones(2, 2), R=2)
    assert [trial.constants for trial in trials] == [{"B": 1, "R": 2}, {"B": 256, "R": 2}]
    assert {trial.seconds for trial in trials} == {None}
    assert not record_of(path).exists()


def test_what_cannot_be_tuned(path):
    ops, x = kiln.load(path), torch.ones(100)
    many = ", ".join(f"{name}: const = tune(1, 2, 3, 4, 5, 6)" for name in "ABCD")
    for call, complaint in [
        (lambda: kiln.tune(ops.plain, x), "nothing to tune"),
        (lambda: kiln.tune(print, x), "expected a kernel"),
        (lambda: kiln.tune(ops.show), "'x' is missing"),
        (lambda: kiln.tune(ops.show, x, B=7), "not among the candidates"),
        (lambda: kiln.tune(ops.flawed, x, flaw="asserts"), "only one tile"),
        (lambda: kiln.tune(kiln.compile(f"@kernel\ndef f({many}): pass").f), "more than 1024"),
    ]:
        with pytest.raises(kiln.Error, match=complaint):
            call()


@pytest.mark.parametrize(("size", "expected"), [(64, 8), (65, 16), (128, 16), (129, 32), (0, 8)])
def test_a_launch_takes_the_winner_of_its_bucket(path, size, expected):
    winners = [winner(128, 16), winner(256, 32)]
    assert shown(path, winners, torch.ones(size)) == [expected, expected // 2]


@pytest.mark.parametrize(
    "other",
    [
        winner(device="sim (sm_80) sm_80"),
        winner(T="f16"),
        winner(mode=1),
        winner(value=64),
        winner() | {"constants": {"C": 16}},
        winner() | {"bucket": {"T": "f32"}},
        winner() | {"kernel": "gone"},
    ],
)
def test_a_winner_for_something_else_is_passed_over(path, other):
    assert shown(path, [other], torch.ones(128)) == [8, 4]


def test_the_caller_outranks_the_record(path):
    assert shown(path, [winner()], torch.ones(128), B=32) == [32, 16]
    assert shown(path, [winner()], torch.ones(128), H=3) == [16, 3]


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "{}", '[{"kernel": 3}]', ""])
def test_a_damaged_record_is_named(path, text):
    record_of(path).write_text(text)
    with pytest.raises(kiln.Error, match=r"kernels\.tuned\.json is no tuning record"):
        kiln.load(path)


def tune_command(path, *options):
    done = subprocess.run([KILN, "tune", path, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_command_checks_without_a_gpu(path):
    lines = tune_command(path, "--kernel", "flawed", "-D", "N=100", "--device", "sim")
    assert [line.split()[1] for line in lines[1:-1]] == ["ok"] * 2 + ["dropped:"] * 4
    assert "no winner is kept" in lines[-1]


@pytest.mark.gpu
def test_winners_are_kept_by_bucket_beside_the_others(path):
    record_of(path).write_text(json.dumps([winner()]))
    for size in (4000, 4096, 8192):
        tune_command(path, "--kernel", "add_into", "-D", "M=64", "-D", f"N={size}")
    first, second, kept = json.loads(record_of(path).read_text())
    assert (first["bucket"], second["bucket"]) == ({"M": 64, "N": 4096}, {"M": 64, "N": 8192})
    assert first["constants"]["B"] == second["constants"]["B"] == 256
    assert kept == winner()


@pytest.mark.gpu
def test_later_launches_use_the_winner(path, capfd):
    path.write_text(
        SOURCE.replace(
            "        y[m, n] =",
            "        if N == 4095:\n"
            "            if m.start + n.start == 0: print(B)\n"
            "        y[m, n] =",
        )
    )
    ops = kiln.load(path)
    x, y = torch.ones(2, 64, 4096, device="cuda")
    best = kiln.tune(ops.add_into, x, y)[0]
    assert best.constants["B"] == 256
    assert best.seconds > 0
    for library in (ops, kiln.load(path)):
        library.add_into(x[:, 1:], y[:, 1:])
    kiln.synchronize()
    assert capfd.readouterr().out == "256\n256\n"
