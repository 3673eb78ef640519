"""Changes to statements, turned into edits of whole lines."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from streamsan.check.fixes.edits import Edit, apply_edits
from streamsan.check.fixes.syntax import File, Node, Point, end, start
from streamsan.program.origin import Edited

NEW = 0
"""The former line number of a line that a fix adds."""

NumberedLine = tuple[int, str]
"""A line's former number, and its text."""


class _Piece(NamedTuple):
    """Lines that replace `first` to `last`.

    `depth` orders the pieces that share a place. It is negative for lines that follow a statement,
    and the more so the deeper they are indented.
    """

    first: int
    last: int
    depth: int
    lines: list[NumberedLine]


class Result(NamedTuple):
    """The edits from the bottom up, and the former number of each line of the edited file."""

    edits: list[Edit]
    former: list[int]


class Draft:
    """The changes to one file. Code is given without indentation."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._before: dict[ast.stmt, dict[str, None]] = defaultdict(dict)
        self._after: dict[ast.stmt, dict[str, None]] = defaultdict(dict)
        self._deleted: set[ast.stmt] = set()
        self._replaced: dict[ast.stmt, dict[Node, str]] = defaultdict(dict)
        self._wrapped: list[_Piece] = []
        self._names: dict[tuple[str, ast.stmt], str] = {}

    def new_name(self, stem: str, statement: ast.stmt) -> str:
        """A name that the file does not use. Each statement gets one of its own, once."""
        if (stem, statement) not in self._names:
            names = (n for n in self.file.unused_names(stem) if n not in self._names.values())
            self._names[stem, statement] = next(names)
        return self._names[stem, statement]

    def before(self, statement: ast.stmt, code: str) -> None:
        self._before[statement][code] = None

    def after(self, statement: ast.stmt, code: str) -> None:
        self._after[statement][code] = None

    def delete(self, statement: ast.stmt) -> None:
        self._deleted.add(statement)

    def replace(self, node: Node, code: str) -> None:
        self._replaced[self.file.statement_of(node)][node] = code

    def wrap(self, statements: list[ast.stmt], context: str) -> None:
        """Put statements that have their lines to themselves into a `with` block."""
        first, last = statements[0].lineno, end(statements[-1])[0]
        indent = self._indent(statements[0])
        step = "\t" if "\t" in indent else "    "
        kept = enumerate(self.file.lines[first - 1 : last], first)
        lines = [(number, step + text if text else "") for number, text in kept]
        self._wrapped.append(_Piece(first, last, 0, [(NEW, f"{indent}with {context}:"), *lines]))

    def code(self, statement: ast.stmt) -> str:
        """A statement without its indentation, to be added in another place."""
        first, *rest = self.file.segment(statement).split("\n")
        indent = self._indent(statement)
        return "\n".join([first, *(line.removeprefix(indent) for line in rest)])

    @property
    def statements(self) -> set[ast.stmt]:
        """The statements that are changed, or get new lines beside them."""
        return {*self._before, *self._after, *self._deleted, *self._replaced}

    @property
    def edited(self) -> Edited:
        text = self.file.text
        return Edited(text, apply_edits(self.result.edits, text), self.result.former)

    @cached_property
    def result(self) -> Result:
        """The draft as edits. Changes to neighbouring lines become one edit."""
        rows = {row[0]: row for row in map(self._row, self.statements)}
        merged: list[_Piece] = []
        pieces = (piece for row in rows.values() for piece in self._pieces(row))
        for piece in sorted([*pieces, *self._wrapped]):
            if merged and piece.first <= merged[-1].last + 1:
                above = merged.pop()
                piece = above._replace(last=piece.last, lines=above.lines + piece.lines)
            merged.append(piece)

        edits, former = [], list(range(len(self.file.lines) + 1))
        for first, last, depth, lines in reversed(merged):
            texts = tuple(text for _, text in lines)
            edits.append(Edit(self.file.name, first, last, texts, after=depth < 0))
            former[first : last + 1] = [number for number, _ in lines]
        return Result(edits, former)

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
        """The changes to a row. Its own lines are left as they are, if that is possible."""
        if self._must_split(row):
            yield self._split(row)
            return
        last, indent = end(row[-1])[0], self._indent(row[0])
        before, after = self._added(self._before, row[0]), self._added(self._after, row[-1])
        if before:
            top = min(node.lineno for node in (row[0], *getattr(row[0], "decorator_list", ())))
            yield _Piece(top, top - 1, len(indent), before)
        if any(statement in self._replaced for statement in row):
            yield self._rewritten(row)
        if after:
            yield _Piece(last + 1, last, -1 - len(indent), after)

    def _header(self, row: list[ast.stmt]) -> str:
        """What opens the row's block on the same line, such as `if ready:`."""
        return self.file.lead(row[0]).rstrip()

    def _must_split(self, row: list[ast.stmt]) -> bool:
        """Whether a statement is deleted, or new lines come between parts of one line."""
        if self._deleted.intersection(row):
            return True
        if self._header(row) and (row[0] in self._before or row[-1] in self._after):
            return True
        return any(s in self._after for s in row[:-1]) or any(s in self._before for s in row[1:])

    def _split(self, row: list[ast.stmt]) -> _Piece:
        """The row with each statement on a line of its own."""
        first, last = row[0].lineno, end(row[-1])[0]
        indent, header = self._indent(row[0]), self._header(row)
        lines = [(first, header)] if header else []
        for statement in row:
            lines += self._added(self._before, statement)
            lines += self._kept(statement, indent)
            lines += self._added(self._after, statement)
        if self._empties_its_block(row):
            lines.append((NEW, f"{indent}pass"))
        return _Piece(first, last, 0, lines)

    def _rewritten(self, row: list[ast.stmt]) -> _Piece:
        """The row as it is laid out, or only the header of a compound statement."""
        replaced = {n: code for s in row for n, code in self._replaced.get(s, {}).items()}
        first, last = row[0].lineno, end(row[-1])[0]
        if hasattr(row[0], "body"):
            last = max(end(node)[0] for node in replaced)
        text = self._splice((first, 0), (last, len(self.file.lines[last - 1].encode())), replaced)
        return _Piece(first, last, 0, _numbered(text, first, last))

    def _kept(self, statement: ast.stmt, indent: str) -> list[NumberedLine]:
        """A statement's own lines, with its replacements and its comment."""
        if statement in self._deleted:
            return []
        replaced = self._replaced.get(statement, {})
        text = indent + self._splice(start(statement), end(statement), replaced)
        last, column = end(statement)
        rest = self.file.lines[last - 1].encode()[column:].decode()
        comment = rest if rest.lstrip().startswith("#") else ""
        return _numbered(text + comment, statement.lineno, last)

    def _empties_its_block(self, row: list[ast.stmt]) -> bool:
        block = self.file.blocks[row[0]]
        return row[0] is block[0] and all(
            s in self._deleted and s not in self._before and s not in self._after for s in block
        )

    def _added(
        self, codes: Mapping[ast.stmt, Iterable[str]], statement: ast.stmt
    ) -> list[NumberedLine]:
        """The new lines on one side of a statement, in their order, but with any `return` last."""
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

    def _splice(self, lo: Point, hi: Point, replaced: Mapping[Node, str]) -> str:
        """The text between two points, with some of its nodes replaced."""
        text = ""
        for node in sorted(replaced, key=start):
            text += self.file.between(lo, start(node)) + replaced[node]
            lo = end(node)
        return text + self.file.between(lo, hi)


def _numbered(text: str, first: int, last: int) -> list[NumberedLine]:
    return [(min(number, last), line) for number, line in enumerate(text.split("\n"), first)]
