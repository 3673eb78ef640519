"""From a learner's folder to the points for each exercise."""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lablib.classroom.grading.assignment import Source
from lablib.classroom.grading.attempt import Examiner, Finding
from lablib.classroom.grading.code import Value, code_of
from lablib.classroom.grading.submissions import Submitted, notebooks_in, printable
from lablib.classroom.grading.tasks import Task
from lablib.classroom.marking import guard
from lablib.classroom.marking.rubric import SAFE, VALUES
from lablib.errors import LabError
from lablib.installation import brief
from lablib.units import GiB, format_size

LIMITS = guard.Limits(cpu_seconds=20, wait_seconds=20, memory=2 * GiB)
MOST_TRIES = 6
_ALIKE = 0.3
"""A notebook with this share of its cells from a lab is a copy of that lab."""


class Marked(NamedTuple):
    """`earned` are the criteria that count. `note` goes into the CSV."""

    hint: str = ""
    note: str = ""
    answer: Value | None = None
    criteria: Mapping[str, bool] = {}
    earned: Collection[str] = ()

    @property
    def share(self) -> float:
        return len(self.earned) / len(self.criteria) if self.earned else 0


@dataclass
class Work:
    """What a learner handed in for one lab. `copies` are the notebooks that could be read."""

    lab: Source
    copies: list[Submitted]
    notes: list[str]
    marks: dict[str, Marked] = field(default_factory=dict)

    @property
    def as_submitted(self) -> bytes:
        """The most complete copy, in a form that nbgrader can read."""
        return max(self.copies, key=lambda copy: len(copy.notebook.cells)).readable


