"""A course is a folder of numbered notebooks, and each notebook is a lab."""

import json
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lablib import settings
from lablib.classroom.cells import Cell, cells_of, read_notebook
from lablib.classroom.withholding import withhold
from lablib.errors import BadValue

SETTINGS = "course.toml"
GOING_FURTHER = "## Going further"
_LAB_NAME = re.compile(r"([0-9]+)_.*\.ipynb")
_OUR_LESSON = re.compile(r"from lablib\.course\.\w+ import lesson")


@dataclass(frozen=True)
class Lab:
    """`picked_by` is the folder of a course that has this lab without holding its file."""

    path: Path
    picked_by: Path | None = None

    @property
    def folder(self) -> Path:
        return self.picked_by or self.path.parent

    @property
    def is_shipped(self) -> bool:
        return self.path.parent.resolve() == SHIPPED.path.resolve()

    @cached_property
    def notebook(self) -> Any:
        return read_notebook(self.path)

    @cached_property
    def cells(self) -> list[Cell]:
        """As the learner gets them, where `notebook` may hold the answers."""
        cells = cells_of(self.notebook, self.path.name)
        modules = {path.relative_to(self.folder).parts[0] for path in self.folder.glob("*/*.py")}
        modules |= {path.stem for path in self.folder.glob("*.py")}
        return cells if self.is_shipped else withhold(cells, modules)

    @property
    def main_path(self) -> list[Cell]:
        """The cells above the heading "Going further", or all cells if there is no such heading."""
        for index, cell in enumerate(self.cells):
            if cell.type == "markdown" and cell.source.lstrip().startswith(GOING_FURTHER):
                return self.cells[:index]
        return self.cells

    @property
    def number(self) -> str:
        return self.path.name.partition("_")[0]

    @property
    def title(self) -> str:
        """The first heading, or else the file's name."""
        prose = "\n".join(c.source for c in self.notebook.cells if c.cell_type == "markdown")
        heading = re.search(r"^#+ +(.+)", prose, re.MULTILINE)
        return heading[1] if heading else self.path.stem

    @property
    def needs(self) -> list[str]:
        """The features that it takes to run all of the lab live."""
        return list(self.notebook.metadata.get("lablib", {}).get("needs", []))

    @property
    def solutions(self) -> Path:
        """Its file of solutions, which need not exist. A copy of a shipped lab may use ours."""
        own = self.path.parent / "solutions" / f"{self.path.stem}.py"
        if own.is_file():
            return own
        if imported := _OUR_LESSON.search("\n".join(c.source for c in self.notebook.cells)):
            for shipped in sorted(SHIPPED.path.glob("solutions/*.py")):
                if imported[0].encode() in shipped.read_bytes():
                    return shipped
        return own

    @property
    def solved(self) -> list[str]:
        """The code of its solutions: that of each cell which has one, and then the file's."""
        sources = [cell.solved for cell in self.cells if cell.solved and cell.type == "code"]
        if self.solutions.is_file():
            sources.append(self.solutions.read_text(encoding="utf-8-sig", errors="replace"))
        return sources


@dataclass(frozen=True, init=False)
class Course:
    """The labs in a folder: the notebooks with names like `01_first_steps.ipynb`.

    Its `course.toml` may `pick` shipped labs, and list more `files` for the learners.
    """

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "path", Path(os.path.realpath(settings.path(path))))

    def labs(self, numbers: Sequence[str] = ()) -> list[Lab]:
        """The labs with these numbers or names, as "07" or "7", or all if none is given."""
        picks = self.setting("pick")
        try:
            found = [Lab(lab.path, self.path) for lab in (SHIPPED.labs(picks) if picks else [])]
        except BadValue as error:
            raise BadValue(f"{self.path / SETTINGS}: {error.cause}", error.remedy) from None
        found += [Lab(path) for path in self.path.glob("*") if _LAB_NAME.fullmatch(path.name)]
        by_name = {lab.path.name: lab for lab in found}
        known = sorted(by_name.values(), key=lambda lab: (int(lab.number), lab.path.name))
        if not known:
            raise BadValue(
                f"There are no labs in {self.path}.",
                "A course is a folder of notebooks with names like 01_first_steps.ipynb. "
                "`lablib new DIR` starts one.",
            )
        for number in numbers:
            if not any(_has_number(lab, number) for lab in known):
                offered = ", ".join(dict.fromkeys(lab.number for lab in known))
                raise BadValue(f"There is no lab {number!r}.", f"Choose from {offered}.")
        return [lab for lab in known if not numbers or any(_has_number(lab, n) for n in numbers)]

    def lab(self, number: str) -> Lab:
        return self.labs([number])[0]

    def misnamed(self) -> list[Path]:
        """The notebooks that have a number, like `week4.ipynb`, but not a lab's name."""
        numbered = sorted(self.path.glob("[!.]*.ipynb"))
        numbered = [path for path in numbered if re.match(r"(?!Untitled)\D*\d", path.name)]
        return [path for path in numbered if not _LAB_NAME.fullmatch(path.name)]

    def setting(self, name: str) -> list[str]:
        """A list in `course.toml`."""
        file, remedy = self.path / SETTINGS, 'Write lists, as in: pick = ["02", "03"]'
        try:
            content = file.read_bytes() if os.path.lexists(file) else b""
            table = tomllib.loads(content.decode(json.detect_encoding(content)))
        except (OSError, ValueError) as error:
            raise BadValue(f"{file} cannot be read: {error}.", remedy) from None
        for key, value in table.items():
            if key not in ("pick", "files"):
                raise BadValue(f"{file}: {key!r} is not a setting.", "Use pick or files.")
            if not isinstance(value, list):
                raise BadValue(f"{file}: {key} is not a list.", remedy)
        return [str(item) for item in table.get(name, [])]


def is_an_instructors(folder: Path) -> bool:
    """Whether it holds originals. A learner's notebooks have our names, or an edition's stamp."""
    own = [path for path in folder.glob("*") if _LAB_NAME.fullmatch(path.name) and path.is_file()]
    copies = ((SHIPPED.path / p.name).exists() or b'"edition"' in p.read_bytes() for p in own)
    return (folder / SETTINGS).is_file() or (bool(own) and not any(copies))


def _has_number(lab: Lab, typed: str) -> bool:
    if typed.isdecimal():
        return int(typed) == int(lab.number)
    return typed in (lab.path.stem, lab.path.name)


_PACKAGE = Path(__file__).parents[1]
SHIPPED = Course(_PACKAGE / "_labs" if (_PACKAGE / "_labs").is_dir() else _PACKAGE.parent / "labs")
"""Its labs are inside the package when installed from a wheel, and beside it in a checkout."""
