"""Marks a class's submissions, several at a time."""

import json
import os
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from lablib.classroom.course import Lab
from lablib.classroom.grading import picture
from lablib.classroom.grading.assignment import Assignment, Source, write
from lablib.classroom.grading.learners import Learner, class_in, with_lasting_names
from lablib.classroom.grading.marks import LIMITS, Marker
from lablib.classroom.grading.records import Records, as_csv
from lablib.classroom.grading.submissions import read_upload
from lablib.classroom.grading.work import labs_of
from lablib.classroom.marking.guard import Limits
from lablib.errors import BadValue
from lablib.progress_bar import progress_bar
from lablib.views.picture import Picture


@dataclass
class Graded:
    """`missed` has the questions that most of the class got wrong, each after its lab."""

    rows: list[dict[str, Any]]
    loose: list[Path]
    pictures: list[Path] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)


def grade(
    assignment: Assignment, submissions: Path, table: Path, limits: Limits = LIMITS, jobs: int = 0
) -> Graded:
    """Marks a class, and writes the CSV. Marks are entered at once, so an interrupt loses none."""
    cancelled = threading.Event()
    marker = Marker(assignment.sources, limits._replace(cancelled=cancelled))
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="lablib-"))
        _refuse_mix_ups(assignment, submissions, table)
        learners, loose = class_in(submissions, Path(scratch))
        _refuse_classes_as_learners(assignment, submissions, learners)
        show = stack.enter_context(progress_bar())
        records = Records(assignment, stack.enter_context(assignment.gradebook()))
        pool = ThreadPoolExecutor(jobs or _jobs(limits.memory))
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(cancelled.set)
        show("Marking the starters", None)
        list(pool.map(marker.prepare, assignment.sources))
        learners = with_lasting_names(learners, assignment.root / "names.json", records.learners())
        marking = {pool.submit(marker.mark, learner): learner for learner in learners}
        show(f"Marked 0 of {len(learners)}", 0)
        for done, future in enumerate(as_completed(marking), 1):
            records.add(marking.pop(future), future.result())
            show(f"Marked {done} of {len(learners)}", done / len(learners))
        graded = Graded(records.rows(), [path for path in loose if path != table])
        assignment.write(table, as_csv(graded.rows))
        show("Refreshing the others' feedback", None)
        for name in records.submitters() - {learner.name for learner in learners}:
            records.write_feedback(name)
        _draw(assignment, records, graded)
    return graded


def _refuse_mix_ups(assignment: Assignment, submissions: Path, table: Path) -> None:
    root, folder = assignment.root.resolve(), submissions.resolve()
    own = [
        assignment.folder(step).parent for step in ("source", "release", "autograded", "feedback")
    ]
    if root.is_relative_to(folder) or any(folder.is_relative_to(path.resolve()) for path in own):
        raise BadValue(
            f"{submissions} holds the assignment's own files.",
            "Name a folder that holds only a folder for each learner.",
        )
    registered = assignment.registered()
    for lab in assignment.sources:
        if registered.get(lab.name) != lab.graded:
            raise BadValue(
                f"The gradebook does not have the points that {lab.path} has.",
                f"Run lablib assign {assignment.root} again, with the labs that it has.",
            )
    if table.exists() and (not table.is_file() or table.suffix in (".ipynb", ".db", ".py")):
        raise BadValue(f"{table} cannot take the marks.", "Name a file, as in: --csv marks.csv")
    table.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(table.parent, os.W_OK):
        raise BadValue(f"{table.parent} is not writable.", "Give --csv a file in another folder.")


def _refuse_classes_as_learners(
    assignment: Assignment, submissions: Path, learners: list[Learner]
) -> None:
    """Refuses if every learner's folder looks like a class. One of several may hold drafts."""
    handed_in = [learner for learner in learners if learner.files]
    if not handed_in:
        return
    first = _copies_of_labs(assignment, handed_in[0])
    others = (_copies_of_labs(assignment, learner) for learner in handed_in[1:])
    if _lie_apart(first) and all(map(_lie_apart, others)):
        folder = submissions / handed_in[0].name
        raise BadValue(
            f"{folder} looks like a whole class: several folders in it hold the same lab.",
            "Name that folder, unzipped, as the submissions. If it is one learner's, move one of "
            "the notebooks up into it.",
        )
    if len(learners) == 1 and _are_all_renamed(first):
        raise BadValue(
            f"{submissions / learners[0].name} is the only folder, and looks like a whole class: "
            "it holds one lab under several other names.",
            "Put each learner's notebook into a folder of their own. If they are all one "
            "learner's, give one of them the name that the lab was handed out with.",
        )


def _copies_of_labs(assignment: Assignment, learner: Learner) -> dict[Source, list[Path]]:
    """The paths of each lab's copies. Canvas and Moodle say whose files are whose, so give none."""
    copies = defaultdict(list)
    for copy in [] if learner.id else read_upload(learner.files).notebooks:
        if not copy.is_checkpoint:
            for lab in labs_of(copy, assignment.sources):
                copies[lab].append(Path(copy.name))
    return copies


def _lie_apart(copies: dict[Source, list[Path]]) -> bool:
    """Whether copies of a lab lie in several folders, and none in a folder above them all."""
    for paths in copies.values():
        folders = [path.parent for path in paths]
        if Path(os.path.commonpath(folders)) not in folders:
            return True
    return False


def _are_all_renamed(copies: dict[Source, list[Path]]) -> bool:
    """Whether a lab is there under several names, none of which is its own."""
    for lab, paths in copies.items():
        names = {path.name for path in paths}
        if len(names) > 1 and lab.path.name not in names:
            return True
    return False


def _jobs(memory: int) -> int:
    """One for each core, as far as each could take all the memory that it may."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, min(cores, int(psutil.virtual_memory().available // memory)))


def _draw(assignment: Assignment, records: Records, graded: Graded) -> None:
    for lab in assignment.sources:
        path, questions = assignment.questions(lab.name), []
        with suppress(OSError, ValueError):
            questions = json.loads(path.read_bytes())
        summaries = [records.summary(learner, lab.name) for learner in records.learners()]
        picks = [each["picks"] for each in summaries if each.get("is_marked")]
        if picks and (found := picture.tallies(questions, picks)):
            draw = partial(picture.predictions, Lab(lab.path).title, found)
            graded.pictures.append(path.with_suffix(".png"))
            write(graded.pictures[-1], Picture(draw).png())
            graded.missed += [f"{lab.name}: {t.question}" for t in found if t.is_missed]
