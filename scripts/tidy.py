"""Runs clang-tidy on the given C++ files, skipping those that have passed before.

A pass is remembered under a hash of the checks, the file's compile command, and the text of the
file and of the project headers it includes. The hash leaves out where the checkout is, so a fresh
clone skips the same files.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kiln-ci/tidy"
TIDY = "clang-tidy-22"


def read_with_includes(path: Path, texts: dict[Path, str]) -> dict[Path, str]:
    """Adds the text of `path`, and of each project header it reaches, to `texts`."""
    texts[path] = path.read_text()
    for name in re.findall(r'^#\s*include "(.+?)"', texts[path], re.MULTILINE):
        for folder in (path.parent, ROOT, BUILD / "generated"):
            if (folder / name).exists() and folder / name not in texts:
                read_with_includes(folder / name, texts)
    return texts


def check(path: Path, settings: str) -> bool:
    inputs = "\0".join([settings, *read_with_includes(path, {}).values()])
    record = PASSES / hashlib.sha256(inputs.replace(str(ROOT), "").encode()).hexdigest()
    if record.exists():
        return True
    run = subprocess.run([TIDY, "--quiet", "-p", BUILD, path], capture_output=True, text=True)
    if run.returncode:
        print(run.stdout or run.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    database = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in database}
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    if strays := [str(path) for path in paths if path not in commands]:
        sys.exit(f"error: no CMake target builds {', '.join(strays)}")

    version = subprocess.check_output([TIDY, "--version"], text=True)
    checks = version + (ROOT / ".clang-tidy").read_text()
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda path: check(path, checks + commands[path]), paths))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
