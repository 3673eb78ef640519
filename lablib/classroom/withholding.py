"""Takes the answers out of an instructor's cells.

Solutions are cut out. The statements that define a question or an exercise move to a lesson file,
which the cell loads. The file is named after its content, so an older copy keeps its own.
"""

import ast
import hashlib
import itertools
import pprint
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.solutions import MARK, marks_in, with_marks, without_solution
from lablib.classroom.statements import (
    Definition,
    Statement,
    names_read,
    needed_for,
    reached_from,
    script,
    set_by,
    used_in,
)

_KINDS = ("Question", "Exercise")
_IMPORT = "from lablib.classroom import load_lesson"


def withhold(cells: Sequence[Cell], own_modules: Collection[str]) -> list[Cell]:
    """The cells as learners get them. `own_modules` are the names of the course's modules."""
    cells = [with_marks(cell) for cell in cells]
    hidden = _hidden(cells, own_modules)
    is_a_copy = any(_IMPORT in cell.source for cell in cells)
    additions = {} if is_a_copy else _unedited_experiments(cells)
    return [without_solution(_without_lessons(cell, hidden, additions)) for cell in cells]


def _hidden(cells: Sequence[Cell], own_modules: Collection[str]) -> set[Statement]:
    """The definitions of questions and exercises, and the helpers that nothing else uses."""
    every = [statement for cell in cells for statement in cell.statements]
    solving = {s: cell for cell in cells for s in cell.statements if _is_in_a_solution(s, cell)}
    given = [statement for statement in every if statement not in solving]
    own_imports = {s for s in given if s.is_import and s.packages <= set(own_modules)}

    hidden = {s for cell in cells if "lesson" in cell.tags for s in cell.statements}
    hidden |= _definitions(every) | _made_by_modules(given, own_imports)
    # What a solution imports, the learner's answer is likely to need too.
    for_answers = used_in(solving)
    plain = {s for s in given if _is_plain(s)}
    plain |= {s for s in own_imports if not s.sets & for_answers}
    hidden |= _helpers(hidden, plain - hidden, given)
    _refuse_needed_solutions(hidden, given, solving)
    return hidden


def _definitions(every: Sequence[Statement]) -> set[Statement]:
    """Those that make a question or an exercise, also through an alias or a function."""
    found, makers = set(), set[str]()
    for statement in every:
        nodes = list(ast.walk(statement.node))
        makers |= {n.asname or "" for n in nodes if isinstance(n, ast.alias) and _is_kind(n.name)}
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        if called & makers or any(map(_is_kind, called)):
            found.add(statement)
            if isinstance(statement.node, Definition):
                makers |= statement.sets
    return found


def _made_by_modules(given: Sequence[Statement], own_imports: set[Statement]) -> set[Statement]:
    """Those that get an exercise from one of the course's modules."""
    marked = {name for statement in given for name, _ in statement.calls("mark")}
    imported = set_by(own_imports)
    return {s for s in given if _is_plain(s) and s.sets & marked and s.uses & imported}


def _helpers(
    hidden: set[Statement], plain: set[Statement], given: Sequence[Statement]
) -> set[Statement]:
    """Those of the plain statements that the hidden ones need, and that no visible one needs."""
    imported = set_by(statement for statement in given if statement.is_import)
    gives = {s: s.sets | (s.changes - imported) for s in plain}
    helpers = reached_from(used_in(hidden), gives, names_read)
    others = [statement for statement in given if statement not in helpers]
    shown = {name for statement in others for name in _shown(statement, hidden)}
    return helpers - reached_from(shown, gives, names_read)


def _refuse_needed_solutions(
    hidden: set[Statement], given: Sequence[Statement], solving: dict[Statement, Cell]
) -> None:
    unset = used_in(hidden - solving.keys()) - set_by(given)
    for statement, cell in solving.items():
        if names := unset & statement.sets:
            raise BrokenLab(
                f"{cell.place}: a question or an exercise needs {min(names)}, which only a "
                "solution defines.",
                "Define it outside the solution. It is hidden if no learner's cell uses it.",
            )


def _is_in_a_solution(statement: Statement, cell: Cell) -> bool:
    above = marks_in("\n".join(cell.source.split("\n")[: statement.lines.start]))
    depth = sum(1 if mark.startswith("BEGIN") else -1 for mark in above)
    return "solution" in cell.tags or depth > 0


