"""KILN_CAPTURE, and the commands that read a capture."""

import json
import math
import os
import resource
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import kiln

KILN = Path(__file__).resolve().parents[3] / "build/bin/kiln"
KERNELS = Path(__file__).parent / "Inputs/kernels.tile"


def command(*words, status=0, **settings):
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("KILN_LOG", "KILN_CAPTURE"))}
    done = subprocess.run([KILN, *words], capture_output=True, text=True, env=plain | settings)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def replay(*words, device="interp", **options):
    return command("replay", "calls", "--device", device, *words, **options)


def workloads(kernel):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    lines = Path(f"calls/{kernel}/index.jsonl").read_text().splitlines()
    return [json.loads(line, parse_constant=refuse) for line in lines]


def file_of(kernel, suffix, call=0):
    return Path(f"calls/{kernel}/{workloads(kernel)[call]['workload']['uuid']}{suffix}")


def test_a_call_becomes_a_workload_with_its_tensors(device, load):
    x, y = torch.randn(9, 5, device=device.torch).T, torch.randn(5, 9, device=device.torch)
    before = y.clone()
    load(device, CAPTURE="calls").axpy(x, y, 0.5)

    (record,) = workloads("axpy")
    name = record["workload"]["uuid"]
    assert uuid.UUID(name).version == 4
    stored = {"type": "safetensors", "path": f"axpy/{name}.safetensors"}
    inputs = {key: stored | {"tensor_key": key} for key in "xy"}
    inputs["alpha"] = {"type": "scalar", "value": 0.5}
    assert record == {
        "definition": "axpy",
        "workload": {"uuid": name, "axes": {"M": 5, "N": 9}, "inputs": inputs},
        "solution": None,
        "evaluation": None,
    }
    saved = load_file(f"calls/{stored['path']}")
    assert torch.equal(saved["x"], x.cpu()) and torch.equal(saved["y"], before.cpu())
    assert torch.equal(load_file(file_of("axpy", ".results.safetensors"))["y"], y.cpu())
    assert not any(path.stat().st_mode & 0o077 for path in Path().rglob("*"))

    for other in {"interp", "sim", device.name}:
        assert "1 call replayed" in replay(device=other)


def test_a_capture_can_be_moved_and_needs_no_original_source(load, monkeypatch):
    for source in KERNELS.parent.glob("*.tile"):
        Path(source.name).write_text(source.read_text())
    monkeypatch.setenv("KILN_CAPTURE", "deep/er")
    kiln.load("kernels.tile", device="interp").axpy(torch.ones(2, 2), torch.ones(2, 2))
    text = "@kernel\ndef idle(x: f32[N]):\n    assert N == 2\n"
    kiln.compile(text, device="interp").idle(torch.ones(2))
    for source in Path().glob("*.tile"):
        source.unlink()
    Path("deep/er").rename("calls")
    assert replay().count("identical") == 2
    for part in "calls/axpy", file_of("axpy", ".json"):
        assert command("replay", part, "--device", "interp").count("identical") == 1


def test_a_replay_notices_one_changed_element_of_an_in_place_result(load):
    load(CAPTURE="calls").axpy(torch.ones(30, 40), torch.ones(30, 40))
    path = file_of("axpy", ".results.safetensors")
    results = load_file(path)
    results["y"][7, 11] = 3.0000002
    save_file(results, path)
    assert "equal within rounding" in replay()
    assert "not identical" in replay("--exact", status=1)
    results["y"][7, 11] = 3.01
    save_file(results, path)
    assert "1 of the 1200 elements of 'y' differ: y[7, 11] is 3.0," in replay(status=1)


