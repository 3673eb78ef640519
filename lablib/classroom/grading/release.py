"""Makes the instructor's copy of each lab, and from that the learners' copy, as nbgrader does."""

import copy
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

import nbformat
from nbgrader.api import Comment, Grade, SubmittedNotebook
from nbgrader.converters import GenerateAssignment
from nbgrader.preprocessors import ClearSolutions, SaveCells
from nbgrader.utils import find_all_files
from traitlets.utils.importstring import import_item

from lablib.classroom import copies
from lablib.classroom.cells import BrokenLab, cells_of
from lablib.classroom.course import Course, Lab, is_an_instructors
from lablib.classroom.grading.assignment import CONFIG, NAME, Assignment, Source, points_in, write
from lablib.classroom.grading.marks import RULE
from lablib.classroom.grading.tasks import tasks_of
from lablib.classroom.naming import used_by
from lablib.classroom.solutions import has_a_placeholder, without_solution
from lablib.classroom.workspace import ASSIGNMENT, ORIGIN, Origin, digests
from lablib.errors import BadValue, LabError
from lablib.views.choices import MIME, Choice, saved_in
from streamsan.wording import brief

POINTS = 10
_HOOK = "c.GenerateAssignment.post_convert_hook"
_WITHHOLDING = f'{_HOOK} = "lablib.classroom.grading.release.release_again"\n'
_CONFIG = f'''\
"""nbgrader's settings for this folder. lablib assign and lablib grade read them too."""

c = get_config()  # noqa: F821

c.GenerateAssignment.preprocessors = [
    "nbgrader.preprocessors.IncludeHeaderFooter",
    "nbgrader.preprocessors.LockCells",
    "lablib.classroom.grading.release.KeepStarters",
    "nbgrader.preprocessors.ClearOutput",
    "nbgrader.preprocessors.CheckCellMetadata",
    "nbgrader.preprocessors.ComputeChecksums",
    "nbgrader.preprocessors.SaveCells",
    "nbgrader.preprocessors.ClearHiddenTests",
    "nbgrader.preprocessors.ClearMarkScheme",
    "nbgrader.preprocessors.ComputeChecksums",
]
{_WITHHOLDING}
# nbgrader autograde marks as lablib grade does, in place of running the whole notebook.
c.Autograde.sanitize_preprocessors = []
c.Autograde.autograde_preprocessors = ["lablib.classroom.grading.records.MarkAnswers"]
'''


class KeepStarters(ClearSolutions):  # type: ignore[misc]
    """An exercise's cell holds its starter, so it is not cleared. Its points go above it.

    The rule for which answer counts goes under the title.
    """

    def preprocess(self, notebook: Any, resources: Any) -> Any:
        notebook, resources = super().preprocess(notebook, resources)
        for index, cell in reversed(list(enumerate(notebook.cells))):
            if (grading := cell.metadata.get("nbgrader", {})).get("grade") and grading["solution"]:
                points = grading["points"]
                text = "**1 point**" if points == 1 else f"**{points:g} points**"
                shown = nbformat.v4.new_markdown_cell(text, id=f"points-{index}")
                notebook.cells.insert(index, shown)
        rule = nbformat.v4.new_markdown_cell(f"**What counts.** {RULE}", id="what-counts")
        notebook.cells.insert(1, rule)
        return notebook, resources

    def preprocess_cell(self, cell: Any, resources: Any, index: int) -> Any:
        is_starter = "exercise" in cell.metadata.get("tags", []) or has_a_placeholder(cell.source)
        if is_starter and self.begin_solution_delimeter not in cell.source:
            return cell, resources
        return super().preprocess_cell(cell, resources, index)


def assign(root: Path, course: Course, labs: Sequence[Lab], points: float | None) -> Assignment:
    """Adds the labs to the assignment. The instructor's edits stay until a lab changes."""
    assignment = Assignment(root.absolute())
    _refuse_other_folders(assignment.root, course)
    known = {path.name for path in assignment.root.glob(f"source/{NAME}/*.ipynb")}
    labs = [*labs, *(lab for lab in course.labs() if lab.path.name in known and lab not in labs)]
    files = copies.gathered(course, labs, solutions=False, tests=True)
    made = _with_points({Path(lab.path.name) for lab in labs}, files, points)
    if not any("nbgrader" in cell.metadata for new in made.values() for cell in new.cells):
        raise BadValue("These labs set no exercise.", "Assign a lab that calls an exercise's mark.")
    _configure(assignment.root / CONFIG)
    source = assignment.folder("source")
    marked = assignment.registered(only_marked=True)
    for name, new in made.items():
        notebook = _updated(source / name, new, points)
        if name.stem in marked and marked[name.stem].keys() != points_in(notebook).keys():
            raise BadValue(
                f"{name} has been marked with other exercises than it now has.",
                "Assign it in a new folder. This one is unchanged.",
            )
        files[name] = copies.as_bytes(notebook)
    earlier = _files_in(assignment)
    # A file of the course's that no lab names any longer is not handed out again.
    kept = {
        n: earlier[n] for n in earlier if n.suffix == ".ipynb" or not (course.path / n).exists()
    }
    release = _release(assignment, kept | files)
    for name, content in files.items():
        assignment.write(source / name, content)
    for lab in labs:
        write(assignment.questions(lab.path.stem), json.dumps(_questions(lab), indent=1).encode())
    _register(assignment)
    _hand_out(assignment, release)
    return assignment


