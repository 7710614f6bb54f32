"""Holds the compiler's register model against ptxas, over the builds of the examples.

ptxas reports only what a block starts with, which says nothing of a role that claims more. So the
figure for a launch is the highest register in its machine code, from `nvdisasm`, plus any that it
spills. Fails unless the model is within 15% on nine launches in ten. Needs no GPU.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "python")]

from common.builds import BUILDS  # noqa: E402
from common.machine_code import disassemble  # noqa: E402

TOLERANCE, SHARE = 0.15, 0.9


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def highest_registers(cubin: Path) -> list[int]:
    """For each launch, in order."""
    return [1 + max(map(int, re.findall(r"\bR(\d+)", code))) for code in disassemble(cubin)]


def launches(path: Path, kernel: str, constants: list[str]) -> Iterator[tuple[int, int]]:
    """The modelled and the real registers of each launch of a build."""
    options = [str(path), "--kernel", kernel, *(f"-D{constant}" for constant in constants)]
    command = ROOT / "build/bin/kiln"
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        output(command, "build", *options, "--emit", "cubin", "-o", cubin)
        highest = highest_registers(cubin)
    explained = json.loads(output(command, "explain", *options, "--json"))["launches"]
    for launch, real in zip(explained, highest, strict=True):
        modelled = max(part["modelled_registers"] for part in launch["roles"] or [launch])
        yield modelled, real + launch["spill_bytes"] // 4


def main() -> int:
    near = []
    for path, kernel, constants in BUILDS:
        for number, (modelled, real) in enumerate(launches(path, kernel, constants)):
            near.append(abs(modelled - real) <= TOLERANCE * real)
            name = " ".join([kernel, *constants])
            print(f"{modelled:4}{real:4} {' ' if near[-1] else '*'} {name}, launch {number}")
    print(f"within {TOLERANCE:.0%} on {sum(near)} of {len(near)} launches")
    return sum(near) < SHARE * len(near)


if __name__ == "__main__":
    sys.exit(main())