def test_strided_and_overlapping_arguments_replay_as_they_were(device, load):
    ops = load(device, CAPTURE="calls", LOG=3, LOG_FILE="log")
    t = torch.randn(12, 12, device=device.torch)
    pairs = [(t, t), (t.T, t), (t[:-1], t[1:]), (t[:, ::2], t[:, 1::2]), (t[:0], t[:0])]
    pairs += [(t[:1].expand(12, 12), t), (t[1:4, 1:4].clone(), t[::4, 3::3])]
    for x, y in pairs:
        ops.axpy(x, y)
    target = ["--target", device.target] if device.target else []
    output = replay("--exact", *target, device=device.name, KILN_LOG="3")
    assert output.count("identical") == len(pairs)

    def layouts(log):
        """Of each call: strides, alignments, the distance between x and y, and the variant."""
        lines = [line.split("] ", 1)[1] for line in log.splitlines() if "[kiln " in line]
        views = [line.split(", at ") for line in lines if ", at " in line and "f32[0," not in line]
        at = [int(address, 16) for _, address in views]
        distances = [y - x for x, y in zip(at[:-2:2], at[1:-2:2], strict=True)]
        variants = [line for line in lines if "variant" in line]
        return [view for view, _ in views], [a % 256 for a in at], distances, variants

    assert layouts(output) == layouts(Path("log").read_text())


def test_every_kind_of_scalar_and_constant_replays(load):
    y = load(CAPTURE="calls").kinds(
        floor=-math.inf, count=2**64 - 1, step=-3, flag=True, mode='odd\n"one"', limit=math.inf
    )
    assert y[:4].tolist() == [-math.inf, 2.0**64, -3, math.inf]
    inputs = workloads("kinds")[0]["workload"]["inputs"]
    assert load_file(f"calls/{inputs.pop('floor')['path']}")["floor"] == -math.inf
    values = {name: entry["value"] for name, entry in inputs.items()}
    assert values == {"count": 2**64 - 1, "step": -3, "flag": True}
    assert "identical" in replay("--exact", device="sim")


def test_a_process_killed_during_a_launch_leaves_inputs_that_replay():
    x = torch.randn(50)
    save_file({"x": x}, "in")
    settings = {"KILN_CAPTURE": "calls", "KILN_LOG": "3", "KILN_SIM_SMS": "3"}
    words = [KILN, "run", KERNELS, "--kernel", "stall", "--device", "sim", "--in", "in"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, env=os.environ | settings) as victim:
        launched = any(b"  launch " in line for line in victim.stderr)
        victim.kill()
    assert launched and victim.returncode == -9
    assert torch.equal(load_file(file_of("stall", ".safetensors"))["x"], x)
    assert "ran; the captured call did not finish" in replay(device="sim")


def test_a_failed_assert_fails_again(load):
    with pytest.raises(kiln.Error):
        load(CAPTURE="calls").positive(torch.zeros(3))
        kiln.synchronize()
    assert "not positive" in replay(status=1)


@pytest.mark.parametrize(("tail", "kept"), [(-30, 1), (-1, 2)])
def test_an_index_that_was_cut_short_is_read_and_mended(load, tail, kept):
    ops, index = load(CAPTURE="calls"), Path("calls/copy/index.jsonl")
    for _ in range(2):
        ops.copy(torch.ones(2, 2))
    index.write_bytes(index.read_bytes()[:tail])
    assert replay().count("identical") == kept
    ops.copy(torch.ones(2, 2))
    assert len(workloads("copy")) == kept + 1