def _configure(path: Path) -> None:
    """Writes nbgrader's settings. Older ones gain the hook without which it releases answers."""
    if not path.exists():
        write(path, _CONFIG.encode())
    elif _HOOK.encode() not in (settings := path.read_bytes()):
        write(path, settings + f"\n{_WITHHOLDING}".encode())


def release_again(notebooks: Sequence[str], **_: Any) -> None:
    """nbgrader's own command copies the whole lessons, so its release is replaced with ours."""
    assignment = Assignment(Path(notebooks[0]).absolute().parents[2])
    shutil.rmtree(assignment.folder("release"))
    try:
        _hand_out(assignment, _release(assignment, _files_in(assignment)))
    except LabError as error:
        raise SystemExit(str(error)) from None  # nbgrader would pass over any other exception.


def _questions(lab: Lab) -> list[Choice]:
    """As the instructor's notebook was saved, each with the source that its reveal names."""
    questions = {name: c for name, c in saved_in(lab.notebook).items() if "question" in c}
    for output in (output for cell in lab.notebook.cells for output in cell.get("outputs", [])):
        data = output.get("data", {})
        source = re.search(r"(?m)^\[(.+)\]$", data.get("text/plain", ""))
        if source and "question" in data.get(MIME, {}):
            questions[data[MIME]["name"]]["source"] = source[1]
    return list(questions.values())


def _refuse_other_folders(root: Path, course: Course) -> None:
    remedy = "Name a new folder, as in: lablib assign week-1"
    if root.resolve() == course.path or is_an_instructors(root):
        raise BadValue(f"{root} is a course's own folder.", f"{remedy} --course {root}")
    if (root / CONFIG).is_file() and "lablib" not in (root / CONFIG).read_text(errors="replace"):
        raise BadValue(f"{root} is an nbgrader course with settings of its own.", remedy)


def _with_points(names: set[Path], files: dict[Path, bytes], points: float | None) -> Any:
    """Each exercise gets a cell to itself, which is to nbgrader an answer that carries points."""
    made, taken = {}, set()
    with tempfile.TemporaryDirectory(prefix="lablib-") as folder:
        for name, content in files.items():
            if name.suffix == ".py":
                write(folder / name, content)
        for name in sorted(names):
            notebook = made[name] = nbformat.reads(files[name].decode(), as_version=4)
            notebook.nbformat_minor = max(5, notebook.nbformat_minor)
            for index, cell in enumerate(notebook.cells):
                cell.setdefault("id", f"cell-{index}")
            _split_shared_cells(notebook, Path(folder))
            for task in tasks_of(notebook, Path(folder)):
                words = re.findall(r"[A-Za-z0-9_]+", task.marking.name) or ["exercise"]
                first = "_".join([name.name.partition("_")[0], *words])[:60]
                names_for_it = chain([first], (f"{first}_{number}" for number in count(2)))
                taken.add(grade_id := next(each for each in names_for_it if each not in taken))
                metadata = notebook.cells[task.cell].metadata
                worth = metadata.get("nbgrader", {}).get("points", POINTS)
                metadata.nbgrader = {
                    "grade_id": grade_id,
                    "points": points or worth,
                    "schema_version": 3,
                    **dict.fromkeys(["grade", "solution"], True),
                    **dict.fromkeys(["locked", "task"], False),
                }
    return made


def _split_shared_cells(notebook: Any, folder: Path) -> None:
    tasks = tasks_of(notebook, folder)
    for first, second in reversed(list(pairwise(tasks))):
        if first.cell == second.cell:
            cell, cut = notebook.cells[first.cell], first.statement.lines.stop
            if cut > second.statement.lines.start:
                raise BrokenLab(
                    f"`{first.statement.code}` marks two exercises, so they cannot have points.",
                    "Mark each on a line of its own.",
                )
            lines, rest = cell.source.split("\n"), copy.deepcopy(cell)
            cell.source, rest.source = "\n".join(lines[:cut]), "\n".join(lines[cut:]).strip("\n")
            rest.id = f"part-{first.cell}-{cut}"
            notebook.cells.insert(first.cell + 1, rest)


