"""From a learner's files to the points for each exercise."""

import tempfile
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from lablib.classroom.grading import confinement
from lablib.classroom.grading.assignment import Source
from lablib.classroom.grading.attempt import Examiner, Judgement
from lablib.classroom.grading.code import Value
from lablib.classroom.grading.learners import Learner
from lablib.classroom.grading.modules import Files, fill, named_in
from lablib.classroom.grading.own_tests import OwnTest
from lablib.classroom.grading.submissions import printable, read_upload
from lablib.classroom.grading.tasks import Task
from lablib.classroom.grading.work import Answer, Marked, Work, answers_to, unused, work_on
from lablib.classroom.marking import guard
from lablib.classroom.marking.child import Failure
from lablib.classroom.marking.rubric import SAFE, VALUES
from lablib.errors import LabError
from streamsan.units import GiB, format_size
from streamsan.wording import brief, shortened

LIMITS = guard.Limits(cpu_seconds=20, wait_seconds=20, memory=2 * GiB, confined=True)
RULE = (
    "If you hand in several versions of your code, the best one counts. A choice or another plain "
    "value counts only once: the one in the exercise's own cell, in the notebook whose name "
    "comes last."
)


class _MadeThere:
    """Is unpickled as an `Examiner`, so that loading the exercise costs the answer no time."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return Examiner, self._arguments


class Marker:
    def __init__(self, labs: list[Source], limits: guard.Limits) -> None:
        self._labs, self._limits = labs, limits
        self._starters: dict[tuple[str, str], Judgement] = {}

    def prepare(self, lab: Source) -> None:
        """Marks the starters, which also shows that this machine can mark the lab at all."""
        for name, task in (lab.tasks | lab.tests).items():
            self._starters[lab.name, name] = self._try(lab, task, task.starter)

    def mark(self, learner: Learner, labs: list[Source] | None = None) -> list[Work]:
        try:
            upload = read_upload(learner.files)
            works = [work_on(lab, upload.notebooks, self._labs) for lab in self._labs]
            passed_over = [*learner.replaced, *unused(upload, works)]
        except Exception as error:  # Whatever one submission holds, it must stop no other.
            return [Work(lab, [], [_trouble(error)]) for lab in labs or self._labs]
        works = [work for work in works if work.lab in (labs or self._labs)]
        for work in works:
            work.passed_over = passed_over
            if not work.copies:
                continue
            for name, task in (work.lab.tasks | work.lab.tests).items():
                try:
                    work.marks[name] = self._marked(work, name, task)
                except (CancelledError, OSError):  # A full disk is not the learner's fault.
                    raise
                except Exception as error:
                    work.marks[name] = Marked(_trouble(error), _trouble(error))
        return works

    def _marked(self, work: Work, name: str, task: Task | OwnTest) -> Marked:
        """The mark for the answer that counts by the `RULE`."""
        answers = answers_to(task, name, work)
        guesses = [answer for answer in answers if task.is_guess(answer.value)]
        marked = self._best(work, name, task, [a for a in answers if a not in guesses[1:]])
        if len(guesses) > 1:
            note = f"Of several choices only one counts, from {guesses[0].notebook}."
            return marked._replace(note=f"{note} {marked.note}".strip())
        return marked

    def _best(self, work: Work, name: str, task: Task | OwnTest, answers: list[Answer]) -> Marked:
        starter, best = self._starters[work.lab.name, name], None
        for answer in answers:
            judged = self._try(work.lab, task, answer.value, answer.files)
            if isinstance(task, OwnTest):
                marked = _tested(judged, task, answer)
            else:
                marked = _scored(judged, starter, answer)
            if marked.share > (best.share if best else 0) or (answer.is_named and not best):
                best = marked
            if marked.share == 1:
                break
        if best:
            return best
        if isinstance(task, Task) and any(any(task.named_answers(c.code)) for c in work.copies):
            hint = f"The starter is unchanged.\n{starter.hint or ''}"
            return Marked(hint, "The starter is unchanged.", Answer(task.starter, {}))
        return Marked(hint="No answer was found.", note="No answer was found.")

    def _try(
        self, lab: Source, task: Task | OwnTest, answer: Value, files: Files | None = None
    ) -> Judgement:
        """Runs an answer among a learner's files. The exercise loads among the instructor's."""
        limits = self._limits
        with tempfile.TemporaryDirectory(prefix="lablib-", ignore_cleanup_errors=True) as folder:
            fill(Path(folder), lab.files)
            examiner: Any = _MadeThere(task.exercise, task.starter, folder, limits.cpu_seconds)
            sandbox = confinement.sandbox(folder) if limits.confined else None
            with guard.apart(examiner, limits, sandbox) as call:
                fill(Path(folder), {**lab.handed_out, **(files or {}), **_kept_back(lab, task)})
                outcome = call((answer,))
        if isinstance(error := outcome.value, LabError):
            raise LabError(f"{lab.name} cannot be marked here. {error.cause}", error.remedy)
        if isinstance(judged := outcome.value, Judgement):
            return judged._replace(hint=judged.hint and printable(judged.hint))
        return Judgement({}, printable(f"Your answer {_in_words(outcome.failure, limits)}."))


def _in_words(failure: Failure | None, limits: guard.Limits) -> str:
    if failure is None:
        return "gives no result"
    if failure.kind == "time":
        return f"was stopped at the limit of {limits.cpu_seconds:g} s"
    if failure.kind == "memory":
        return f"was stopped at {format_size(limits.memory)} of memory"
    return failure.text


def _kept_back(lab: Source, task: Task | OwnTest) -> Files:
    """The files that a test needs, and that learners did not get."""
    statements = task.statements if isinstance(task, OwnTest) else []
    needed = named_in("\n".join(statement.code for statement in statements), lab.files)
    return {name: content for name, content in needed.items() if name not in lab.handed_out}


def _trouble(error: Exception) -> str:
    return printable(f"It could not be marked: {brief(error)}.")


def _scored(judged: Judgement, starter: Judgement, answer: Answer) -> Marked:
    """An answer's share of the points. What the starter meets counts only if it meets more."""
    criteria, hint = judged.criteria, judged.hint
    if hint is None:
        return Marked("", "", answer, criteria, criteria, 1)
    earned = _credited(criteria)
    if earned and earned <= _credited(starter.criteria):
        if judged.calls == starter.calls:
            earned, hint = set(), f"It makes the same CUDA calls as the starter.\n{hint}"
        else:
            earned = {VALUES}
    if not earned:
        return Marked(hint, shortened(hint, 200), answer, criteria)
    return Marked(hint, "", answer, criteria, earned, len(earned) / len(criteria))


def _tested(judged: Judgement, test: OwnTest, answer: Answer) -> Marked:
    hint, share = judged.hint or "", test.share(judged.hint)
    return Marked(hint, "" if share else shortened(hint, 200), answer, share=share)


def _credited(criteria: Mapping[str, bool]) -> set[str]:
    """The criteria that earn points: none without right values, and only that if unsafe."""
    if not criteria.get(VALUES):
        return set()
    return {name for name, met in criteria.items() if met} if criteria.get(SAFE) else {VALUES}
