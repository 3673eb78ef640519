"""A learner's own copy of the labs. Whatever is in it already is theirs, and is never replaced."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from lablib import atomic, settings
from lablib.classroom import editions
from lablib.classroom.copies import Files, learner_files
from lablib.classroom.course import SETTINGS, SHIPPED, Course
from lablib.errors import BadValue, LabError
from lablib.recordings import store
from lablib.views import choices

ORIGIN = Path(".lablib", "course.json")
ASSIGNMENT = "(an assignment)"
"""The `course` of an assignment's release, to which nothing is ever added."""
_ELSEWHERE = "Name another folder, as in: lablib start ~/my-labs"


class Origin(BaseModel):
    """What a folder is a copy of. A copy of the shipped course with its solutions needs none.

    `course` is empty for the shipped one. `files` has the digest of each file as it was handed out.
    """

    course: str = ""
    solutions: bool = True
    files: dict[str, str] = {}

    @classmethod
    def of(cls, folder: Path) -> "Origin":
        try:
            return cls(**json.loads((folder / ORIGIN).read_bytes()))
        except (OSError, ValueError, TypeError):
            if not os.path.lexists(folder / ORIGIN):
                return cls._by_notebooks(folder)
            raise BadValue(
                f"{folder / ORIGIN} cannot be read, and it says which course this is a copy of.",
                "Delete it, and start again with the options that you first used.",
            ) from None

    @classmethod
    def _by_notebooks(cls, folder: Path) -> "Origin":
        """The origin by the notebooks' metadata, which has the course's name but not its path."""
        found = {}
        for path in folder.glob("*.ipynb"):
            with suppress(
                OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError
            ):
                stamp = json.loads(path.read_bytes())["metadata"]["lablib"]
                found[path.name] = cls(**stamp.get("origin", {}))
        course = min((origin.course for origin in found.values()), default="")
        are_given = (folder / "solutions").exists() or all(o.solutions for o in found.values())
        files = dict.fromkeys(found if course else [], "")
        return cls(course=course, solutions=are_given, files=files)

    @property
    def is_out_of_reach(self) -> bool:
        is_there = Path(self.course).is_absolute() and os.access(self.course, os.R_OK)
        return bool(self.course) and not is_there


@dataclass(frozen=True)
class Workspace:
    """The lists are relative to `folder`. What is `older` or `unreadable` is also `kept`."""

    folder: Path
    copied: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    older: list[Path] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    labs: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.kept:
            return "\n".join([f"Copied the labs to {self.folder}", *self.notes])
        notebooks = sum(name.suffix == ".ipynb" for name in self.kept)
        lines = [
            f"Kept your {notebooks} notebook(s) and {len(self.kept) - notebooks} other file(s) "
            f"in {self.folder}",
            *(f"Added {name}, which was missing." for name in self.copied),
            *(f"Your {name} cannot be read as a notebook." for name in self.unreadable),
            *self.notes,
        ]
        if self.older:
            lines += [
                "Your copies of these files are older than the course, which has changed since:",
                *(f"  {name}" for name in self.older),
                "To get all the new ones and keep your work, name a new folder: "
                "lablib start NEW-FOLDER",
            ]
        return "\n".join(
            [*lines, "For a fresh copy of a file, rename or delete it and run this again."]
        )


def lay_out(folder: Path, course: Course | None = None, solutions: bool | None = None) -> Workspace:
    """Copy into `folder` whatever it lacks of the labs, and note which of its files are old.

    `course` and `solutions` are by default what they were for that folder the last time.
    """
    folder = Path(os.path.realpath(settings.path(folder)))
    if os.path.lexists(folder / SETTINGS):
        raise BadValue(
            f"{folder} is a course, which holds the originals.",
            f"Your copy goes elsewhere, as in: lablib start --course {folder}",
        )
    was = Origin.of(folder)
    solutions = was.solutions if solutions is None else solutions
    if course is None and was.is_out_of_reach:
        labs = [Path(lab.path.name) for lab in Course(folder).labs()]
        note = f"The course {was.course} is not found, so nothing was added. Name it with --course."
        note = "It is an assignment, so nothing was added." if was.course == ASSIGNMENT else note
        return Workspace(folder, kept=list(map(Path, was.files)), labs=labs, notes=[note])
    course = course or (Course(was.course) if was.course else SHIPPED)
    now = Origin(course="" if course == SHIPPED else str(course.path), solutions=solutions)
    files = _files_of(course, solutions)
    _require_same_course(folder, was, now, files)

    workspace = fill(folder, files, course, _ELSEWHERE)
    workspace.labs.extend(Path(lab.path.name) for lab in course.labs())
    _renew_recording(workspace, files, was)
    _note_older(workspace, files, was, solutions == was.solutions)
    if not solutions and (folder / "solutions").exists():
        workspace.notes.append("No solutions were added. The folder `solutions` is as it was.")
    if now != Origin() or was != Origin():
        older = {name.as_posix() for name in workspace.older}
        now.files = digests(files) | {n: digest for n, digest in was.files.items() if n in older}
        if now != was:
            with _writing_to(folder, _ELSEWHERE):
                (folder / ORIGIN).parent.mkdir(exist_ok=True)
                atomic.replace(folder / ORIGIN, json.dumps(now.model_dump()).encode())
    return workspace


