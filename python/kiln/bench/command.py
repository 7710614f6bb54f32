"""The command line that every benchmark driver shares."""

import argparse
import ast
import gc
import os
import re
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NoReturn

from .. import _native
from .case import Case
from .runner import Runner

CASES_AT_FULL_TIME = 4
"""A driver with more timed cases than this divides their time among all of them."""


def main(family: str, cases: Iterable[Case]) -> NoReturn:
    """Runs the cases that the command line selects. Exits with 1 if any candidate fails."""
    # Going through PyTorch's objects would cost the collector half a second at exit.
    gc.freeze()
    parser = _make_parser(family)
    options = parser.parse_args()
    cases = list(cases)
    # The filter plays no part, so that a case is always timed in the same way.
    time_share = CASES_AT_FULL_TIME / max(CASES_AT_FULL_TIME, sum(not c.small for c in cases))
    if options.quick:
        time_share /= 5
    options.warm_up_ms *= time_share
    options.measure_ms *= time_share
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"cannot write a file at {options.json}")
    if options.json and _holds_other_contents(options.json):
        parser.error(f"cannot write {options.json}: it holds something other than results")
    selected = [case for case in cases if _matches(family, case.name, options.filter or ["*"])]
    if options.channel is not None:
        _serve(Runner(family, options, selected), selected, options)
    if not selected:
        parser.error("no case matches the filter; --list shows their names")
    if options.list:
        print(*(case.name for case in selected), sep="\n")
        sys.exit(0)

    runner = Runner(family, options, selected)
    runnable = [case for case in selected if runner.on_gpu or case.small]
    if not runnable:
        sys.exit("error: the selected cases need a GPU")
    print(runner.heading, flush=True)
    for case in runnable:
        print(runner.run(case), flush=True)
    text, failures = _native.end_report(runner.report)
    if options.json:
        options.json.write_text(text, encoding="utf-8")
    sys.exit(1 if failures else 0)


def _holds_other_contents(path: Path) -> bool:
    """A driver may read any file, so `--json` replaces only what looks like its own output."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return bool(start) and not re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"format"', start)


def _matches(family: str, name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(f"{family}/{name}" if "/" in glob else name, glob) for glob in globs)


def _serve(runner: Runner, cases: list[Case], options: argparse.Namespace) -> NoReturn:
    """Runs cases for `kiln bench`, as driver/bench/supervisor.h lays down."""
    left = [case for case in cases if options.list or runner.on_gpu or case.small][options.skip :]
    while True:
        _native.send_report(runner.report, options.channel, [case.name for case in left])
        if not runner.is_usable():
            # PyTorch's own clean-up would trip over the fault.
            os._exit(0)
        if not left:
            sys.exit(0)
        runner.run(left.pop(0))


def _make_parser(family: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=f"Checks and times Kiln's {family} kernels.")
    add = parser.add_argument
    add("--list", action="store_true", help="show the names of the cases")
    add("--filter", action="append", metavar="GLOB", help="run the cases whose names match")
    add("--all-peers", action="store_true", help="include peers that are slow to compile")
    add("--quick", action="store_true", help="spend a fifth of the time")
    add("--json", type=Path, metavar="FILE", help="write the results and their samples")
    add(
        "-D",
        dest="constants",
        action="append",
        default=[],
        type=constant,
        metavar="NAME=VALUE",
        help="set a constant of the kernels",
    )
    add("--seed", type=count, default=0, help="of the random inputs")
    add("--warm-up-ms", type=amount, default=100, metavar="MS", help="per case (default: 100)")
    add("--measure-ms", type=amount, default=500, metavar="MS", help="per case (default: 500)")
    add("--calls-per-graph", type=count, default=0, metavar="N", help="(default: 1 to 3 ms)")
    add("--warm-l2", action="store_true", help="give every call the same tensors")
    add("--no-graphs", dest="graphs", action="store_false", help="launch every call")
    add("--channel", type=int, help=argparse.SUPPRESS)
    add("--skip", type=int, default=0, help=argparse.SUPPRESS)
    add("--time-limit", type=float, default=120, help=argparse.SUPPRESS)
    return parser


def constant(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    if value.lower() in ("true", "false"):
        return name, value.lower() == "true"
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):  # A bare word, such as an element type.
        return name, value


def amount(text: str) -> float:
    if not 0 <= float(text) <= 10**6:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1000000")
    return float(text)


def count(text: str) -> int:
    amount(text)
    return int(text)
