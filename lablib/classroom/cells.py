"""A notebook's cells, and the tags by which they declare what they are."""

import difflib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lablib.classroom.statements import Definition, Statement, set_by, statements
from lablib.errors import LabError

TAGS = {
    "opening": "markdown",
    "set-up": "code",
    "lead-in": "markdown",
    "question": "code",
    "experiment": "code",
    "reveal": "code",
    "timeline": "code",
    "exercise-statement": "markdown",
    "exercise": "code",
    "remember": "markdown",
    "slide": None,
    "lesson": "code",
    "solution": None,
    "no-handout": None,
}
"""Each tag, and the type of cell that may have it. docs/writing-a-lab.md says what they mean."""

_TAG_FOR_METHOD = {"ask": "question", "reveal": "reveal", "mark": "exercise"}


class BrokenLab(LabError):
    """A notebook cannot be read or run, or its tags are wrong."""


@dataclass(frozen=True)
class Cell:
    """`place` names the notebook and the cell, for a message.

    In a lab's `cells`, `source` is what the learner gets, and `lessons` are the files that it
    loads, by name. `solved` is the cell with its solution, if it has one. `is_answer` is for a
    cell in which, by its nbgrader metadata, the learner answers.
    """

    place: str
    source: str
    type: str = "code"
    tags: tuple[str, ...] = ()
    solved: str = ""
    lessons: dict[str, str] = field(default_factory=dict, compare=False)
    is_answer: bool = False

    @cached_property
    def statements(self) -> list[Statement]:
        return statements(self.source, self.place) if self.type == "code" else []


def read_notebook(path: Path) -> Any:
    import nbformat  # It is slow to load, and most commands and kernels never need it.

    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        for number, cell in enumerate(notebook.cells, 1):
            if not (cell.get("cell_type") and isinstance(cell.get("source"), str)):
                raise ValueError(f"cell {number} lacks its type or its source")
    except Exception as error:  # nbformat raises errors of many types for a damaged file.
        raise BrokenLab(
            f"{path} cannot be read as a notebook: {error.__cause__ or error}.",
            "Restore it from a copy, or mend it in a text editor.",
        ) from None
    return notebook


def cells_of(notebook: Any, name: str) -> list[Cell]:
    """All the cells, counted from 1, with their own tags and those that can be inferred."""
    cells = []
    for number, cell in enumerate(notebook.cells, 1):
        first_line = cell.source.strip().partition("\n")[0][:40]
        place = f"{name}, cell {number}" + (f" ({first_line})" if first_line else "")
        tags = cell.metadata.get("tags", [])
        tags = tuple(map(str, tags if isinstance(tags, list) else [tags]))
        source = cell.source.replace("\r\n", "\n")
        is_answer = bool(cell.metadata.get("nbgrader", {}).get("solution"))
        cells.append(Cell(place, source, cell.cell_type, tags, is_answer=is_answer))
        _check_tags(cells[-1])
    return _with_inferred_tags(cells)


def _with_inferred_tags(cells: list[Cell]) -> list[Cell]:
    given = {tag for cell in cells for tag in cell.tags}
    tags = [list(cell.tags) for cell in cells]
    marked: set[str] = set()
    prose = code = None
    for index, cell in enumerate(cells):
        called = {
            tag: {on for statement in cell.statements for on, _ in statement.calls(method)}
            for method, tag in _TAG_FOR_METHOD.items()
        }
        marked -= set_by(cell.statements)
        first_line = cell.source.strip().partition("\n")[0].upper()
        if marked & called["exercise"] and "BEGIN SOLUTION" in first_line:
            tags[index].append("solution")
        if {"no-handout", "solution"} & set(tags[index]):
            continue
        called["exercise"] -= marked  # To mark an answer again sets no new exercise.
        tags[index] += [tag for tag, on in called.items() if on]
        marked |= called["exercise"]
        if cell.type == "markdown":
            prose = index
        elif called["exercise"]:
            if prose is not None and "exercise-statement" not in given:
                tags[prose].append("exercise-statement")
        elif "lesson" not in cell.tags:
            code = index if any(isinstance(s.node, Definition) for s in cell.statements) else code
            if called["reveal"] and code is not None and "experiment" not in given:
                tags[code].append("experiment")
    return [replace(c, tags=tuple(dict.fromkeys(t))) for c, t in zip(cells, tags, strict=True)]


def _check_tags(cell: Cell) -> None:
    """Other tools have tags too, so only a misspelling of one of ours is refused."""
    for tag in cell.tags:
        if tag not in TAGS and difflib.get_close_matches(tag.lower(), TAGS, cutoff=0.8):
            raise BrokenLab(f"{cell.place}: the tag {tag!r} is unknown.", f"Use {', '.join(TAGS)}.")
        if TAGS.get(tag) not in (None, cell.type):
            raise BrokenLab(
                f"{cell.place}: the tag {tag!r} is for {TAGS[tag]} cells.", "Move the tag."
            )
