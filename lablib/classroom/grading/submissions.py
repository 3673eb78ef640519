"""The notebooks and modules that a learner hands in, read as far as they can be."""

import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import nbformat
from nbformat import v4

from lablib.classroom.copies import as_bytes
from lablib.classroom.grading.archives import CHECKPOINTS, is_litter, members_of
from lablib.classroom.grading.code import code_of
from lablib.classroom.grading.modules import Files
from lablib.classroom.statements import Statement
from lablib.classroom.writefile import written_by
from lablib.views.choices import Choice, saved_in
from streamsan.units import MiB, counted, format_size

LARGEST = 100 * MiB
_NOTEBOOK = re.compile(r"\.ipynb|\.(json|txt)$", re.IGNORECASE)
_CELLS = re.compile(r'"cells"\s*:\s*\[\s*')
_COMMA = re.compile(r"\s*,?\s*")


@dataclass(frozen=True, eq=False)
class Submitted:
    """`name` is its path in the learner's folder. `notebook` has only the cells' text and marks.

    `modules` are the learner's own, by their paths from the notebook.
    """

    name: str
    content: bytes
    notebook: Any
    picks: dict[str, Choice]
    damage: str = ""
    modules: Files = field(default_factory=dict)

    @cached_property
    def code(self) -> list[Statement]:
        return code_of(self.notebook)

    def files(self, handed_out: Files) -> Files:
        """What lies beside it once it has run among the files that were handed out."""
        before = {**handed_out, **self.modules}
        return {**before, **written_by(self.notebook, before)}

    def places_of(self, grade_id: str) -> set[str]:
        cells = enumerate(self.notebook.cells, 1)
        return {f"cell {number}" for number, cell in cells if cell.grade_id == grade_id}

    @property
    def readable(self) -> bytes:
        """The file itself if it is valid, and otherwise a notebook with its cells' text."""
        with suppress(Exception):  # nbformat raises errors of many types for a damaged file.
            if not any(nbformat.validator.iter_validate(json.loads(self.content.decode()))):
                return self.content
        cells = []
        for number, cell in enumerate(self.notebook.cells):
            new: Any = v4.new_code_cell if cell.cell_type == "code" else v4.new_markdown_cell
            cells.append(new(cell.source, id=f"cell-{number}"))
        return as_bytes(v4.new_notebook(cells=cells))

    @property
    def is_checkpoint(self) -> bool:
        return CHECKPOINTS in self.name


class Upload(NamedTuple):
    """`others` are the names of the files that are no notebooks."""

    notebooks: list[Submitted]
    others: list[str]


def in_order(name: str) -> list[str]:
    """A key by which `lab` comes before `lab-2`, and that before `lab-10`."""
    stem = name.casefold().removesuffix(".ipynb")
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", stem)]


def printable(text: str) -> str:
    """A file's name or a notebook may hold half a character, which nothing can store."""
    return text.encode(errors="backslashreplace").decode()


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths in it. A link to a file outside the folder is not followed."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_litter(name)]
        for path in (Path(parent, name) for name in files if not is_litter(name)):
            if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
                found[printable(path.relative_to(folder).as_posix())] = path
    return found


def read_upload(files: Mapping[str, Path]) -> Upload:
    """A zip file counts as a folder. The notebooks come in the order of their names."""
    notebooks, modules, others = [], {}, []
    for file, path in files.items():
        try:
            for name, content in _contents(file, path):
                if name.endswith(".py"):
                    modules[PurePosixPath(name)] = content
                elif _may_be_notebook(name):
                    notebook = _read(name, content)
                    if notebook.notebook.cells or notebook.damage:
                        notebooks.append(notebook)
                        continue
                others.append(name)
        except Exception as error:  # zipfile raises errors of many types for a damaged file.
            damage = f"{file} cannot be read: {getattr(error, 'strerror', error)}."
            notebooks.append(Submitted(file, b"", _plain([]), {}, damage))
    notebooks.sort(key=lambda notebook: in_order(notebook.name))
    notebooks = [replace(each, modules=_seen_from(each.name, modules)) for each in notebooks]
    return Upload(notebooks, sorted(others))


def _may_be_notebook(name: str) -> bool:
    return bool(_NOTEBOOK.search(PurePosixPath(name).name)) or not PurePosixPath(name).suffix


def _contents(name: str, path: Path) -> Iterator[tuple[str, bytes]]:
    """The file, or the files in it. Only notebooks and modules are read."""

    def size(name: str) -> int:
        return LARGEST if name.endswith(".py") or _may_be_notebook(name) else 0

    if not name.lower().endswith(".zip"):
        with path.open("rb") as file:
            yield name, file.read(size(name))
        return
    with zipfile.ZipFile(path) as archive:
        for member in (member for member in members_of(archive) if not member.is_dir()):
            with archive.open(member) as inner:
                yield f"{name}/{member.filename}", inner.read(size(member.filename))


def _seen_from(notebook: str, modules: Mapping[PurePosixPath, bytes]) -> Files:
    """Each under its bare name, and under its path from the folders that hold the notebook.

    Of two with one name, the nearer to the notebook counts.
    """
    seen = {path.name: content for path, content in modules.items()}
    for folder in reversed(PurePosixPath(notebook).parents):
        inside = (path for path in modules if path.is_relative_to(folder))
        seen |= {str(path.relative_to(folder)): modules[path] for path in inside}
    return seen


def _read(name: str, content: bytes) -> Submitted:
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
    return Submitted(name, content, _plain(cells), _picks(cells), damage)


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
    return nbformat.from_dict({"cells": [_plain_cell(c) for c in cells if isinstance(c, dict)]})


def _plain_cell(cell: dict[str, Any]) -> dict[str, Any]:
    source, grade_id, tags = "", None, []
    with suppress(LookupError, TypeError):
        source = printable(re.sub(r"\r+\n?", "\n", "".join(cell["source"])))
    with suppress(LookupError, TypeError):
        grade_id = str(cell["metadata"]["nbgrader"]["grade_id"])
    with suppress(LookupError, TypeError):
        tags = list(cell["metadata"]["tags"])
    # One key turns a cell into Markdown, so an exercise's cell is code whatever its type says.
    kind = "code" if "exercise" in tags else cell.get("cell_type")
    return {"cell_type": kind, "source": source, "grade_id": grade_id}
