"""Finds the source of a Python function, and edits it without moving its lines."""

import ast
import functools
import linecache
import re
from dataclasses import dataclass, field
from types import CodeType

from ._native import Error

Definition = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True)
class Excerpt:
    """A function, and the lines of its file from its `def` or `lambda` to its end."""

    node: Definition
    lines: dict[int, str]


@functools.lru_cache(maxsize=8)
def _definitions(text: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]


def _defines(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = (node.decorator_list[0] if node.decorator_list else node).lineno
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    # A line may hold several lambdas. Instructions of no width belong to no expression.
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return ("<lambda>", node.lineno) == (code.co_name, code.co_firstlineno) and all(
        start < (line, column) and (last, stop) <= end
        for line, last, column, stop in code.co_positions()
        if stop
    )


def excerpt_of(code: CodeType) -> Excerpt:
    # Two code objects compare equal though they come from different files, or annotations differ.
    return _excerpt(code, id(code))


@functools.cache
def _excerpt(code: CodeType, identity: int) -> Excerpt:
    """Kept from the first time that it is asked for, since the file may be edited afterwards."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))
    try:
        found = [node for node in _definitions(text) if _defines(node, code)]
    except SyntaxError:
        found = []
    if not found:
        raise Error(
            f"cannot find the source of {code.co_name!r} in {code.co_filename}; define it in a "
            "file or a notebook cell, and reload a file that has changed"
        )
    node, lines = found[-1], re.split("\r\n?|\n", text)  # The last is the innermost.
    numbers = range(node.lineno, (node.end_lineno or 0) + 1)
    return Excerpt(node, {number: lines[number - 1] for number in numbers})


@dataclass
class Editor:
    """Replaces expressions. Text no longer than what it replaces leaves the columns alone too."""

    excerpt: Excerpt
    replacements: list[tuple[ast.expr, str]] = field(default_factory=list)

    def replace(self, node: ast.expr, text: str) -> None:
        self.replacements.append((node, text))

    def text(self) -> str:
        """Of a lambda, what is around it on its lines is left out."""
        # Python's columns count bytes.
        lines = {number: line.encode() for number, line in self.excerpt.lines.items()}
        root = self.excerpt.node
        if isinstance(root, ast.Lambda):
            lines[max(lines)] = lines[max(lines)][: root.end_col_offset]
        for node, text in sorted(self.replacements, key=lambda edit: -edit[0].col_offset):
            first, last = node.lineno, node.end_lineno or 0
            stop = (node.end_col_offset or 0) if first == last else len(lines[first])
            line, start = lines[first], node.col_offset
            lines[first] = line[:start] + text.encode().ljust(stop - start) + line[stop:]
            for number in range(first + 1, last + 1):
                stop = (node.end_col_offset or 0) if number == last else len(lines[number])
                lines[number] = b" " * stop + lines[number][stop:]
        if isinstance(root, ast.Lambda):
            before, rest = lines[root.lineno][: root.col_offset], lines[root.lineno]
            lines[root.lineno] = b" " * len(before.decode()) + rest[root.col_offset :]
        return b"\n".join(lines.values()).decode()
