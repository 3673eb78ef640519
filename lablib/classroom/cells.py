"""A notebook's cells, and the tags by which they declare what they are."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    "no-handout": None,
}
"""Each tag, and the type of cell that may have it. docs/writing-a-lab.md says what they mean."""

_OTHER_TOOLS_TAGS = re.compile(r"raises-exception|skip-execution|parameters|(nbval|hide|remove).*")


class BrokenLab(LabError):
    """A notebook cannot be read or run, or its tags are wrong."""


@dataclass(frozen=True)
class Cell:
    """`place` names the notebook and the cell, for a message."""

    place: str
    source: str
    type: str = "code"
    tags: tuple[str, ...] = ()


def read_notebook(path: Path) -> Any:
    import nbformat  # It is slow to load, and most commands and kernels never need it.

    notebooks: Any = nbformat
    try:
        notebook = notebooks.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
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
    """Cells are counted from 1, and prose counts too."""
    cells = []
    for number, cell in enumerate(notebook.cells, 1):
        first_line = cell.source.strip().partition("\n")[0][:40]
        place = f"{name}, cell {number}" + (f" ({first_line})" if first_line else "")
        tags = cell.metadata.get("tags", [])
        tags = tuple(map(str, tags if isinstance(tags, list) else [tags]))
        cells.append(Cell(place, cell.source, cell.cell_type, tags))
        _check_tags(cells[-1])
    return cells


def _check_tags(cell: Cell) -> None:
    for tag in cell.tags:
        if tag not in TAGS and not _OTHER_TOOLS_TAGS.fullmatch(tag):
            raise BrokenLab(f"{cell.place}: the tag {tag!r} is unknown.", f"Use {', '.join(TAGS)}.")
        if TAGS.get(tag) not in (None, cell.type):
            raise BrokenLab(
                f"{cell.place}: the tag {tag!r} is for {TAGS[tag]} cells.", "Move the tag."
            )


def as_python(source: str) -> str:
    """A cell in plain Python, line for line. A timed statement counts as the statement itself."""
    from IPython.core import inputtransformer2  # Most commands never need it.

    source = re.sub(r"(?m)^([ \t]*|\w[\w, ]*= *)%time +", r"\1", source)
    source = re.sub(r"\A(\s*)%%", r"\1#", source)
    ipython: Any = inputtransformer2
    return "".join(ipython.TransformerManager().do_token_transforms(f"{source}\n".splitlines(True)))
