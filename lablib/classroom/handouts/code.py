"""A cell's code as it is printed: without the notebook's plumbing, but with its line numbers."""

import ast
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lablib.classroom.solutions import MARK
from lablib.classroom.statements import Statement, needed_for, statements

_SHOWS = re.compile(r"\w+|display\(\w+\)|(timeline|explore|load_lesson|\w+\.play)\(.*")
_OUR_DECORATORS = re.compile(r"lablib\.|(experiment|program)\b")


class Line(NamedTuple):
    number: int
    text: str


Listing = list[Line]


class HandedIn(NamedTuple):
    """An answer: its name, the code that defines it, and its keys if it is a dict."""

    name: str
    lines: list[Line]
    keys: list[str]


def listing(source: str, only: Iterable[Statement] | None = None) -> list[Line]:
    """Leaves out imports, lablib's decorators, the lesson's calls, and what only shows a result."""
    lines = dict(enumerate(source.expandtabs(4).split("\n"), 1))
    lines = {number: text for number, text in lines.items() if not MARK.match(text)}
    if only is not None:
        wanted = {index + 1 for statement in only for index in statement.lines}
        lines = {n: text for n, text in lines.items() if n in wanted or not text.strip()}
    for statement in statements(source):
        first = statement.node.lineno
        is_wanted = first in lines
        for node in _plumbing(statement):
            for number in _extent(node):
                lines.pop(number, None)
        if is_wanted and first not in lines:
            for _, reveal in statement.calls("reveal"):
                if reveal.args and isinstance(reveal.args[0], ast.Call):  # It shows the arguments.
                    lines[first] = ast.unparse(reveal.args[0])
    return _without_gaps([Line(*item) for item in sorted(lines.items())])


def definition(source: str, name: str) -> list[Line]:
    """The function or the assignment that gives `name` its value."""
    return listing(source, [each for each in statements(source) if name in each.sets][-1:])


def last_definition(name: str, sources: Sequence[str]) -> list[Line]:
    """The code that gives `name` its value in the last source that does, with its helpers there."""
    for source in reversed(sources):
        if definition(source, name):
            return listing(source, needed_for([name], statements(source)))
    return []


def brief(source: str, only: Iterable[Statement] | None = None) -> Listing:
    """A listing without docstrings, which take room and may tell the result."""
    nodes = (node for each in statements(source) for node in ast.walk(each.node))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    hidden = {n for node in functions if ast.get_docstring(node) for n in _extent(node.body[0])}
    return _without_gaps([line for line in listing(source, only) if line.number not in hidden])


def first_call(source: str, name: str) -> str:
    """How the code calls or traces the function `name`, such as `overwrite(pinned=False)`."""
    nodes = (node for each in statements(source) for node in ast.walk(each.node))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if ast.unparse(call.func) == name:
            return ast.unparse(call)
        if call.args and ast.unparse(call.args[0]) == name:
            return ast.unparse(ast.Call(call.args[0], call.args[1:], call.keywords))
    return name


def marked(source: str, others: Sequence[str] = ()) -> dict[str, HandedIn]:
    """The answer that the code hands in for each exercise, by the exercise's name.

    It may be defined in one of the `others`.
    """
    markings = (marking for each in statements(source) for marking in each.markings)
    return {marking.name: _handed_in(marking.answer, [*others, source]) for marking in markings}


def _handed_in(answer: ast.expr, sources: Sequence[str]) -> HandedIn:
    keys = answer.keys if isinstance(answer, ast.Dict) else []
    name = ast.unparse(answer.func if isinstance(answer, ast.Call) else answer)
    lines = last_definition(name, sources) or [Line(answer.lineno, ast.unparse(answer))]
    return HandedIn(name, lines, [str(key.value) for key in keys if isinstance(key, ast.Constant)])


def _plumbing(statement: Statement) -> list[ast.stmt | ast.expr]:
    found: list[ast.stmt | ast.expr] = [statement.node] if _only_shows(statement) else []
    for node in ast.walk(statement.node):
        if isinstance(node, ast.Import | ast.ImportFrom):
            found.append(node)
        elif isinstance(node, ast.FunctionDef):
            found += [d for d in node.decorator_list if _OUR_DECORATORS.match(ast.unparse(d))]
    return found


def _only_shows(statement: Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.Expr) and _SHOWS.fullmatch(ast.unparse(node)):
        return True
    return isinstance(node, ast.Assert) or (
        isinstance(node, ast.Expr | ast.Assign)
        and any(map(statement.calls, ("ask", "reveal", "mark")))
    )


def _extent(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _without_gaps(lines: list[Line]) -> list[Line]:
    """Keeps a blank line only between two statements, and never two in a row."""
    kept: list[Line] = []
    for line in lines:
        if line.text.strip() or (kept and kept[-1].text.strip() and kept[-1].text[-1] != ":"):
            kept.append(line)
    return kept[:-1] if kept and not kept[-1].text.strip() else kept
