"""A learner's own copy of the labs. Whatever is in it already is theirs, and is never replaced."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat

from lablib.classroom import course
from lablib.errors import BadValue, LabError

COMPANIONS = ("images", "solutions")
"""The folders that a learner gets beside the notebooks."""

_ELSEWHERE = "Name another folder, as in: lablib start ~/my-labs"


@dataclass(frozen=True)
class Workspace:
    """`copied` and `kept` are relative to `folder`."""

    folder: Path
    copied: list[Path]
    kept: list[Path]

    def __str__(self) -> str:
        if not self.kept:
            return f"Copied the labs to {self.folder}"
        notebooks = sum(name.suffix == ".ipynb" for name in self.kept)
        lines = [
            f"Kept your {notebooks} notebook(s) and {len(self.kept) - notebooks} other file(s) "
            f"in {self.folder}",
            *(f"Added {name}, which was missing." for name in self.copied),
            "For a fresh copy of a file, rename or delete it and run this again.",
        ]
        return "\n".join(lines)


def lay_out(folder: Path) -> Workspace:
    """Copy into `folder` whatever it lacks of the labs, with no outputs in the notebooks."""
    # Unlike Path's methods, these do not raise for an unknown ~user or a loop of links.
    folder = Path(os.path.realpath(os.path.expanduser(folder)))  # noqa: PTH111
    workspace = Workspace(folder, [], [])
    originals = list(_originals())
    try:
        _prepare(folder)
        for original in originals:
            name = original.relative_to(course.LABS)
            is_new = not os.path.lexists(folder / name) and _create(folder / name, _clean(original))
            (workspace.copied if is_new else workspace.kept).append(name)
    except OSError as error:
        raise LabError(
            f"The labs cannot be copied to {folder}: {error.strerror}.", _ELSEWHERE
        ) from None
    return workspace


def _originals() -> Iterator[Path]:
    if not (labs := course.labs()):
        raise LabError(f"There are no labs in {course.LABS}.", "Install the project again.")
    yield from (lab.path for lab in labs)
    for companion in COMPANIONS:
        for path in sorted((course.LABS / companion).rglob("*")):
            parts = path.relative_to(course.LABS).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                yield path


def _prepare(folder: Path) -> None:
    if any(path.exists() and path.samefile(course.LABS) for path in [folder, *folder.parents]):
        raise BadValue(
            f"{course.LABS} holds the originals, whose saved outputs give the answers away.",
            _ELSEWHERE,
        )
    for path in [*folder.parents, folder, *(folder / name for name in COMPANIONS)]:
        if os.path.lexists(path) and not path.is_dir():
            raise BadValue(f"{path} is a file, where the labs need a folder.", _ELSEWHERE)
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise BadValue(f"{folder} is not writable, so your work could not be saved.", _ELSEWHERE)


def _clean(original: Path) -> bytes:
    if original.suffix != ".ipynb":
        return original.read_bytes()
    notebook = course.read_notebook(original)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    notebooks: Any = nbformat
    return f"{notebooks.writes(notebook)}\n".encode()


def _create(path: Path, content: bytes) -> bool:
    """Make the file appear whole or not at all. False if another got there first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return _publish(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _publish(draft: Path, path: Path) -> bool:
    try:
        os.link(draft, path)  # Unlike a rename, a link never replaces a file.
    except OSError:
        if os.path.lexists(path):
            return False
        draft.replace(path)  # FAT and some network drives have no links.
    return True
