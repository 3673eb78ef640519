"""Refuses a release in which something solves an exercise, by marking all that may be an answer."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lablib.classroom import rehearsal
from lablib.classroom.cells import BrokenLab
from lablib.classroom.released_code import Code, Script
from lablib.classroom.solutions import has_a_placeholder
from lablib.classroom.statements import Statement
from streamsan.wording import shortened

REMEDY = (
    "Nothing was handed out. Put a solution between ### BEGIN SOLUTION and ### END SOLUTION, or "
    "tag its cell `solution`. Let only `examples` or `choices` use a reference, and keep it apart "
    "from the starter and from the modules that learners get."
)
_KINDS_OF_ANSWER = {"program", "function", "dict"}


class Candidate(NamedTuple):
    """An expression that may be an answer, as it is after the first `end` statements of code."""

    code: Code
    end: int
    value: ast.expr
    statement: Statement

    @property
    def script(self) -> Script:
        return self.code.script(self.value, self.end, looks_below=True)

    def __str__(self) -> str:
        return f"{self.statement.place}: `{shortened(ast.unparse(self.value), 60)}`"


@dataclass
class MarkedExercise:
    """An exercise, with all that a notebook passes to its `mark`. The first is its starter."""

    name: str
    script: Script
    answers: list[Candidate] = field(default_factory=list)


def refuse_giveaways(
    release: Sequence[Code], dropped: Collection[ast.stmt], run: rehearsal.Runner
) -> None:
    """Raises if anything solves an exercise. Learners will not get the `dropped` statements."""
    exercises = [each for each in _marked(release) if _is_exercise(each, run)]
    found = []
    for exercise in exercises:
        others = [answer for each in exercises if each is not exercise for answer in each.answers]
        taken = {s for answer in others for s in answer.code.needed(answer.value, answer.end)}
        candidates = [*exercise.answers, *_lookalikes(exercise.answers[0], release, taken)]
        for script, answer in {each.script: each for each in candidates}.items():
            if answer.statement.node in dropped:
                continue
            if run(rehearsal.solves, exercise.script, script).value:
                found.append(_message(answer, exercise.name))
    if found:
        raise BrokenLab("\n".join(dict.fromkeys(found)), REMEDY)


def _message(answer: Candidate, exercise: str) -> str:
    if has_a_placeholder(answer.statement.code):
        return (
            f"{answer} solves the exercise {exercise} even with its solution cut out. "
            "Either it is the reference too, or the marks leave out too little."
        )
    return f"{answer} gives away the solution of the exercise {exercise}."


def _marked(release: Sequence[Code]) -> list[MarkedExercise]:
    found: dict[tuple[object, ...], MarkedExercise] = {}
    for code in release:
        for index, statement in enumerate(code.statements):
            for name, answer in statement.markings:
                exercise = ast.parse(name, mode="eval").body
                if needed := code.needed(exercise, index):
                    new = MarkedExercise(shortened(name, 60), code.script(exercise, index))
                    marked = found.setdefault((name, *needed), new)
                    marked.answers.append(Candidate(code, index, answer, statement))
    return list(found.values())


def _is_exercise(marked: MarkedExercise, run: rehearsal.Runner) -> bool:
    outcome = run(rehearsal.is_exercise, marked.script)
    if outcome.failure:
        raise BrokenLab(
            f"{marked.answers[0].statement.place}: `{marked.name}` {outcome.failure}, so the "
            "release cannot be searched for its solution.",
            "Nothing was handed out. Install what it lacks, or mend it.",
        )
    return bool(outcome.value)


def _lookalikes(
    starter: Candidate, release: Sequence[Code], taken: set[Statement]
) -> Iterator[Candidate]:
    """What is of the starter's kind, or has its name and is not `taken` by another exercise."""
    call = starter.value if isinstance(starter.value, ast.Call) else None
    named = ast.unparse(call.func if call else starter.value)
    definitions = [s for s in starter.code.statements[: starter.end] if named in s.sets]
    kind = _kind(definitions[-1].node if definitions else starter.value)
    kinds = _KINDS_OF_ANSWER if kind == "unknown" else _KINDS_OF_ANSWER & {kind}
    for code in release:
        for index, statement in enumerate(code.statements):
            names = set(statement.sets) if _kind(statement.node) in kinds else set()
            if code is starter.code and statement not in taken:
                names |= statement.changes.union(statement.sets) & {named}
            for name in sorted(names):
                value: ast.expr = ast.Name(name, ast.Load())
                if call and name == named:
                    value = ast.Call(value, call.args, call.keywords)
                elif _kind(statement.node) == "program":
                    value = ast.Call(value, call.args if call else [], [])
                yield Candidate(code, index + 1, value, statement)


def _kind(node: ast.AST) -> str:
    """What a statement defines, or what an expression is, as far as its text tells."""
    match node:
        case ast.FunctionDef(decorator_list=[first, *_]) if ast.unparse(first).endswith("program"):
            return "program"
        case ast.FunctionDef() | ast.Lambda():
            return "function"
        case ast.Call(ast.Name("partial") | ast.Attribute(attr="partial")):
            return "function"
        case ast.Dict() | ast.DictComp() | ast.Call(ast.Name("dict")):
            return "dict"
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return _kind(value)
        case ast.Name() | ast.Attribute() | ast.Call() | ast.ImportFrom():
            return "unknown"
    return "other"
