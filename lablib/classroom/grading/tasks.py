"""The exercises that a lab sets, and the things in a learner's notebook that may answer them."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lablib.classroom.grading.code import Value, code_of, value_of, with_side_effects
from lablib.classroom.statements import Marking, Statement, set_by


@dataclass(frozen=True)
class Task:
    """An exercise, as `statement` sets it in the cell with this index.

    `given` is the instructor's whole lab. `released` is the lab that learners got, and alone may
    supply a name that an answer lacks.
    """

    cell: int
    statement: Statement
    marking: Marking
    exercise: Value
    starter: Value
    given: list[Statement]
    released: Sequence[Statement]

    @property
    def function(self) -> str:
        """The name of the answer, in `mark(name)` and `mark(name())`. Otherwise it is empty."""
        match self.marking.answer:
            case ast.Name(name) | ast.Call(ast.Name(name)):
                return name
        return ""

    def named_answers(self, code: list[Statement], home: Collection[str] = ()) -> Iterator[Value]:
        """What the learner marks, and then what has the starter's name, each from the last.

        What is marked in the exercise's own cell, whose places are `home`, comes first.
        """
        is_reused = sum(self.function in statement.sets for statement in self.given) > 1
        taken = set[Statement]()
        found = sorted(self._markings(code), key=lambda each: code[each[0]].place in home)
        for index, marking, is_this in reversed(found):
            above, below = code[:index], code[index + 1 :]
            answer = value_of(marking.answer, above, below, self.released)
            if is_this:
                yield answer
                yield value_of(marking.answer, with_side_effects(above), below, self.released)
            elif is_reused:  # What `answer` held for another exercise does not answer this one.
                taken.update(s for s in answer.statements if self.function in s.sets)
        yield from self._definitions(self.function, [s for s in code if s not in taken])

    def _markings(self, code: list[Statement]) -> Iterator[tuple[int, Marking, bool]]:
        """Each call of `mark`, with its index in the code and whether it marks this exercise.

        A lab may use an exercise's name again. The lesson last loaded tells which is meant.
        """
        name = self.marking.name
        own = {statement.place for statement in self.exercise.statements}
        namesakes = {statement.place for statement in self.given if name in statement.sets} - own
        unrelated = {statement.place for statement in self.given} - own - namesakes
        is_this = True
        for index, statement in enumerate(code):
            if statement.lesson and statement.lesson not in unrelated:
                is_this = statement.lesson not in namesakes
            yield from ((index, m, is_this and m.name == name) for m in statement.markings)

    def likely_answers(self, code: list[Statement]) -> Iterator[Value]:
        """The learner's own functions that have the starter's parameters."""
        known = set_by(self.given)
        like = [_parameters(s) for s in self.starter.statements if self.function in s.sets]
        for statement in reversed(code):
            if (parameters := _parameters(statement)) and parameters in like:
                for name in statement.sets - known:
                    yield from self._definitions(name, code)

    def _definitions(self, name: str, code: list[Statement]) -> Iterator[Value]:
        """Each one, with its helpers as the notebook leaves them, and then as they are above it."""
        expression: ast.expr = ast.Name(name, ast.Load())
        if isinstance(call := self.marking.answer, ast.Call):
            expression = ast.Call(expression, call.args, call.keywords)
        for end in range(len(code), 0, -1):
            if name in code[end - 1].sets:
                below = [statement for statement in code[end:] if name not in statement.sets]
                yield value_of(expression, [*code[:end], *below], below, self.released)
                yield value_of(expression, code[:end], below, self.released)

    def is_guess(self, answer: Value) -> bool:
        """Whether it is a choice or another plain value, of which one could list every option."""
        if any("choices" in statement.uses for statement in self.exercise.statements):
            return True
        return not (answer.has_function or self.starter.has_function)

    def is_given(self, answer: Value) -> bool:
        """Whether the learner wrote none of it."""
        given = {statement.meaning for statement in (*self.given, *self.released)}
        match ast.parse(answer.expression, mode="eval").body:
            case ast.Name() | ast.Attribute() | ast.Call(args=[], keywords=[]):
                pass
            case _ if answer.expression != self.starter.expression:
                return False
        return all(statement.meaning in given for statement in answer.statements)


def _parameters(statement: Statement) -> list[str] | None:
    if not isinstance(statement.node, ast.FunctionDef):
        return None
    return [parameter.arg for parameter in statement.node.args.args]


def tasks_of(notebook: Any, folder: Path, released: Sequence[Statement] = ()) -> list[Task]:
    """One for each exercise that a cell tagged `exercise` marks, where it is first marked."""
    code, tasks = code_of(notebook, folder), dict[tuple[str, ...], Task]()
    tagged = {
        f"cell {index + 1}": index
        for index, cell in enumerate(notebook.cells)
        if "exercise" in cell.metadata.get("tags", [])
    }
    for index, statement in enumerate(code):
        if statement.place not in tagged:
            continue
        for marking in statement.markings:
            exercise = value_of(ast.parse(marking.exercise, mode="eval").body, code[:index])
            starter = value_of(marking.answer, code[:index])
            task = Task(
                tagged[statement.place], statement, marking, exercise, starter, code, released
            )
            tasks.setdefault(exercise.meaning, task)
    return list(tasks.values())
