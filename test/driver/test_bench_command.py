"""`kiln bench` and `kiln compare`, and the scripts built on them."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

ROOT = Path(__file__).parents[2]
MATMUL = ROOT / "examples/gemm/matmul.tile"

DRIVER = """
import os, time, torch
from kiln import bench

def case(name, act=lambda: None):
    def kernel(x, y, SCALE=1):
        act()
        return torch.mul(x, SCALE, out=y)
    return bench.Case(name, kernel, inputs=lambda: [torch.randn(4)], small=True,
                      outputs=lambda: [torch.empty(4)], reference=lambda x: x, tolerance=0)

bench.main(os.path.basename(os.path.dirname(__file__)), [{cases}])
"""

# Speaks to `kiln bench` as a driver does, without the seconds that PyTorch takes to load.
HANGING_DRIVER = """
import os, sys, time
from kiln import _native

options = dict(word.split("=") for word in sys.argv[1:])
left = ["hangs", "asks-for-restart", "last"][int(options["--skip"]):]
report, _ = _native.begin_report("slow", "", "", 0, False, (1, 1, 0, True, True))
_native.send_report(report, int(options["--channel"]), left)
if left[0] == "hangs":
    time.sleep(600)
_native.add_case(report, "slow", left[0], 0, 0, 1, 0, [("kiln", None, "", None)])
_native.send_report(report, int(options["--channel"]), left[1:])
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True)


def kiln(*words):
    return run(ROOT / "build/bin/kiln", *words)


def sizes(m, n, k):
    return [f"-DM={m}", f"-DN={n}", f"-DK={k}"]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def failures():
    """Each case's cause of failure, or None."""
    cases = results()["cases"]
    return {f"{c['family']}/{c['name']}": c["candidates"][0].get("failure") for c in cases}


def timed(name, microseconds):
    samples = [1e-6 * microseconds * (1 + 0.001 * (i * 7 % 5)) for i in range(40)]
    starts = [i * 10e-6 * microseconds for i in range(40)]
    return dict(name=name, calls_per_graph=4, samples_seconds=samples, starts_seconds=starts)


def report(path, cases, card="H100", cold=True):
    """Writes results. A case is Kiln's time, Kiln's and a peer's, or the cause of a failure."""

    def candidates(value):
        if isinstance(value, str):
            return [dict(name="kiln", failure=value)]
        times = value if isinstance(value, tuple) else [value]
        return [timed(*pair) for pair in zip(["kiln", "peer"], times, strict=False)]

    rates = dict(flops_per_second=8e14, bytes_per_second=3e12)
    method = dict(graphs=True, calls_per_graph=0, warm_up_ms=100, measure_ms=500, cold_l2=cold)
    content = dict(
        format=2,
        card=dict(name=card, driver="13.0", l2_bytes=1 << 25, **rates),
        method=method,
        cases=[
            dict(family="f", name=name, flops=4e10, bytes=1e8, candidates=candidates(value))
            for name, value in cases.items()
        ],
    )
    return write(path, json.dumps(content))


def verdicts(output):
    rows = [line.split(maxsplit=5) for line in output.splitlines() if line.startswith("f/")]
    return {row[0].removeprefix("f/"): row[5] for row in rows}


def chart_texts(path):
    return [element.text for element in ElementTree.parse(path).iterfind("{*}text")]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_kernel_is_checked_on_sim_and_not_timed():
    done = kiln("bench", MATMUL, *sizes(128, 256, 64), "--out", "out")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].split() == ["matmul", "kiln", "ok"]
    assert results()["cases"][0]["candidates"] == [{"name": "kiln", "passed": True}]
    assert results()["cases"][0]["flops"] == 2 * 128 * 256 * 64


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--no-graphs", "--warm-l2", "--calls-per-graph=7"]])
def test_kernel_is_timed(options):
    done = kiln("bench", MATMUL, *sizes(2048, 2048, 2048), "--quick", "--out", "out", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    [row] = results()["cases"][0]["candidates"]
    assert len(row["samples_seconds"]) >= 5
    assert results()["card"]["name"] == torch.cuda.get_device_name()
    assert not options or row["calls_per_graph"] == 7


def test_kernel_that_fails_is_a_row():
    source = '@kernel\ndef k(x: f32[4]):\n    for i in grid(4):\n        assert x[i] > 9, "low"\n'
    assert kiln("bench", write("a.tile", source), "--out", "out").returncode == 1
    assert "low" in failures()["a/k"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([MATMUL, *sizes(-1, 8, 8)], "'M' must be an integer from 0 up"),
        ([MATMUL, *sizes(2**62, 2**62, 8)], "too large"),
        ([MATMUL, *sizes(2**24, 2**24, 8)], "the tensors need"),
        ([MATMUL], "nothing determines"),
        ([MATMUL, *sizes(8, 8, 8), "--filter=other"], "no case was run"),
        ([MATMUL, *sizes(8, 8, 8), "--trace=no/trace.json"], "cannot write a trace"),
        (["missing.tile"], "missing.tile"),
        (["missing.py"], "missing.py"),
        (["."], "there is no bench.py"),
    ],
)
def test_bad_input_changes_no_file(words, message):
    write("out/results.json", "earlier")
    done = kiln("bench", *words, "--out", "out")
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert Path("out/results.json").read_text() == "earlier"


