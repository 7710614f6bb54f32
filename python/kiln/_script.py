"""`python -m kiln._script FILE DESCRIPTOR` imports a file, and gives the command its kernels."""

import importlib.util
import os
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

from ._gather import Gatherer
from ._kernel import Inline
from ._native import Error


def import_file(path: Path) -> ModuleType:
    """As a part of its package, if it is in one."""
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        names.insert(0, root.name)
        root = root.parent
    sys.path.insert(0, str(root))
    spec = importlib.util.spec_from_file_location(".".join(names), path)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    # Not from cached bytecode, which misses an edit of the same length within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def gather(module: ModuleType) -> str:
    """Kernels go by their functions' names, or by their variables' where those are the same."""
    kernels = {value: name for name, value in vars(module).items() if isinstance(value, Inline)}
    if not kernels:
        raise Error(f"{module.__file__} has no @kiln.kernel at its top level")
    uses = Counter(kernel.__name__ for kernel in kernels)
    whole = Gatherer()
    for kernel, variable in kernels.items():
        whole.add_root(kernel._declaration, variable if uses[kernel.__name__] > 1 else None)
    return whole.text()


if __name__ == "__main__":
    file, descriptor = sys.argv[1:]
    sys.argv = [file]
    try:
        text = gather(import_file(Path(file)))
    except Error as error:
        sys.exit(str(error))
    with os.fdopen(int(descriptor), "w", encoding="utf-8") as channel:
        channel.write(text)
