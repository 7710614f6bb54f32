"""Checks the first drafts, and times them beside PyTorch."""

import sys
from pathlib import Path

from kiln import bench

sys.path.append(str(Path(__file__).parents[1]))
from first_drafts.cases import (
    adapters,
    graphs,
    losses,
    optimisers,
    quantisation,
    sampling,
    state_space,
    stencils,
    vision,
)

TOPICS = [
    optimisers,
    losses,
    quantisation,
    sampling,
    adapters,
    state_space,
    vision,
    graphs,
    stencils,
]
CASES = [case(small) for topic in TOPICS for case in topic.CASES for small in (True, False)]

if __name__ == "__main__":
    bench.main("first_drafts", CASES)
