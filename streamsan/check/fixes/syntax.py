"""A source file's syntax tree, with the ways to find one's place in it."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import count

from streamsan.check.fixes.edits import split_lines

LOOPS = (ast.For, ast.While)
REPEATING = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)
"""The expressions whose parts may run many times, or later."""
PAUSING = (ast.Yield, ast.YieldFrom)
"""The expressions at which a statement lets other code run."""
_MAGIC = re.compile(r"^([ \t]*)((?:\w+ *= *)?[%!].*)", re.M)
Node = ast.stmt | ast.expr | ast.keyword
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


def has_node(node: ast.AST, kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


def assigned_in(node: ast.AST) -> set[str]:
    """The variables, attributes and items that are assigned anywhere in a node."""
    parts = (p for p in ast.walk(node) if isinstance(getattr(p, "ctx", None), ast.Store))
    return {ast.unparse(part) for part in parts}


class File:
    """A file, or a notebook's cell. `cells` are then all of them, in the order of running."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.tree = _tree(text)
        self.cells: list[File] = []
        self.lines = split_lines(text)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.blocks: dict[ast.stmt, list[ast.stmt]] = {}
        """For each statement, the list of statements that it is one of."""
        for node in ast.walk(self.tree):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            for part in ("body", "orelse", "finalbody"):
                if isinstance(block := getattr(node, part, None), list):
                    self.blocks.update(dict.fromkeys(block, block))

    @property
    def earlier_cells(self) -> list["File"]:
        return self.cells[: self.cells.index(self)] if self.cells else []

    @cached_property
    def names(self) -> set[object]:
        """Every variable that the file uses or imports, and every attribute that it assigns."""
        names: set[object] = set()
        for node in self.parents:
            match node:
                case ast.alias(name, asname):
                    names.add(asname or name)
                case ast.Attribute(_, name, ast.Store()):
                    names.add(name)
                case ast.keyword():
                    pass
                case _:
                    names.update(getattr(node, part, None) for part in ("id", "arg", "name"))
        return names

    def unused_names(self, stem: str) -> Iterator[str]:
        """stem, stem2, stem3 and so on, less any name that the file or another cell uses."""
        used = self.names.union(*(cell.names for cell in self.cells))
        names = (f"{stem}{number}" if number > 1 else stem for number in count(1))
        return (name for name in names if name not in used)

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


def _tree(text: str) -> ast.Module:
    """If the text is not plain Python, each of IPython's magics stands as a name of its length."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.parse(_MAGIC.sub(lambda line: line[1] + "_" * len(line[2].encode()), text))


def parse(name: str, text: str) -> File | None:
    try:
        return File(name, text) if text else None
    except (SyntaxError, ValueError):
        return None
