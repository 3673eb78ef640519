"""The Python in a release, as statements that know their place and can be run by themselves."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nbformat

from lablib.classroom.cells import Cell
from lablib.classroom.statements import Statement, names_read, needed_for, script, statements
from lablib.classroom.writefile import written, written_by

_FENCED = re.compile(r"(?ms)^```[ \w]*\n(.*?)^```")


@dataclass(frozen=True)
class Script:
    """Gives a value by `run_script`, in `folder` of the release."""

    folder: Path
    pieces: tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class Code:
    """A module, or a notebook with each of its lessons in the place that loads it."""

    path: Path
    statements: list[Statement]

    def needed(self, value: ast.expr, end: int, looks_below: bool = False) -> list[Statement]:
        """What an expression needs of the first `end` statements, or else of those below."""
        below = self.statements[end:] if looks_below else []
        return needed_for(names_read(value), [*below, *self.statements[:end]])

    def script(self, value: ast.expr, end: int, looks_below: bool = False) -> Script:
        pieces = script(self.needed(value, end, looks_below), ast.unparse(value))
        if self.path.suffix == ".ipynb":
            return Script(self.path.parent, tuple(pieces))
        package = ".".join(self.path.parent.parts)
        return Script(Path(), ((0, f"__package__ = {package!r}"), *pieces))


def notebooks_in(files: Mapping[Path, bytes]) -> dict[Path, Any]:
    return {
        name: nbformat.reads(content.decode(), as_version=4)
        for name, content in files.items()
        if name.suffix == ".ipynb"
    }


def read_release(files: Mapping[Path, bytes], labs: Collection[Path]) -> list[Code]:
    """These notebooks, the modules that their cells write, and all other modules."""
    modules = {
        name: statements(content.decode("utf-8-sig", "replace"), name.as_posix(), name)
        for name, content in files.items()
        if name.suffix == ".py"
    }
    found = []
    for name, notebook in notebooks_in({name: files[name] for name in sorted(labs)}).items():
        cells = list(_cells(notebook, name))
        run = [s for cell in cells for s in _with_lessons(cell, name.parent, modules)]
        found += [Code(name, run), *_quoted(cells, name, run)]
    lessons = {statement.file for code in found for statement in code.statements}
    return found + [Code(name, module) for name, module in modules.items() if name not in lessons]


def _cells(notebook: Any, name: Path) -> Iterator[Cell]:
    """Each has the number that it has in the instructor's notebook."""
    for index, cell in enumerate(notebook.cells):
        number = cell.metadata.get("lablib", {}).get("cell", index + 1)
        yield Cell(f"{name.as_posix()}, cell {number}", cell.source, cell.cell_type)


def _with_lessons(
    cell: Cell, folder: Path, modules: dict[Path, list[Statement]]
) -> Iterator[Statement]:
    for statement in cell.statements:
        if statement.lesson:
            lesson = modules.get(folder / statement.lesson, [])
            yield from (replace(each, place=cell.place) for each in lesson)
        else:
            yield statement


def _quoted(cells: list[Cell], name: Path, run: list[Statement]) -> Iterator[Code]:
    """Code that a notebook holds and does not run. It may use the notebook's imports."""
    imports = [statement for statement in run if statement.is_import]
    for cell in cells:
        if cell.type != "code":
            blocks = _FENCED.findall(cell.source) or [cell.source]
        elif file := written(cell.source):
            blocks = [file.text]
        else:
            continue
        yield Code(name, [*imports, *(s for b in blocks for s in statements(b, cell.place))])


def written_modules(files: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """What the notebooks' `%%writefile` cells make, as a learner has it after running them."""
    modules: dict[Path, bytes] = {}
    for name, notebook in notebooks_in(files).items():
        before = {
            path.relative_to(name.parent).as_posix(): content
            for path, content in {**files, **modules}.items()
            if path.is_relative_to(name.parent)
        }
        for path, content in written_by(notebook, before).items():
            if path.endswith(".py"):
                modules[name.parent / path] = content
    return modules
