"""Which notebook a file of choices belongs to, and how a kernel follows the server's note."""

import json
import os
import shutil

import pytest

from lablib import atomic
from lablib.views import choice_files, choices

RED, BLUE = ({"name": "q", "pick": pick} for pick in ("red", "blue"))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "data"))
    lab = save(tmp_path / "lab.ipynb")
    os.utime(lab, (0, 0))  # Files that are written in one tick of the clock have the same time.
    return lab


def save(path, *saved):
    outputs = [{"data": {choices.MIME: choice}} for choice in saved]
    path.write_text(json.dumps({"cells": [{"outputs": outputs}]}))
    return path


def kernel_of(notebook):
    note = notebook.with_suffix(".note")
    note.write_bytes(os.fsencode(choice_files.file_of(notebook)))
    return choices.ServedChoices(note)


def test_a_copy_that_keeps_the_time_starts_with_the_saved_picks_and_shares_no_later_one(lab):
    copy = shutil.copy2(save(lab, RED), lab.with_name("copy.ipynb"))
    assert kernel_of(copy).get("q") == RED
    kernel_of(copy).put(BLUE)
    assert (kernel_of(lab).get("q"), kernel_of(copy).get("q")) == (RED, BLUE)


def test_a_fresh_copy_on_the_same_inode_is_blank_even_to_the_old_kernel(lab):
    kernel = kernel_of(lab)
    kernel.put(RED | {"final": True})
    kernel_of(save(lab))
    assert kernel.get("q") == {}


def test_the_first_releases_two_stores_are_taken_in_and_not_left_for_a_fresh_copy(lab):
    revealed = {"name": "revealed", "pick": "one", "final": True}
    save(lab, RED, revealed)
    (lab.parent / ".lablib").mkdir()
    (lab.parent / ".lablib/lab.ipynb.json").write_text(json.dumps([BLUE]))
    kernel_of(lab)
    kernel = kernel_of(lab.rename(lab.with_name("old.ipynb")))
    assert (kernel.get("q"), kernel.get("revealed")) == (BLUE, revealed)
    assert kernel_of(save(lab)).get("q") == {}


def test_a_pick_after_a_saved_reveal_outlasts_the_kernel(lab):
    revealed = {"name": "q", "pick": None, "final": True}
    kernel_of(save(lab, revealed)).put(revealed | {"late_pick": "red"})
    assert kernel_of(lab).get("q")["late_pick"] == "red"


def test_on_a_full_disk_a_pick_lasts_as_long_as_the_kernel(lab, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    kernel = kernel_of(lab)
    kernel.put(RED)
    monkeypatch.setattr(atomic, "replace", full)
    kernel.put(BLUE)
    assert kernel.get("q") == BLUE
