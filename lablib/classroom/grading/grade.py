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
from lablib.classroom.grading.assignment import Assignment, write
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
    """Each learner's marks are entered as soon as they are known, so an interrupt loses none."""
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
    """One of several learners may keep drafts in folders. If all seem to, they are classes."""
    handed_in = [learner for learner in learners if learner.files]
    if handed_in and all(_is_like_a_class(assignment, learner) for learner in handed_in):
        folder = submissions / handed_in[0].name
        raise BadValue(
            f"{folder} looks like a whole class: several folders in it hold the same lab.",
            "Name that folder, unzipped, as the submissions. If it is one learner's, move one of "
            "the notebooks up into it.",
        )
    if len(learners) == 1 and _has_only_renamed_copies(assignment, learners[0]):
        raise BadValue(
            f"{submissions / learners[0].name} is the only folder, and looks like a whole class: "
            "it holds one lab under several other names.",
            "Put each learner's notebook into a folder of their own. If they are all one "
            "learner's, give one of them the name that the lab was handed out with.",
        )


def _has_only_renamed_copies(assignment: Assignment, learner: Learner) -> bool:
    if learner.id:
        return False
    names = defaultdict(set)
    for copy in read_upload(learner.files).notebooks:
        for lab in labs_of(copy, assignment.sources) if not copy.is_checkpoint else ():
            names[lab].add(Path(copy.name).name)
    return any(len(found) > 1 and lab.path.name not in found for lab, found in names.items())


def _is_like_a_class(assignment: Assignment, learner: Learner) -> bool:
    """Whether copies of a lab lie in several folders, and none in a folder above them all."""
    if learner.id:
        return False
    copies = [copy for copy in read_upload(learner.files).notebooks if not copy.is_checkpoint]
    folders = defaultdict(set)
    for copy in copies:
        for lab in labs_of(copy, assignment.sources):
            folders[lab].add(Path(copy.name).parent)
    return any(Path(os.path.commonpath(list(each))) not in each for each in folders.values())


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
        told = [records.told(learner, lab.name) for learner in records.learners()]
        picks = [each["picks"] for each in told if each.get("is_marked")]
        if picks and (found := picture.tallies(questions, picks)):
            draw = partial(picture.predictions, Lab(lab.path).title, found)
            graded.pictures.append(path.with_suffix(".png"))
            write(graded.pictures[-1], Picture(draw).png())
            graded.missed += [f"{lab.name}: {t.question}" for t in found if t.is_missed]
