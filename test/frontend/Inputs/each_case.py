"""Prints what `kiln build --emit tile` says of each case in a file; `# -----` separates them.

A line `# in a program: PARAMETERS` stands for the head of a kernel with one grid loop, `for i in
grid(1)`, and holds the cases after it. Line numbers stay as they are in the file.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

source = Path(sys.argv[1])
head, lines_before = None, 0
with tempfile.TemporaryDirectory() as folder:
    for case in re.split(r"(?m)^(?=# -----$)", source.read_text()):
        if declared := re.search(r"(?m)^# in a program: (.*)", case):
            head = f"@kernel\ndef k({declared[1]}):\n  for i in grid(1):\n"
        text = "\n" * lines_before + case
        lines_before += case.count("\n")
        if not re.search(r"(?m)^[^#\n]", case):
            continue
        if head:
            text = head + text[head.count("\n") :]
        (Path(folder) / source.name).write_text(text)
        command = ["kiln", "build", source.name, "--emit", "tile", *sys.argv[2:]]
        status = subprocess.run(command, cwd=folder, stderr=subprocess.STDOUT).returncode
        if status not in (0, 1):
            sys.exit(f"kiln ended with status {status} on the case before line {lines_before}")
