"""The `kiln` command of an installed package: becomes the program that the package holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    installed, built = package / "bin/kiln", package.parents[1] / "build/bin/kiln"
    if installed.exists():
        # For the drivers that `kiln bench` starts.
        os.environ.setdefault("KILN_PYTHON", sys.executable)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(installed if installed.exists() else built, ["kiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