def _is_kind(name: str) -> bool:
    return name.endswith(_KINDS)


def _is_plain(statement: Statement) -> bool:
    """Whether it only gives names their values, as a loop that fills a list does too."""
    is_named = isinstance(statement.node, ast.Assign | ast.AnnAssign | Definition)
    is_filling = isinstance(statement.node, ast.For) and bool(statement.changes)
    is_decorated = bool(getattr(statement.node, "decorator_list", None))
    return (is_named or is_filling) and not is_decorated and not marks_in(statement.code)


def _shown(statement: Statement, hidden: set[Statement]) -> set[str]:
    """The names that it needs the learner to see. A question is about its `experiment`."""
    if statement not in hidden:
        return statement.uses
    keywords = (node for node in ast.walk(statement.node) if isinstance(node, ast.keyword))
    return {name for node in keywords if node.arg == "experiment" for name in names_read(node)}


def _unedited_experiments(cells: Sequence[Cell]) -> dict[Statement, list[str]]:
    """For each statement that makes questions, the calls of `judge_by` that are to follow it.

    They give None unless the question is revealed once, unconditionally, and without an answer.
    """
    every = [statement for cell in cells for statement in cell.statements]
    answers = {s for c in cells if _holds_an_answer(c) for s in c.statements}
    found: dict[tuple[Statement, str], Any] = {}
    for index, statement in enumerate(every):
        earlier = every[:index]
        for question, call in statement.calls("reveal"):
            makers = [s for s in earlier if question.partition(".")[0] in s.sets]
            if not (makers and call.args and re.fullmatch(r"[\w.]+", question)):
                continue
            kept = needed_for(names_read(call.args[0]), earlier)
            if (
                (makers[-1], question) in found
                or not isinstance(statement.node, ast.Expr | ast.Assign)
                or any(s in answers and not s.is_import for s in kept)
            ):
                found[makers[-1], question] = None
            else:
                found[makers[-1], question] = script(kept, ast.unparse(call.args[0]))
    additions: dict[Statement, list[str]] = {}
    for (maker, question), written in found.items():
        text = pprint.pformat(written, width=100)
        additions.setdefault(maker, []).append(f"{question}.judge_by(\n{text}\n)")
    return additions


def _holds_an_answer(cell: Cell) -> bool:
    return bool({"exercise", "solution"} & set(cell.tags) or marks_in(cell.source))


def _without_lessons(
    cell: Cell, hidden: set[Statement], additions: dict[Statement, list[str]]
) -> Cell:
    """The cell with a call of `load_lesson` in the place of its hidden statements."""
    if cell.type == "code" and not cell.statements:
        if re.search(rf"(?m)^[^#\n]*({'|'.join(_KINDS)})\(", cell.source):
            raise BrokenLab(
                f"{cell.place}: it is not valid Python, so its answers cannot be hidden.",
                "Mend that cell, and run it.",
            )
        return cell
    lines, lessons = cell.source.split("\n"), {}
    for is_hidden, run in reversed(list(_runs(cell.statements, hidden, additions))):
        start = stop = run[-1].lines.stop
        if is_hidden:
            start = run[0].lines.start
            while start and _is_comment(lines[start - 1]):
                start -= 1
        parts = [s.code for s in run if is_hidden] + [a for s in run for a in additions.get(s, [])]
        code = "\n\n".join(parts) + "\n"
        name = min(run[-1].sets, default="lesson")
        file = f"lessons/{name}-{hashlib.sha256(code.encode()).hexdigest()[:8]}.py"
        lessons[file] = code
        marks = [line for line in lines[start:stop] if MARK.match(line)]
        lines[start:stop] = [_IMPORT, f'load_lesson("{file}")', *marks]
    return replace(cell, source="\n".join(lines), lessons=lessons)


def _runs(
    statements: Sequence[Statement], hidden: set[Statement], additions: dict[Statement, list[str]]
) -> Iterator[tuple[bool, list[Statement]]]:
    """Each run of hidden statements, and each visible statement that a lesson must follow."""
    for is_hidden, run in itertools.groupby(statements, hidden.__contains__):
        if is_hidden:
            yield True, list(run)
        else:
            yield from ((False, [statement]) for statement in run if statement in additions)


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not MARK.match(line)
