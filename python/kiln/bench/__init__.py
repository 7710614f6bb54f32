"""What a benchmark driver needs. A driver declares its cases and hands them to `main`:

    add = kiln.load("add.tile").add
    bench.main("elementwise", [
        bench.Case(
            "16384x8192", add,
            inputs=lambda: [torch.randn(16384, 8192), torch.randn(16384, 8192)],
            outputs=lambda: [torch.empty(16384, 8192)],
            reference=lambda x, y: x.double() + y.double(),
            tolerance=1e-7,
            peers={"torch": lambda x, y, out: torch.add(x, y, out=out)},
        ),
    ])

Every candidate is checked first, then all are timed by the C++ timer in driver/bench.
"""

from .case import Case, compiled
from .command import main

__all__ = ["Case", "compiled", "main"]
