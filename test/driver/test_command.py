"""`kiln run` with files of the safetensors package, and the disk cache."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

KILN = Path(__file__).resolve().parents[2] / "build/bin/kiln"
KERNELS = Path(__file__).parent / "Inputs/kernels.tile"

DTYPES = {
    "bool": torch.bool,
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}


@pytest.fixture(autouse=True)
def _own_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))


def start(*words):
    return subprocess.Popen(
        [KILN, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process, status=0):
    output, errors = process.communicate()
    assert process.returncode == status, errors
    return errors if status else output


def command(*words, status=0):
    return finish(start(*words), status)


def test_every_dtype_goes_in_and_comes_out():
    parameters = ", ".join(f"x_{name}: InOut[{name}[M, N]]" for name in DTYPES)
    Path("keep.tile").write_text(
        f"@kernel\ndef keep({parameters}, empty: InOut[f32[0, N]]):\n    assert M == 3\n"
    )
    given = {f"x_{name}": (torch.rand(3, 5) * 9).floor().to(t) for name, t in DTYPES.items()}
    given["empty"] = torch.zeros(0, 5)
    save_file(given, "in", metadata={"note": "café"})
    command("run", "keep.tile", "--in", "in", "--out", "out")
    saved = load_file("out")
    assert saved.keys() == given.keys()
    for name, tensor in given.items():
        assert (saved[name].dtype, saved[name].shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(saved[name].double(), tensor.double())


def test_sizes_types_and_optional_tensors_come_from_the_file():
    x, bias = torch.randn(3, 70).double(), torch.randn(70).double()
    save_file({"x": x, "bias": bias}, "in")
    command("run", KERNELS, "--kernel", "scale", "-D", "alpha=4", "--in", "in", "--out", "out")
    saved = load_file("out")
    assert list(saved) == ["y"]
    torch.testing.assert_close(saved["y"], 4 * x + bias)


@pytest.mark.parametrize("name", ["bf16", "f32"])
def test_random_floats_are_spread_over_their_range(name):
    sizes = ["-D", f"T={name}", "-D", "M=2", "-D", "N=4096", "-D", "alpha=1"]
    command("run", KERNELS, "--kernel", "scale", *sizes, "--device", "interp", "--out", "out")
    values = load_file("out")["y"].float().flatten().sort().values
    torch.testing.assert_close(values, torch.linspace(-1, 1, 8192), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"x": torch.ones(2, 3).half()}, "'x' must hold f32, but got f16[2, 3]"),
        (
            {"x": torch.ones(2, 3), "total": torch.ones(5)},
            "axis 0 of 'total' is 5, but M is 2 from axis 0 of 'x'",
        ),
        ({"z": torch.ones(2)}, "in holds 'z', but rows has no tensor parameter of that name"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tensors, message):
    save_file(tensors, "in")
    Path("out").write_text("old")
    errors = command("run", KERNELS, "--kernel", "rows", "--in", "in", "--out", "out", status=1)
    assert message in errors
    assert Path("out").read_text() == "old"


class TestCache:
    BUILD = ("build", "main.tile")

    @pytest.fixture(autouse=True)
    def _sources(self, _own_folder_and_cache):
        Path("helper.tile").write_text("def value():\n    return 1\n")
        Path("main.tile").write_text(
            "from helper import value\n"
            "@kernel\n"
            "def fill(y: Out[i32[N]], B: const = 32):\n"
            "    for n in grid(tiles(N, B)):\n"
            "        y[n] = full(i32, value(), B)\n"
        )

    @staticmethod
    def entries():
        return {path: path.stat().st_ino for path in Path("cache").rglob("llvmcache-*")}

    @staticmethod
    def filled():
        command("run", "main.tile", "-D", "N=4", "--out", "out")
        return load_file("out")["y"].tolist()

    def test_a_second_run_uses_the_entry(self):
        assert self.filled() == [1] * 4
        first = self.entries()
        assert self.filled() == [1] * 4
        assert len(first) == 1
        assert self.entries() == first

    def test_an_edited_import_is_seen(self):
        assert self.filled() == [1] * 4
        before = Path("helper.tile").stat()
        Path("helper.tile").write_text("def value():\n    return 2\n")
        os.utime("helper.tile", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert self.filled() == [2] * 4

    def test_constants_facts_and_targets_have_entries_of_their_own(self):
        for options in [], ["-D", "B=64"], ["-D", "N=3"], ["--target", "sm_80"], ["-D", "N=64"]:
            command(*self.BUILD, *options)
        assert len(self.entries()) == 4

    def test_a_damaged_entry_is_replaced(self):
        ptx = command(*self.BUILD)
        [entry] = self.entries()
        whole = entry.read_bytes()
        command(*self.BUILD, "-D", "B=64")
        [other] = self.entries().keys() - {entry}
        for damaged in b"", whole[:-1], whole.replace(b".entry", b".entrx"), other.read_bytes():
            entry.write_bytes(damaged)
            assert command(*self.BUILD) == ptx
            assert entry.read_bytes() == whole

    def test_eight_processes_share_it_while_others_are_killed(self):
        survivors = [start(*self.BUILD) for _ in range(8)]
        for delay in range(8):
            victim = start(*self.BUILD)
            time.sleep(delay / 100)
            victim.kill()
            victim.communicate()
        assert {finish(process) for process in survivors} == {command(*self.BUILD)}
        assert len(self.entries()) == 1

    def test_a_cache_that_cannot_be_made_is_no_error(self):
        Path("cache").write_text("a file")
        assert self.filled() == [1] * 4


def test_explain_counts_the_loops_that_inputs_bound():
    Path("k.tile").write_text("""
@kernel
def ragged(x: f32[R, 64], lengths: i32[B], keep: bool[R], y: Out[f32[B, 64]], B: const):
    for b in grid(B):
        total = zeros(f32, 64)
        end = cumsum(lengths[:])[b]
        for row in range(end - lengths[b], end):
            if keep[row]:
                total += x[row, :]
        y[b, :] = total
""")

    def work(**tensors):
        save_file(tensors, "in.safetensors")
        counted = json.loads(command("explain", "k.tile", "--in", "in.safetensors", "--json"))
        return counted["work"]["complete"], counted["work"]["other_flops"]

    lengths = torch.tensor([3, 0, 7], dtype=torch.int32)
    assert work(lengths=lengths, keep=torch.arange(20) % 2 == 0) == (True, 5 * 64)
    assert work(lengths=lengths, x=torch.zeros(20, 64)) == (False, 0)
    assert "in.safetensors" in command(
        "explain", "k.tile", "--in", "in.safetensors", "-o", "in.safetensors", status=1
    )
