"""Visits all that a learner can reach in a lab, for the recorder."""

import re
from contextlib import suppress
from dataclasses import replace

from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.course import Lab
from lablib.classroom.kernel import Kernel
from lablib.classroom.observer import Observer
from lablib.errors import LabError
from lablib.recordings.request import Request
from lablib.views.explorer import Explorer

SUGGESTED_EDIT = re.compile(r"[Cc]hange\s+`([^`]+)`\s+to\s+`([^`]+)`")
"""How prose suggests an edit. It applies to the last cell above that has the old text."""

Errors = tuple[type[LabError], ...]


def visit_everything(lab: Lab, kernel: Kernel, ignored: Errors = ()) -> list[Request]:
    """Run every cell, every setting of the controls, every suggested edit and the solutions."""
    lacks_results = False

    def visit(cell: Cell, may_fail: bool = False) -> None:
        nonlocal lacks_results
        try:
            kernel.run(cell)
        except ignored:
            lacks_results = not lab.is_shipped
        except LabError:  # It may need a name that a cell without its result did not set.
            if not (may_fail or lacks_results):
                raise
        kernel.call(_draw_every_setting, ignored)

    def try_out(cell: Cell, may_fail: bool = False) -> None:
        kernel.call(Observer.save_variables)
        visit(replace(cell, solved=""), may_fail)
        kernel.call(Observer.restore_variables)

    versions: list[list[Cell]] = []
    for cell in lab.cells:
        if cell.type == "code":
            versions.append([cell])
            if cell.solved and cell.source:
                try_out(cell, may_fail=True)
            visit(cell)
            continue
        for old, new in SUGGESTED_EDIT.findall(cell.source):
            for edited in _edit(versions, old, new, cell):
                try_out(edited)
    if lab.solutions.is_file():
        file = repr(str(lab.solutions.absolute()))
        run = f"exec(compile(__import__('pathlib').Path({file}).read_bytes(), {file}, 'exec'))"
        visit(Cell(f"solutions/{lab.solutions.name}", run))
    return kernel.call(Observer.take_requests)


def _draw_every_setting(observer: Observer, ignored: Errors) -> None:
    for value in observer.take_shown():
        for setting in value.combinations() if isinstance(value, Explorer) else ():
            with suppress(*ignored):
                value.draw(**setting)


def _edit(versions: list[list[Cell]], old: str, new: str, prose: Cell) -> list[Cell]:
    """Make an edit in each version of its cell, since a learner may have skipped earlier edits.

    `versions` lists those of each cell so far. The last has had all of the cell's edits.
    """
    cells = next((each for each in reversed(versions) if any(old in c.source for c in each)), None)
    if cells is None or cells[-1].source.count(old) != 1:
        raise BrokenLab(
            f"{prose.place}: it suggests changing `{old}`, which is not exactly once in a cell "
            "above it, after the edits that were suggested before.",
            "Mend the prose.",
        )
    edited = [
        replace(cell, place=f"{cell.place} with `{new}`", source=cell.source.replace(old, new))
        for cell in cells
        if cell.source.count(old) == 1
    ]
    cells += edited
    return edited
