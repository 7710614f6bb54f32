"""Configures lit: `build/tools/lit -v test/PATH` runs the RUN lines of the files under PATH."""

import os
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parent.parent
build = root / "build"

config.name = "Kiln"
config.test_format = lit.formats.ShTest()
config.suffixes = [".tile", ".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(root / "test")
config.test_exec_root = str(build / "lit")

folders = [build / "bin", build / "tools", root / ".venv/bin", os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(map(str, folders))
config.environment["PYTHONPATH"] = str(root / "python")
config.environment["KILN_CACHE_DIR"] = str(build / "cache")
config.substitutions.append(("%examples", str(root / "examples")))

if Path("/dev/nvidiactl").exists():
    config.available_features.add("gpu")
