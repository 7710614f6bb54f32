"""Kernels that are functions of a Python file."""

import ast
import builtins
import copy
import importlib.util
import inspect
import json
import math
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from kiln.library.activations import relu

import kiln
import kiln.lang as kl
from kiln import _native
from kiln.lang import M, N, Out, Symbol, T, auto, const, dtype, f32, grid, tiles, tune, zeros

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "build/bin/kiln"

SHIFT = 3
width = Symbol()


def shifted(x):
    return x + SHIFT


@kiln.kernel
def shift(x: T[N], y: Out[T[N]], T: dtype, BLOCK: const = tune(32, 64)):
    for n in grid(tiles(N, BLOCK)):
        y[n] = relu(shifted(x[n]))


def mapping(function, block=32, **placement):
    @kiln.kernel(**placement)
    def mapped(x: f32[N], y: Out[f32[N]], BLOCK: const = block):
        for n in grid(tiles(N, BLOCK)):
            y[n] = function(x[n])

    return mapped


def raises(text):
    return pytest.raises(kiln.Error, match=re.escape(text))


def import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_runs_on_every_device(device):
    kernel = mapping(lambda x: relu(shifted(x)), device=device.name, target=device.target)
    x = 5 * torch.randn(70, device=device.torch)
    assert torch.equal(kernel(x), (x + 3).relu())


def test_a_changed_constant_or_helper_is_never_stale(monkeypatch):
    x, module = torch.ones(2), sys.modules[__name__]
    assert shift(x).tolist() == [4, 4]
    monkeypatch.setitem(globals(), "SHIFT", 0.5)
    assert shift(x).tolist() == [1.5, 1.5]
    monkeypatch.setattr(shifted, "__code__", (lambda x: x * 7).__code__)
    assert shift(x).tolist() == [7, 7]
    monkeypatch.setattr(module, "shifted", lambda x: x * 9)
    assert shift(x).tolist() == [9, 9]
    monkeypatch.undo()
    assert shift(x).tolist() == [4, 4]


def test_follows_closures_attributes_and_lists():
    settings, terms, factor = SimpleNamespace(bias=1), [10], 2

    def formula(x):
        for term in terms:
            x += term
        return x * factor + settings.bias

    kernel, x = mapping(formula, device="interp"), torch.zeros(1)
    assert kernel(x).item() == 21
    settings.bias = -math.inf
    assert kernel(x).item() == -math.inf
    settings.bias = 0
    assert kernel(x).item() == 20
    terms.append(5)
    assert kernel(x).item() == 30
    factor = 3
    assert kernel(x).item() == 45


def test_each_function_has_its_own_names():
    def times(factor):
        return lambda x: x * factor

    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    steps = (
        times(-2),
        abs,
        times(5),
        *(lambda x, i=i: x + i for i in (100, 200)),
        lambda x: power(x, 2),
    )

    def chain(x):
        for step in steps:
            x = step(x)
        return x

    assert mapping(chain, device="interp")(torch.ones(1)).item() == 310**2


