"""Marks as nbgrader keeps them: an autograded notebook, the gradebook, and a page of feedback."""

import copy
import csv
import html
import io
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from nbgrader.converters import GenerateFeedback
from nbgrader.preprocessors import AssignLatePenalties, NbGraderPreprocessor

from lablib.classroom.copies import as_bytes
from lablib.classroom.grading.assignment import NAME, Assignment, write
from lablib.classroom.grading.marks import LIMITS, Marked, Marker, Work
from lablib.classroom.grading.submissions import printable

_FORMULA = tuple("=+-@\t\r\n")
notebooks: Any = nbformat.v4


class Records:
    """Nothing here touches a mark or a comment that the instructor has entered."""

    def __init__(self, assignment: Assignment, gradebook: Any) -> None:
        self._assignment, self._gradebook = assignment, gradebook
        converter = GenerateFeedback(coursedir=assignment.course, config=assignment.config)
        exporter: Any = HTMLExporter
        self._feedback = exporter(parent=converter, config=converter.config)
        for step in converter.preprocessors:
            self._feedback.register_preprocessor(step)

    def add(self, folder: Path, works: list[Work]) -> None:
        """`folder` is the learner's. It is never written to, even where nbgrader collected it."""
        learner, assignment = printable(folder.name), self._assignment
        collected = assignment.folder("submitted", learner)
        self._enrol(learner, collected / "timestamp.txt")
        for work in works:
            if work.copies and not collected.resolve().is_relative_to(folder.resolve()):
                assignment.write(collected / work.lab.path.name, work.as_submitted)
            notebook = self._marked_before(learner, work) or self.enter(learner, work)
            write(self._autograded(learner, work.lab.name), as_bytes(notebook))
            resources = assignment.resources(work.lab.name, learner)
            page, _ = self._feedback.from_notebook_node(notebook, resources)
            write(assignment.folder("feedback", learner) / f"{work.lab.name}.html", page.encode())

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
        if work.copies or not self.told(learner, work.lab.name).get("is_marked"):
            return None
        notebook = notebooks.reads(self._autograded(learner, work.lab.name).read_text("utf-8"))
        notebook.metadata.lablib.now = [*work.notes, "Its earlier marks are kept."]
        return notebook

    def enter(self, learner: str, work: Work) -> Any:
        """Enters the marks, and gives the notebook that shows them."""
        heading = _plain_text("\n".join([learner, *work.notes]))
        cells = [notebooks.new_markdown_cell(heading, id="learner")]
        notes = list(work.notes)
        submitted = self._gradebook.find_submission_notebook(work.lab.name, NAME, learner)
        grades = {grade.name: grade for grade in submitted.grades}
        for cell in copy.deepcopy(work.lab.notebook.cells):
            grading = cell.metadata.get("nbgrader", {})
            name = grading.get("grade_id")
            if name in work.lab.tasks:
                mark = work.marks.get(name) or Marked(hint=" ".join(work.notes))
                grades[name].auto_score = round(mark.share * grades[name].max_score, 2)
                grades[name].needs_manual_grade = False
                notes += [f"{name}: {mark.note}"] if mark.note else []
                _show(cell, mark)
            elif grading.get("solution"):
                written = (c for each in work.copies for c in each.notebook.cells)
                text = next((c.source for c in written if c.grade_id == name), "")
                cell.source = text if cell.cell_type == "code" else _plain_text(text)
            elif name not in grades and "exercise-statement" not in cell.metadata.get("tags", []):
                continue
            cells.append(cell)
        self._gradebook.db.commit()
        picks = max((each.picks for each in work.copies), key=len, default={})
        told = {"notes": notes, "is_marked": bool(work.copies), "picks": picks}
        metadata = work.lab.notebook.metadata | {"lablib": told}
        notebook = notebooks.new_notebook(cells=cells, metadata=metadata)
        if submitted.assignment.total_seconds_late or submitted.late_submission_penalty:
            resources = self._assignment.resources(work.lab.name, learner)
            AssignLatePenalties(config=self._assignment.config).preprocess(notebook, resources)
        return notebook

    def _autograded(self, learner: str, lab: str) -> Path:
        return self._assignment.folder("autograded", learner) / f"{lab}.ipynb"

    def told(self, learner: str, lab: str) -> dict[str, Any]:
        """The notes and the predictions, which a learner's autograded notebook carries."""
        with suppress(OSError, ValueError, LookupError):
            notebook = json.loads(self._autograded(learner, lab).read_bytes())
            return dict(notebook["metadata"]["lablib"])
        return {"notes": ["It has not been marked."]}

    def learners(self) -> list[str]:
        return sorted(student.id for student in self._gradebook.students)

    def rows(self) -> list[dict[str, Any]]:
        """One for everybody in the gradebook. A lab that was never marked has empty fields."""
        self._gradebook.db.expire_all()
        submissions = self._gradebook.assignment_submissions(NAME)
        submitted = {each.student.id: each.notebooks for each in submissions}
        return [self._row(learner, submitted.get(learner, [])) for learner in self.learners()]

    def _row(self, learner: str, submitted: list[Any]) -> dict[str, Any]:
        labs, notes = self._assignment.sources, []
        marks: dict[str, Any] = {name: "" for lab in labs for name in lab.graded}
        for lab in labs:
            told = self.told(learner, lab.name)
            for note in (*told.get("now", []), *told.get("notes", [])):
                notes.append(note if note.partition(":")[0] in marks else f"{lab.name}: {note}")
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


def _number(points: float) -> float:
    return int(points) if points == int(points) else round(points, 2)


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


def _plain_text(text: str) -> str:
    """HTML in which the text's own HTML, Markdown and TeX have no effect."""
    escaped = html.escape(text).replace("$", "&#36;").replace("\\", "&#92;").replace("\n", "<br>")
    return f'<pre style="white-space:pre-wrap;word-break:normal">{escaped}</pre>'


def _show(cell: Any, mark: Marked) -> None:
    """The code that was run, and how it did."""
    cell.source = ""
    if mark.answer:
        parts = [s.code for s in mark.answer.statements if not s.is_import]
        cell.source = "\n\n\n".join(dict.fromkeys([*parts, mark.answer.expression]))
    lines = [
        f"{name}: {'yes' if met else 'no'}"
        + (", but it earns no points yet" if met and name not in mark.earned else "")
        for name, met in mark.criteria.items()
    ]
    text = "\n\n".join(filter(None, ["\n".join(lines), mark.hint or "Solved."]))
    shown = {"text/plain": text, "text/html": _plain_text(text)}
    cell.outputs = [notebooks.new_output("display_data", shown)]


class MarkAnswers(NbGraderPreprocessor):  # type: ignore[misc]
    """For `nbgrader autograde`, which runs in the assignment's folder."""

    def preprocess(self, notebook: Any, resources: Any) -> Any:
        assignment, names = Assignment.open(Path.cwd()), resources["nbgrader"]
        labs = [lab for lab in assignment.sources if lab.name == names["notebook"]]
        marker = Marker(assignment.sources, LIMITS)
        marker.prepare(labs[0])
        (work,) = marker.mark(assignment.folder("submitted", names["student"]), labs)
        with assignment.gradebook() as gradebook:
            return Records(assignment, gradebook).enter(names["student"], work), resources
