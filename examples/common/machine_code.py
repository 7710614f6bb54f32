"""Reads what ptxas made, with the `nvdisasm` that scripts/requirements/test.txt installs."""

import importlib.metadata
import re
import subprocess
from pathlib import Path


def disassemble(cubin: Path) -> list[str]:
    """The listing of each launch, in order."""
    tool = importlib.metadata.distribution("nvidia-cuda-nvdisasm").locate_file(
        "nvidia/cu13/bin/nvdisasm"
    )
    listing = subprocess.check_output([str(tool), "-c", cubin], text=True)
    sections = re.findall(r"^\.text\.(\w+):(.*?)(?=^\.text\.|\Z)", listing, re.M | re.S)
    sections.sort(key=lambda section: (len(section[0]), section[0]))
    return [code for _, code in sections]
