"""Gathers a kernel, and the helpers and constants that it names, into one text for the compiler.

frontend/parse/gathered.cpp describes the text. Nothing here interprets a function: it only looks up
the names that the function takes from outside, and writes down what they stand for.

Each look-up leaves a *watch*, `(owner, key, value)`, and a call gathers again if one has changed.
The key is a dict's key or an attribute, and the value is the owner itself where there is none. With
the key None, the owner is a list and the value a tuple of its items.
"""

import ast
import builtins
import dis
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._native import Error, Launcher
from ._source import Definition, Editor, excerpt_of
from ._symbols import Placeholder, Symbol, Word
from ._values import simplify

Watch = tuple[Any, str | None, Any]

_UNDEFINED = object()
_FOREIGN = sys.stdlib_module_names | {"cupy", "jax", "numpy", "torch", "triton"}


class Unusable(Exception):
    """Says why a value means nothing in a kernel, as the rest of a sentence about its name."""


class Declaration:
    """A function that is a kernel, with what its signature meant where it was defined."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        node = excerpt_of(function.__code__).node
        if not isinstance(node, ast.FunctionDef):
            raise Error("a kernel needs a def, to annotate its parameters")
        frame = sys._getframe()
        while frame.f_back and not any(c is function.__code__ for c in frame.f_code.co_consts):
            frame = frame.f_back
        local = frame.f_locals if frame.f_locals is not frame.f_globals else {}
        # No closure holds a local that only the signature names. And a size stays one, though the
        # module goes on to use its name for something else.
        self.kept: dict[str, Any] = {}
        for name in _names_in(node.args):
            value = local.get(name, function.__globals__.get(name, Symbol()))
            if name in local or isinstance(value, Symbol):
                self.kept[name] = value


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _globals_of(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_globals_of(c) for c in code.co_consts if isinstance(c, CodeType)))


def _paths_in(node: ast.AST) -> Iterator[tuple[ast.Name, list[ast.Attribute]]]:
    """Each name, with the attributes that follow it on its line: `a`, then `a.b` and `a.b.c`."""
    attributes: list[ast.Attribute] = []
    while isinstance(node, ast.Attribute) and node.lineno == node.end_lineno:
        attributes.insert(0, node)
        node = node.value
    if isinstance(node, ast.Name):
        yield node, attributes
    for child in ast.iter_child_nodes(node):
        yield from _paths_in(child)


def _defaults_of(node: Definition, function: FunctionType) -> Iterator[tuple[str, ast.expr, Any]]:
    formals = node.args
    for formal, default, value in zip(
        formals.args[::-1],
        formals.defaults[::-1],
        (function.__defaults__ or ())[::-1],
        strict=False,
    ):
        yield formal.arg, default, value
    for formal, keyword_default in zip(formals.kwonlyargs, formals.kw_defaults, strict=True):
        if keyword_default:
            yield formal.arg, keyword_default, (function.__kwdefaults__ or {})[formal.arg]


def _own_name(value: Any) -> str | None:
    """Of something from `kiln.lang` or `kiln.library`."""
    name: str | None = getattr(value, "__dict__", {}).get("_kiln_name")
    return name


def _literal(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return repr(value and str.__str__(value))
    try:
        plain = simplify(value)
    except TypeError:
        return None
    if isinstance(plain, float) and not math.isfinite(plain):
        return f"float('{plain}')"
    return str(plain)


class Gatherer:
    def __init__(self) -> None:
        self.files: dict[str, dict[int, str]] = {}
        self.parts: list[dict[str, Any]] = []
        self.watches: list[Watch] = []
        # The index of each function's part, or None while it is being gathered.
        self.indices: dict[FunctionType, int | None] = {}

    def add_root(self, kernel: Declaration, name: str | None = None) -> None:
        part = self.parts[self.add(kernel.function, kernel)]
        if name:
            part = {**part, "code": re.sub(r"def\s+\w+", f"def {name}", part["code"], count=1)}
            self.parts.append(part)
        part["isRoot"] = True

    def add(self, function: FunctionType, kernel: Declaration | None) -> int:
        if function not in self.indices:
            excerpt = excerpt_of(function.__code__)
            self.indices[function] = None
            self.watches.append((function, "__code__", function.__code__))
            file = function.__code__.co_filename
            self.files.setdefault(file, {}).update(excerpt.lines)
            part = Part(self, function, kernel).fields() | {"file": list(self.files).index(file)}
            self.indices[function] = len(self.parts)
            self.parts.append(part)
        index = self.indices[function]
        if index is None:
            raise Unusable("calls this function in turn; only a helper's own name may recur")
        return index

    def watch(self, owner: Any, key: str) -> Any:
        try:
            value = owner[key] if type(owner) is dict else getattr(owner, key)
        except (KeyError, AttributeError):
            value = _UNDEFINED
        if not any(owner is other and key == known for other, known, _ in self.watches[-32:]):
            self.watches.append((owner, key, owner if value is _UNDEFINED else value))
        return value

    def text(self) -> str:
        files = [{"name": name, "lines": lines} for name, lines in self.files.items()]
        return json.dumps({"files": files, "parts": self.parts}, indent=1, ensure_ascii=False)


class Part:
    """One function, and what the names that it takes from outside stand for."""

    def __init__(self, whole: Gatherer, function: FunctionType, kernel: Declaration | None) -> None:
        self.whole, self.function, self.is_kernel = whole, function, kernel is not None
        self.kept: Mapping[str, Any] = kernel.kept if kernel else {}
        self.editor = Editor(excerpt_of(function.__code__))
        self.node = self.editor.excerpt.node
        self.definitions: list[str] = []
        self.refusals: dict[str, str] = {}
        self.meanings: dict[str, Any] = {}
        # A dotted name cannot be shortened to one of these, unless both mean the same.
        self.taken = _names_in(self.node) | {
            name for part in ast.walk(self.node) for name in _declared_by(part)
        }

    def fields(self) -> dict[str, Any]:
        paths = [*self.signature_paths(), *self.body_paths()]
        for root, attributes in sorted(paths, key=lambda path: len(path[1])):
            self.resolve(root, attributes)
        code, line = self.editor.text(), self.node.lineno
        if isinstance(self.node, ast.Lambda):
            code, line = f"_lambda = (\n{code})", line - 1
        elif self.is_kernel:
            code, line = f"{code[: self.node.col_offset]}@kernel\n{code}", line - 1
        names = "\n".join(self.definitions)
        return dict(line=line, code=code, names=names, refusals=self.refusals, isRoot=False)

    def signature_paths(self) -> Iterator[tuple[ast.Name, list[ast.Attribute]]]:
        """Also puts in the values that Python gave to defaults, where they need no size."""
        formals = [*self.node.args.args, *self.node.args.kwonlyargs]
        own = {formal.arg for formal in formals}
        read = [formal.annotation for formal in formals if formal.annotation and self.is_kernel]
        for name, default, value in _defaults_of(self.node, self.function):
            if self.is_kernel and (
                isinstance(value, Placeholder)
                or _names_in(default) & (own - {name})
                or any(isinstance(self.follow(*path)[0], Symbol) for path in _paths_in(default))
            ):
                read.append(default)
            elif _names_in(default):
                self.editor.replace(default, self.default(name, value))
        return (path for node in read for path in _paths_in(node) if path[0].id not in own)

    def default(self, name: str, value: Any) -> str:
        try:
            return self.spell(value)
        except Unusable as reason:
            self.refusals[f"{name}_default"] = str(reason)
            return f"{name}_default"

    def body_paths(self) -> Iterator[tuple[ast.Name, list[ast.Attribute]]]:
        code, body = self.function.__code__, self.node.body
        outer = _globals_of(code).union(code.co_freevars)
        statements = body if isinstance(body, list) else [body]
        return (path for node in statements for path in _paths_in(node) if path[0].id in outer)

    def look_up(self, name: str) -> Any:
        free = self.function.__code__.co_freevars
        if name in self.kept and (name not in free or isinstance(self.kept[name], Symbol)):
            return self.kept[name]
        if name not in free:
            return self.whole.watch(self.function.__globals__, name)
        cell = (self.function.__closure__ or ())[free.index(name)]
        try:
            return self.whole.watch(cell, "cell_contents")
        except ValueError:  # The enclosing function has yet to assign it.
            self.whole.watches.append((cell, "cell_contents", cell))
            return _UNDEFINED

    def follow(self, root: ast.Name, attributes: list[ast.Attribute]) -> tuple[Any, int]:
        """Goes through modules and objects to a value. Gives it, and the attributes taken."""
        value = self.look_up(root.id)
        for count, attribute in enumerate(attributes):
            if value is _UNDEFINED or isinstance(value, Placeholder) or _literal(value):
                return value, count
            if isinstance(value, ModuleType) and value.__name__ == "kiln.lang":
                # The compiler has the better advice for a name that it lacks.
                value = getattr(value, attribute.attr, Word(attribute.attr))
            else:
                value = self.whole.watch(value, attribute.attr)
        return value, len(attributes)

    def resolve(self, root: ast.Name, attributes: list[ast.Attribute]) -> None:
        value, count = self.follow(root, attributes)
        name = root.id
        if count:
            name = attributes[count - 1].attr
            while not isinstance(value, Symbol) and self.meanings.get(name, self) is not value:
                if name not in self.taken:
                    break
                name += "_"
            self.editor.replace(attributes[count - 1], name)
            if value is _UNDEFINED:
                self.refusals[name] = f"is not defined: there is no {ast.unparse(attributes[-1])}"
        self.taken.add(name)
        if name in self.meanings:
            return
        self.meanings[name] = value
        if value is _UNDEFINED or isinstance(value, Symbol) or name == _name_of(self.function):
            return
        try:
            if (text := self.spell(value)) != name:
                # Kiln's own names come first, before others of the same name can hide them.
                is_own = _own_name(value) == text
                self.definitions.insert(0 if is_own else len(self.definitions), f"{name} = {text}")
        except Unusable as reason:
            self.refusals[name] = str(reason)

    def spell(self, value: Any) -> str:
        """An expression for the value, after importing what that needs."""
        if name := _own_name(value):
            module = vars(value).get("_kiln_module")
            return self.imported(module, name) if module else name
        if isinstance(value, tuple | list):
            if isinstance(value, list):
                self.whole.watches.append((value, None, tuple(value)))
            return f"({''.join(f'{self.spell(item)}, ' for item in value)})"
        if isinstance(value, Placeholder):
            raise Unusable("is made of Kiln's own names, which only a kernel computes with")
        if literal := _literal(value):
            return literal
        if callable(value) and vars(builtins).get(own := getattr(value, "__name__", "")) is value:
            return own
        kernel = getattr(value, "__dict__", {}).get("_declaration")
        if isinstance(value, Launcher) and not kernel:
            raise Unusable("is a kernel from a .tile file, which only another such file can call")
        function = kernel.function if kernel else value
        if not isinstance(function, FunctionType):
            raise Unusable(
                f"is a {type(value).__name__} in Python; from outside, a kernel can use numbers, "
                "strings, types, tuples and functions that are written in Kiln"
            )
        if (package := (function.__module__ or "").partition(".")[0]) in _FOREIGN:
            raise Unusable(f"is a function of {package}, which is not written in Kiln")
        try:
            return self.imported(f"part{self.whole.add(function, kernel)}", _name_of(function))
        except Error as error:
            raise Unusable(f"cannot be read: {error}") from None

    def imported(self, module: str, name: str) -> str:
        self.definitions.append(f"from {module} import {name} as _{module}_{name}")
        return f"_{module}_{name}"


def _name_of(function: FunctionType) -> str:
    return function.__code__.co_name.replace("<lambda>", "_lambda")


def _declared_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.arg):
        return [node.arg]
    return [node.name] if isinstance(node, ast.FunctionDef) else []
