"""A notebook as a list of statements, of which only those that an answer needs are run."""

import ast
import builtins
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lablib.classroom.statements import Statement, has_function, names_read, needed_for, statements

_NEW_STATEMENT = re.compile(r"(?!(?:else|elif|except|finally)\b)[A-Za-z_@]")
_DEFINED = re.compile(r"^(?:def +(\w+)|(\w+) *=(?!=))", re.MULTILINE)


def with_side_effects(code: Sequence[Statement]) -> list[Statement]:
    """The same code, in which a call of its own functions may change whatever they can reach."""
    reach: dict[str, set[str]] = {"setattr": set()}  # The names that each function uses.
    found = []
    for statement in code:
        called = statement.uses & reach.keys()
        names = statement.uses.union(*(reach[name] for name in called))
        if isinstance(node := statement.node, ast.FunctionDef):
            declared = (part.names for part in ast.walk(node) if isinstance(part, ast.Global))
            reach[node.name] = names.union(*declared)
        elif called and isinstance(node, ast.Expr | ast.For) and not statement.calls("mark"):
            statement = replace(statement)  # A copy, whose cached `changes` is then set.
            vars(statement)["changes"] = names - vars(builtins).keys()
        found.append(statement)
    return found


class Value(NamedTuple):
    """An expression, and the statements that must run before it."""

    statements: list[Statement]
    expression: str

    @property
    def meaning(self) -> tuple[str, ...]:
        return *(statement.meaning for statement in self.statements), self.expression

    @property
    def has_function(self) -> bool:
        trees = [*(statement.node for statement in self.statements), ast.parse(self.expression)]
        return any(map(has_function, trees))


def value_of(
    expression: ast.expr,
    above: Sequence[Statement],
    below: Sequence[Statement] = (),
    spare: Sequence[Statement] = (),
) -> Value:
    """Cells may have been moved or deleted, so a name may also be set `below`, or in `spare`."""
    imports = [statement for statement in above if statement.is_import]
    imported = {name for statement in imports for name in statement.sets}
    spare = [each for each in spare if each.is_import or not each.sets & imported]
    moved = [statement for statement in below if not statement.sets & vars(builtins).keys()]
    needed = needed_for(names_read(expression), [*spare, *imports, *moved, *above])
    return Value(needed, ast.unparse(expression))


def code_of(notebook: Any, lessons: Path | None = None) -> list[Statement]:
    """Its statements. Given the folder of its `lessons`, it has theirs where it loads them."""
    code: list[Statement] = []
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type != "code":
            continue
        for statement in read_cell(cell.source, f"cell {number}"):
            if lessons and (file := statement.lesson):
                code += read_cell((lessons / file).read_text(encoding="utf-8"), file)
            else:
                code.append(statement)
    return code


def read_cell(source: str, place: str) -> Iterator[Statement]:
    """A cell's statements, even if it has a syntax error.

    An error costs only the statement that it is in, which still counts as setting its name.
    """
    if (found := _parsed(source, place)) or source.lstrip().startswith("%%"):
        yield from found
        return
    lines = source.split("\n")
    starts = [
        number
        for number, line in enumerate(lines)
        if not number or (_NEW_STATEMENT.match(line) and not lines[number - 1].startswith("@"))
    ]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        part = "\n".join(lines[start:end])
        found = _parsed("\n" * start + part, place)
        yield from found
        if not found and (names := list(map("".join, _DEFINED.findall(part)))):
            node = ast.Assign([ast.Name(name, ast.Store()) for name in names], ast.Constant(part))
            yield Statement(node, range(start, end), part, place)


def _parsed(source: str, place: str) -> list[Statement]:
    # IPython and Python raise errors of many types for text that is far from being code.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return statements(source, place)
    return []
