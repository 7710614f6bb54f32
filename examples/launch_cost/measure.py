"""Measures the host's time for one launch: bare, from C, from Python, and through Triton.

All launch a matmul with three tensor maps, in turn, in one process and one stream. The status is 1
if Kiln misses one of its goals.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

import kiln

HERE = Path(__file__).parent
GEMM = HERE.with_name("gemm")
sys.path.append(str(GEMM))
import triton_matmul as peer  # noqa: E402

# One tile, and so no cluster, which cuLaunchKernel could not ask for.
SIZE = 128
# A batch fits the driver's queue, so the host never waits for the GPU.
BATCH, WARM_UP_ROUNDS, ROUNDS = 200, 10, 100

Loop = Callable[[int], object]


def build_loops(folder: Path) -> ctypes.CDLL:
    command = [sys.executable, "-m", "kiln"]
    prefix = subprocess.check_output([*command, "--prefix"], text=True).removesuffix("\n")
    source, library = folder / "kernel.c", folder / "loops.so"
    export = ["build", str(GEMM / "matmul.tile"), "--emit=c", "--name=kernel", f"-o{source}"]
    subprocess.run([*command, *export], check=True)
    cuda_headers = Path(triton.__file__).parent / "backends/nvidia/include"
    options = ["-O2", "-shared", "-fPIC", f"-I{folder}", f"-I{prefix}/include", f"-I{cuda_headers}"]
    subprocess.run(["cc", *options, HERE / "loops.c", source, "-o", library], check=True)
    for needed in "libcuda.so.1", f"{prefix}/lib/libkiln_runtime.so":
        ctypes.CDLL(needed, ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(library))


def candidates(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> dict[str, Loop]:
    with tempfile.TemporaryDirectory() as folder:
        loops = build_loops(Path(folder))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if loops.prepare(stream, (ctypes.c_void_p * 3)(*(x.data_ptr() for x in (a, b, c))), SIZE, SIZE):
        sys.exit("error: cannot launch the exported kernel, or cannot capture it in a graph")
    matmul = kiln.load(GEMM / "matmul.tile").matmul

    def from_python(count: int) -> None:
        for _ in range(count):
            matmul(a, b, c)

    def repeat(function: Callable[..., torch.Tensor], *operands: torch.Tensor) -> Loop:
        """For a function that allocates its result. A single call is the one that is checked."""

        def loop(count: int) -> None:
            for _ in range(count):
                result = function(*operands)
            if count == 1:
                c.copy_(result)

        return loop

    # Triton is spared all that can be done ahead: its descriptors, its grid and its sizes.
    bm, bn, bk = peer.BM, peer.BN, peer.BK
    boxes = (a, [bm, bk]), (b, [bn, bk]), (c, [bm, bn // 2])
    arguments = (*(TensorDescriptor.from_tensor(*box) for box in boxes), 1, 1, SIZE // bk)
    launch = peer.kernel[(1,)]

    def from_triton(count: int) -> None:
        for _ in range(count):
            launch(*arguments, bm, bn, bk, 1, num_warps=8, num_stages=4)

    return {
        "cuLaunchKernel": loops.launch_bare,
        "Kiln from C": loops.launch_exported,
        "Kiln from Python": from_python,
        "Triton": from_triton,
        "Kiln allocating": repeat(matmul, a, b),
        "Kiln custom_op": repeat(kiln.custom_op(matmul), a, b),
        "torch.mm": repeat(torch.mm, a, b.T),
    }


def measure(loops: dict[str, Loop]) -> dict[str, list[float]]:
    """Microseconds for a launch, in each round. A different loop goes first in each."""
    names = list(loops)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range((WARM_UP_ROUNDS + ROUNDS) * len(names)):
        name = names[(turn + turn // len(names)) % len(names)]
        torch.cuda.synchronize()
        start = time.perf_counter()
        failed = loops[name](BATCH)
        samples[name].append((time.perf_counter() - start) * 1e6 / BATCH)
        if failed:
            sys.exit(f"error: a launch failed: {name}")
    return {name: times[WARM_UP_ROUNDS:] for name, times in samples.items()}


def report(samples: dict[str, list[float]]) -> bool:
    """Shows the medians, and whether the goals are met."""
    print(f"{'':18}{'us a launch':>12}{'spread':>8}")
    for name, times in samples.items():
        low, median, high = statistics.quantiles(times)
        print(f"{name:18}{median:12.2f}{(high - low) / 2:8.2f}")
    medians = map(statistics.median, samples.values())
    bare, from_c, from_python, from_triton, allocating, operator, _ = medians
    goals = {
        f"C is {from_c - bare:.2f} us above bare; the goal is 0.5": from_c - bare <= 0.5,
        f"Python is {from_python - bare:.2f} us above bare; the goal is 1.5": from_python - bare
        <= 1.5,
        f"Python is {from_triton / from_python:.2f}x below Triton; the goal is 2.5": from_triton
        >= 2.5 * from_python,
        f"A call that allocates takes {allocating:.2f} us; the goal is 7": allocating < 7,
        f"An operator takes {operator:.2f} us; the goal is 16": operator < 16,
    }
    for goal, met in goals.items():
        print(f"{'met   ' if met else 'MISSED'} {goal}")
    return all(goals.values())


def main() -> int:
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("error: this needs an H100 or H200")
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    a, b, c = (torch.randn(SIZE, SIZE, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    loops = candidates(a, b, c)
    for name, loop in loops.items():
        c.fill_(torch.nan)
        loop(1)
        torch.testing.assert_close(
            c.float(), a.float() @ b.float().T, rtol=1e-2, atol=1e-2, msg=name
        )
    print(torch.cuda.get_device_name())
    return 0 if report(measure(loops)) else 1


if __name__ == "__main__":
    sys.exit(main())
