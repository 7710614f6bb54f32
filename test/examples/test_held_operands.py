"""ptxas keeps the registers of an operand that a loop's wgmmas use again and again.

The simulator runs the PTX, which is right either way, so this reads the machine code.
"""

import re
import subprocess
from pathlib import Path

import pytest

from common.machine_code import disassemble

EXAMPLES = Path(__file__).parents[2] / "examples"
KILN = EXAMPLES.with_name("build") / "bin/kiln"


def functions(cubin):
    """Each as its instructions, with their predicates, and the instructions that precede each."""
    for body in disassemble(cubin):
        code, labels = [], {}
        for label, guard, rest in re.findall(r"^(\.L\w+):|\*/\s+(@\S+)?\s*([A-Z].*);", body, re.M):
            if label:
                labels[label] = len(code)
            else:
                code.append((guard, rest))
        before = [[] for _ in range(len(code) + 1)]
        for at, (guard, rest) in enumerate(code):
            if jump := re.match(r"BRA.*(\.L\w+)", rest):
                before[labels[jump[1]]].append(at)
            if guard or not re.match(r"EXIT|BRA `", rest):
                before[at + 1].append(at)
        yield code, before


def writes(instruction, register):
    found = re.match(r"(?!ST|RED|BAR)(\S+) (?:P\w+, )?R(\d+)", instruction)
    if not found:
        return False
    wide = re.search(r"GMMA\.64x(\d+)", found[1])
    count = int(wide[1]) // 2 if wide else 4 if re.search(r"\.(4|128)$", found[1]) else 1
    return 0 <= register - int(found[2]) < count


def sources(code, before, at, register):
    """The instructions that may have been the last to write a register: their kinds, by place."""
    kinds, seen, left = {}, set(), list(before[at])
    while left:
        if (at := left.pop()) not in seen:
            seen.add(at)
            if writes(code[at][1], register):
                kinds[at] = re.match(r"\w+", code[at][1])[0]
            else:
                left += before[at]
    return kinds


def operands(path, options, folder):
    """The sources of each wgmma's operand in registers."""
    cubin = folder / "k.cubin"
    subprocess.run([KILN, "build", path, *options, "--emit", "cubin", "-o", cubin], check=True)
    return [
        sources(code, before, at, int(found[1]))
        for code, before in functions(cubin)
        for at, (_, instruction) in enumerate(code)
        if (found := re.match(r"HGMMA\S+ R\d+, R(\d+),", instruction))
    ]


@pytest.mark.parametrize(
    ("path", "kernel", "constants"),
    [
        ("flash_attention/varlen.tile", "varlen_backward", "D=64 DV=64"),
        ("attention_sink/sink.tile", "sink_backward", "D=64"),
        ("linear_attention/mamba.tile", "chunk_scan", "P=64 N=128 L=256"),
    ],
)
def test_nothing_overwrites_a_held_operand(path, kernel, constants, tmp_path):
    options = [f"-D{constant}" for constant in ["T=bf16", *constants.split()]]
    found = operands(EXAMPLES / path, [*options, "--kernel", kernel], tmp_path)
    kinds = {frozenset(writers.values()) for writers in found}
    assert {own for own in kinds if "LDSM" in own} == {frozenset(["LDSM"])}


@pytest.mark.parametrize(
    "keys",
    [
        "both[:, :64]",
        "concat((right, left), axis=1)",
        "bf16(halved)",
        "where(arange(64) == 63, q[m.start, 0], both[:, :64])",
    ],
)
def test_nor_one_that_is_only_spelt_inside_the_loop(keys, tmp_path):
    (tmp_path / "f.tile").write_text(f"""
@kernel
def f(q: bf16[S, 64], do: bf16[S, 64], kv: bf16[L, 128], w: bf16[128, 128],
      dk: Out[f32[L, 64]], dv: Out[f32[L, 64]]):
    for n in grid(tiles(L, 128), warps=8):
        wide = dot(kv[n, :], w[:, :])
        both, halved = bf16(wide), wide[:, :64] * 0.5
        left, right = both[:, :32], both[:, 32:64]
        a, b = zeros(f32, 128, 64), zeros(f32, 128, 64)
        for m in tiles(S, 64):
            p = exp2(dot({keys}, q[m, :].T))
            ds = bf16(p * dot(both[:, 64:], do[m, :].T))
            b += dot(bf16(p), do[m, :])
            a += dot(ds, q[m, :])
        dk[n, :], dv[n, :] = a, b
""")
    assert {len(writers) for writers in operands(tmp_path / "f.tile", [], tmp_path)} == {1}
