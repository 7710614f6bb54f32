"""Checks the 2:4 sparse product and its compressor, and times them beside cuSPARSELt and cuBLAS."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, bfloat16, uint8

import kiln
from kiln import bench

ops = kiln.load(Path(__file__).with_name("sparse.tile"))

PAIRS = [(first, second) for second in range(4) for first in range(second)]


def random_sparse(m: int, k: int) -> tuple[Tensor, Tensor]:
    """Values and metadata, with every ordered pair of places equally likely."""
    nibbles = torch.tensor([first + 4 * second for first, second in PAIRS], dtype=uint8)
    low, high = nibbles[torch.randint(len(PAIRS), (2, m, k // 8))]
    return torch.randn(m, k // 2, dtype=bfloat16), low + 16 * high


def expand(values: Tensor, metadata: Tensor) -> Tensor:
    """The dense matrix."""
    places = torch.stack([metadata // 4**i % 4 for i in range(4)], -1).view(len(values), -1, 2)
    groups = values.new_zeros(*places.shape[:2], 4)
    return groups.scatter_(2, places.long(), values.view(places.shape)).flatten(1)


def product(m: int, n: int, k: int, small: bool = False) -> bench.Case:
    def inputs() -> list[Any]:
        values, metadata = random_sparse(m, k)
        a = expand(values, metadata)
        packed = None if small else torch._cslt_compress(a)
        return [values, ops.repack(metadata), torch.randn(n, k, dtype=bfloat16), a, packed]

    # The first call, which is the untimed check, has the library search for its best algorithm.
    algorithm: dict[str, Any] = {}

    def cusparselt(_values: Tensor, _metadata: Tensor, b: Tensor, *rest: Tensor) -> Tensor:
        packed = rest[1]
        if not algorithm:
            found = torch._C._cusparselt.mm_search(packed, b.T, None, None, None, False)  # type: ignore[attr-defined]
            algorithm.update(zip(["alg_id", "split_k", "split_k_mode"], found[:3], strict=True))
        return torch._cslt_sparse_mm(packed, b.T, **algorithm)

    return bench.Case(
        f"matmul-{m}x{n}x{k}",
        lambda values, metadata, b, _a, _packed, c, **constants: ops.sparse_matmul(
            values, metadata, b, c, **constants
        ),
        inputs=inputs,
        outputs=lambda: [torch.empty(m, n, dtype=bfloat16)],
        reference=lambda _values, _metadata, b, a, _packed: a.double() @ b.double().T,
        # Rounding to bf16 costs 1.7e-3; one step missing from one tile adds 2.8e-3 at 8192.
        tolerance=2e-3,
        flops=2 * m * n * k,
        arithmetic="sparse",
        bytes=m * k + m * k // 8 + 2 * n * k + 2 * m * n,
        peers={"cusparselt": cusparselt},
        yardsticks={"cublas-dense": lambda _v, _m, b, a, _packed, c: torch.mm(a, b.T, out=c)},
        small=small,
    )


def compressor(m: int, k: int, small: bool = False) -> bench.Case:
    return bench.Case(
        f"compress-{m}x{k}",
        ops.compress,
        inputs=lambda: [expand(*random_sparse(m, k)) * (torch.rand(m, k) < 0.9)],
        outputs=lambda: [
            torch.empty(m, k // 2, dtype=bfloat16),
            torch.empty(m, k // 8, dtype=uint8),
        ],
        reference=lambda a: a,
        compared=lambda results, _a: expand(*results),
        tolerance=0,
        beside_copy=True,
        small=small,
    )


if __name__ == "__main__":
    small = [product(264, 136, 200, small=True), compressor(9, 520, small=True)]
    bench.main("sparse_tensorcore", [*small, product(8192, 8192, 8192), compressor(8192, 8192)])
