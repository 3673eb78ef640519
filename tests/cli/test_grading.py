"""lablib assign and lablib grade, as an instructor runs them."""

import csv
import errno
import json
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import nbformat
import psutil
import pytest

pytest.importorskip("nbgrader")

from nbgrader import api
from nbgrader.converters import Autograde
from sqlalchemy import Engine, event, text

from lablib.classroom.course import Course
from lablib.classroom.grading import marks as marking
from lablib.classroom.grading import picture
from lablib.classroom.grading.assignment import Assignment, Source
from lablib.classroom.grading.release import assign
from lablib.cli import main
from tests.courses import code, write_lab
from tools.bench.grading_speed import KINDS, Kind, beginning_with, submit

NAME = '=1+1,"Zoë" <b>[x]'


def run(*arguments):
    return main([str(argument) for argument in arguments])


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {row["learner"]: row for row in csv.DictReader(file)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_class_is_marked_and_marking_again_loses_nothing(tmp_path, capsys):
    root, folder, table = tmp_path / "week [1]", tmp_path / "submissions", tmp_path / "marks.csv"
    assert run("assign", root, "--lab", "3") == 0
    assignment, pid = Assignment.open(root), tmp_path / "pid"
    start = (
        f"__import__('subprocess').Popen([{sys.executable!r}, '-c', 'import time; time.sleep(99)'])"
    )
    loops = f"open({str(pid)!r}, 'w').write(str({start}.pid))\n    while True: print('x' * 999)"
    kinds = {NAME: KINDS["colab"], "007": KINDS["missing"], "cut": KINDS["truncated"]}
    kinds["half"] = Kind(lambda _: 0, beginning_with(r"raise ValueError('\udc80')"))
    kinds["loops"] = Kind(edit=beginning_with(loops), breaks_first=True)
    expected = {name: submit(assignment, folder / name, kind) for name, kind in kinds.items()}
    before = contents(folder)
    assert run("grade", root, folder, "--csv", table, "--seconds", 2, "--unconfined") == 0
    marks = rows(table)
    for name, points in expected.items():
        row = marks[f"'{name}" if name == NAME else name]
        assert {exercise: float(row[exercise]) for exercise in points} == points
        assert float(row["points"]) == pytest.approx(sum(points.values()), abs=0.011)
    assert marks[f"'{NAME}"]["points"] == "13.33"
    assert "limit of 2 s" in marks["loops"]["notes"] and "missing" in marks["007"]["notes"]
    left = int(pid.read_text())
    assert not psutil.pid_exists(left) or psutil.Process(left).status() == psutil.STATUS_ZOMBIE
    assert contents(folder) == before
    page = assignment.folder("feedback", NAME) / "03_stale_read.html"
    text = page.read_text(encoding="utf-8")
    assert "overlap kept: no" in text and "cannot overlap" in text
    assert "the best one counts" in text
    assert "&lt;b&gt;[x]" in text and "<b>[x]" not in text
    assert (root / "predictions/03_stale_read.png").read_bytes().startswith(b"\x89PNG")
    assert "How many reads see the old bytes?" in capsys.readouterr().out

    with assignment.gradebook() as gradebook:
        gradebook.find_grade("03_one_wait", "03_stale_read", "labs", NAME).manual_score = 9
        gradebook.find_comment("03_one_wait", "03_stale_read", "labs", NAME).manual_comment = "Near"
        gradebook.find_comment("03_one_wait", "03_stale_read", "labs", "cut").manual_comment = "Oh!"
        gradebook.db.commit()
    late = tmp_path / "late"
    submit(assignment, late / "late", KINDS["untouched"])
    (late / NAME).mkdir()
    assert run("grade", root, late, "--csv", table) == 0
    again = rows(table)
    assert again["loops"] == marks["loops"] and again["late"]["points"] == "0"
    assert again[f"'{NAME}"]["points"] == "15.67" and "Near" in page.read_text(encoding="utf-8")
    assert "Oh!" in (assignment.folder("feedback", "cut") / page.name).read_text(encoding="utf-8")
    assert [rows(old) for old in root.glob("replaced/*/marks.csv")] == [marks]

    assert run("assign", root, "--lab", "5") == 0
    with assignment.gradebook() as gradebook:
        assert gradebook.find_submission("labs", NAME).score == pytest.approx(9 + 20 / 3)
        assert gradebook.find_grade("05_traffic", "05_zero_copy_is_not_free", "labs", NAME)


def test_the_release_has_points_and_no_answers_and_assigning_again_keeps_edits(tmp_path):
    assert run("assign", tmp_path, "--lab", "0", "8") == 0
    release = contents(tmp_path / "release")
    assert {path.suffix for path in release} == {".ipynb", ".png", ".md", ".json"}
    capstone = tmp_path / "release/labs/08_capstone.ipynb"
    assert not any(cell.get("outputs") for cell in json.loads(release[capstone])["cells"])
    assert (
        release[capstone].count(b"**10 points**") == 2 and b"def my_pipeline" in release[capstone]
    )
    assert run("assign", tmp_path, "--lab", "0", "8") == 0
    assert contents(tmp_path / "release") == release and not (tmp_path / "replaced").exists()

    assert run("start", "--no-server", capstone.parent) == 0
    assert contents(tmp_path / "release") == release

    source = tmp_path / "source/labs/08_capstone.ipynb"
    source.write_bytes(source.read_bytes().replace(b'"points": 10', b'"points": 25', 1))
    capstone.write_text("edited")
    assert run("assign", tmp_path, "--lab", "8") == 0
    assert b"**25 points**" in capstone.read_bytes()
    assert list(contents(tmp_path / "replaced").values()) == [b"edited"]

    source.unlink()
    assert run("assign", tmp_path, "--lab", "0") == 0
    assert not capstone.exists() and list(tmp_path.glob(f"replaced/*/release/labs/{source.stem}*"))


OWN = """
from lablib.classroom import Exercise
small = Exercise("small", lambda n: None if n == 41 + 1 else "No.")
large = Exercise("large", lambda f: None if f() == 7000 else "No.")
small.mark(0)
def mine():
    ### BEGIN SOLUTION
    return 7000
    ### END SOLUTION
large.mark(mine)
"""


@pytest.mark.filterwarnings("ignore:Object of type")  # nbgrader's own use of SQLAlchemy.
def test_an_own_lab_is_marked_against_the_instructors_files_by_nbgrader_too(tmp_path):
    write_lab(tmp_path / "course", code(OWN))
    root = tmp_path / "week"
    assert run("assign", root, "--course", tmp_path / "course", "--points", 3) == 0
    shutil.rmtree(tmp_path / "course")
    mine = shutil.copytree(root / "release", root / "submitted/learner-01") / "labs"
    text = (mine / "01_lab.ipynb").read_text()
    assert "7000" not in text and "41 + 1" not in text
    (mine / "01_lab.ipynb").write_text(
        text.replace("mark(0)", "mark(42)").replace("...", "return 1")
    )
    for lesson in mine.glob("lessons/*.py"):
        lesson.write_text(lesson.read_text().replace("7000", "1"))
    assignment = Assignment.open(root)
    assignment.course.assignment_id = "labs"
    Autograde(coursedir=assignment.course, config=assignment.config).start()
    with assignment.gradebook() as gradebook:
        (notebook,) = gradebook.find_submission("labs", "learner-01").notebooks
        assert {g.name: g.score for g in notebook.grades} == {"01_small": 3, "01_large": 0}

    write_lab(tmp_path / "course", code(OWN.replace("small.mark(0)", "")))
    before = contents(root / "source")
    assert run("assign", root, "--course", tmp_path / "course") == 1
    assert contents(root / "source") == before


def test_a_solution_that_lacks_its_tag_is_refused(tmp_path, capsys):
    write_lab(tmp_path / "course", code(OWN), code("small.mark(42)"))
    assert run("assign", tmp_path / "week", "--course", tmp_path / "course") == 1
    told = capsys.readouterr().err
    assert "gives away the solution of the exercise small" in told and "large" not in told


def test_bad_input_is_refused_with_the_reason_and_nobody_is_marked(tmp_path, capsys):
    lab = write_lab(
        tmp_path / "course", code(OWN.replace("    ###", "    import absent_package\n    ###", 1))
    )
    root, folder = tmp_path / "week", tmp_path / "submissions"
    (folder / "learner-01").mkdir(parents=True)
    assert run("assign", root, "--course", lab.folder) == 0
    for arguments, reason in [
        (["grade", folder, root], "not an assignment"),
        (["grade", root, tmp_path / "nowhere"], "cannot be read"),
        (["grade", root, folder / "learner-01"], "no learners' folders"),
        (["grade", root, root / "release"], "own files"),
        (["grade", root, folder, "--csv", folder], "cannot take the marks"),
        (["assign", root / "gradebook.db"], "cannot be written"),
        (["assign", lab.folder, "--course", lab.folder], "course's own folder"),
        (["assign", lab.folder], "--course"),
    ]:
        assert run(*arguments) == 1
        assert reason in capsys.readouterr().err
    assert run("grade", root, folder) == 1
    assert "needs absent_package" in capsys.readouterr().err
    assert not (root / "marks.csv").exists()
    (root / "gradebook.db").unlink()
    assert run("grade", root, folder) == 1
    assert "lablib assign" in capsys.readouterr().err


DOUBLE = """
from lablib.classroom import Exercise, examples
twice = Exercise("twice", examples([((2,), 4, "Double it."), ((5,), 10, "Double it.")]))
def double(x):
    ### BEGIN SOLUTION
    return 2 * x
    ### END SOLUTION
twice.mark(double)
"""
STUB = "...  # your code here"
TEST = """assert double(1) == 2
### BEGIN HIDDEN TESTS
from cases import SEVEN
assert double(SEVEN) == 14
### END HIDDEN TESTS
5 if double(-1) == -2 else 2"""


@pytest.mark.slow
def test_a_canvas_zip_with_modules_is_marked_by_the_instructors_own_tests_too(tmp_path):
    root, course = tmp_path / "week", write_lab(tmp_path / "course", code(DOUBLE)).folder
    assign(root, Course(course), Course(course).labs(), None)
    source = nbformat.read(root / "source/labs/01_lab.ipynb", 4)
    grading = {"grade": True, "solution": False, "locked": True, "task": False, "points": 5}
    source.cells.append(code(TEST))
    source.cells[-1].metadata.nbgrader = grading | {"grade_id": "own", "schema_version": 3}
    nbformat.write(source, root / "source/labs/01_lab.ipynb")
    assign(root, Course(course), Course(course).labs(), None)
    (root / "source/labs/cases.py").write_text("SEVEN = 7")

    def notebook(answer, *cells):
        released = nbformat.read(root / "release/labs/01_lab.ipynb", 4)
        released.cells += map(code, cells)
        return nbformat.writes(released).replace(STUB, answer)

    uses = "from helper import times; return times(x)"
    right, wrong = "def times(x): return 2 * x", "def times(x): return x + 2"
    with zipfile.ZipFile(tmp_path / "work.zip", "w") as archive:
        archive.writestr("work/mine.ipynb", notebook(uses))
        archive.writestr("work/helper.py", right)
    files = {
        "zipped_1_10_work.zip": (tmp_path / "work.zip").read_bytes(),
        "written_LATE_2_11_01_lab-1.ipynb": notebook(uses, f"%%writefile helper.py\n{right}"),
        "again_3_9_helper.py": wrong,
        "again_3_12_01_lab.ipynb": notebook(uses),
        "again_LATE_3_13_helper-1.py": "def times(x): return 2 * abs(x)",
    }
    with zipfile.ZipFile(tmp_path / "class.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    assert run("grade", root, tmp_path / "class.zip") == 0
    marks = rows(root / "marks.csv")
    points = {name: (row["01_twice"], row["own"]) for name, row in marks.items()}
    assert points == {"zipped": ("10", "5"), "written": ("10", "5"), "again": ("10", "2")}
    assert "Passed over: again_3_9_helper.py." in marks["again"]["notes"]


def test_cells_append_to_the_module_that_was_handed_out(tmp_path):
    appends = code("%%writefile -a helper.py\nTWO = ONE + ONE")
    root, course = tmp_path / "week", write_lab(tmp_path / "course", appends, code(DOUBLE)).folder
    (course / "helper.py").write_text("ONE = 1\n")
    assign(root, Course(course), Course(course).labs(), None)
    source = Source(root / "source/labs/01_lab.ipynb", root / "release/labs")
    assert source.files["helper.py"] == b"ONE = 1\nTWO = ONE + ONE\n"
    assert source.handed_out["helper.py"] == source.files["helper.py"]

    notebook = nbformat.read(root / "release/labs/01_lab.ipynb", 4)
    notebook.cells.append(code("%%writefile -a helper.py\ndef times(x): return TWO * x"))
    answer = nbformat.writes(notebook).replace(STUB, "from helper import times; return times(x)")
    (tmp_path / "class/ada").mkdir(parents=True)
    (tmp_path / "class/ada/01_lab.ipynb").write_text(answer, encoding="utf-8")
    assert run("grade", root, tmp_path / "class") == 0
    assert rows(root / "marks.csv")["ada"]["01_twice"] == "10"


@pytest.fixture
def released(tmp_path):
    """An assignment as commit 02cce31 left it, and two of its three learners' submissions."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "released/assignment.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "week", tmp_path / "submissions"


def test_a_released_gradebook_keeps_its_marks_even_through_a_full_disk(released, capsys, caplog):
    root, submissions = released
    (submissions / "new").mkdir()

    def no_room(connection, _):
        """SQLite may not grow the file, and each new learner needs more than a page."""
        connection.execute("PRAGMA max_page_count = 1")
        connection.execute(
            "CREATE TEMP TRIGGER grow AFTER INSERT ON main.student BEGIN "
            "UPDATE student SET email = hex(zeroblob(9999)) WHERE id = NEW.id; END"
        )

    table = (root / "marks.csv").read_bytes()
    event.listen(Engine, "connect", no_room)
    try:
        assert run("grade", root, submissions) == 1
    finally:
        event.remove(Engine, "connect", no_room)
    assert "cannot be used: database or disk is full" in capsys.readouterr().err
    assert "Traceback" not in caplog.text
    assert (root / "marks.csv").read_bytes() == table

    (submissions / "new").rmdir()
    assert run("grade", root, submissions) == 0
    points = {name: row["points"] for name, row in rows(root / "marks.csv").items()}
    assert points == {"right": "10", "absent-now": "10", "Near Miss_12_assignsubmission_file": "4"}


def test_no_room_for_an_answers_folder_stops_grading_and_costs_no_points(
    released, monkeypatch, capsys
):
    def fill(folder, files, fill=marking.fill):
        if "helper.py" in files:
            raise OSError(errno.ENOSPC, "No space left on device")
        fill(folder, files)

    root, submissions = released
    (submissions / "right/helper.py").touch()
    notebook = submissions / "right/01_lab.ipynb"
    notebook.write_text(notebook.read_text().replace("return x", "import helper; return x"))
    monkeypatch.setattr(marking, "fill", fill)
    assert run("grade", root, submissions) == 1
    assert "No space left" in capsys.readouterr().err
    with Assignment.open(root).gradebook() as gradebook:
        assert gradebook.find_submission("labs", "right").score == 10


def test_a_class_one_level_down_is_not_marked_as_one_learner(released, capsys):
    root, submissions = released
    shutil.copytree(submissions / "right", root.parent / "outer/class/first")
    shutil.copytree(submissions / "right", root.parent / "outer/class/second")
    assert run("grade", root, root.parent / "outer") == 1
    assert f"{root.parent / 'outer/class'} looks like a whole class" in capsys.readouterr().err
    (flat := root.parent / "flat/class").mkdir(parents=True)
    for name in ("first", "second"):
        shutil.copy(submissions / "right/01_lab.ipynb", flat / f"{name}.ipynb")
    assert run("grade", root, flat.parent) == 1
    assert "looks like a whole class" in capsys.readouterr().err


@pytest.mark.slow
def test_a_new_gradebook_has_nbgraders_version_with_no_program_on_the_path(released, monkeypatch):
    root, _ = released
    (root / "gradebook.db").unlink()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        with Assignment.open(root).gradebook() as gradebook:
            assert gradebook.assignments == []
            versions = gradebook.db.execute(text("SELECT * FROM alembic_version")).all()
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"))
    assert versions == [(api.get_alembic_version(),)]
    assert api.get_alembic_version.__module__ == "nbgrader.api"


def test_without_nbgrader_the_commands_name_the_extra(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "nbgrader", None)
    assert run("assign", tmp_path) == run("grade", tmp_path, tmp_path) == 1
    assert capsys.readouterr().err.count('pip install ".[grading]"') == 2


def test_the_instructors_answer_is_marked_and_else_that_of_most_reveals():
    def saved(pick, answer):
        return {"q": {"question": "Why?", "options": ["a", "b"], "pick": pick, "answer": answer}}

    picks = [saved("a", "b"), saved("a", "b"), saved("b", "a"), saved("other", None), {}]
    (tally,) = picture.tallies([], picks)
    assert (tally.answer, tally.counts, tally.undecided) == ("b", {"a": 2, "b": 1}, 2)
    assert tally.verdict == "1 of 3 predicted it. Teach it again."
    (tally,) = picture.tallies([saved(None, "a")["q"] | {"name": "q"}], picks)
    assert tally.verdict == "2 of 3 predicted it."
    both = {name: saved("a", "a")["q"] | {"question": name, "place": -ord(name)} for name in "xy"}
    assert [tally.question for tally in picture.tallies([], [both])] == ["y", "x"]
