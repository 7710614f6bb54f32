"""Kiln's standard library, for kernels in Python: `from kiln.library.activations import silu`."""

import ast
import functools
import sys
from types import ModuleType
from typing import Any

from . import _native
from ._symbols import stand_in


def _declare(name: str, text: str) -> ModuleType:
    tree = ast.parse(text)
    module = ModuleType(f"{__name__}.{name}", ast.get_docstring(tree))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            function = functools.partial(stand_in, node.name)
            vars(function).update(_kiln_module=name, _kiln_name=node.name)
            heading = f"{node.name}({ast.unparse(node.args)})"
            function.__doc__ = f"{heading}\n\n{ast.get_docstring(node) or ''}"
            setattr(module, node.name, function)
    return module


_MODULES = {name: _declare(name, text) for name, text in _native.standard_library().items()}
sys.modules.update({module.__name__: module for module in _MODULES.values()})
__path__: list[str] = []


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"the standard library has no module named {name!r}")
    return _MODULES[name]
