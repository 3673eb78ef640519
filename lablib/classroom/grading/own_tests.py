"""An instructor's own nbgrader test cell, as an exercise whose answer is the learner's notebook."""

import ast
import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lablib.classroom.exercises import Exercise
from lablib.classroom.grading.code import Value, code_of, read_cell, value_of, with_side_effects
from lablib.classroom.grading.submissions import Submitted
from lablib.classroom.marking.child import attempt
from lablib.classroom.statements import Statement, run_code, used_in

_PARTIAL = re.compile(r"The test gives (\S+) of its \S+ points\.\Z")


def _hint_for(test: tuple[list[tuple[int, str]], float, dict[str, Any]]) -> str | None:
    """As in nbgrader, a test passes if it raises nothing, and may end in the points to give."""
    statements, points, scope = test
    value = None
    for above, code in statements:
        value, failure = attempt(
            run_code, ("\n" * above + code, f"<test, line {above + 1}>", scope)
        )
        if failure:
            return f"Line {above + 1} of the test {failure}."
    with suppress(ValueError):
        if 0 <= (given := float(str(value))) < points:
            return f"The test gives {given:g} of its {points:g} points."
    return None


PASSES = Exercise("pass the test", _hint_for)


@dataclass(frozen=True)
class OwnTest:
    """`given` is the lab's code without its answer cells. `locked` has the text of locked cells."""

    name: str
    points: float
    statements: list[Statement]
    given: list[Statement]
    locked: dict[str, str]
    starter: Value

    @property
    def exercise(self) -> Value:
        return Value(list(read_cell(f"from {__name__} import PASSES", "test")), "PASSES")

    def answers(self, submitted: Submitted) -> Iterator[Value]:
        """The test after the notebook as it is at the test's cell, and then after each version."""
        notebook = copy.deepcopy(submitted.notebook)
        for cell in notebook.cells:
            cell.source = self.locked.get(cell.grade_id, cell.source)
        code, places = code_of(notebook), submitted.places_of(self.name)
        at_test = [index for index, statement in enumerate(code) if statement.place in places][:1]
        code = [statement for statement in code if statement.place not in places]
        names = used_in(self.statements)
        versions = [index + 1 for index, statement in enumerate(code) if statement.sets & names]
        pieces = [(statement.lines.start, statement.code) for statement in self.statements]
        test = f"({pieces!r}, {self.points!r}, globals())"
        for end in [*at_test, len(code), *reversed(versions)]:
            for above in (code[:end], with_side_effects(code[:end])):
                value = value_of(_tuple_of(names), above, code[end:], self.given)
                yield value._replace(expression=test)

    def is_guess(self, answer: Value) -> bool:
        return not (answer.has_function or self.starter.has_function)

    def share(self, hint: str | None) -> float:
        if hint is None:
            return 1
        return float(given[1]) / self.points if (given := _PARTIAL.search(hint)) else 0


def _tuple_of(names: set[str]) -> ast.expr:
    return ast.Tuple([ast.Name(name, ast.Load()) for name in sorted(names)], ast.Load())


def tests_of(notebook: Any, folder: Path) -> Iterator[OwnTest]:
    """One for each code cell that carries points and is no answer."""
    code = code_of(notebook, folder)
    cells = {f"cell {number}": cell for number, cell in enumerate(notebook.cells, 1)}
    grading = {place: cell.metadata.get("nbgrader", {}) for place, cell in cells.items()}
    answers = {place for place in cells if grading[place].get("solution")}
    locked = {
        grading[place]["grade_id"]: cell.source
        for place, cell in cells.items()
        if "grade_id" in grading[place] and place not in answers
    }
    for place, cell in cells.items():
        if cell.cell_type == "code" and grading[place].get("grade") and place not in answers:
            statements = list(read_cell(cell.source, place))
            others = [statement for statement in code if statement.place != place]
            needed = value_of(_tuple_of(used_in(statements)), others).statements
            imports = [statement for statement in statements if statement.is_import]
            given = [statement for statement in others if statement.place not in answers]
            name, points = grading[place]["grade_id"], grading[place]["points"]
            starter = Value([*needed, *imports], "([], 0, globals())")
            yield OwnTest(name, points, statements, given, locked, starter)
