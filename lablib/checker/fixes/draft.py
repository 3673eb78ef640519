"""Changes to statements, turned into edits of whole lines."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from lablib.checker.fixes.edits import Edit
from lablib.checker.fixes.syntax import File, Node, end, start

NEW = 0
"""The former line number of a line that a fix adds."""

Line = tuple[int, str]
"""A line's former number, and its text."""


class _Piece(NamedTuple):
    """Lines that replace `first` to `last`. `depth` orders the pieces that share a place."""

    first: int
    last: int
    depth: int
    lines: list[Line]


class Draft:
    """The changes to one file. Code is given without indentation."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._before: dict[ast.stmt, dict[str, None]] = defaultdict(dict)
        self._after: dict[ast.stmt, dict[str, None]] = defaultdict(dict)
        self._deleted: set[ast.stmt] = set()
        self._replaced: dict[ast.stmt, dict[Node, str]] = defaultdict(dict)
        self._wrapped: list[_Piece] = []
        self._names: set[str] = set()

    def new_name(self, stem: str) -> str:
        name = next(name for name in self.file.unused_names(stem) if name not in self._names)
        self._names.add(name)
        return name

    def before(self, statement: ast.stmt, code: str) -> None:
        self._before[statement][code] = None

    def after(self, statement: ast.stmt, code: str) -> None:
        self._after[statement][code] = None

    def delete(self, statement: ast.stmt) -> None:
        self._deleted.add(statement)

    def replace(self, node: Node, code: str) -> None:
        self._replaced[self.file.statements(node)[0]][node] = code

    def wrap(self, statements: list[ast.stmt], context: str) -> None:
        """Put statements that have their lines to themselves into a `with` block."""
        first, last = statements[0].lineno, end(statements[-1])[0]
        indent = self._indent(statements[0])
        step = "\t" if "\t" in indent else "    "
        kept = enumerate(self.file.lines[first - 1 : last], first)
        lines = [(number, text and step + text) for number, text in kept]
        self._wrapped.append(_Piece(first, last, 0, [(NEW, f"{indent}with {context}:"), *lines]))

    def extract(self, node: ast.expr, stem: str) -> str:
        """Give an expression a variable of its own, just before its statement."""
        statement = self.file.statements(node)[0]
        if node not in self._replaced[statement]:
            self.replace(node, self.new_name(stem))
            self.before(statement, f"{self._replaced[statement][node]} = {ast.unparse(node)}")
        return self._replaced[statement][node]

    def code(self, statement: ast.stmt, replaced: Mapping[Node, str]) -> str:
        """A statement without its indentation, and with some of its expressions replaced."""
        first, *rest = self._spliced(statement, replaced).split("\n")
        indent = self._indent(statement)
        return "\n".join([first, *(line.removeprefix(indent) for line in rest)])

    @cached_property
    def result(self) -> tuple[list[Edit], list[int]]:
        """The edits from the bottom up, and the former number of each line of the result."""
        changed = {*self._before, *self._after, *self._deleted, *self._replaced}
        rows = {row[0]: row for row in map(self._row, changed)}
        merged: list[_Piece] = []
        pieces = (piece for row in rows.values() for piece in self._pieces(row))
        for piece in sorted([*pieces, *self._wrapped]):
            if merged and piece.first <= merged[-1].last + 1:
                above = merged.pop()
                piece = above._replace(last=piece.last, lines=above.lines + piece.lines)
            merged.append(piece)

        edits, former = [], list(range(len(self.file.lines) + 1))
        for first, last, depth, lines in reversed(merged):
            edits.append(Edit(self.file.name, first, last, tuple(t for _, t in lines), depth < 0))
            former[first : last + 1] = [number for number, _ in lines]
        return edits, former

    def _row(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statements that semicolons join to this one."""
        block = self.file.blocks[statement]
        lo = hi = block.index(statement)
        while lo and end(block[lo - 1])[0] == block[lo].lineno:
            lo -= 1
        while hi + 1 < len(block) and end(block[hi])[0] == block[hi + 1].lineno:
            hi += 1
        return block[lo : hi + 1]

    def _pieces(self, row: list[ast.stmt]) -> Iterator[_Piece]:
        first, last = row[0].lineno, end(row[-1])[0]
        indent, header = self._indent(row[0]), self.file.lead(row[0]).rstrip()
        before, after = self._added(self._before, row[0]), self._added(self._after, row[-1])
        inside = [self._after.get(s) for s in row[:-1]] + [self._before.get(s) for s in row[1:]]
        if any(inside) or self._deleted.intersection(row) or (header and (before or after)):
            lines = [(first, header)] if header else []
            for statement in row:
                lines += self._added(self._before, statement)
                lines += self._kept(statement, indent)
                lines += self._added(self._after, statement)
            if self._empties_its_block(row):
                lines.append((NEW, f"{indent}pass"))
            yield _Piece(first, last, 0, lines)
            return
        if before:
            yield _Piece(first, first - 1, len(indent), before)
        if any(statement in self._replaced for statement in row):
            yield self._rewritten(row)
        if after:
            yield _Piece(last + 1, last, -1 - len(indent), after)

    def _rewritten(self, row: list[ast.stmt]) -> _Piece:
        """The row as it is laid out, or only the header of a compound statement."""
        replaced = {n: code for s in row for n, code in self._replaced.get(s, {}).items()}
        first, last = row[0].lineno, end(row[-1])[0]
        if hasattr(row[0], "body"):
            last = max(end(node)[0] for node in replaced)
        text = self._splice((first, 0), (last, len(self.file.lines[last - 1].encode())), replaced)
        return _Piece(first, last, 0, _numbered(text, first, last))

    def _kept(self, statement: ast.stmt, indent: str) -> list[Line]:
        if statement in self._deleted:
            return []
        text = indent + self._spliced(statement, self._replaced.get(statement, {}))
        last, column = end(statement)
        rest = self.file.lines[last - 1].encode()[column:].decode()
        comment = rest if rest.lstrip().startswith("#") else ""
        return _numbered(text + comment, statement.lineno, last)

    def _empties_its_block(self, row: list[ast.stmt]) -> bool:
        block = self.file.blocks[row[0]]
        return row[0] is block[0] and all(
            s in self._deleted and s not in self._before and s not in self._after for s in block
        )

    def _added(self, codes: Mapping[ast.stmt, Iterable[str]], statement: ast.stmt) -> list[Line]:
        indent = self._indent(statement)
        added = sorted(codes.get(statement, ()), key=lambda code: code.startswith("return "))
        return [(NEW, indent + t) for code in added for t in code.split("\n")]

    def _indent(self, statement: ast.stmt) -> str:
        """The indentation that a statement has, or would have on a line of its own."""
        lead = self.file.lead(self.file.blocks[statement][0])
        if not lead.strip():
            return lead
        parent = self.file.parents[statement]
        opening = parent.pattern if isinstance(parent, ast.match_case) else parent
        line = self.file.lines[getattr(opening, "lineno", 1) - 1]
        outer = line[: len(line) - len(line.lstrip())]
        return outer + ("\t" if "\t" in outer else "    ")

    def _spliced(self, statement: ast.stmt, replaced: Mapping[Node, str]) -> str:
        return self._splice(start(statement), end(statement), replaced)

    def _splice(
        self, lo: tuple[int, int], hi: tuple[int, int], replaced: Mapping[Node, str]
    ) -> str:
        text = ""
        for node in sorted(replaced, key=start):
            text += self.file.between(lo, start(node)) + replaced[node]
            lo = end(node)
        return text + self.file.between(lo, hi)


def _numbered(text: str, first: int, last: int) -> list[Line]:
    return [(min(number, last), line) for number, line in enumerate(text.split("\n"), first)]
