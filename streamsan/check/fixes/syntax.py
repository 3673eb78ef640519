"""A source file's syntax tree, with the ways to find one's place in it."""

import ast
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import count

from streamsan.check.fixes.edits import split_lines

LOOPS = (ast.For, ast.While)
Node = ast.stmt | ast.expr
Point = tuple[int, int]
"""A line, and a column in bytes of UTF-8, as `ast` counts them."""


def start(node: Node) -> Point:
    return node.lineno, node.col_offset


def end(node: Node) -> Point:
    return node.end_lineno or 0, node.end_col_offset or 0


def is_pure(node: ast.AST) -> bool:
    """Whether an expression can be evaluated a second time to the same effect."""
    return not any(
        isinstance(part, ast.Call | ast.NamedExpr | ast.Yield) for part in ast.walk(node)
    )


class File:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.lines = split_lines(text)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.blocks: dict[ast.stmt, list[ast.stmt]] = {}
        """For each statement, the list of statements that it is one of."""
        for node in ast.walk(ast.parse(text)):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            for part in ("body", "orelse", "finalbody"):
                if isinstance(block := getattr(node, part, None), list):
                    self.blocks.update(dict.fromkeys(block, block))

    @cached_property
    def names(self) -> set[object]:
        """Every name that the file uses, other than those of keyword arguments."""
        parts = ("id", "arg", "name", "asname")
        nodes = (node for node in self.parents if not isinstance(node, ast.keyword))
        return {getattr(node, part, None) for node in nodes for part in parts}

    def unused_names(self, stem: str) -> Iterator[str]:
        """stem, stem2, stem3 and so on, less any name that the file already uses."""
        names = (f"{stem}{number}" if number > 1 else stem for number in count(1))
        return (name for name in names if name not in self.names)

    def unused_name(self, stem: str) -> str:
        return next(self.unused_names(stem))

    def has_line(self, number: int, text: str) -> bool:
        """Whether a line has this text, apart from its indentation."""
        return 0 < number <= len(self.lines) and self.lines[number - 1].strip() == text

    def between(self, lo: Point, hi: Point) -> str:
        lines = [line.encode() for line in self.lines[lo[0] - 1 : hi[0]]]
        lines[-1] = lines[-1][: hi[1]]
        lines[0] = lines[0][lo[1] :]
        return b"\n".join(lines).decode()

    def segment(self, node: Node) -> str:
        return self.between(start(node), end(node))

    def lead(self, node: Node) -> str:
        """What stands before a node on its first line."""
        return self.between((node.lineno, 0), start(node))

    def statement_of(self, node: ast.AST) -> ast.stmt:
        """The innermost statement that holds a node, or is the node."""
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node


@lru_cache(maxsize=8)
def parse(name: str, text: str) -> File | None:
    try:
        return File(name, text) if text else None
    except (SyntaxError, ValueError):
        return None
