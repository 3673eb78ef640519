"""An experiment as the course's notebook has it, whatever the learner has made of their copy."""

import ast
import json
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lablib.classroom.cells import BrokenLab, Cell, cells_of
from lablib.classroom.course import SHIPPED, Course, Lab
from lablib.classroom.statements import (
    Statement,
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
    return _value_after(every, expression)


def _value_after(statements: Sequence[Statement], expression: str) -> Any:
    needed = needed_for(names_read(ast.parse(expression)), statements)
    return run_script(script(needed, expression))


def as_written(lab: str, call: str, course: Course = SHIPPED) -> Callable[[], Any]:
    """A function that evaluates `call` among the definitions of the lab with this number."""

    def unedited(name: str) -> Any:
        definitions = _definitions(course.lab(lab))
        if not any(name in statement.sets for statement in definitions):
            return None
        found = _value_after(definitions, name)
        return identity(vars(found)["__wrapped__"]) if isinstance(found, Experiment) else None

    ORIGINALS[course, lab] = unedited

    def value() -> Any:
        original = course.lab(lab)
        try:
            return _value_after(_definitions(original), call)
        except NameError as error:
            raise BrokenLab(
                f"{original.path.name}: in {call}, {error}.",
                "Tag the cell that defines it 'set-up' or 'experiment'.",
            ) from None

    return value


@cache
def _definitions(lab: Lab) -> list[Statement]:
    """An experiment's cell defines it first and then runs it, so it is cut after its last `def`."""
    found: list[Statement] = []
    for cell in _shipped_cells(lab) if lab.is_shipped else lab.cells:
        if "set-up" in cell.tags:
            found += cell.statements
        elif "experiment" in cell.tags:
            numbered = enumerate(cell.statements, 1)
            ends = [end for end, each in numbered if isinstance(each.node, ast.FunctionDef)]
            found += cell.statements[: max(ends, default=0)]
    return [statement for statement in found if not isinstance(statement.node, ast.Expr)]


def _shipped_cells(lab: Lab) -> list[Cell]:
    """Our own files need no nbformat, whose loading would hold up a learner's first reveal."""
    saved = json.loads(lab.path.read_bytes())["cells"]
    cells = [SimpleNamespace(**cell | {"source": "".join(cell["source"])}) for cell in saved]
    return cells_of(SimpleNamespace(cells=cells), lab.path.name)
