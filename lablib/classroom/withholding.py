"""Takes the answers out of an instructor's cells.

Solutions are cut out. The statements that define a question or an exercise move to a lesson file,
which the cell loads. The file is named after its content, so an older copy keeps its own.
"""

import ast
import hashlib
import itertools
import pprint
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.statements import Definition, Statement, names_read, needed_for, script

MARK = re.compile(
    r"([ \t]*)[#=<!/*\- \t]*(BEGIN|END) +(SOLUTION|HIDDEN TESTS|MARK SCHEME)\b", re.IGNORECASE
)
"""nbgrader's marks, in a comment of Python, C or Markdown."""
_MARK_AFTER_CODE = re.compile(r"#+ *(BEGIN|END) SOLUTION")
_KINDS = ("Question", "Exercise")
_IMPORT = "from lablib.classroom import load_lesson"
_STUBS = {
    "code": ["...  # your code here", "# your code here"],
    "markdown": ["*Your answer here.*"],
}


def withhold(cells: Sequence[Cell]) -> list[Cell]:
    is_a_copy = any(_IMPORT in cell.source for cell in cells)
    hidden, additions = _hidden(cells), {} if is_a_copy else _as_written(cells)
    return [_without_solution(_without_lessons(cell, hidden, additions)) for cell in cells]


def _hidden(cells: Sequence[Cell]) -> set[Statement]:
    """The definitions, and the plain functions and values that nothing else uses."""
    every = [statement for cell in cells for statement in cell.statements]
    hidden = {statement for cell in cells if "lesson" in cell.tags for statement in cell.statements}
    makers = set[str]()
    for statement in every:
        nodes = list(ast.walk(statement.node))
        makers |= {n.asname or "" for n in nodes if isinstance(n, ast.alias) and _is_kind(n.name)}
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        if called & makers or any(map(_is_kind, called)):
            hidden.add(statement)
            makers |= statement.sets if isinstance(statement.node, Definition) else set()
    solving = {s: cell for cell in cells for s in cell.statements if _is_in_a_solution(s, cell)}
    given = [statement for statement in every if statement not in solving]
    while True:
        wanted = {name for statement in hidden for name in statement.uses}
        helpers = {
            statement
            for statement in given
            if statement not in hidden and _is_plain(statement) and statement.sets & wanted
            if not any(statement.sets & _shown(s, hidden) for s in given if s is not statement)
        }
        if not helpers:
            break
        hidden |= helpers
    unset = {name for s in hidden if s in given for name in s.uses}
    unset -= {name for statement in given for name in statement.sets}
    for statement, cell in solving.items():
        if names := unset & statement.sets:
            raise BrokenLab(
                f"{cell.place}: a question or an exercise needs {min(names)}, which only a "
                "solution defines.",
                "Define it outside the solution. It is hidden if no learner's cell uses it.",
            )
    return hidden


def _is_in_a_solution(statement: Statement, cell: Cell) -> bool:
    above = cell.source.split("\n")[: statement.lines.start]
    marks = [mark[2].upper() for mark in map(MARK.match, above) if mark]
    return "solution" in cell.tags or marks[-1:] == ["BEGIN"]


def _is_kind(name: str) -> bool:
    return name.endswith(_KINDS)


def _is_plain(statement: Statement) -> bool:
    is_named = isinstance(statement.node, ast.Assign | ast.AnnAssign | Definition)
    has_marks = any(map(MARK.match, statement.code.split("\n")))
    return is_named and not has_marks and not getattr(statement.node, "decorator_list", None)


def _shown(statement: Statement, hidden: set[Statement]) -> set[str]:
    """The names that it needs the learner to see. A question is about its `experiment`."""
    if statement not in hidden:
        return statement.uses
    keywords = (node for node in ast.walk(statement.node) if isinstance(node, ast.keyword))
    return {name for node in keywords if node.arg == "experiment" for name in names_read(node)}


def _as_written(cells: Sequence[Cell]) -> dict[Statement, list[str]]:
    """The code that gives each question its unedited experiment, by the statement to follow."""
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
            pieces = script(kept, ast.unparse(call.args[0]))
            is_fixed = isinstance(statement.node, ast.Expr | ast.Assign)
            is_fixed &= not any(s in answers and not s.is_import for s in kept)
            is_fixed &= (makers[-1], question) not in found
            found[makers[-1], question] = pieces if is_fixed else None
    additions: dict[Statement, list[str]] = {}
    for (maker, question), written in found.items():
        text = pprint.pformat(written, width=100)
        additions.setdefault(maker, []).append(f"{question}.judge_by(\n{text}\n)")
    return additions


def _holds_an_answer(cell: Cell) -> bool:
    marks = map(MARK.match, cell.source.split("\n"))
    return bool({"exercise", "solution"} & set(cell.tags)) or any(marks)


def _without_lessons(
    cell: Cell, hidden: set[Statement], additions: dict[Statement, list[str]]
) -> Cell:
    if cell.type == "code" and not cell.statements:
        if re.search(rf"(?m)^[^#\n]*({'|'.join(_KINDS)})\(", cell.source):
            raise BrokenLab(
                f"{cell.place}: it is not valid Python, so its answers cannot be hidden.",
                "Mend that cell, and run it.",
            )
        return cell
    lines, lessons = cell.source.split("\n"), {}
    for is_hidden, run in reversed(list(_runs(cell.statements, hidden, additions))):
        start, stop = run[0].lines.start if is_hidden else run[-1].lines.stop, run[-1].lines.stop
        while is_hidden and start and _is_comment(lines[start - 1]):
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


def _without_solution(cell: Cell) -> Cell:
    if "solution" in cell.tags:
        return replace(cell, source="", solved=cell.source)
    starters = [replace(cell, source=_cut(cell, stub)) for stub in _STUBS.get(cell.type, [""])]
    starter = next((each for each in starters if each.statements), starters[0])
    if starter.source == cell.source:
        return cell
    return replace(starter, solved=cell.source)


def _cut(cell: Cell, stub: str) -> str:
    kept, inside = [], None
    for number, line in enumerate(cell.source.split("\n"), 1):
        if not (mark := MARK.match(line.upper())):
            if _MARK_AFTER_CODE.search(line) and cell.type == "code":
                raise _unpaired(cell, f"line {number} has a mark after its code")
            kept += [] if inside else [line]
        elif mark[2] == "BEGIN" and not inside:
            inside = mark[3]
            kept += [mark[1] + stub] if inside == "SOLUTION" else []
        elif mark[2] == "END" and inside == mark[3]:
            inside = None
        else:
            raise _unpaired(cell, f"line {number} has {mark[2]} {mark[3]} out of turn")
    if inside:
        raise _unpaired(cell, f"BEGIN {inside} has no END {inside}")
    return "\n".join(kept)


def _unpaired(cell: Cell, problem: str) -> BrokenLab:
    return BrokenLab(
        f"{cell.place}: {problem}.", "Give each BEGIN its END, on a line of its own in that cell."
    )