def test_qualified_names_and_signatures():
    kind, limit = torch.float16, 8

    @kiln.kernel(device="interp")
    def rows(
        x: kl.f32[kl.M, width],
        y: kl.Out[kl.f32[kl.M, 1 + width // width]],
        scale: f32 = math.sqrt(4),  # noqa: B008
        B: const = min(kl.next_pow2(width), limit),  # noqa: B008
    ):
        """Déjà vu:
a line of a string need not be indented."""  # fmt: skip
        for m in kl.grid(kl.M):
            max = kl.max(x[m, kl.span(0, B, width)])
            kl.store(y[m, 0], kind(max) * scale)
            y[m, 1] = math.pi * (kl.sm_count > 0) + B

    x = torch.arange(6.0).view(2, 3)
    torch.testing.assert_close(rows(x), torch.tensor([[4, math.pi + 4], [10, math.pi + 4]]))


def test_a_kernel_calls_another():
    @kiln.kernel
    def twice(x: f32[N], y: Out[f32[N]]):
        shift(shift(x), y)

    assert twice(torch.ones(1)).item() == 7


def test_auto_constants_hints_and_prepare():
    @kiln.kernel
    def total(x: f32[M, N], y: Out[f32[M]], B: const = auto):
        for m in grid(M, split=False):
            sums = zeros(f32, B)
            for n in tiles(N, B):
                sums += x[m, n]
            y[m] = sum(sums)

    assert kiln.prepare(total, M=2, N=64) >= 1
    assert (
        total(torch.ones(2, 64, device="cuda" if torch.cuda.is_available() else "cpu")).sum() == 128
    )


def test_errors_point_at_the_python_line():
    def broken(x):
        return kl.exp(x) + kl.expp(x)

    line = broken.__code__.co_firstlineno + 1
    with pytest.raises(kiln.Error) as caught:
        mapping(broken)(torch.ones(1))
    assert str(caught.value).splitlines()[:3] == [
        f"{__file__}:{line}:28: error: unknown name 'expp'; did you mean 'exp'?",
        "          return kl.exp(x) + kl.expp(x)",
        "                             ^",
    ]
    assert "note: called from here\n              y[n] = function(x[n])" in str(caught.value)


def test_what_a_kernel_cannot_use_is_named():
    table = torch.ones(3)

    def even(x):
        return odd(x)

    def odd(x):
        return even(x)

    def guarded(x):
        with x:
            pass

    for function, message in [
        (lambda x: x * table, "'table' is a Tensor in Python"),
        (lambda x: math.exp(x), "'exp' is a builtin_function_or_method in Python"),
        (lambda x: torch.nn.functional.relu(x), "'relu' is a function of torch"),
        (lambda x: x * math.tao, "there is no math.tao"),
        (even, "only a helper's own name may recur"),
        (guarded, "Kiln has no 'with' statement"),
        (eval("lambda x: x"), "cannot find the source of '<lambda>'"),
    ]:
        with raises(message):
            mapping(function)(table)
    with raises("a kernel needs a def"):
        kiln.kernel(lambda x: x)
    with raises("exp can be called only in a kernel"):
        kl.exp(table)


def test_pickles_and_copies(tmp_path):
    (tmp_path / "k.tile").write_text(source := "@kernel\ndef k(x: f32[N], y: Out[f32[N]]): pass")
    kernels = [shift, mapping(shifted), kiln.compile(source).k, kiln.load(tmp_path / "k.tile").k]
    assert copy.deepcopy(kernels) == kernels
    again = pickle.loads(pickle.dumps(kernels))
    assert again[0] is shift
    assert [kernel(torch.ones(1)).item() for kernel in again] == [4, 4, 0, 0]
    assert pickle.loads(pickle.dumps(kiln.compile(source))).k(torch.ones(1)).item() == 0


BODY = """
BLOCK = 64


def squash(x):
    return x / (1 + abs(x))


@kernel
def layer(a: bf16[M, K], b: bf16[N, K], c: Out[bf16[M, N]], BK: const = tune(64, 32)):
    for m, n in grid(tiles(M, BLOCK), tiles(N, BLOCK)):
        total = zeros(f32, BLOCK, BLOCK)
        for k in tiles(K, BK):
            total += a[m, k] @ b[n, k].T
        c[m, n] = squash(total)
"""
IMPORTS = """from kiln import kernel
from kiln.lang import K, M, N, Out, bf16, const, f32, grid, tiles, tune, zeros

print("imported")
"""
SIZES = "-DM=8", "-DN=8", "-DK=16"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "layer.py").write_text(IMPORTS + BODY)
    return tmp_path


def test_compiles_to_the_code_of_its_twin(folder):
    (folder / "layer.tile").write_text(BODY)
    inline, twin = (
        re.sub(
            r"(?m)^\s*(\.loc|\.file|//).*\n",
            "",
            run(COMMAND, "build", name, "--emit=ptx", cwd=folder),
        )
        for name in ("layer.py", "layer.tile")
    )
    assert "wgmma" in inline
    assert inline == twin


def test_a_tuning_record_beside_the_file_is_used(tmp_path):
    (tmp_path / "k.py").write_text(
        IMPORTS
        + "@kernel\ndef k(y: Out[f32[1]], B: const = tune(1, 2)):\n for i in grid(1): y[i] = B"
    )
    winner = {"kernel": "k", "device": "sim (sm_90a) sm_90a", "bucket": {}, "constants": {"B": 2}}
    (tmp_path / "k.tuned.json").write_text(json.dumps([winner]))
    assert import_file(tmp_path / "k.py").k(torch.zeros(1)).item() == 2


def test_the_command_line_capture_and_tuning(folder):
    assert "check passed" in run(COMMAND, "run", "layer.py", *SIZES, "--check", cwd=folder)
    assert "total += a[m, k]" in run(COMMAND, "explain", "layer.py", *SIZES, cwd=folder)
    assert "layer" in run(
        COMMAND, "bench", "layer.py", "--kernel=layer", *SIZES, "--list", cwd=folder
    )

    x = torch.ones(8, 16, dtype=torch.bfloat16)
    assert len(kiln.tune(import_file(folder / "layer.py").layer, x, x)) == 2

    run(COMMAND, "run", "layer.py", *SIZES, cwd=folder, KILN_CAPTURE="calls")
    (folder / "layer.py").unlink()
    assert "identical" in run(COMMAND, "replay", "calls", cwd=folder)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: (
            "from __future__ import annotations\n" + text.replace("K, M, N, ", "") + "N = 3"
        ),
    ],
    ids=["bom-crlf", "tabs", "postponed"],
)
def test_files_as_people_save_them(tmp_path, save):
    (tmp_path / "layer.py").write_bytes(save(IMPORTS + BODY).encode())
    x = torch.ones(2, 3, dtype=torch.bfloat16)
    assert import_file(tmp_path / "layer.py").layer(x, x).unique().tolist() == [0.75]


