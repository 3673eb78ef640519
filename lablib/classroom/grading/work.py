"""A learner's work on a lab: the notebooks that are copies of it, and the answers in them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lablib.classroom.grading.archives import CHECKPOINTS
from lablib.classroom.grading.assignment import Source
from lablib.classroom.grading.code import Value
from lablib.classroom.grading.modules import Files, named_in, needed_by
from lablib.classroom.grading.own_tests import OwnTest
from lablib.classroom.grading.submissions import Submitted, Upload
from lablib.classroom.grading.tasks import Task

_ALIKE = 0.3
"""A notebook with this share of its cells from a lab is a copy of that lab."""


class Answer(NamedTuple):
    """`files` are the learner's own that it needs. Unless `is_named`, it only looks like one."""

    value: Value
    files: Files
    notebook: str = ""
    is_named: bool = True


class Marked(NamedTuple):
    """`earned` are the criteria that count, for this `share`. `note` goes into the CSV."""

    hint: str = ""
    note: str = ""
    answer: Answer | None = None
    criteria: Mapping[str, bool] = {}
    earned: Collection[str] = ()
    share: float = 0


@dataclass
class Work:
    """What a learner handed in for one lab. `copies` are the notebooks that could be read.

    `passed_over` names the learner's files that no lab has a use for.
    """

    lab: Source
    copies: list[Submitted]
    notes: list[str]
    marks: dict[str, Marked] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)

    @property
    def as_submitted(self) -> bytes:
        """The most complete copy, in a form that nbgrader can read."""
        return max(self.copies, key=lambda copy: len(copy.notebook.cells)).readable


def work_on(lab: Source, found: list[Submitted], labs: list[Source]) -> Work:
    copies = [copy for copy in found if lab in labs_of(copy, labs)]
    whole = [copy for copy in copies if not copy.is_checkpoint and not copy.damage]
    copies = [copy for copy in copies if not (whole and copy.is_checkpoint)]
    unknown = [copy for copy in found if not copies and not labs_of(copy, labs)]
    notes = [copy.damage for copy in (*copies, *unknown) if copy.damage]
    copies = [copy for copy in copies if copy.notebook.cells]
    if len(copies) > 1:
        names = ", ".join(copy.name for copy in copies)
        notes.append(f"Marked from {names}.")
    elif copies and Path(copies[0].name).name != lab.path.name:
        notes.append(f"Marked from {copies[0].name}.")
    elif not copies:
        notes.insert(0, "No notebook can be marked." if notes else "The notebook is missing.")
    return Work(lab, copies, notes)


def labs_of(copy: Submitted, labs: list[Source]) -> list[Source]:
    """The labs of which it is a copy, by its cells, or else by its name or its answers."""
    texts = {cell.source.strip() for cell in copy.notebook.cells}
    shared = {lab: len(texts & lab.texts) for lab in labs}
    nearest = max(shared, key=shared.__getitem__)
    if shared[nearest] > max(1, _ALIKE * min(len(texts), len(nearest.texts))):
        return [lab for lab in shared if lab is nearest or 2 * shared[lab] > len(lab.texts)]
    return [
        lab
        for lab in labs
        if lab.name.casefold() in Path(copy.name).name.casefold()
        or any(any(task.named_answers(copy.code)) for task in lab.tasks.values())
    ]


def unused(upload: Upload, works: list[Work]) -> list[str]:
    """The files that play no part, but for checkpoints and the files that were handed out."""
    copies = [copy for work in works for copy in work.copies]
    known = [path.name for path in works[0].lab.path.parent.rglob("*")]
    for copy in copies:
        code = "\n".join(statement.code for statement in copy.code)
        known += [Path(path).name for path in named_in(code, copy.files(handed_out={}))]
    known.append("timestamp.txt")  # nbgrader adds it to what it collects.
    names = [notebook.name for notebook in upload.notebooks if notebook not in copies]
    names += [name for name in upload.others if Path(name).name not in known]
    return [name for name in names if CHECKPOINTS not in name]


def answers_to(task: Task | OwnTest, name: str, work: Work) -> list[Answer]:
    """Each different answer that the learner wrote, from the last notebook to the first."""
    found: dict[Any, Answer] = {}
    for copy in reversed(work.copies):
        files = copy.files(work.lab.handed_out)
        for value, is_named in _candidates(task, name, copy):
            needed = needed_by(value, files).items()
            own = {path: text for path, text in needed if work.lab.handed_out.get(path) != text}
            if own or isinstance(task, OwnTest) or not task.is_given(value):
                answer = Answer(value, own, copy.name, is_named)
                found.setdefault((value.meaning, *sorted(own.items())), answer)
    return list(found.values())


def _candidates(task: Task | OwnTest, name: str, copy: Submitted) -> Iterator[tuple[Value, bool]]:
    if isinstance(task, OwnTest):
        yield from ((value, True) for value in task.answers(copy))
    else:
        yield from ((value, True) for value in task.named_answers(copy.code, copy.places_of(name)))
        yield from ((value, False) for value in task.likely_answers(copy.code))