def test_crashes_are_rows_and_the_rest_go_on():
    cases = "case('first'), case('crashes', os.abort), case('raises', lambda: 1 / 0), case('last')"
    write("families/a/bench.py", DRIVER.format(cases=cases))
    write("families/b/bench.py", "import no_such_module")
    done = kiln("bench", "families", "--out", "out")
    assert done.returncode == 1
    assert failures() == {
        "a/first": None,
        "a/crashes": "its process was ended by signal 6 (Aborted)",
        "a/raises": "ZeroDivisionError: division by zero",
        "a/last": None,
        "b/bench.py": "its process ended with status 1: "
        "ModuleNotFoundError: No module named 'no_such_module'",
    }
    assert done.stdout.count("FAILED") == 3


@pytest.mark.gpu
def test_helpers_call_each_case_before_the_driver_does():
    log = "lambda: print(os.getpid(), file=open('calls', 'a'), flush=True)"
    write("a/bench.py", DRIVER.format(cases=f"case(str(n), {log}) for n in range(4)"))
    assert kiln("bench", "a").returncode == 0
    callers = Path("calls").read_text().split()
    assert [caller == callers[-1] for caller in callers] == [False] * 4 + [True] * 4


def test_hang_is_a_row_and_the_rest_go_on():
    done = kiln("bench", write("slow/bench.py", HANGING_DRIVER), "--time-limit=4", "--out=out")
    assert done.returncode == 1
    assert failures() == {
        "slow/hangs": "no result within the time limit of 4 s",
        "slow/asks-for-restart": None,
        "slow/last": None,
    }


def test_options_reach_drivers():
    write("families/a/bench.py", DRIVER.format(cases="case('x1'), case('x2'), case('y')"))
    write("families/b/bench.py", "raise SystemExit('a filter should have kept this from starting')")
    assert kiln("bench", "families", "--list", "--filter=a/x*").stdout == "a/x1\na/x2\n"
    kiln("bench", "families", "--filter=a/y", "-D", "SCALE=2", "--seed=7", "--quick", "--out=out")
    assert "wrong results" in failures()["a/y"]
    assert (results()["seed"], results()["method"]["measure_ms"]) == (7, 100)


def test_table_markdown_chart_and_trace():
    cases = {"paired": (100, 150), "alone": 200, "<b>&|*@x": "out of | memory\nsecond line"}
    done = kiln("bench", report("run.json", cases), "--out", "out", "--trace", "out/trace.json")
    assert done.returncode == 1
    row = "paired kiln 100.20 0.1% 399.2 998 50% 1.500x best peer"
    assert done.stdout.splitlines()[2].split() == row.split()

    markdown = Path("out/results.md").read_text()
    assert "| f/paired | 100.20 | 0.1% | 399.2 | 998 | 50% | 1.50× peer |  |" in markdown
    assert r"| f/\<b\>\&\|\*@&#8203;x | kiln | out of \| memory |" in markdown
    assert {"1.50× peer", "0.25× roofline", "f/<b>&|*@x"} <= set(chart_texts("out/results.svg"))

    events = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    lengths = [event["dur"] for event in events if event["name"] == "f/alone kiln"]
    assert lengths == pytest.approx([4 * 200] * 40, rel=0.005)


def test_roofline_has_each_types_own_peak():
    content = json.loads(Path(report("run.json", {"plain": 100})).read_text())
    content["card"]["target"] = "sm_90a"
    peaks = dict(bf16=989, i8=1979, e4m3=1979, sparse=1978, tf32=495, f32=67, f64=67)
    content["cases"] = [content["cases"][0] | dict(name=n, arithmetic=n, bytes=0) for n in peaks]
    assert kiln("bench", write("run.json", json.dumps(content)), "--out", "out").returncode == 0
    assert results()["card"]["target"] == "sm_90a"
    shares = {c["arithmetic"]: c["candidates"][0]["roofline_share"] for c in results()["cases"]}
    assert shares == pytest.approx({n: 0.5 * 989 / peak for n, peak in peaks.items()}, rel=0.005)

    content["cases"][0]["arithmetic"] = "fp7"
    assert "but got 'fp7'" in kiln("bench", write("run.json", json.dumps(content))).stderr


