"""Runs cases: checks each candidate, and hands those that pass to the C++ timer."""

import functools
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native, synchronize
from .case import Candidate, Case, relative_error
from .rehearsal import Rehearsal

Replay = Callable[[], None]


class Row(NamedTuple):
    name: str
    error: float | None = None
    failure: str = ""
    record: Callable[[int], Replay] | None = None


def record_graph(call: Candidate, sets: Sequence[Sequence[Any]], calls: int) -> Replay:
    """Captures through PyTorch, so that what a peer allocates belongs to the graph."""
    graph = torch.cuda.CUDAGraph()
    # Holding on to results makes a peer that allocates them rotate its buffers like the others.
    results = {}
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for index in range(calls):
            results[index % len(sets)] = call(*sets[index % len(sets)])
            _native.separate_calls()
    return graph.replay


def record_calls(call: Candidate, sets: Sequence[Sequence[Any]], calls: int) -> Replay:
    def replay() -> None:
        for index in range(calls):
            call(*sets[index % len(sets)])

    return replay


def describe(error: Exception) -> str:
    message = str(error).strip()
    return message if isinstance(error, _native.Error) else f"{type(error).__name__}: {message}"


def count_bytes(arguments: Sequence[Any]) -> int:
    return sum(value.nbytes for value in arguments if isinstance(value, torch.Tensor))


class Runner:
    def __init__(self, family: str, options: Namespace, cases: Sequence[Case]) -> None:
        self.family = family
        self.options = options
        self.record = record_graph if options.graphs else record_calls
        # After a restart the caches are full already.
        rehearsed = [] if options.list or options.skip else cases
        rehearsal = Rehearsal(
            [functools.partial(self._rehearse, case) for case in rehearsed], options.time_limit / 8
        )
        self.on_gpu = not options.list and _native.defaults_to_gpu() and torch.cuda.is_available()
        self.device = "cuda" if self.on_gpu else "cpu"
        # The default stream cannot be captured. Checks run in this one too, which lets cuBLAS make
        # its workspace before any capture.
        self.stream = torch.cuda.Stream() if self.on_gpu else None
        # This process has the card by now, so the helpers cannot crowd it out.
        if self.on_gpu:
            rehearsal.run()
        else:
            rehearsal.cancel()
        self.report, self.heading = _native.begin_report(
            family,
            " ".join(f"{name}={value}" for name, value in options.constants),
            f"PyTorch {torch.__version__}",
            options.seed,
            self.on_gpu,
            (
                options.warm_up_ms,
                options.measure_ms,
                options.calls_per_graph,
                not options.warm_l2,
                options.graphs,
            ),
        )

    def run(self, case: Case) -> str:
        """Adds the case to the report, and gives its rows of the table."""
        with torch.cuda.stream(self.stream):
            try:
                moved, arithmetic, sets, rows = self._prepare(case)
            except Exception as error:
                moved, arithmetic, sets, rows = 0, "", 1, [Row("kiln", failure=describe(error))]
            stream = self.stream.cuda_stream if self.stream else 0
            name, flops = case.name, case.flops
            return _native.add_case(
                self.report, self.family, name, flops, moved, sets, stream, rows, arithmetic
            )

    def is_usable(self) -> bool:
        """After a fault in a kernel, CUDA refuses all further work from the process."""
        try:
            if self.on_gpu:
                torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True

    def _rehearse(self, case: Case) -> None:
        """Leaves out the slow peers: they would tune themselves on a busy card, and keep that."""
        inputs, outputs = case.arguments(self.options.seed, "cuda")
        case.kernel(*inputs, *outputs, **dict(self.options.constants))
        if not case.small:
            for peer in [*case.peers.values(), *case.yardsticks.values()]:
                peer(*inputs, *outputs)

    def _prepare(self, case: Case) -> tuple[float, str, int, list[Row]]:
        if self.options.list:
            return 0, "", 1, [Row("kiln")]
        inputs, outputs = case.arguments(self.options.seed, self.device)
        moved = count_bytes(inputs + outputs) if case.bytes is None else case.bytes
        arithmetic = case.arithmetic_of(inputs)
        expected = case.reference(*inputs)
        candidates = self._candidates(case)
        rows = [self._check(case, name, call, expected) for name, call in candidates.items()]
        if case.small:
            return moved, arithmetic, 1, rows

        sets = case.argument_sets(
            _native.sets_for(self.report, moved), self.options.seed, self.device
        )
        rows = [
            row if row.failure else row._replace(record=functools.partial(self.record, call, sets))
            for row, call in zip(rows, candidates.values(), strict=True)
        ]
        rows += [self._yardstick_row(name, call, sets) for name, call in case.yardsticks.items()]
        if case.beside_copy:
            rows.append(self._copy_row(moved, len(sets)))
        return moved, arithmetic, len(sets), rows

    def _candidates(self, case: Case) -> dict[str, Candidate]:
        kiln = {"kiln": functools.partial(case.kernel, **dict(self.options.constants))}
        if case.small:
            return {**kiln}
        if not self.options.all_peers:
            return {**kiln, **case.peers}
        # `torch.compile` allows one function only a few shapes.
        torch.compiler.reset()
        return {**kiln, **case.peers, **case.slow_peers}

    def _check(self, case: Case, name: str, call: Candidate, expected: Any) -> Row:
        try:
            inputs, outputs = case.arguments(self.options.seed, self.device)
            results = call(*inputs, *outputs)
            synchronize()
            error = relative_error(case.compared(results, *inputs), expected)
        except Exception as failure:
            return Row(name, failure=describe(failure))
        if error > case.tolerance:
            return Row(name, error, f"wrong results: the error may be {case.tolerance:g} at most")
        return Row(name, error)

    def _yardstick_row(self, name: str, call: Candidate, sets: Sequence[Sequence[Any]]) -> Row:
        try:
            # A first call may compile or allocate, which cannot be captured.
            call(*sets[0])
        except Exception as failure:
            return Row(name, failure=describe(failure))
        return Row(name, record=functools.partial(self.record, call, sets))

    def _copy_row(self, moved: float, count: int) -> Row:
        def copy(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            # In a graph, `copy_` becomes a memcpy node, which is a fifth slower than any kernel.
            return torch.bitwise_not(source, out=target)

        def buffer() -> torch.Tensor:
            return torch.randint(1 << 31, [int(moved) // 8], dtype=torch.int32, device=self.device)

        sets = [[buffer(), buffer()] for _ in range(count)]
        return Row("copy", record=functools.partial(self.record, copy, sets))
