"""The code of docs/tutorial.md runs as the page says."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(language):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_tutorial(tmp_path):
    kernels = [block for block in blocks("python") if "@kernel" in block]
    calls = [block for block in blocks("python") if block not in kernels]
    assert len(calls) == len(kernels) == 4
    (tmp_path / "tutorial.tile").write_text("\n".join(kernels), encoding="utf-8")
    environment = {**os.environ, "PATH": f"{ROOT / 'build/bin'}{os.pathsep}{os.environ['PATH']}"}
    for command in [sys.executable, "-c", "\n".join(calls)], ["sh", "-ec", *blocks("sh")]:
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
