"""Which of a notebook's calls count for a cell, when cells have been run again.

Only the latest run of each cell counts. A kernel is not told where a cell lies, so one that first
ran after another may be below it, or may have been inserted above.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from streamsan.program.calls import HOST_WAITS, HOST_WORK, WORK, Action
from streamsan.program.model import Call, Program

_KEPT_BY_A_FIX = 0.7
"""How much of a cell's text must remain for another to be taken for its repair."""


@dataclass(eq=False)
class Cell:
    """`name` is the front end's, if it tells one. `text` and `calls` are its latest run's."""

    name: str | None
    text: str = ""
    calls: range = range(0)
    had_finding: bool = False


class History:
    """The cells in the order in which they first ran."""

    def __init__(self) -> None:
        self._cells: list[Cell] = []

    def cell(self, name: str | None, text: str) -> Cell:
        """The cell that is about to run. Without a name, a faulty one is known by its text."""
        if name:
            same = [cell for cell in self._cells if cell.name == name]
        else:
            same = [c for c in self._cells if c.had_finding and _is_repair(c.text, text)]
        cell = same[-1] if same else Cell(name)
        if not (name and same):
            self._cells = [*(other for other in self._cells if other is not cell), cell]
        cell.text = text
        return cell

    def later_than(self, cell: Cell) -> list[Cell]:
        return [each for each in self._cells[self._cells.index(cell) + 1 :] if each.calls]

    def program_of(self, cell: Cell, whole: Program, left_out: Container[Cell] = ()) -> Program:
        """The program that ends with a cell, without the work and the waits of earlier runs."""
        calls = list(whole.calls)
        counted = [each.calls for each in self._cells if each not in left_out]
        for index in set(range(len(calls))).difference(*counted):
            calls[index] = _without_effect(calls[index])
        return replace(whole, calls=tuple(calls), checked_from=cell.calls.start)

    def note_finding(self, calls: Iterable[int]) -> None:
        for index in calls:
            for cell in self._cells:
                cell.had_finding |= index in cell.calls


def _is_repair(old: str, new: str) -> bool:
    kept = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return sum(block.size for block in kept if block.size > 3) >= _KEPT_BY_A_FIX * len(old)


def _without_effect(call: Call) -> Call:
    """A call keeps its place. What it allocates, frees or registers stays so."""
    is_ordering = call.op in HOST_WAITS or call.row.action in (Action.RECORD, Action.WAIT)
    if is_ordering or call.op in WORK or call.op in HOST_WORK:
        return Call("event", call.site, thread=call.thread, after=call.after)
    return call
