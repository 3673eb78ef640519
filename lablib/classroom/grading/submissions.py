"""The notebooks in a learner's folder, read as far as they can be, whatever saved them."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nbformat

from lablib.classroom.copies import as_bytes
from lablib.classroom.grading.code import Statement, code_of
from lablib.errors import BadValue
from lablib.units import MiB, counted, format_size
from lablib.views.choices import Choice, saved_in

LARGEST = 100 * MiB
_NOTEBOOK = re.compile(r"\.ipynb|\.(json|txt)$", re.IGNORECASE)
_CELLS = re.compile(r'"cells"\s*:\s*\[\s*')
_COMMA = re.compile(r"\s*,?\s*")
_CHECKPOINTS = ".ipynb_checkpoints"


@dataclass(frozen=True, eq=False)
class Submitted:
    """`name` is its path in the learner's folder. `notebook` has only the cells' text and marks."""

    name: str
    folder: Path
    content: bytes
    notebook: Any
    picks: dict[str, Choice]
    damage: str = ""

    @cached_property
    def code(self) -> list[Statement]:
        return code_of(self.notebook)

    @property
    def readable(self) -> bytes:
        """The file itself if it is valid, and otherwise a notebook with its cells' text."""
        notebooks: Any = nbformat
        with suppress(Exception):  # nbformat raises errors of many types for a damaged file.
            if not any(notebooks.validator.iter_validate(json.loads(self.content.decode()))):
                return self.content
        new = {True: notebooks.v4.new_code_cell, False: notebooks.v4.new_markdown_cell}
        cells = [
            new[cell.cell_type == "code"](cell.source, id=f"cell-{number}")
            for number, cell in enumerate(self.notebook.cells)
        ]
        return as_bytes(notebooks.v4.new_notebook(cells=cells))

    @property
    def is_checkpoint(self) -> bool:
        return _CHECKPOINTS in self.name


def learners_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The learners' folders, and the files that lie outside any of them."""
    remedy = "Name a folder that holds a folder for each learner."
    try:
        found = sorted(path for path in folder.iterdir() if not _is_litter(path.name))
    except OSError as error:
        raise BadValue(f"{folder} cannot be read: {error.strerror}.", remedy) from None
    learners = [path for path in found if path.is_dir()]
    if not learners:
        raise BadValue(f"There are no learners' folders in {folder}.", remedy)
    loose = [path for path in found if not path.is_dir()]
    if any(folder.glob("*.ipynb")) and not any(any(notebooks_in(path)) for path in learners):
        raise BadValue(f"The notebooks in {folder} are in no learner's folder.", remedy)
    return learners, loose


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def printable(text: str) -> str:
    """A file's name or a notebook may hold half a character, which nothing can store."""
    return text.encode(errors="backslashreplace").decode()


def notebooks_in(folder: Path) -> Iterator[Submitted]:
    """At any depth, and in zip files. A link to a file outside the folder is not followed."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(f for f in folders if f == _CHECKPOINTS or not _is_litter(f))
        for path in (Path(parent, file) for file in sorted(files) if not _is_litter(file)):
            if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
                name = printable(path.relative_to(folder).as_posix())
                yield from (n for n in _in_file(path, name) if n.notebook.cells or n.damage)


def _in_file(path: Path, name: str) -> Iterator[Submitted]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    if _NOTEBOOK.search(member) and not _is_litter(Path(member).name):
                        with archive.open(member) as file:
                            yield _read(f"{name}/{member}", path.parent, file.read(LARGEST))
        elif _NOTEBOOK.search(path.name) or not path.suffix:
            with path.open("rb") as file:
                yield _read(name, path.parent, file.read(LARGEST))
    except Exception as error:  # zipfile raises errors of many types for a damaged file.
        damage = f"{name} cannot be read: {getattr(error, 'strerror', error)}."
        yield Submitted(name, path.parent, b"", _plain([]), {}, damage)


def _read(name: str, folder: Path, content: bytes) -> Submitted:
    text, damage = content.decode(json.detect_encoding(content), "replace"), ""
    try:
        cells = list(json.loads(text, strict=False)["cells"])
    except (ValueError, LookupError, TypeError, RecursionError):
        cells = list(_whole_cells(text))
        if cells:
            how = (
                f"over {format_size(LARGEST)}" if len(content) == LARGEST else "cut off or damaged"
            )
            damage = f"{name} is {how}. Its first {counted(len(cells), 'cell')} could be read."
        elif ".ipynb" in name.lower():
            damage = f"{name} is {'not a notebook, or is damaged' if text.strip() else 'empty'}."
    return Submitted(name, folder, content, _plain(cells), _picks(cells), damage)


def _picks(cells: list[Any]) -> dict[str, Choice]:
    """The questions, with all their parts made short text, since anything may have been saved."""

    def text(part: Any) -> str | None:
        return None if part is None else printable(str(part)[:1000])

    return {
        printable(name): {part: text(choice.get(part)) for part in ("question", "pick", "answer")}
        | {"options": [text(option) or "" for option in choice["options"][:20]], "place": place}
        for place, (name, choice) in enumerate(saved_in({"cells": cells}).items())
        if isinstance(choice.get("options"), list)
    }


def _whole_cells(text: str) -> Iterator[Any]:
    found = _CELLS.search(text)
    with suppress(ValueError, RecursionError):
        while found:
            cell, end = json.JSONDecoder(strict=False).raw_decode(text, found.end())
            yield cell
            found = _COMMA.match(text, end)


def _plain(cells: list[Any]) -> Any:
    notebooks: Any = nbformat
    return notebooks.from_dict({"cells": [_plain_cell(c) for c in cells if isinstance(c, dict)]})


def _plain_cell(cell: dict[str, Any]) -> dict[str, Any]:
    source, grade_id, tags = "", None, []
    with suppress(LookupError, TypeError):
        source = printable(re.sub(r"\r+\n?", "\n", "".join(cell["source"])))
    with suppress(LookupError, TypeError):
        grade_id = cell["metadata"]["nbgrader"]["grade_id"]
    with suppress(LookupError, TypeError):
        tags = list(cell["metadata"]["tags"])
    # One key turns a cell into Markdown, so an exercise's cell is code whatever its type says.
    kind = "code" if "exercise" in tags else cell.get("cell_type")
    return {"cell_type": kind, "source": source, "grade_id": grade_id}