class _MadeThere:
    """Is unpickled as an `Examiner`, so that loading the exercise costs the answer no time."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return Examiner, self._arguments


class Marker:
    def __init__(self, labs: list[Source], limits: guard.Limits) -> None:
        self._labs, self._limits = labs, limits
        self._starters: dict[tuple[str, str], Finding] = {}

    def prepare(self, lab: Source) -> None:
        """Marks the starters, which also shows that this machine can mark the lab at all."""
        for name, task in lab.tasks.items():
            self._starters[lab.name, name] = self._try(lab, task, task.starter)

    def given_away(self, lab: Source) -> Iterator[str]:
        """The exercises that the notebook solves as it is handed out."""
        code = code_of(lab.notebook)
        for name, task in lab.tasks.items():
            answers = {answer.meaning: answer for answer in task.named_answers(code)}
            if any(self._try(lab, task, answer).hint is None for answer in answers.values()):
                yield name

    def mark(self, folder: Path, labs: list[Source] | None = None) -> list[Work]:
        try:
            found = list(notebooks_in(folder))
            works = [self._work(lab, found) for lab in labs or self._labs]
        except Exception as error:  # Whatever one submission holds, it must stop no other.
            return [Work(lab, [], [_trouble(error)]) for lab in labs or self._labs]
        for work in works:
            for name in work.lab.tasks if work.copies else ():
                try:
                    work.marks[name] = self._best(work, name)
                except CancelledError:
                    raise
                except Exception as error:
                    work.marks[name] = Marked(_trouble(error), _trouble(error))
        return works

    def _work(self, lab: Source, found: list[Submitted]) -> Work:
        """A notebook is known by its cells, or else by its name or the answers that it has."""
        copies = [copy for copy in found if lab in self._labs_of(copy)]
        whole = [copy for copy in copies if not copy.is_checkpoint and not copy.damage]
        copies = [copy for copy in copies if not (whole and copy.is_checkpoint)]
        unknown = [copy for copy in found if not copies and not self._labs_of(copy)]
        notes = [copy.damage for copy in (*copies, *unknown) if copy.damage]
        copies = [copy for copy in copies if copy.notebook.cells]
        if len(copies) > 1:
            names = ", ".join(copy.name for copy in copies)
            notes.append(f"Each exercise has its best mark from {names}.")
        elif copies and Path(copies[0].name).name != lab.path.name:
            notes.append(f"Marked from {copies[0].name}.")
        elif not copies:
            notes.insert(0, "No notebook can be marked." if notes else "The notebook is missing.")
        return Work(lab, copies, notes)

    def _labs_of(self, copy: Submitted) -> list[Source]:
        texts = {cell.source.strip() for cell in copy.notebook.cells}
        shared = {lab: len(texts & lab.texts) for lab in self._labs}
        nearest = max(shared, key=shared.__getitem__)
        if shared[nearest] > max(1, _ALIKE * min(len(texts), len(nearest.texts))):
            return [lab for lab in shared if lab is nearest or 2 * shared[lab] > len(lab.texts)]
        return [
            lab
            for lab in self._labs
            if lab.name.casefold() in Path(copy.name).name.casefold()
            or any(any(task.named_answers(copy.code)) for task in lab.tasks.values())
        ]

    def _best(self, work: Work, name: str) -> Marked:
        task, starter = work.lab.tasks[name], self._starters[work.lab.name, name]
        best = None
        for copy, answer, is_named in islice(_own_answers(task, work.copies), MOST_TRIES):
            finding = self._try(work.lab, task, answer, copy.folder)
            marked = _scored(finding, starter, answer)
            if marked.share > (best.share if best else 0) or (is_named and not best):
                best = marked
            if marked.share == 1:
                break
        if best:
            return best
        if any(any(task.named_answers(copy.code)) for copy in work.copies):
            hint = f"The starter is unchanged.\n{starter.hint or ''}"
            return Marked(hint, "The starter is unchanged.", task.starter)
        return Marked(hint="No answer was found.", note="No answer was found.")

    def _try(self, lab: Source, task: Task, answer: Value, beside: Path | None = None) -> Finding:
        """The learner's modules are copied first, so that the instructor's files replace them."""
        limits = self._limits
        with tempfile.TemporaryDirectory(prefix="lablib-", ignore_cleanup_errors=True) as folder:
            for module in beside.glob("*.py") if beside else ():
                with suppress(OSError):
                    if module.is_file() and not module.is_symlink():
                        shutil.copyfile(module, Path(folder, module.name))
            shutil.copytree(lab.path.parent, folder, dirs_exist_ok=True)
            examiner: Any = _MadeThere(task.exercise, task.starter, folder, limits.cpu_seconds)
            with guard.apart(examiner, limits) as call:
                outcome = call((answer,))
        if isinstance(error := outcome.value, LabError):
            raise LabError(f"{lab.name} cannot be marked here. {error.cause}", error.remedy)
        if isinstance(finding := outcome.value, Finding):
            return finding._replace(hint=finding.hint and printable(finding.hint))
        did = {
            guard.ENDLESS: f"was stopped at the limit of {limits.cpu_seconds:g} s",
            "takes too much memory": f"was stopped at {format_size(limits.memory)} of memory",
        }.get(str(outcome.failure), outcome.failure)
        return Finding({}, printable(f"Your answer {did}."))


def _trouble(error: Exception) -> str:
    return printable(f"It could not be marked: {brief(error)}.")


def _own_answers(task: Task, copies: list[Submitted]) -> Iterator[tuple[Submitted, Value, bool]]:
    """Each different answer that the learner wrote, and whether it was named as the answer."""
    met = set()
    for find in (task.named_answers, task.likely_answers):
        for copy in copies:
            for answer in find(copy.code):
                if answer.meaning not in met and not task.is_given(answer):
                    met.add(answer.meaning)
                    yield copy, answer, find == task.named_answers


def _scored(finding: Finding, starter: Finding, answer: Value) -> Marked:
    """What the starter meets already is no achievement, until the answer meets more."""
    criteria, hint = finding.criteria, finding.hint
    if hint is None:
        return Marked("", "", answer, criteria, criteria)
    earned = _credited(criteria)
    if earned and earned <= _credited(starter.criteria):
        is_starter = finding.calls == starter.calls
        earned = set() if is_starter else {VALUES}
        hint = "It makes the same CUDA calls as the starter.\n" * is_starter + hint
    return Marked(hint, "" if earned else " ".join(hint.split())[:200], answer, criteria, earned)


def _credited(criteria: Mapping[str, bool]) -> set[str]:
    """Doing nothing is safe, and never waiting keeps the overlap, so neither counts alone."""
    if not criteria.get(VALUES):
        return set()
    return {name for name, met in criteria.items() if met} if criteria.get(SAFE) else {VALUES}
