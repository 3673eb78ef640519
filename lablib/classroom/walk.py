"""Runs a lab's cells in this process, with no kernel, for the recorder and the handouts."""

import ast
import contextlib
import io
import itertools
import linecache
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from lablib.classroom.course import Lab
from lablib.errors import LabError
from lablib.views.explorer import Explorer

SUGGESTED_EDIT = re.compile(r"[Cc]hange\s+`([^`]+)`\s+to\s+`([^`]+)`")
"""How prose suggests an edit. It applies to the last cell above that has the old text."""

_cell_numbers = itertools.count()


class Step(NamedTuple):
    """A cell, and the value of its last expression if it is code."""

    cell: Any
    value: Any = None


def execute(source: str, scope: dict[str, Any]) -> Any:
    """Run code as a notebook would, keeping its source where experiments can find it."""
    name = f"<cell {next(_cell_numbers)}>"
    linecache.cache[name] = (len(source), None, f"{source}\n".splitlines(keepends=True), name)
    module = ast.parse(source)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    with contextlib.redirect_stdout(io.StringIO()):
        exec(compile(module, name, "exec"), scope)
        if isinstance(last, ast.Expr):
            return eval(compile(ast.Expression(last.value), name, "eval"), scope)
    return None


def steps(lab: Lab) -> Iterator[Step]:
    """The lab as it stands, from top to bottom."""
    scope: dict[str, Any] = {"__name__": "__main__"}
    for cell in lab.notebook.cells:
        yield Step(cell, execute(cell.source, scope) if cell.cell_type == "code" else None)


def visit_everything(lab: Lab, on_error: Callable[[Exception], None]) -> None:
    """Run every cell, every setting of the controls, every suggested edit and the solutions."""

    def attempt(action: Callable[[], Any]) -> None:
        try:
            value = action()
        except Exception as error:  # One broken cell must not hide the rest.
            on_error(error)
            return
        if isinstance(value, Explorer):
            for setting in value.combinations():
                attempt(partial(value.draw, **setting))

    scope: dict[str, Any] = {"__name__": "__main__"}
    code: list[str] = []
    for cell in lab.notebook.cells:
        if cell.cell_type == "code":
            code.append(cell.source)
            attempt(partial(execute, cell.source, scope))
            continue
        for old, new in SUGGESTED_EDIT.findall(cell.source):
            attempt(partial(_execute_edited, code, old, new, dict(scope)))
    attempt(lambda: execute(lab.solutions.read_text(encoding="utf-8"), {"__name__": "__main__"}))


def _execute_edited(code: list[str], old: str, new: str, scope: dict[str, Any]) -> Any:
    source = next((source for source in reversed(code) if old in source), "")
    if source.count(old) != 1:
        raise LabError(
            f"The prose suggests changing `{old}`, which is not exactly once in a cell above it.",
            "Mend the prose.",
        )
    return execute(source.replace(old, new), scope)
