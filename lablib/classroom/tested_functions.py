"""Refuses a release that still holds a function which passes an nbgrader test cell."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path

from lablib.classroom import rehearsal
from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.course import Lab
from lablib.classroom.giveaways import REMEDY
from lablib.classroom.released_code import Script
from lablib.classroom.solutions import has_a_placeholder
from lablib.classroom.statements import Statement, needed_for, script, statements, used_in


def refuse_passing_functions(lab: Lab, files: Mapping[Path, bytes]) -> None:
    """Tries each test cell, with its hidden part, on the lab and the `files` that go with it."""
    given = [statement for cell in lab.cells for statement in cell.statements]
    trials = []
    for saved, cell in zip(lab.notebook.cells, lab.cells, strict=True):
        if not saved.metadata.get("nbgrader", {}).get("grade") or cell.is_answer:
            continue
        test = statements(cell.solved or cell.source)
        used = used_in(test)
        for name in sorted(used & _asked_for(lab.cells)):
            for place, definition in _definitions(name, lab, files):
                run = [*needed_for(used, [*given, definition]), *test]
                message = f"{place}: `{name}` passes the test in {cell.place}."
                trials.append((message, Script(Path(), tuple(script(run, "True")))))
    if not trials:
        return
    with rehearsal.rehearsal(files) as call:
        found = [message for message, trial in trials if call(bool, trial).value]
    if found:
        raise BrokenLab("\n".join(found), REMEDY)


def _asked_for(cells: list[Cell]) -> set[str]:
    """The functions that are cut out, in whole or in part."""
    names = set()
    for cell in (cell for cell in cells if cell.type == "code"):
        left = {statement.code for statement in cell.statements}
        for statement in statements(cell.solved):
            if isinstance(statement.node, ast.FunctionDef) and statement.code not in left:
                names.add(statement.node.name)
    return names


def _definitions(
    name: str, lab: Lab, files: Mapping[Path, bytes]
) -> Iterator[tuple[str, Statement]]:
    """The place of each whole function of that name, and a statement that gives it."""
    for cell in lab.cells:
        for statement in cell.statements:
            if name in statement.sets and not has_a_placeholder(statement.code):
                yield cell.place, statement
    for path, content in files.items():
        if path.suffix == ".py" and f"def {name}(".encode() in content:
            module = ".".join(path.with_suffix("").parts)
            for statement in statements(f"from {module} import {name}"):
                yield path.as_posix(), statement
