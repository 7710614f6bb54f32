"""Measures the two products whose time `kiln explain` predicts."""

import sys
from pathlib import Path

import kiln
from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from common.products import case, product

ops = kiln.load(Path(__file__).with_name("products.tile"))


def cases(shape: tuple[int, int, int]) -> list[bench.Case]:
    return [
        case("quick", ops.quick, shape),
        case("slow", ops.slow, shape, reference=lambda a, b: product(a.tril(), b), peers={}),
    ]


if __name__ == "__main__":
    bench.main("analyze", [*cases((136, 264, 200)), *cases((4096, 4096, 4096))])