def test_an_edit_on_disk_counts_from_the_next_import(folder):
    x = torch.ones(2, 3, dtype=torch.bfloat16)
    before = import_file(folder / "layer.py")
    (folder / "layer.py").write_text(IMPORTS + BODY.replace("1 + abs", "3.0 + abs"))
    after = import_file(folder / "layer.py")
    assert (before.layer(x, x)[0, 0], after.layer(x, x)[0, 0]) == (0.75, 0.5)


def test_runs_in_a_jupyter_kernel():
    manager = pytest.importorskip("jupyter_client.manager")
    cells = [
        "import numpy, kiln\nfrom kiln.lang import N, Out, f32, grid\nSTEP = 1",
        "def step(x):\n    return x + STEP",
        "@kiln.kernel\ndef k(x: f32[N], y: Out[f32[N]]):\n for n in grid(N):\n  y[n] = step(x[n])",
        call := "print('got', k(numpy.ones(1, 'f')))",
        "STEP = 5",
        call,
        "def step(x):\n    return x + missing",
        call,
    ]
    kernel, client = manager.start_new_kernel(startup_timeout=120)
    shown = []
    try:
        for cell in cells:
            client.execute_interactive(cell, timeout=120, output_hook=lambda m: shown.append(m))
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    text = "".join(m["content"].get("text") or m["content"].get("evalue", "") for m in shown)
    assert "got [2.]\ngot [6.]\n" in text
    assert ":2:16: error: unknown name 'missing'" in text


def test_lang_has_every_name_with_its_parameters():
    table = (ROOT / "frontend/elaborate/builtins.cpp").read_text()
    declared = {
        name: re.findall(r"\w+", parameters)
        for name, parameters in re.findall(r'^    \{"(\w+)", "([^"]*)",', table, re.MULTILINE)
    }
    for node in ast.parse(_native.standard_library()["prelude"]).body:
        if isinstance(node, ast.FunctionDef):
            declared[node.name] = re.findall(r"(?:^|, )\*?(\w+)", ast.unparse(node.args))
    pythons = {"enumerate", "float", "int", "len", "print", "reversed", "zip"}
    declared = {n: p for n, p in declared.items() if not n.startswith("_") and n not in pythons}
    ours = {n: f for n, f in vars(kl).items() if hasattr(f, "__wrapped__") and n != "tune"}
    assert {n: list(inspect.signature(ours[n]).parameters) for n in declared} == declared
    assert all(function.__doc__ for function in ours.values())
    for name in *kiln._values.STANDARD_NAMES, "inf", "nan", "sm_count", "auto":
        assert hasattr(kl, name)


def test_lang_leaves_python_alone():
    assert (kl.sum([1, 2]), kl.max(3, 4), kl.bool(2), kl.range(2)) == (
        3,
        4,
        True,
        builtins.range(2),
    )
    assert (kl.cdiv(7, 2), kl.next_pow2(33), kl.next_pow2(0)) == (4, 64, 1)
