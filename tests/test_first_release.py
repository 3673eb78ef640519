"""What learners have from release 3f8bc64 still works.

`released` holds that release's notebooks, less their outputs, and its solutions. Never edit them.
"""

import contextlib
import io
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from lablib.classroom import kernel, walk
from lablib.classroom.exercises import Mark
from lablib.classroom.predictions import Reveal
from lablib.recordings import lookup, store
from lablib.recordings.format import load
from tests import shell
from tests.courses import RELEASED
from tests.environments import output_of

TESTS = Path(__file__).parent
each_lab = pytest.mark.parametrize("lab", RELEASED.values(), ids=lambda x: x.number)

DOCUMENTED = {
    "lablib": "GiB KiB LabError MiB Program check experiment load_file program run",
    "lablib.gpu": "Buffer add_one buffer busy check clock copy device_array device_memory "
    "device_ms fill host_array mapping_state progress read scratch_file scratch_folder "
    "status_name time_call transfer verify wait_for_gpu waits",
    "lablib.gpu.patterns": "pattern_file time_load",
    "lablib.gpu.growing": "ByCopy InPlace",
    "lablib.gpu.memory": "require_room",
    "lablib.gpu.timing": "gate",
    "lablib.loading.loader": "CrewLoader Loader",
    "lablib.loading.ring": "Reader",
    "lablib.checker.rules": "RULES",
    "lablib.recordings.seam": "METHOD",
    "lablib.classroom": "explore",
    "lablib.classroom.refresh": "refresh",
    "lablib.classroom.course": "LABS labs",
    "lablib.classroom.workspace": "lay_out",
    "lablib.cli": "main",
}


def one_edit_at_a_time(versions, old, new, prose):
    """That release made each edit in the original cell, and lab 01's do not follow each other."""
    cell = next(cells[0] for cells in reversed(versions) if old in cells[0].source)
    return [replace(cell, source=cell.source.replace(old, new))]


@each_lab
def test_a_notebook_runs_unchanged_and_finds_all_its_results(lab, monkeypatch):
    monkeypatch.setattr(walk, "_edit", one_edit_at_a_time)
    with kernel.kernel_for(lab, lookup.look_up) as running:
        requests = walk.visit_everything(lab, running)
    assert requests
    for recording in (store.default(), load(TESTS / "recordings" / "format-1.json")):
        assert [r.name for r in requests if lookup.find(r, recording) is None] == []


@each_lab
def test_its_questions_are_answered_and_its_exercises_marked_as_before(lab):
    shown = shell.values(lab.cells)
    reveals = [value for value in shown if isinstance(value, Reveal)]
    assert reveals and all(reveal.answer and not reveal.edit for reveal in reveals)
    assert [value.passed for value in shown if isinstance(value, Mark)] == [False, False]
    with contextlib.redirect_stdout(io.StringIO()):
        assert [mark.passed for mark in runpy.run_path(lab.solutions)["marks"]] == [True, True]


@pytest.mark.parametrize("module", DOCUMENTED)
def test_every_documented_name_still_imports(module):
    if module.startswith(("lablib.gpu", "lablib.loading.loader")):
        pytest.importorskip("cupy")
    names = DOCUMENTED[module].replace(" ", ", ")
    output_of(sys.executable, "-c", f"from {module} import {names}")
