"""An experiment as the course's notebook has it, whatever the learner has made of their copy."""

import ast
import json
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from lablib.classroom.cells import BrokenLab
from lablib.classroom.course import SHIPPED, Lab
from lablib.classroom.statements import (
    Statement,
    names_read,
    needed_for,
    run_code,
    run_script,
    script,
    statements,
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


def as_written(lab: str, call: str) -> Callable[[], Any]:
    """A function that evaluates `call` among the definitions of the shipped lab of this number."""

    def unedited(name: str) -> Any:
        definitions = _definitions(SHIPPED.lab(lab))
        if not any(name in statement.sets for statement in definitions):
            return None
        found = value_after(definitions, name)
        return identity(vars(found)["__wrapped__"]) if isinstance(found, Experiment) else None

    ORIGINALS[lab] = unedited

    def value() -> Any:
        original = SHIPPED.lab(lab)
        try:
            return value_after(_definitions(original), call)
        except NameError as error:
            raise BrokenLab(
                f"{original.path.name}: in {call}, {error}.",
                "Tag the cell that defines it 'set-up' or 'experiment'.",
            ) from None

    return value


def value_after(code: Sequence[Statement], expression: str) -> Any:
    """The expression's value after the code, of which only what it depends on is run."""
    return run_script(script(needed_for(names_read(ast.parse(expression)), code), expression))


@cache
def _definitions(lab: Lab) -> list[Statement]:
    """The set-up cells, and each experiment's cell as far as its last `def`.

    The notebook is read as JSON, since loading nbformat would hold up a learner's first reveal.
    """
    found: list[Statement] = []
    for cell in json.loads(lab.path.read_bytes())["cells"]:
        tags, source = cell["metadata"].get("tags", []), "".join(cell["source"])
        if "set-up" in tags:
            found += statements(source)
        elif "experiment" in tags:
            code = statements(source)
            while code and not isinstance(code[-1].node, ast.FunctionDef):
                code.pop()
            found += code
    return [statement for statement in found if not isinstance(statement.node, ast.Expr)]