@pytest.mark.parametrize("width", [2, 2000], ids=["index", "tensors"])
def test_a_full_disk_fails_no_call_and_spoils_no_record(load, capfd, width):
    ops = load(CAPTURE="calls")
    ops.copy(torch.ones(2, 2))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, limits[1]))
    try:
        sums = [ops.copy(torch.ones(1, width)).sum() for _ in range(9)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sums == [width] * 9
    assert capfd.readouterr().err.count("no more calls of copy are captured: cannot write") == 1
    assert 1 <= replay().count("identical") == len(workloads("copy")) < 10


def test_unchanged_weights_are_stored_once(load):
    weights = torch.randn(64, 128)
    for change in 0, 0, 0, 1:
        weights[5, 5] += change
        load(CAPTURE="calls").axpy(weights, torch.randn(64, 128))
    holders = ["x" in load_file(file_of("axpy", ".safetensors", call)) for call in range(4)]
    assert holders == [True, False, False, True]
    assert len({record["workload"]["inputs"]["x"]["path"] for record in workloads("axpy")}) == 2
    assert replay().count("identical") == 4


def test_filters_choose_kernels(load):
    ops = load(CAPTURE="calls", CAPTURE_INCLUDE="*py, pos*", CAPTURE_EXCLUDE="a*")
    x = torch.ones(2, 2)
    ops.axpy(x, ops.copy(x))
    ops.look(x)
    ops.positive(x[0])
    assert sorted(path.parent.name for path in Path().rglob("*.jsonl")) == ["copy", "positive"]


@pytest.mark.parametrize(("cap", "value"), [("CALLS", 3), ("BYTES", "44K")])
def test_a_cap_ends_the_capture_with_one_message(load, capfd, cap, value):
    ops = load(CAPTURE="calls", **{f"CAPTURE_MAX_{cap}": value})
    for _ in range(6):
        ops.copy(torch.randn(32, 32))
    assert capfd.readouterr().err.count(f"KILN_CAPTURE_MAX_{cap}") == 1
    assert replay().count("identical") == 3


def test_threads_and_processes_share_a_folder_and_its_caps(load):
    settings = {"KILN_CAPTURE": "calls", "KILN_CAPTURE_MAX_CALLS": "20"}
    ops = load(CAPTURE="calls", CAPTURE_MAX_CALLS=20)
    words = ["run", KERNELS, "--kernel", "copy", "-DM=64", "-DN=64", "--device", "interp"]
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(command, *words, **settings) for _ in range(4)]
        jobs += [pool.submit(ops.copy, torch.ones(64, 64)) for _ in range(18)]
    assert all(job.exception() is None for job in jobs)
    assert replay().count("identical") == 20


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda record: record.update(format=2), "it has format 2"),
        (lambda record: record.pop("sizes"), "'sizes' not found"),
        (lambda record: record.update(source="../x.tile"), "outside the capture"),
        (lambda record: record["tensors"]["x"].update(strides=[-9, 1]), "outside any memory"),
        (lambda record: record["tensors"]["x"].update(strides=[2**62, 1]), "outside any memory"),
        (lambda record: record["tensors"]["x"].update(strides=[1]), "has 1 strides"),
        (lambda record: record["tensors"]["x"].update(key="z"), 'no tensor "z"'),
    ],
)
def test_a_damaged_record_fails_alone(load, damage, message):
    for _ in range(2):
        load(CAPTURE="calls").copy(torch.ones(99, 2))
    path = file_of("copy", ".json")
    record = json.loads(path.read_text())
    damage(record)
    path.write_text(json.dumps(record))
    output = replay(status=1)
    assert message in output and "1 of 2 calls failed" in output


def test_bench_and_tune_take_a_capture_as_their_workload(load):
    ops = load(CAPTURE="calls")
    for rows in 3, 3, 5:
        ops.axpy(torch.randn(40, rows).T, torch.randn(rows, 40), BN=64)
    for words in ["calls"], [KERNELS, "--capture", "calls"]:
        output = command("bench", *words, "--quick")
        assert all(f"axpy-{w['workload']['uuid'][:8]}" in output for w in workloads("axpy"))
        output = command("tune", *words, "--device", "sim")
        assert output.count("BN=32") == output.count("BN=64") == 2
    assert "holds no call of copy" in command("tune", "calls", "--kernel", "copy", status=1)


def test_a_folder_without_calls_is_an_error():
    assert "holds no captured call" in replay(status=1)


@pytest.mark.gpu
def test_a_graph_captures_each_replay_and_keeps_its_results(load):
    ops = load(kiln, CAPTURE="calls", CAPTURE_MAX_CALLS=3, LOG=5, LOG_FILE="log")
    x, y = torch.zeros(256, 64, device="cuda").T, torch.zeros(64, 256, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ops.axpy(x, y)
    del ops
    inputs = []
    for _ in range(5):
        expected = 2 * x.normal_() + y
        inputs.append(x.cpu())
        graph.replay()
        assert torch.equal(y, expected)
    del graph
    for call in range(3):
        assert torch.equal(load_file(file_of("axpy", ".safetensors", call))["x"], inputs[call])
    assert replay("--exact", device="gpu").count("identical") == 3
