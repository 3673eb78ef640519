"""The labs: where their notebooks are, and what each one is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nbformat

from lablib.errors import BadValue

_PACKAGE = Path(__file__).parents[1]
LABS = _PACKAGE / "_labs" if (_PACKAGE / "_labs").is_dir() else _PACKAGE.parent / "labs"
"""Inside the package when installed from a wheel, beside it in a checkout."""


def read_notebook(path: Path) -> Any:
    notebooks: Any = nbformat
    return notebooks.read(path, as_version=4)


@dataclass(frozen=True)
class Lab:
    path: Path

    @cached_property
    def notebook(self) -> Any:
        return read_notebook(self.path)

    @property
    def number(self) -> str:
        return self.path.name[:2]

    @property
    def title(self) -> str:
        """The first heading, which begins with the number."""
        return str(self.notebook.cells[0].source.splitlines()[0].lstrip("# "))

    @property
    def needs(self) -> list[str]:
        """The features that it takes to run all of the lab live."""
        return list(self.notebook.metadata.get("lablib", {}).get("needs", []))

    @property
    def solutions(self) -> Path:
        return self.path.parent / "solutions" / f"{self.path.stem}.py"


def labs() -> list[Lab]:
    return [Lab(path) for path in sorted(LABS.glob("[0-9][0-9]_*.ipynb"))]


def chosen(numbers: Sequence[str]) -> list[Lab]:
    """The labs with these numbers, as "07" or "7", or all of them if none is given."""
    known, wanted = labs(), [number.zfill(2) for number in numbers]
    offered = [lab.number for lab in known]
    for number in numbers:
        if not number or number.zfill(2) not in offered:
            raise BadValue(f"There is no lab {number!r}.", f"Choose from {', '.join(offered)}.")
    return [lab for lab in known if lab.number in wanted or not wanted]
