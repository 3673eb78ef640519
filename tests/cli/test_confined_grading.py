"""lablib grade confines answers, and stops where it cannot."""

import csv
import re
import shutil
import sys

import pytest

pytest.importorskip("nbgrader")

from nbgrader.converters import Autograde

from lablib.classroom.grading import confinement, release
from lablib.classroom.grading.assignment import Assignment
from lablib.cli import main
from tests.courses import code, write_lab

EXERCISE = """
from lablib.classroom import Exercise
import helper
told = Exercise("told", lambda f: None if (got := f()) == helper.KEY else f"It gives {got}.")
def mine():
    ### BEGIN SOLUTION
    return 7000
    ### END SOLUTION
told.mark(mine)
"""
LOOKS_AROUND = (
    "import helper, pathlib; here = [p for p in pathlib.Path().rglob('*') if p.is_file()]; "
    "return sorted(p.name for p in here if p.suffix != '.pyc'), helper.KEY, "
    "any(b'whole' in p.read_bytes() for p in here)"
)
WRITES_AT_HOME = "import pathlib; open(pathlib.Path.home() / 'notes.txt', 'w'); return 'whole'"


@pytest.fixture
def week(tmp_path, monkeypatch):
    """An assignment, and the home of whoever grades it."""
    write_lab(tmp_path / "course", code(EXERCISE))
    (tmp_path / "course/helper.py").write_text("KEY = 'released'\n")
    assert main(["assign", str(tmp_path / "week"), "--course", str(tmp_path / "course")]) == 0
    (tmp_path / "week/source/labs/helper.py").write_text("KEY = 'whole'\n")
    (tmp_path / "notes.txt").write_text("mine")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "week"


def hand_in(week, name, body):
    folder = shutil.copytree(week / "release/labs", week.parent / "submissions" / name)
    notebook = folder / "01_lab.ipynb"
    notebook.write_text(notebook.read_text().replace("...", body))


def grade(week, *options):
    return main(["grade", str(week), str(week.parent / "submissions"), *options])


def rows(week):
    with (week / "marks.csv").open(encoding="utf-8", newline="") as file:
        return {row["learner"]: row for row in csv.DictReader(file)}


def test_an_answer_has_only_the_files_that_learners_got(week):
    hand_in(week, "looks", LOOKS_AROUND)
    private = week / "gradebook.db"
    hand_in(week, "reads", f"return open({str(private)!r}, 'rb') and 'whole'")
    hand_in(week, "right", WRITES_AT_HOME)
    assert grade(week) == 0
    marks = rows(week)
    assert "'helper.py'], 'released', False" in marks["looks"]["notes"]
    assert "01_lab" not in marks["looks"]["notes"].partition("It gives")[2]
    assert marks["reads"]["points"] == "0" and marks["right"]["points"] == "10"
    assert (week.parent / "notes.txt").read_text() == "mine"


@pytest.mark.filterwarnings("ignore:Object of type")  # nbgrader's own use of SQLAlchemy.
@pytest.mark.slow
def test_nbgraders_own_command_confines_too(week):
    notes = week.parent / "notes.txt"
    hand_in(week, "writes", f"open({str(notes)!r}, 'w')")
    shutil.copytree(week.parent / "submissions/writes", week / "submitted/writes/labs")
    assignment = Assignment.open(week)
    assignment.course.assignment_id = "labs"
    Autograde(coursedir=assignment.course, config=assignment.config).start()
    assert notes.read_text() == "mine"
    assert "Error: [Errno" in (week / "autograded/writes/labs/01_lab.ipynb").read_text()


def test_with_no_sandbox_nothing_changes_until_unconfined_is_given(week, monkeypatch, capsys):
    for name in ("bubblewrap", "landlocked", "seatbelt"):
        monkeypatch.setattr(confinement, name, lambda folder: [str(week / "absent")])
    monkeypatch.setattr(confinement, "launcher", confinement.launcher.__wrapped__)
    hand_in(week, "right", "return 'whole'")
    before = {path: path.stat().st_mtime_ns for path in week.rglob("*")}
    assert grade(week) == 1
    told = capsys.readouterr().err
    assert "--unconfined" in told and (sys.platform != "linux" or "apt install bubblewrap" in told)
    assert {path: path.stat().st_mtime_ns for path in week.rglob("*")} == before
    assert grade(week, "--unconfined") == 0
    assert rows(week)["right"]["points"] == "10"


WITH_A_REFERENCE = """
from lablib.classroom import Exercise, examples
def reference(n):
    return 3 * n
thrice = Exercise("thrice", examples([((n,), reference(n), "Triple it.") for n in (2, 5)]))
def mine(n):
    ### BEGIN SOLUTION
    return n + n + n
    ### END SOLUTION
thrice.mark(mine)
"""


@pytest.mark.slow
def test_an_answer_cannot_call_the_reference_and_learners_are_told_what_counts(tmp_path):
    write_lab(tmp_path / "course", code(WITH_A_REFERENCE))
    week = tmp_path / "week"
    week.mkdir()
    config = week / "nbgrader_config.py"
    config.write_text(re.sub(r"(?m)^.*post_convert_hook.*$", "", release._CONFIG))
    assert main(["assign", str(week), "--course", str(tmp_path / "course")]) == 0
    assert config.read_text().count("release_again") == 1
    assert "the best one counts" in (week / "release/labs/01_lab.ipynb").read_text()
    hand_in(week, "borrows", "return reference(n)")
    hand_in(week, "right", "return n * 3")
    assert grade(week) == 0
    assert {name: row["points"] for name, row in rows(week).items()} == {
        "borrows": "0",
        "right": "10",
    }