def _updated(path: Path, new: Any, points: float | None) -> Any:
    """The source that is there, unless the course has changed. Its points carry over."""
    if not path.exists():
        return new
    old = Source(path)
    is_current = old.notebook.metadata.get("lablib") == new.metadata.get("lablib")
    notebook = copy.deepcopy(old.notebook) if is_current else new
    for cell in notebook.cells:
        if (name := cell.metadata.get("nbgrader", {}).get("grade_id")) in old.tasks:
            cell.metadata.nbgrader["points"] = points or old.graded[name]
    return notebook


def _files_in(assignment: Assignment) -> copies.Files:
    """What the source holds already: earlier labs, and whatever the instructor has put there."""
    source = assignment.folder("source")
    paths = map(Path, find_all_files(str(source), assignment.course.ignore))
    return {path.relative_to(source): path.read_bytes() for path in sorted(paths)}


def _release(assignment: Assignment, source: copies.Files) -> copies.Files:
    """What learners get of this source. It writes nothing, so that a refusal changes nothing."""
    with tempfile.TemporaryDirectory(prefix="lablib-") as folder:
        for name, content in source.items():
            write(folder / name, content)
        labs = {Path(path.name): Source(path) for path in Path(folder).glob("*.ipynb")}
        files: copies.Files = {}
        for path in Path(folder).iterdir():
            if Path(path.name) not in labs and path.name not in copies.NEVER:
                files |= copies.read(Path(folder), path)
        blank = {name: _generated(assignment, lab, saves=False) for name, lab in labs.items()}
        for_tests = used_by([lab.notebook for lab in labs.values()], files)
    for_tests -= used_by(blank.values(), files)
    files = {name: content for name, content in files.items() if name not in for_tests}
    files |= {name: copies.as_bytes(notebook) for name, notebook in blank.items()}
    return copies.released(files, graded=True)


def _generated(assignment: Assignment, lab: Source, saves: bool) -> Any:
    """The notebook after nbgrader's steps. With `saves`, they enter its cells in the gradebook."""
    converter = GenerateAssignment(coursedir=assignment.course, config=assignment.config)
    steps = [import_item(s) if isinstance(s, str) else s for s in converter.preprocessors]
    notebook, resources = copy.deepcopy(lab.notebook), assignment.resources(lab.name)
    try:
        for step in (step for step in steps if saves or not issubclass(step, SaveCells)):
            notebook, resources = step(parent=converter).preprocess(notebook, resources)
    except Exception as error:  # nbgrader raises errors of many types for a cell's metadata.
        raise BrokenLab(
            f"nbgrader refuses {assignment.folder('source') / lab.path.name}: {brief(error)}.",
            "Mend that notebook, and assign again.",
        ) from None
    for saved, cell in zip(notebook.cells, cells_of(notebook, lab.path.name), strict=True):
        saved.source = without_solution(cell).source  # nbgrader knows fewer spellings.
    copies.clear_metadata(notebook)
    return notebook


def _register(assignment: Assignment) -> None:
    with assignment.gradebook() as gradebook:
        gradebook.update_or_create_assignment(NAME)
    for lab in assignment.sources:
        _generated(assignment, lab, saves=True)
    _add_to_earlier_submissions(assignment)


def _hand_out(assignment: Assignment, files: copies.Files) -> None:
    """Makes these the release's files, and puts others aside. nbgrader would delete them."""
    release = assignment.folder("release")
    for name, content in files.items():
        assignment.write(release / name, content)
    for path in map(Path, find_all_files(str(release), assignment.course.ignore)):
        if path.relative_to(release) not in {*files, ORIGIN}:
            assignment.put_aside(path)
            path.unlink()
    # With this, lablib start and the hub serve the folder as it is.
    origin = Origin(course=ASSIGNMENT, solutions=False, files=digests(files))
    write(release / ORIGIN, origin.model_dump_json().encode())


def _add_to_earlier_submissions(assignment: Assignment) -> None:
    with assignment.gradebook() as gradebook:
        known = gradebook.find_assignment(NAME)
        for submission in known.submissions:
            for lab in set(known.notebooks) - {each.notebook for each in submission.notebooks}:
                gradebook.db.add(added := SubmittedNotebook(notebook=lab, assignment=submission))
                for cell in (*lab.grade_cells, *lab.task_cells):
                    gradebook.db.add(Grade(cell_id=cell.id, notebook=added))
                for cell in (*lab.solution_cells, *lab.task_cells):
                    gradebook.db.add(Comment(cell_id=cell.id, notebook=added))
        gradebook.db.commit()
