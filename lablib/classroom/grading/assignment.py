"""An assignment is an nbgrader course folder that holds one assignment, `labs`."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from nbgrader import api, dbutil
from nbgrader.coursedir import CourseDirectory
from sqlalchemy import create_engine, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool
from traitlets.config.loader import PyFileConfigLoader

from lablib import atomic
from lablib.classroom.cells import read_notebook
from lablib.classroom.grading.code import code_of
from lablib.classroom.grading.modules import Files, files_for_code
from lablib.classroom.grading.own_tests import OwnTest, tests_of
from lablib.classroom.grading.tasks import Task, tasks_of
from lablib.classroom.writefile import written_by
from lablib.errors import BadValue, LabError

NAME = "labs"
CONFIG = "nbgrader_config.py"


@dataclass(frozen=True, eq=False)
class Source:
    """The instructor's copy of a lab. `release` is the folder that learners got."""

    path: Path
    release: Path | None = None

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def notebook(self) -> Any:
        return read_notebook(self.path)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """The exercises that carry points, by the `grade_id` of their cells."""
        released = code_of(self._released.notebook, self.release) if self._released else []
        found = tasks_of(self.notebook, self.path.parent, released)
        marks = ((self.notebook.cells[task.cell].metadata.get("nbgrader"), task) for task in found)
        return {cell.grade_id: task for cell, task in marks if cell and cell.get("grade")}

    @cached_property
    def _released(self) -> "Source | None":
        copy = self.release and self.release / self.path.name
        return Source(copy) if copy and copy.is_file() else None

    @cached_property
    def tests(self) -> dict[str, OwnTest]:
        return {test.name: test for test in tests_of(self.notebook, self.path.parent)}

    @cached_property
    def files(self) -> Files:
        """What lies beside it as it runs."""
        before = files_for_code(self.path.parent)
        return {**before, **written_by(self.notebook, before)}

    @property
    def handed_out(self) -> Files:
        """What lies beside a learner's copy as it runs, before they change anything."""
        if not self._released:
            raise BadValue(
                f"{self.release} lacks {self.path.name}, and answers need the released files.",
                "Put them back, or run lablib assign again with the same labs.",
            )
        return self._released.files

    @property
    def graded(self) -> dict[str, float]:
        return points_in(self.notebook)

    @property
    def points(self) -> float:
        return sum(self.graded.values())

    @cached_property
    def texts(self) -> set[str]:
        return {cell.source.strip() for cell in self.notebook.cells} - {""}


def points_in(notebook: Any) -> dict[str, float]:
    """Each cell's points by its `grade_id`, with the cells that the instructor marks by hand."""
    cells = (cell.metadata.get("nbgrader", {}) for cell in notebook.cells)
    return {c.get("grade_id"): c.get("points", 0) for c in cells if c.get("grade") or c.get("task")}


@dataclass
class Assignment:
    """The folder that `lablib assign` makes. `replaced` are the files put aside in this run."""

    root: Path
    replaced: list[Path] = field(default_factory=list)

    @classmethod
    def open(cls, root: Path) -> "Assignment":
        assignment = cls(root.absolute())
        if not ((root / CONFIG).is_file() and assignment.sources):
            raise BadValue(
                f"{root} is not an assignment.", "Name a folder that lablib assign made."
            )
        return assignment

    @cached_property
    def config(self) -> Any:
        try:
            return PyFileConfigLoader(CONFIG, str(self.root)).load_config()
        except Exception as error:  # It is the instructor's own Python.
            raise LabError(
                f"{self.root / CONFIG} raised {type(error).__name__}: {error}.",
                "Mend it, or delete it and run lablib assign again.",
            ) from None

    @cached_property
    def course(self) -> Any:
        return CourseDirectory(config=self.config, root=str(self.root))

    def folder(self, step: str, learner: str = ".") -> Path:
        """`step` is source, release, submitted, autograded or feedback."""
        return Path(
            self.course.format_path(getattr(self.course, f"{step}_directory"), learner, NAME)
        )

    @cached_property
    def sources(self) -> list[Source]:
        paths = self.folder("source").glob("*.ipynb")
        return [Source(path, self.folder("release")) for path in sorted(paths, key=_by_number)]

    def questions(self, lab: str) -> Path:
        """The file of a lab's questions and their answers, which is kept out of the release."""
        return self.root / "predictions" / f"{lab}.json"

    @contextmanager
    def gradebook(self) -> Iterator[Any]:
        """Opens the gradebook. It undoes a change that it cannot finish, as on a full disk."""
        course = self.course.course_id or "default_course"
        was_disabled = api.app_log.disabled
        api.app_log.disabled = True  # nbgrader logs each error's traceback before it raises.
        try:
            _stamp_if_new(self.course.db_url)
            with api.Gradebook(self.course.db_url, course) as gradebook:
                yield gradebook
        except (DBAPIError, api.InvalidEntry) as error:
            cause = error if isinstance(error, DBAPIError) else error.__context__
            if not isinstance(cause, DBAPIError):
                raise
            raise LabError(
                f"The gradebook in {self.root} cannot be used: {cause.orig}.",
                "The marks so far are kept. See that the disk has room, and that no other program "
                "holds the gradebook. Then run the command again.",
            ) from None
        finally:
            api.app_log.disabled = was_disabled

    def registered(self, only_marked: bool = False) -> dict[str, dict[str, float]]:
        """The points of each lab's cells, as the gradebook has them."""
        with self.gradebook() as gradebook:
            return {
                lab.name: {cell.name: cell.max_score for cell in lab.grade_cells + lab.task_cells}
                for assignment in gradebook.assignments
                for lab in assignment.notebooks
                if assignment.name == NAME and (lab.submissions or not only_marked)
            }

    def resources(self, lab: str, learner: str = ".") -> dict[str, Any]:
        """What nbgrader's preprocessors are told about a notebook."""
        names = {"assignment": NAME, "notebook": lab, "student": learner}
        return {"nbgrader": names | {"db_url": self.course.db_url}}

    def write(self, path: Path, content: bytes) -> None:
        """Writes a file that a person may have edited, after putting another version aside."""
        if path.is_file():
            if path.read_bytes() == content:
                return
            self.put_aside(path)
        write(path, content)

    def put_aside(self, path: Path) -> None:
        inside = path.absolute().is_relative_to(self.root)
        name = path.absolute().relative_to(self.root) if inside else Path(path.name)
        while not atomic.create(aside := self._aside / name, path.read_bytes()):
            name = name.with_stem(f"{name.stem}_")
        self.replaced.append(aside)

    @cached_property
    def _aside(self) -> Path:
        return self.root / "replaced" / time.strftime("%Y-%m-%d-%H%M%S")

    def note_on_replaced(self) -> list[str]:
        if not self.replaced:
            return []
        return [f"The earlier version of what changed is in {self._aside}"]


def _stamp_if_new(url: str) -> None:
    """Write the version of nbgrader's schema into an empty database.

    nbgrader would run the alembic program for this, which is on PATH only in an active environment.
    """
    with create_engine(url, poolclass=NullPool).begin() as connection:
        if not inspect(connection).get_table_names():
            schemas = ScriptDirectory(dbutil.ALEMBIC_DIR)
            MigrationContext.configure(connection).stamp(schemas, "head")


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.replace(Path(os.path.realpath(path)), content)


def _by_number(path: Path) -> tuple[int, str]:
    return int(re.sub(r"\D.*", "", path.name) or 0), path.name
