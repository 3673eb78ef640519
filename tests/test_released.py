"""What users stored with commit 02cce31 opens whole. That commit wrote the files in `released`.

Never edit them. The assignment among them is graded in cli/test_grading.py.
"""

import json
import zipfile
from pathlib import Path

import pytest

from lablib.classroom.cells import cells_of
from lablib.classroom.course import Course
from lablib.classroom.exercises import Mark
from lablib.classroom.kernel import kernel_for
from lablib.classroom.predictions import Reveal
from lablib.classroom.workspace import lay_out
from lablib.course.clocks.experiments import link_speed
from lablib.recordings import lookup
from lablib.recordings.format import load
from lablib.views import choices

PICKS = {
    "stale.async_copy": "some",
    "stale.classic": "some",
    "stale.faster": "at about the same time",
}


def unpacked(name, folder):
    with zipfile.ZipFile(Path(__file__).with_name("released") / name) as archive:
        (member,) = archive.namelist()
        return Path(archive.extract(member, folder))


@pytest.fixture
def notebook(tmp_path):
    """A learner's copy of lab 03, saved with a pick for each question."""
    return unpacked("learner.zip", tmp_path)


def test_a_recording_has_every_result_and_answers_an_experiment(tmp_path, monkeypatch):
    path = unpacked("recording.zip", tmp_path)
    stored = json.loads(path.read_bytes())["results"]
    assert len(stored) == 199
    assert {
        key: entry.model_dump(exclude_unset=True) for key, entry in load(path).results.items()
    } == stored
    monkeypatch.setenv("LABLIB_RECORDING", str(path))
    result = link_speed("upload")
    assert (result.source.machine.gpu, result.value) == ("NVIDIA H200", stored[result.key]["value"])


def test_a_learners_notebook_is_kept_with_its_picks(notebook):
    before = notebook.read_bytes()
    workspace = lay_out(notebook.parent)
    assert (workspace.kept, workspace.unreadable) == ([Path(notebook.name)], [])
    assert notebook.read_bytes() == before
    saved = choices.saved_in(json.loads(before))
    assert {name: saved[name]["pick"] for name in PICKS} == PICKS


def test_a_learners_notebook_runs_and_its_questions_know_their_picks(notebook):
    def picks_and_marks(observer):
        shown = observer.take_shown()
        questions = [value.question for value in shown if isinstance(value, Reveal)]
        marks = [value.passed for value in shown if isinstance(value, Mark)]
        return {question.name: question.guess for question in questions}, marks

    def open_as_in_an_editor(observer):
        observer.shell.user_ns["__vsc_ipynb_file__"] = str(notebook)
        choices.current.cache_clear()

    lab = Course(notebook.parent).lab("03")
    with kernel_for(lab, lookup.look_up) as kernel:
        kernel.call(open_as_in_an_editor)
        for cell in cells_of(lab.notebook, notebook.name):
            if cell.type == "code":
                kernel.run(cell)
        assert kernel.call(picks_and_marks) == (PICKS, [False, False])
