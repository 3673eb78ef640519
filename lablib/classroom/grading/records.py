"""Marks as nbgrader keeps them: an autograded notebook, the gradebook, and a page of feedback."""

import copy
import csv
import io
import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbconvert import HTMLExporter
from nbformat import v4
from nbgrader.converters import GenerateFeedback
from nbgrader.preprocessors import AssignLatePenalties, NbGraderPreprocessor

from lablib.classroom.cells import read_notebook
from lablib.classroom.copies import as_bytes
from lablib.classroom.grading.assignment import NAME, Assignment, write
from lablib.classroom.grading.feedback import plain_text, show_answer, show_test
from lablib.classroom.grading.learners import Learner
from lablib.classroom.grading.marks import LIMITS, RULE, Marker
from lablib.classroom.grading.work import Marked, Work

_FORMULA = tuple("=+-@\t\r\n")
_MOST_NAMED = 50


class Records:
    """Nothing here touches a mark or a comment that the instructor has entered."""

    def __init__(self, assignment: Assignment, gradebook: Any) -> None:
        self._assignment, self._gradebook = assignment, gradebook
        converter = GenerateFeedback(coursedir=assignment.course, config=assignment.config)
        self._feedback = HTMLExporter(parent=converter, config=converter.config)
        for step in converter.preprocessors:
            self._feedback.register_preprocessor(step)

    def add(self, learner: Learner, works: list[Work]) -> None:
        """The learner's own folder is never written to, even where nbgrader collected it."""
        name, assignment = learner.name, self._assignment
        collected = assignment.folder("submitted", name)
        is_own = any(collected.resolve().is_relative_to(e.resolve()) for e in learner.entries)
        self._enrol(name, collected / "timestamp.txt")
        for work in works:
            if work.copies and not is_own:
                assignment.write(collected / work.lab.path.name, work.as_submitted)
            notebook = self._marked_before(name, work) or self.enter(name, work)
            write(self._autograded(name, work.lab.name), as_bytes(notebook))
        self.write_feedback(name)

    def write_feedback(self, learner: str) -> None:
        """With the marks and the comments that the gradebook has now."""
        for lab in self._assignment.sources:
            if (path := self._autograded(learner, lab.name)).exists():
                resources = self._assignment.resources(lab.name, learner)
                page, _ = self._feedback.from_notebook_node(read_notebook(path), resources)
                folder = self._assignment.folder("feedback", learner)
                write(folder / f"{lab.name}.html", page.encode())

    def _enrol(self, learner: str, timestamp: Path) -> None:
        self._gradebook.update_or_create_student(learner)
        with self._gradebook.db.no_autoflush:  # Or SQLAlchemy warns of each new submission.
            self._gradebook.update_or_create_submission(NAME, learner)
        with suppress(FileNotFoundError, ValueError, OverflowError):
            time = timestamp.read_text(encoding="utf-8").strip()
            self._gradebook.update_or_create_submission(NAME, learner, timestamp=time)
            write(self._assignment.folder("autograded", learner) / timestamp.name, time.encode())

    def _marked_before(self, learner: str, work: Work) -> Any:
        """A notebook that was marked before, and is now gone or unreadable, keeps its marks."""
        if work.copies or not self.summary(learner, work.lab.name).get("is_marked"):
            return None
        notebook = v4.reads(self._autograded(learner, work.lab.name).read_text("utf-8"))
        notebook.metadata.lablib.now = [*work.notes, "Its earlier marks are kept."]
        notebook.metadata.lablib.passed_over = work.passed_over
        return notebook

    def enter(self, learner: str, work: Work) -> Any:
        """Enters the marks, and gives the notebook that shows them."""
        heading = plain_text(
            "\n".join([learner, *work.notes, *_passed_over(work.passed_over), RULE])
        )
        cells = [v4.new_markdown_cell(heading, id="learner")]
        notes = list(work.notes)
        submitted = self._gradebook.find_submission_notebook(work.lab.name, NAME, learner)
        grades = {grade.name: grade for grade in submitted.grades}
        for cell in copy.deepcopy(work.lab.notebook.cells):
            grading = cell.metadata.get("nbgrader", {})
            name = grading.get("grade_id")
            if name in work.lab.tasks or name in work.lab.tests:
                mark = work.marks.get(name) or Marked(hint=" ".join(work.notes))
                grades[name].auto_score = mark.share * grades[name].max_score
                grades[name].needs_manual_grade = False
                notes += [f"{name}: {mark.note}"] if mark.note else []
                show = show_answer if name in work.lab.tasks else show_test
                show(cell, mark)
            elif grading.get("solution"):
                written = (c for each in work.copies for c in each.notebook.cells)
                text = next((c.source for c in written if c.grade_id == name), "")
                cell.source = text if cell.cell_type == "code" else plain_text(text)
            elif name not in grades and "exercise-statement" not in cell.metadata.get("tags", []):
                continue
            cells.append(cell)
        self._gradebook.db.commit()
        picks = max((each.picks for each in work.copies), key=len, default={})
        summary = {"notes": notes, "is_marked": bool(work.copies), "picks": picks}
        summary["passed_over"] = work.passed_over
        metadata = work.lab.notebook.metadata | {"lablib": summary}
        notebook = v4.new_notebook(cells=cells, metadata=metadata)
        if submitted.assignment.total_seconds_late or submitted.late_submission_penalty:
            resources = self._assignment.resources(work.lab.name, learner)
            AssignLatePenalties(config=self._assignment.config).preprocess(notebook, resources)
        return notebook

    def _autograded(self, learner: str, lab: str) -> Path:
        return self._assignment.folder("autograded", learner) / f"{lab}.ipynb"

    def summary(self, learner: str, lab: str) -> dict[str, Any]:
        """The notes and the predictions, which a learner's autograded notebook carries."""
        with suppress(OSError, ValueError, LookupError):
            notebook = json.loads(self._autograded(learner, lab).read_bytes())
            return dict(notebook["metadata"]["lablib"])
        return {"notes": ["It has not been marked."]}

    def learners(self) -> list[str]:
        return sorted(student.id for student in self._gradebook.students)

    def submitters(self) -> set[str]:
        return {each.student.id for each in self._gradebook.assignment_submissions(NAME)}

    def rows(self) -> list[dict[str, Any]]:
        """One for everybody in the gradebook. A lab that was never marked has empty fields."""
        self._gradebook.db.expire_all()
        submissions = self._gradebook.assignment_submissions(NAME)
        submitted = {each.student.id: each.notebooks for each in submissions}
        return [self._row(learner, submitted.get(learner, [])) for learner in self.learners()]

    def _row(self, learner: str, submitted: list[Any]) -> dict[str, Any]:
        labs, notes = self._assignment.sources, []
        marks: dict[str, Any] = {name: "" for lab in labs for name in lab.graded}
        passed_over: dict[str, None] = {}
        for lab in labs:
            summary = self.summary(learner, lab.name)
            passed_over |= dict.fromkeys(summary.get("passed_over", []))
            for note in (*summary.get("now", []), *summary.get("notes", [])):
                notes.append(note if note.partition(":")[0] in marks else f"{lab.name}: {note}")
        notes += _passed_over(passed_over)
        points = 0.0
        for notebook in submitted:
            for grade in (grade for grade in notebook.grades if grade.name in marks):
                if grade.manual_score is not None:
                    notes.append(f"{grade.name}: The mark was entered in nbgrader.")
                elif grade.auto_score is None:
                    notes.append(f"{grade.name}: It has no mark yet.")
                    continue
                marks[grade.name] = _number(grade.score)
                points += grade.score
            if penalty := notebook.late_submission_penalty:
                notes.append(f"{notebook.name}: It was late, which costs {penalty:g}.")
                points -= penalty
        return {"learner": learner, "points": _number(points), **marks, "notes": " ".join(notes)}


