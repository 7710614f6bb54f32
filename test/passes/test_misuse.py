"""Passes out of order, and schedules with a line edited, give a result or a message.

Each test tries a seeded sample. Set KILN_TRIALS to a greater number for more.
"""

import functools
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRIALS = int(os.environ.get("KILN_TRIALS", "20"))
PASSES = re.findall(r'KilnPass<"([a-z-]+)"', (ROOT / "passes/Passes.td").read_text())[1:]

KERNELS = {
    "product": "examples/gemm/matmul.tile",
    "attention": "examples/flash_attention/attention.tile -D D=64 -D causal=True",
    "skipping": "test/passes/Inputs/skipping.tile --kernel sums",
    "overlapping": "test/passes/Inputs/overlapping.tile",
    "gathered": "test/passes/Inputs/gathered.mlir",
    "decoded": "test/passes/pipeline/operands.tile --kernel decoded",
    "exchanges": "test/dialect/sched/Inputs/exchanges.tile",
    "ampere": "test/passes/Inputs/chain.tile --target sm_80",
    "streams": "test/passes/Inputs/streams.tile",
}


def run(tool, *arguments, text=None):
    """The output, or None after a message."""
    command = [ROOT / "build/bin" / tool, *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=ROOT, timeout=60)
    assert done.returncode == 0 or (done.returncode == 1 and "error: " in done.stderr), done.stderr
    return None if done.returncode else done.stdout


@functools.cache
def emitted(name, stage):
    return run("kiln", "build", *KERNELS[name].split(), "--emit", stage)


def build(name, text, folder):
    path = folder / "edited.mlir"
    path.write_text(text)
    return run("kiln", "build", path, "--target", "sm_80" if name == "ampere" else "sm_90a")


def orders():
    """Each pass left out, swapped with the next, and run once more at each other place."""
    for at, name in enumerate(PASSES):
        before, after = PASSES[:at], PASSES[at + 1 :]
        yield before + after
        yield [*before, *after[:1], name, *after[1:]]
        for other in PASSES:
            yield [*before, other, name, *after]


def edits(text):
    lines = text.splitlines(keepends=True)
    for at, line in enumerate(lines):
        changed = ["", line + line]
        # An attribute, a keyword, or an optional part of an op.
        for part in re.finditer(
            r"\w+ = [^,}]+,?|\b[a-z_]+,? ?|\bat \d+|\w+\([^()]*\)|if %\w+", line
        ):
            changed.append(line[: part.start()] + line[part.end() :])
        for number in re.finditer(r"(?<![A-Za-wyz_\d])\d+", line):
            old = int(number[0])
            for new in sorted({0, -1, 1, old + 1, old // 2, 2 * old, 2**31, 2**62} - {old}):
                changed.append(f"{line[: number.start()]}{new}{line[number.end() :]}")
        for new in changed:
            yield at, 1, new
        yield at, 2, "".join(reversed(lines[at : at + 2]))


def sample(items):
    items = list(items)
    return random.Random(0).sample(items, min(TRIALS, len(items)))


@pytest.mark.parametrize("name", KERNELS)
def test_passes_out_of_order(name, tmp_path):
    def schedule(order):
        return run("kiln-opt", *(f"--{step}" for step in order), text=emitted(name, "tile"))

    assert build(name, schedule(PASSES), tmp_path)
    for order in sample(orders()):
        print(*order)
        if text := schedule(order):
            build(name, text, tmp_path)


@pytest.mark.parametrize("name", KERNELS)
def test_edited_schedules(name, tmp_path):
    text = emitted(name, "sched")
    assert build(name, text, tmp_path)
    lines = text.splitlines(keepends=True)
    for at, count, new in sample(edits(text)):
        print(lines[at], "became", new)
        build(name, "".join([*lines[:at], new, *lines[at + count :]]), tmp_path)