def test_arithmetic_is_said_or_inferred():
    cases = (
        "case('none'), replace(case('inferred'), flops=1),"
        " replace(case('said'), flops=1, arithmetic='tf32')"
    )
    write("a/bench.py", "from dataclasses import replace" + DRIVER.format(cases=cases))
    kiln("bench", "a", "--out", "out")
    assert [case.get("arithmetic") for case in results()["cases"]] == [None, "f32", "tf32"]
    kiln("bench", MATMUL, *sizes(8, 8, 8), "--out", "out")
    assert results()["cases"][0]["arithmetic"] == "bf16"


def test_every_verdict():
    old = dict(same=100, slower=100, faster=100, drifted=(100, 100), hidden=(100, 100), missing=9)
    new = dict(same=101, slower=105, faster=90, drifted=(110, 110), hidden=(100, 95), new=9)
    old |= dict(broken=100, fixed="fault", failing="fault", zero=100)
    new |= dict(broken="fault", fixed=100, failing="fault", zero=0)
    done = kiln("compare", report("old.json", old), report("new.json", new), "--out", "out")
    assert done.returncode == 1
    assert verdicts(done.stdout) == {
        **{name: name for name in ("same", "faster", "missing", "new", "fixed")},
        "slower": "SLOWER",
        "drifted": "same",
        "hidden": "SLOWER",
        "broken": "FAILED: fault",
        "failing": "still failing: fault",
        "zero": "FAILED: it has a time that is zero or negative",
    }
    assert "| f/faster | 100.20 | 90.18 | 1.111x " in Path("out/comparison.md").read_text()
    assert "0.952× SLOWER" in chart_texts("out/comparison.svg")


def test_threshold_and_warnings():
    old = report("old/results.json", {"a": 100})
    new = report("new/results.json", {"a": 105}, card="H200", cold=False)
    assert kiln("compare", old, old).stderr == ""
    done = kiln("compare", "old", new, "--threshold", "10")
    assert done.returncode == 0
    assert "the cards differ: H100 (CUDA 13.0) before, and H200" in done.stderr
    assert "the methods differ" in done.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: text[:-9], "does not hold benchmark results"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text.replace('"format": 2', '"format": 9'), "it has format 9"),
        (lambda text: json.dumps({**json.loads(text), "cases": []}), "holds no cases"),
    ],
)
def test_unusable_results(spoil, message):
    good = report("good.json", {"a": 100})
    done = kiln("compare", good, write("bad.json", spoil(Path(good).read_text())))
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_publish_performance():
    script = shutil.copytree(ROOT / "scripts", "scripts") + "/publish-performance"
    Path("build").symlink_to(ROOT / "build")
    Path("docs").mkdir()
    assert run(script, report("run.json", {"a": (100, 150)})).returncode == 0
    assert run(script, "missing.json").returncode == 1
    assert "| f/a | 100.20 |" in Path("docs/performance.md").read_text()
    assert "f/a" in chart_texts("docs/performance.svg")


def test_compare_revisions():
    """In a repository whose set-up only links to this build, and whose results are committed."""
    script = shutil.copytree(ROOT / "scripts", "scripts") + "/compare-revisions"
    write("scripts/setup", f'#!/bin/sh\nln -sfn "{ROOT}/build" "$(dirname "$0")/../build"\n')
    write("examples/a/bench.py", HANGING_DRIVER.replace('"hangs", ', ""))
    run("git", "init")
    for microseconds in (100, 110):
        report("run.json", {"a": microseconds})
        run("git", "add", ".")
        run("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "a")
    assert run(script, "HEAD", "HEAD", "run.json").returncode == 0
    assert run(script, "HEAD~", "HEAD", "run.json").returncode == 1
    assert "SLOWER" in Path("build/comparison/comparison.md").read_text()
    assert "nowhere is not a revision" in run(script, "nowhere", "HEAD").stderr


def test_a_run_that_is_stopped_keeps_its_rows():
    write("drivers/first/bench.py", DRIVER.format(cases='case("done")'))
    write("drivers/second/bench.py", "import os\nos.kill(os.getppid(), 9)")
    assert kiln("bench", "drivers", "--out", "out").returncode == -9
    assert failures() == {"first/done": None}
