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
from lablib.classroom.grading.marks import LIMITS, Marked, Marker, Work, credited
from lablib.classroom.grading.submissions import printable

_FORMULA = tuple("=+-@\t\r\n")
notebooks: Any = nbformat.v4


class Records:
    """Nothing here touches a mark or a comment that the instructor has entered."""

    def __init__(self, assignment: Assignment, gradebook: Any) -> None:
        self._assignment, self._gradebook = assignment, gradebook
        converter = GenerateFeedback(coursedir=assignment.course, config=assignment.config)
        self._feedback = HTMLExporter(parent=converter, config=converter.config)
        for step in converter.preprocessors:
            self._feedback.register_preprocessor(step)

    def add(self, folder: Path, works: list[Work]) -> None:
        learner, assignment = printable(folder.name), self._assignment
        self._gradebook.update_or_create_student(learner)
        self._gradebook.update_or_create_submission(NAME, learner)
        collected = assignment.folder("submitted", learner)
        is_collected = collected.resolve().is_relative_to(folder.resolve())
        collected.mkdir(parents=True, exist_ok=True) if not is_collected else None
        for stamp in (folder / NAME / "timestamp.txt", folder / "timestamp.txt"):
            with suppress(OSError, ValueError, OverflowError):
                timestamp = stamp.read_text(encoding="utf-8").strip()
                self._gradebook.update_or_create_submission(NAME, learner, timestamp=timestamp)
                write(assignment.folder("autograded", learner) / stamp.name, timestamp.encode())
        for work in works:
            if work.copies and not is_collected:
                assignment.write(collected / work.lab.path.name, work.as_submitted)
            notebook = self._unless_marked_before(learner, work) or self.save(learner, work)
            write(self._autograded(learner, work.lab.name), as_bytes(notebook))
            resources = assignment.resources(work.lab.name, learner)
            page, _ = self._feedback.from_notebook_node(notebook, resources)
            write(assignment.folder("feedback", learner) / f"{work.lab.name}.html", page.encode())

    def _unless_marked_before(self, learner: str, work: Work) -> Any:
        """A notebook that was marked before, and is now gone or unreadable, keeps its marks."""
        if work.copies or not self.told(learner, work.lab.name).get("is_marked"):
            return None
        notebook = notebooks.reads(self._autograded(learner, work.lab.name).read_text("utf-8"))
        notebook.metadata.lablib.now = [*work.notes, "Its earlier marks are kept."]
        return notebook

    def save(self, learner: str, work: Work) -> Any:
        """Enters the marks, and gives the notebook that shows them."""
        cells = [_plain_text("\n".join([learner, *work.notes]))]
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
            elif name in grades or grading.get("solution"):
                written = (c for each in work.copies for c in each.notebook.cells)
                cell.source = next((c.source for c in written if c.grade_id == name), cell.source)
                if cell.cell_type == "markdown" and grading.get("solution"):
                    cell.source = _plain_text(cell.source).source
                notes += [f"{name}: Mark it in nbgrader."] if name in grades else []
            elif "exercise-statement" not in cell.metadata.get("tags", []):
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
            return dict(
                json.loads(self._autograded(learner, lab).read_bytes())["metadata"]["lablib"]
            )
        return {"notes": ["Nothing has been handed in."]}

    def learners(self) -> list[str]:
        return sorted(student.id for student in self._gradebook.students)

    def rows(self) -> list[dict[str, Any]]:
        """One for everybody in the gradebook. A lab that was never marked has empty fields."""
        self._gradebook.db.expire_all()
        labs = self._assignment.sources
        submissions = {
            each.student.id: each for each in self._gradebook.assignment_submissions(NAME)
        }
        names = [name for lab in labs for name in lab.graded]
        rows = []
        for learner in self.learners():
            row: dict[str, Any] = {"learner": learner, "points": 0, **dict.fromkeys(names, "")}
            notes = []
            for lab in labs:
                told = self.told(learner, lab.name)
                for note in (*told.get("now", []), *told.get("notes", [])):
                    notes.append(note if note.partition(":")[0] in names else f"{lab.name}: {note}")
            for notebook in submissions[learner].notebooks if learner in submissions else ():
                marked = (
                    g for g in notebook.grades if (g.auto_score, g.manual_score) != (None,) * 2
                )
                row |= {grade.name: _number(grade.score) for grade in marked}
                penalty = notebook.late_submission_penalty or 0
                row["points"] = _number(row["points"] + notebook.score - penalty)
                notes += [f"{notebook.name}: {penalty:g} off for lateness."] if penalty else []
            rows.append(row | {"notes": " ".join(notes)})
        return rows


def _number(points: float) -> float:
    return int(points) if points == int(points) else round(points, 2)


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    """Text is quoted, and an apostrophe keeps a spreadsheet from taking it for a formula."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_MINIMAL)
    writer.writerow(rows[0])
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(
            f"'{v}" if isinstance(v, str) and v.lstrip(" ").startswith(_FORMULA) else v
            for v in row.values()
        )
    return file.getvalue().encode()


def _plain_text(text: str) -> Any:
    """A cell in which neither HTML, Markdown nor TeX has any effect."""
    escaped = html.escape(text).replace("$", "&#36;").replace("\\", "&#92;").replace("\n", "<br>")
    return notebooks.new_markdown_cell(
        f'<pre style="white-space:pre-wrap">{escaped}</pre>', id="who"
    )


def _show(cell: Any, mark: Marked) -> None:
    """The code that was run, at its own line numbers if it is one cell's, and how it did."""
    statements = mark.answer.statements if mark.answer else []
    parts = dict.fromkeys(s.code for s in statements if not s.is_import)
    cell.source = "\n\n".join([*parts, *[mark.answer.expression] * 1] if mark.answer else [])
    counted = credited(mark.criteria)
    lines = [
        f"{name}: {'yes' if name in counted else 'not counted yet' if met else 'no'}"
        for name, met in mark.criteria.items()
    ]
    text = "\n\n".join(filter(None, ["\n".join(lines), mark.hint or "Solved."]))
    cell.outputs = [notebooks.new_output("stream", name="stdout", text=printable(text))]


class MarkAnswers(NbGraderPreprocessor):  # type: ignore[misc]
    """For `nbgrader autograde`, which runs in the assignment's folder."""

    def preprocess(self, notebook: Any, resources: Any) -> Any:
        assignment, names = Assignment.open(Path.cwd()), resources["nbgrader"]
        labs = [lab for lab in assignment.sources if lab.name == names["notebook"]]
        marker = Marker(assignment.sources, LIMITS)
        marker.prepare(labs[0])
        (work,) = marker.mark(assignment.folder("submitted", names["student"]), labs)
        with assignment.gradebook() as gradebook:
            return Records(assignment, gradebook).save(names["student"], work), resources
