"""Checks that compile time grows in line with a kernel's length. Needs no GPU.

Builds several kinds of kernel at two lengths, one ten times the other, and fails if the longer
takes more than fifteen times the processor time.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

KILN = Path(__file__).parents[1] / "build/bin/kiln"
FACTOR, MOST_GROWTH = 10, 15

HEAD = "@kernel\ndef long(x: f32[M, N], a: bf16[M, N], y: InOut[f32[M, N]]):\n"
GRID = "    for m, n in grid(tiles(M, 64), tiles(N, 64), warps=4):\n        v = x[m, n]\n"
STORE = "        y[m, n] = v\n"

# What each kind repeats within a program, with {i} counting the repeats.
KINDS = {
    "arithmetic": "        v = maximum(v * 1.{i}, v + {i})\n",
    "loads": "        v += x[m + {i}, n]\n",
    "stores": STORE + "        v = y[m, n].T + {i}\n",
    "reductions": "        v -= sum(v, axis={i} % 2, keepdims=True)\n",
    "branches": "        if x[{i}, 0] > 0:\n            v = v * 2 + {i}\n",
    "loops": "        for j in range(N % ({i} + 2)):\n            v += x[j, n]\n",
    "dots": "        v = dot(bf16(v), a[m + 8 * {i}, n])\n",
    "grids": STORE + GRID + "        v += y[m, n] * {i}\n",
}


def source(kind: str, repeats: int) -> str:
    return HEAD + GRID + "".join(KINDS[kind].format(i=i) for i in range(repeats)) + STORE


def seconds(text: str, kiln: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.tile")
        path.write_text(text)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        environment = os.environ | {"KILN_CACHE_DIR": folder}
        subprocess.run([kiln, "build", path, "-o", os.devnull], env=environment, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=KINDS, help="the default is all")
    parser.add_argument("--repeats", type=int, default=10, help="in the shorter kernel")
    parser.add_argument("--kiln", type=Path, default=KILN, help="the command to measure")
    options = parser.parse_args()
    status = 0
    for kind in options.kind or KINDS:
        short = seconds(source(kind, options.repeats), options.kiln)
        long = seconds(source(kind, FACTOR * options.repeats), options.kiln)
        verdict = "" if long <= MOST_GROWTH * short else "  too much"
        print(f"{kind:12}{short:7.2f} s{long:7.2f} s{long / short:7.1f}x{verdict}", flush=True)
        status |= bool(verdict)
    return status


if __name__ == "__main__":
    sys.exit(main())
