"""kiln.bench as a driver uses it."""

import dataclasses
import json
import math
import os
import sys
import time
from functools import partial

import pytest
import torch

import kiln
from kiln import bench
from kiln.bench.case import relative_error
from kiln.bench.rehearsal import Rehearsal

SOURCE = """
@kernel
def double(x: f32[N], y: Out[f32[N]], SKIPPED: const = 0):
    for n in grid(tiles(SKIPPED, N, 1024)):
        y[n] = x[n] * 2
"""


def case(name, size=100, **changes):
    plain = bench.Case(
        name,
        kiln.compile(SOURCE).double,
        inputs=lambda: [torch.randn(size)],
        outputs=lambda: [torch.empty(size)],
        reference=lambda x: 2 * x.double(),
        tolerance=0,
        small=True,
    )
    return dataclasses.replace(plain, **changes)


def refuse(*arguments):
    raise RuntimeError("refused")


@pytest.fixture
def drive(monkeypatch, capsys, tmp_path):
    """Runs a driver. Gives its exit status, its output, and its rows by case and candidate."""

    def drive(cases, *options):
        path = tmp_path / "results.json"
        monkeypatch.setattr(sys, "argv", ["bench.py", "--json", str(path), *options])
        with pytest.raises(SystemExit) as end:
            bench.main("family", cases)
        results = json.loads(path.read_text())["cases"] if path.exists() else []
        rows = {(case["name"], row["name"]): row for case in results for row in case["candidates"]}
        return end.value.code, capsys.readouterr().out, rows

    return drive


def test_small_case_is_checked_and_not_timed(drive):
    status, output, rows = drive([case("tiny", peers={"peer": refuse})])
    assert status == 0
    assert rows == {("tiny", "kiln"): {"name": "kiln", "passed": True, "relative_error": 0}}
    assert output.splitlines()[-1].split() == ["tiny", "kiln", "0.0e+00", "ok"]


def test_the_reference_and_the_kernel_may_both_work_in_place(drive):
    def double(x):
        return x.mul_(2)

    status, _, rows = drive([case("tiny", kernel=double, outputs=list, reference=double)])
    assert status == 0
    assert [row["relative_error"] for row in rows.values()] == [0]

    # Had it the reference's tensor, a kernel that does nothing would pass.
    assert drive([case("tiny", kernel=lambda x: x, outputs=list, reference=double)])[0] == 1


def test_failures_stay_as_rows_and_the_rest_go_on(drive):
    cases = [
        case("wrong", reference=lambda x: 3 * x),
        case("no-inputs", inputs=refuse),
        case("no-kernel", kernel=refuse),
        case("right"),
    ]
    status, output, rows = drive(cases)
    assert status == 1
    assert [row["passed"] for row in rows.values()] == [False, False, False, True]
    assert rows["wrong", "kiln"]["relative_error"] == pytest.approx(1 / 3)
    assert output.count("FAILED: RuntimeError: refused") == 2


def test_one_unwritten_element_fails(drive):
    status, output, _ = drive([case("tiny", tolerance=0.5)], "-D", "SKIPPED=1")
    assert status == 1
    assert "with SKIPPED=1" in output
    assert "FAILED: wrong results" in output


def test_many_cases_share_their_time(monkeypatch, tmp_path):
    path = tmp_path / "results.json"
    options = [f"--json={path}", "--measure-ms=200", "--quick", "--filter=tiny"]
    monkeypatch.setattr(sys, "argv", ["bench.py", *options])
    timed = [case(f"large-{n}", small=False) for n in range(8)]
    with pytest.raises(SystemExit):
        bench.main("family", [case("tiny"), *timed])
    assert json.loads(path.read_text())["method"]["measure_ms"] == pytest.approx(20)


def test_filter_and_list(drive):
    cases = [case("a-1"), case("a-2"), case("b-1"), case("c-1")]
    assert drive(cases, "--list", "--filter", "a-*", "--filter", "c*")[:2] == (0, "a-1\na-2\nc-1\n")
    assert list(drive(cases, "--filter", "b*")[2]) == [("b-1", "kiln")]


@pytest.mark.parametrize(
    "options", ["--filter=none", "-DSKIPPED", "--measure-ms=-1", "--json=no/such/folder.json"]
)
def test_wrong_usage(drive, options):
    assert drive([case("tiny")], options) == (2, "", {})


def test_relative_error_of_special_values():
    def error(result, reference):
        return relative_error(torch.tensor(result), torch.tensor(reference))

    assert error([0.0, 0.0], [0.0, 0.0]) == 0
    assert error([1.0, -math.inf, math.nan], [2.0, -math.inf, math.nan]) == 0.5
    assert error([1.0, math.nan], [1.0, 1.0]) == math.inf
    assert error([1.0, 1.0], [1.0, -math.inf]) == math.inf


def test_error_of_several_results_is_the_worst():
    large, small = torch.full([100], 1000.0), torch.ones(1)
    assert relative_error([large, 1.5 * small], [large, small]) == 0.5


@pytest.fixture
def marks(tmp_path, monkeypatch):
    """Calls that each leave a file, on a machine with many cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    return [partial((tmp_path / str(n)).write_text, "made") for n in range(6)]


def test_rehearsal_outlives_errors_crashes_and_hangs(marks, tmp_path):
    rehearsal = Rehearsal([refuse, partial(os._exit, 1), partial(time.sleep, 600), *marks], 2)
    assert not list(tmp_path.iterdir())
    rehearsal.run()
    assert len(list(tmp_path.iterdir())) == len(marks)


def test_rehearsal_computes_on_the_host_after_its_parent_has(marks):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    total = torch.ones(1 << 20).sum
    total()
    rehearsal = Rehearsal([total, *marks], 10)
    rehearsal.run()
    torch.set_num_threads(threads)
    assert [helper.exitcode for helper in rehearsal.helpers] == [0, 0, 0]


def test_cancelled_rehearsal_makes_no_call(marks, tmp_path):
    rehearsal = Rehearsal(marks, 60)
    rehearsal.cancel()
    assert [helper.exitcode for helper in rehearsal.helpers] == [0, 0, 0]
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_kiln_and_its_peers_are_timed(drive):
    peers = {"torch": lambda x, y: torch.mul(x, 2, out=y), "allocating": lambda x, y: 2 * x}
    large = case("large", 1 << 22, small=False, beside_copy=True, peers={**peers, "bad": refuse})
    large = dataclasses.replace(large, yardsticks={"negation": lambda x, y: torch.neg(x, out=y)})
    status, output, rows = drive([large], "--quick")
    assert status == 1
    assert not rows["large", "bad"]["passed"]
    for name in ("kiln", *peers, "negation", "copy"):
        assert len(rows["large", name]["samples_seconds"]) >= 5
    assert torch.cuda.get_device_name() in output
