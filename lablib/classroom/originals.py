"""An experiment as the course's notebook has it, whatever the learner has made of their copy."""

import ast
import json
import linecache
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from IPython.core import getipython

from lablib.classroom.cells import BrokenLab, Cell, cells_of
from lablib.classroom.course import SHIPPED, Course, Lab
from lablib.classroom.statements import (
    as_python,
    names_read,
    needed_for,
    run_code,
    run_script,
    script,
)
from lablib.errors import LabError
from lablib.recordings.experiments import Experiment
from lablib.recordings.keys import identity
from lablib.recordings.nearest import ORIGINALS


def load_lesson(file: str) -> Any:
    """Define the questions and exercises that were moved out of a learner's copy of a cell."""
    scope = sys._getframe(1).f_globals
    visited = scope.get("_dh", [])  # IPython's folders so far, in case a cell has left the first.
    paths = (Path(folder, file) for folder in ["", *visited, *sys.path])
    if not (path := next(filter(Path.is_file, paths), None)):
        raise LabError(
            f"{file} is not in {Path.cwd()}.",
            "Keep the notebook beside its folder `lessons`. `lablib start` restores that folder.",
        )
    return run_code(path.read_text(encoding="utf-8"), str(path.absolute()), scope)


def evaluate(lab: Lab, expression: str) -> Any:
    """Its value at the end of the instructor's notebook. Only what it depends on is run."""
    every = [s for cell in cells_of(lab.notebook, lab.path.name) for s in cell.statements]
    return run_script(script(needed_for(names_read(ast.parse(expression)), every), expression))


def as_written(lab: str, call: str, course: Course = SHIPPED) -> Callable[[], Any]:
    """A function that evaluates `call` among the definitions of the lab with this number."""

    def unedited(name: str) -> Any:
        found = _definitions(course.lab(lab)).get(name)
        return identity(vars(found)["__wrapped__"]) if isinstance(found, Experiment) else None

    ORIGINALS[course, lab] = unedited

    def value() -> Any:
        original = course.lab(lab)
        try:
            return eval(call, _definitions(original))
        except NameError as error:
            raise BrokenLab(
                f"{original.path.name}: in {call}, {error}.",
                "Tag the cell that defines it 'set-up' or 'experiment'.",
            ) from None

    return value


@cache
def _definitions(lab: Lab) -> dict[str, Any]:
    scope: dict[str, Any] = {"__name__": "__main__", "get_ipython": getipython.get_ipython}
    for cell in _shipped_cells(lab) if lab.is_shipped else lab.cells:
        if {"set-up", "experiment"} & set(cell.tags):
            file = f"<{lab.path.parent / cell.place}>"  # An experiment's key comes from its source.
            source = as_python(cell.source)
            linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
            kept = _defining(cell, ast.parse(source).body)
            exec(compile(ast.Module(kept, []), file, "exec"), scope)
    return scope


def _shipped_cells(lab: Lab) -> list[Cell]:
    """Our own files need no nbformat, whose loading would hold up a learner's first reveal."""
    saved = json.loads(lab.path.read_bytes())["cells"]
    cells = [SimpleNamespace(**cell | {"source": "".join(cell["source"])}) for cell in saved]
    return cells_of(SimpleNamespace(cells=cells), lab.path.name)


def _defining(cell: Cell, statements: list[ast.stmt]) -> list[ast.stmt]:
    """An experiment's cell defines it first and then runs it, so it is cut after its last `def`."""
    if "set-up" not in cell.tags:
        ends = (n for n, node in enumerate(statements, 1) if isinstance(node, ast.FunctionDef))
        statements = statements[: max(ends, default=0)]
    return [node for node in statements if not isinstance(node, ast.Expr)]