def _passed_over(files: Collection[str]) -> list[str]:
    names = list(files)[:_MOST_NAMED]
    if len(files) > _MOST_NAMED:
        names.append(f"and {len(files) - _MOST_NAMED} more")
    return [f"Passed over: {', '.join(names)}."] if names else []


def _number(points: float) -> float:
    rounded = round(points, 2)
    return int(rounded) if rounded == int(rounded) else rounded


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    """Text is quoted, and an apostrophe keeps a spreadsheet from taking it for a formula."""
    file = io.StringIO()
    csv.writer(file).writerow(rows[0])
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(
            f"'{v}" if isinstance(v, str) and v.lstrip(" ").startswith(_FORMULA) else v
            for v in row.values()
        )
    return file.getvalue().encode()


class MarkAnswers(NbGraderPreprocessor):  # type: ignore[misc]
    """For `nbgrader autograde`, which runs in the assignment's folder."""

    def preprocess(self, notebook: Any, resources: Any) -> Any:
        assignment, names = Assignment.open(Path.cwd()), resources["nbgrader"]
        labs = [lab for lab in assignment.sources if lab.name == names["notebook"]]
        marker = Marker(assignment.sources, LIMITS)
        marker.prepare(labs[0])
        learner = Learner(names["student"])
        learner.add(assignment.folder("submitted", learner.name))
        (work,) = marker.mark(learner, labs)
        with assignment.gradebook() as gradebook:
            return Records(assignment, gradebook).enter(names["student"], work), resources
