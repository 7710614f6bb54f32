"""KILN_LOG: what each level says, and where."""

import math
import os
import re
from pathlib import Path

import pytest
import torch

import kiln

DTYPES = [
    *(getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.float8_e4m3fn, torch.float8_e5m2),
]


def logged():
    """The lines of the file `log`, without their prefixes."""
    lines = Path("log").read_text().splitlines()
    return [re.fullmatch(rf"\[kiln {os.getpid()} #\d+\] +(.*)", line)[1] for line in lines]


def statistics(line):
    return {name: float(value) for name, value in map(str.split, line.split(": ")[1].split(", "))}


def expected_statistics(tensor):
    values = tensor.cpu().double()
    finite = values[values.isfinite()]
    return {
        "min": finite.min().item(),
        "max": finite.max().item(),
        "mean": (finite / len(finite)).sum().item(),
        "nan": values.isnan().sum().item(),
        "inf": values.isinf().sum().item(),
    }


def test_level_0_is_silent_and_level_1_names_calls_on_standard_error(load, capfd):
    load(LOG=0).copy(torch.ones(2, 2))
    assert capfd.readouterr() == ("", "")
    load(LOG=1).copy(torch.ones(2, 2))
    line = r"\[kiln \d+ #\d+\] \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z copy on interp\n"
    assert re.fullmatch(line, capfd.readouterr().err)


def test_level_3_shows_arguments_variant_and_grid(device, load):
    x, y = torch.ones(40, 8, device=device.torch).T, torch.ones(8, 40, device=device.torch)
    load(device, LOG=3, LOG_FILE="log").axpy(x, y, 0.1)
    lines = logged()
    assert lines[1:7] == [
        f"x = f32[8, 40], strides [1, 8], at {x.data_ptr():#x}",
        f"y = f32[8, 40], strides [40, 1], at {y.data_ptr():#x}",
        *("alpha = 0.1", "BN = 32", "M = 8", "N = 40"),
    ]
    assert lines[7].startswith("variant: x (unit_axis 0, aligned, whole_vectors, small), y (")
    grids = [re.match(r"launch \w+: grid (\d+),", line)[1] for line in lines[8:]]
    assert grids == ([] if device.name == "interp" else ["4"])


def test_level_5_shows_inputs_before_and_outputs_after(device, load):
    x = torch.tensor([[1, -2, math.nan, math.inf]], device=device.torch)
    load(device, LOG=5, LOG_FILE="log").axpy(x, torch.ones_like(x))
    assert [line for line in logged() if "nan" in line] == [
        "x before: min -2.0, max 1.0, mean -0.5, nan 1, inf 1",
        "y before: min 1.0, max 1.0, mean 1, nan 0, inf 0",
        "y after: min -3.0, max 3.0, mean 0, nan 1, inf 1",
    ]


def test_statistics_of_every_type_and_layout(device, load):
    ops = load(device, LOG=5, LOG_FILE="log")
    wide = -1 - torch.rand(130, 131, device=device.torch)
    wide[::7, ::5], wide[3, 3] = math.nan, -math.inf
    views = [wide, wide.T, wide[1::2, 3:40], wide[:1].expand(9, 131), wide[5:6, 1:2]]
    views.append(torch.full((2, 3), 1.7e308, dtype=torch.float64, device=device.torch))
    views += [(torch.rand(3, 7, device=device.torch) * 9 + 1).to(dtype) for dtype in DTYPES]
    for view in views:
        ops.look(view)
        line = next(line for line in reversed(logged()) if " before: " in line)
        # A bound is shown with the fewest digits that tell it from its neighbours in its type.
        precision = torch.finfo(view.dtype).eps if view.is_floating_point() else 0
        assert statistics(line) == pytest.approx(expected_statistics(view), max(precision, 1e-5))

    for view in wide[:0], wide[::7, ::5], wide[:1, :5].isnan():
        ops.look(view)
    assert [line for line in logged() if " before: " in line][-3:] == [
        "x before: empty",
        "x before: nan 513, inf 0",
        "x before: min False, max True, mean 0.2, nan 0, inf 0",
    ]


def test_a_refused_call_is_logged_with_its_arguments_and_reason(load):
    with pytest.raises(kiln.Error) as refusal:
        load(LOG=3, LOG_FILE="log").axpy(torch.ones(2, 3), torch.ones(2, 4))
    _, x, y, reason = logged()
    assert x.startswith("x = f32[2, 3]") and y.startswith("y = f32[2, 4]")
    assert reason == f"refused: {refusal.value}"


def test_statistics_leave_a_failed_assert_to_be_raised(device, load):
    with pytest.raises(kiln.Error, match="not positive"):
        load(device, LOG=5, LOG_FILE="log").positive(torch.zeros(3, device=device.torch))
        kiln.synchronize()


def test_a_string_cannot_forge_a_line(load):
    load(LOG=3, LOG_FILE="log").look(torch.ones(1, 1), note='a\n"b"')
    assert r'note = "a\n\"b\""' in logged()


def test_the_file_is_named_by_process_and_private(load):
    load(LOG=1, LOG_FILE="log-%p").copy(torch.ones(2, 2))
    assert Path(f"log-{os.getpid()}").stat().st_mode & 0o777 == 0o600


def test_a_full_log_fails_no_call(load, capfd):
    ops = load(LOG=5, LOG_FILE="/dev/full")
    assert all(ops.copy(torch.ones(2, 2)).sum() == 4 for _ in range(2))
    assert capfd.readouterr().err.count("No space left on device") == 1


@pytest.mark.parametrize(
    "setting", [{"LOG": "yes"}, {"LOG": 6}, {"LOG": -1}, {"CAPTURE_MAX_BYTES": "9999999999T"}]
)
def test_a_senseless_setting_is_an_error(load, setting):
    with pytest.raises(kiln.Error, match=f"KILN_{next(iter(setting))} must be"):
        load(**setting).copy(torch.ones(2, 2))


@pytest.mark.gpu
def test_a_graph_logs_statistics_at_each_replay(load):
    ops = load(kiln, LOG=5, LOG_FILE="log")
    x, y = torch.zeros(64, 256, device="cuda")[:, ::2], torch.zeros(64, 128, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ops.axpy(x, y)
    del ops
    assert not any("mean" in line for line in logged())
    for replay, total in (1, 2), (2, 6), (3, 12):
        x.fill_(replay)
        graph.replay()
        assert (y == total).all()
        assert logged()[-1] == (
            f"y after replay {replay}: min {total}.0, max {total}.0, mean {total}, nan 0, inf 0"
        )
        assert logged()[-3].startswith(f"x before replay {replay}: min {replay}.0,")