def _files_of(course: Course, solutions: bool) -> Files:
    """What to hand out. An untouched learner's copy, as the hub serves, goes on as it is."""
    origin = Origin.of(course.path)
    if origin.files and (solutions or not origin.solutions):
        with suppress(OSError):
            files = {Path(name): (course.path / name).read_bytes() for name in origin.files}
            is_whole = all(lab.path.name in origin.files for lab in course.labs())
            if is_whole and digests(files) == origin.files:
                return files
    return learner_files(course, solutions=solutions)


def digests(files: Files) -> dict[str, str]:
    return {name.as_posix(): editions.digest(content) for name, content in files.items()}


def _require_same_course(folder: Path, was: Origin, now: Origin, files: Files) -> None:
    """Refuses to mix two courses in a folder. A course that has moved is known by its labs."""
    if was.course == now.course:
        return
    if was.course:
        shared = (name for name in files if name.suffix == ".ipynb" and name.name in was.files)
        if was.is_out_of_reach and any(shared):
            return
    elif not was.files:
        ours = (Path(lab.path.name) for lab in SHIPPED.labs())
        if not any(os.path.lexists(folder / name) and name not in files for name in ours):
            return
    held = f"the course {was.course}" if was.course else "the shipped course"
    raise BadValue(f"{folder} is your copy of {held}, and this is another course.", _ELSEWHERE)


def _renew_recording(workspace: Workspace, files: Files, was: Origin) -> None:
    """Updates the course's recording, unless the learner has changed their copy of it."""
    name = Path(store.OF_A_COURSE)
    if name in workspace.kept and name.name in was.files:
        with suppress(OSError):
            held = editions.digest((workspace.folder / name).read_bytes())
            if held == was.files[name.name] != editions.digest(files[name]):
                atomic.replace(workspace.folder / name, files[name])
                workspace.notes.append(f"Brought {name} up to date.")


def _note_older(workspace: Workspace, files: Files, was: Origin, is_as_before: bool) -> None:
    """Lists the outdated files. Old digests count only if `solutions` is as it was before."""
    for name in workspace.kept:
        copy = workspace.folder / name
        if name in workspace.labs:
            try:
                is_older = editions.is_older_notebook(copy, files[name])
            except editions.Unreadable:
                workspace.unreadable.append(name)
                continue
        else:
            solves = Path(f"{name.stem}.ipynb") if name.parts[0] == "solutions" else None
            given = was.files.get(name.as_posix(), "") if is_as_before else ""
            is_older = editions.is_older_file(copy, files[name], given, solves in workspace.older)
        if is_older:
            workspace.older.append(name)


def fill(folder: Path, files: Mapping[Path, bytes], course: Course, remedy: str) -> Workspace:
    """Make those of the files that `folder` lacks. `remedy` says how to name another folder."""
    # Unlike Path.resolve, realpath does not raise for a loop of links.
    folder = Path(os.path.realpath(settings.path(folder)))
    workspace = Workspace(folder)
    parents = {(folder / name).parent for name in files}
    with _writing_to(folder, remedy):
        _prepare(folder, parents, course, remedy)
        for name, content in files.items():
            if os.path.lexists(folder / name) or not atomic.create(folder / name, content):
                workspace.kept.append(name)
                continue
            workspace.copied.append(name)
            if (picks := choices.file_beside(folder / name)).is_file():
                picks.unlink(missing_ok=True)  # A fresh copy starts blank.
        for parent in parents:
            atomic.clear_drafts(parent)
    return workspace


@contextmanager
def _writing_to(folder: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(
            f"The labs cannot be copied to {folder}: {error.strerror}.", remedy
        ) from None


def _prepare(folder: Path, parents: set[Path], course: Course, remedy: str) -> None:
    if any(path.exists() and path.samefile(course.path) for path in [folder, *folder.parents]):
        raise BadValue(
            f"{course.path} holds the originals, whose saved outputs give the answers away.", remedy
        )
    for path in [*folder.parents, *sorted(parents)]:
        if os.path.lexists(path) and not path.is_dir():
            raise BadValue(f"{path} is a file, where the labs need a folder.", remedy)
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise BadValue(f"{folder} is not writable, so your work could not be saved.", remedy)
