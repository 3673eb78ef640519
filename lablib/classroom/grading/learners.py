"""Who handed in which files: a folder for each learner, or a class from Canvas or Moodle."""

import json
import os
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lablib.classroom.grading.archives import CHECKPOINTS, is_litter, members_of
from lablib.classroom.grading.assignment import NAME, write
from lablib.classroom.grading.submissions import files_in, in_order, printable
from lablib.errors import BadValue, LabError
from streamsan.wording import brief

REMEDY = "Name a folder or a zip file with a folder for each learner, or Canvas's or Moodle's own."
_MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")
_CANVAS = re.compile(
    r"(?P<name>.*?)(?:_LATE|_late)?_(?P<id>[1-9]\d*)_(?:\d+_|(?=(?:text|link)\.html$))(?P<file>.+)"
)
_UPLOADED_AGAIN = re.compile(r"-\d+(?=\.py$)")
"""Canvas renames the second `helper.py` to `helper-1.py`, which no notebook imports."""


@dataclass
class Learner:
    """`entries` are their folders and files in the class. `files` are by their own names for them.

    `id` is Canvas's or Moodle's. `replaced` names the files that they have uploaded again.
    """

    name: str
    id: str = ""
    entries: list[Path] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    replaced: list[str] = field(default_factory=list)

    def add(self, entry: Path, name: str = "") -> None:
        self.entries.append(entry)
        self.add_files(files_in(entry) if entry.is_dir() else {printable(name): entry})

    def add_files(self, files: dict[str, Path]) -> None:
        self.replaced += [printable(self.files[n].name) for n in files if n in self.files]
        self.files |= files


class Class(NamedTuple):
    """`loose` are the files that are no learner's."""

    learners: list[Learner]
    loose: list[Path]


def class_in(submissions: Path, scratch: Path) -> Class:
    """A zip file is unpacked into `scratch`."""
    folder = submissions
    if submissions.is_file():
        folder = _unzipped(submissions, scratch / submissions.name)
    try:
        entries = _entries(folder)
        if len(entries) == 1 and entries[0].is_dir() and entries[0].name == submissions.stem:
            entries = _entries(entries[0])  # Zipping or unzipping has wrapped it in its own name.
        found = _sorted_by_learner(entries)
    except OSError as error:
        raise BadValue(f"{error.filename} cannot be read: {error.strerror}.", REMEDY) from None
    with_notebooks = [each for each in found.learners if any(map(_is_work, each.files))]
    if sum(path.suffix == ".ipynb" for path in found.loose) > len(with_notebooks):
        raise BadValue(f"The notebooks in {submissions} are in no learner's folder.", REMEDY)
    if not found.learners:
        raise BadValue(f"There are no learners' folders in {submissions}.", REMEDY)
    if _MOODLE.fullmatch(submissions.name) or [each.name for each in with_notebooks] == [NAME]:
        raise BadValue(f"{submissions} is one learner's folder, and not a class.", REMEDY)
    if submissions.is_file():
        return found._replace(loose=[submissions / p.relative_to(folder) for p in found.loose])
    return found


def _is_work(name: str) -> bool:
    return name.lower().endswith((".ipynb", ".zip"))


def _unzipped(path: Path, folder: Path) -> Path:
    try:
        folder.mkdir(parents=True)
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder, members_of(archive))
    except OSError as error:
        raise LabError(
            f"{path} cannot be unpacked in {folder.parent.parent}: {error.strerror}.",
            "Make room there, or unzip it yourself and name the folder.",
        ) from None
    except Exception as error:  # zipfile raises errors of many types for a damaged file.
        raise BadValue(
            f"{path} is no folder, and no whole zip file ({brief(error)}).", REMEDY
        ) from None
    return folder


def _entries(folder: Path) -> list[Path]:
    found = (p for p in folder.iterdir() if not is_litter(p.name) and p.name != CHECKPOINTS)
    return sorted(found, key=lambda path: in_order(re.sub("_LATE_|_late_", "_", path.name)))


def _sorted_by_learner(entries: list[Path]) -> Class:
    learners: dict[tuple[str, str], Learner] = {}
    loose = []
    for entry in _with_exports_opened(entries):
        if export := _exported(entry):
            name = unicodedata.normalize("NFC", printable(export["name"])).strip(". ")
            key = name or export["id"], export["id"]
            file = (
                export["file"] if export.re is _MOODLE else _UPLOADED_AGAIN.sub("", export["file"])
            )
        elif entry.is_dir():
            key, file = (printable(entry.name), ""), ""
        else:
            loose.append(entry)
            continue
        learners.setdefault(key, Learner(*key)).add(entry, file or entry.name)
    return Class(list(learners.values()), loose)


def _exported(entry: Path) -> re.Match[str] | None:
    """Canvas makes no folders, unless somebody unzips an upload where it lies."""
    is_upload = entry.is_file() or entry.with_name(f"{entry.name}.zip").is_file()
    return _MOODLE.fullmatch(entry.name) or (_CANVAS.fullmatch(entry.name) if is_upload else None)


def _with_exports_opened(entries: list[Path]) -> Iterator[Path]:
    """The same entries, but a folder that holds an exported class gives way to its own entries."""
    for entry in entries:
        inner = []
        if entry.is_dir() and not _exported(entry) and os.access(entry, os.R_OK):
            inner = list(_with_exports_opened([p for p in _entries(entry) if not p.is_symlink()]))
        exports = [export for export in map(_exported, inner) if export]
        # One learner's `lab_2024_10_05.ipynb` looks like Canvas's, so Canvas takes two people.
        people = min(len({e["name"] for e in exports}), len({e["id"] for e in exports}))
        is_class = people > 1 or any(export.re is _MOODLE for export in exports)
        yield from inner if is_class else [entry]


def with_lasting_names(
    learners: list[Learner], record: Path, enrolled: Collection[str]
) -> list[Learner]:
    """Namesakes get their ids too. `record` keeps the names, so that a latecomer takes nobody's."""
    names: dict[str, str] = json.loads(record.read_bytes()) if record.exists() else {}
    namesakes = Counter(learner.name.casefold() for learner in learners)
    for learner in (learner for learner in learners if learner.id):
        with_id = f"{learner.name} ({learner.id})"
        is_taken = learner.name.casefold() in map(str.casefold, names.values())
        name = with_id if is_taken or namesakes[learner.name.casefold()] > 1 else learner.name
        # A gradebook may know a learner by the whole name of their folder.
        name = next((entry.name for entry in learner.entries if entry.name in enrolled), name)
        learner.name = names.setdefault(with_id, name)
    if names:
        write(record, json.dumps(names, indent=1).encode())
    by_name: dict[str, Learner] = {}
    for learner in learners:  # Work that came by other means may be in a folder of that name.
        if (first := by_name.setdefault(learner.name, learner)) is not learner:
            first.entries += learner.entries
            first.add_files(learner.files)
    return list(by_name.values())
