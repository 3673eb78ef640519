"""Which pick counts, what it is judged by, and where it is kept."""

import itertools
import json

import pytest

import lablib
from lablib import MiB
from lablib.classroom.course import SHIPPED
from lablib.classroom.predictions import Question
from lablib.course.clocks import lesson as clocks
from lablib.course.resize import lesson as resize
from lablib.course.stale import lesson as stale
from lablib.recordings.result import Result, Source
from lablib.views import choices
from lablib.views.choices import Choices
from tests import doubles, shell


def result(**value):
    return Result("trial", Source(doubles.machine(), date=doubles.DATE), value)


def first_line(reveal):
    return repr(reveal).splitlines()[0]


def after_running(number, *edits):
    """What a lab's experiments show, with these edits in them."""
    lab = SHIPPED.lab(number)
    for cell, (old, new) in itertools.product(lab.notebook.cells, edits):
        cell.source = cell.source.replace(old, new) if "@lablib.exp" in cell.source else cell.source
    return shell.values(c for c in lab.cells if "set-up" in c.tags or "@lablib.exp" in c.source)


@pytest.mark.parametrize(
    ("count", "answer"), [(0, "none"), (1, "some"), (500, "some"), (990, "nearly all")]
)
def test_the_answer_follows_the_measurement(count, answer):
    assert stale.async_copy.ask().reveal(result(stale=count, trials=1000)).answer == answer


def test_the_last_pick_before_the_first_reveal_counts():
    question = stale.async_copy.ask("some").ask("none").ask()
    assert first_line(question.reveal(result(stale=0, trials=9))) == "You predicted it."
    question.ask("some")
    assert question.reveal(result(stale=0, trials=9)).right is True


def test_a_wrong_pick_cannot_be_mended_after_the_reveal():
    question = stale.async_copy.ask("some")
    assert first_line(question.reveal()).startswith("You predicted: some.")
    assert question.ask("nearly all").reveal().right is False


def test_a_first_pick_after_the_reveal_is_shown_and_does_not_count():
    assert first_line(stale.async_copy.reveal()) == "You made no prediction."
    reveal = stale.async_copy.ask("Nearly").reveal()
    assert reveal.right is None
    assert first_line(reveal).endswith("you picked: nearly all.")


@pytest.mark.parametrize("typed", ["n", "", "most", 2])
def test_a_typed_pick_must_name_one_option(typed):
    with pytest.raises(lablib.LabError, match="Type one of: 'none', 'some', 'nearly all'"):
        stale.async_copy.ask(typed)


def test_an_edit_that_is_revealed_first_does_not_change_the_answer():
    edited = after_running("01", ("cupyx.empty_pinned", "np.empty"))[0]
    reveal = clocks.returns.ask("under a tenth").reveal(edited)
    assert (reveal.right, reveal.answer) == (True, "under a tenth")
    assert "Your edit of it gave: nearly all." in reveal.edit
    undone = clocks.returns.reveal(after_running("01")[0])
    assert (undone.right, undone.edit) == (True, "")


def test_an_edit_that_is_not_recorded_still_gets_the_questions_answer():
    reveal = clocks.returns.reveal(after_running("01", ("128 * MiB", str(MiB + 1)))[0])
    assert reveal.answer == "under a tenth"
    assert "not recorded" in reveal.edit


def test_a_variable_that_a_later_experiment_took_over_does_no_harm():
    peak, dangling, _ = after_running("06")
    assert repr(resize.peak.reveal(dangling)) == repr(resize.peak.reveal(peak))


def test_nothing_is_guessed_or_settled_without_a_result():
    reveal = stale.async_copy.reveal(Result("edited", Source()))
    assert reveal.answer is None
    assert "not recorded: needs a GPU" in repr(reveal)
    assert stale.async_copy.ask("some").guess == "some"


def test_a_result_with_other_names_is_explained():
    with pytest.raises(lablib.LabError, match="does not answer the question"):
        stale.async_copy.reveal(result(old=3))


def test_the_explanation_is_that_of_what_was_measured():
    why = {"yes": "Because.", None: "Otherwise."}
    question = Question("Is it?", ["no", "yes"], lambda value: (value, ""), why)
    assert [question.reveal(value).why for value in (0, 1)] == ["Otherwise.", "Because."]


def save_notebook(path, *saved):
    outputs = [{"data": {choices.MIME: choice}} for choice in saved]
    path.write_text(json.dumps({"cells": [{"outputs": outputs}]}))
    return path


def test_a_pick_outlasts_the_kernel_without_being_saved(tmp_path):
    notebook = save_notebook(tmp_path / "lab.ipynb", {"name": "q", "pick": "old"})
    Choices(notebook).put({"name": "q", "pick": "new"})
    assert Choices(notebook).get("q")["pick"] == "new"
    assert Choices(tmp_path / "another.ipynb").get("q") == {}


def test_a_revealed_pick_in_the_notebook_outranks_the_file_beside_it(tmp_path):
    Choices(tmp_path / "lab.ipynb").put({"name": "q", "pick": "somebody else's"})
    revealed = {"name": "q", "pick": "mine", "final": True}
    assert Choices(save_notebook(tmp_path / "lab.ipynb", revealed)).get("q") == revealed


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[1, [], {}]", b'{"cells": [7]}', b"[" * 10**5])
def test_damage_to_either_store_leaves_the_other(tmp_path, damage):
    notebook = save_notebook(tmp_path / "lab.ipynb", {"name": "saved"})
    Choices(notebook).put({"name": "unsaved"})
    whole = notebook.read_bytes()
    notebook.write_bytes(damage)
    assert Choices(notebook).get("unsaved")
    notebook.write_bytes(whole)
    choices.file_beside(notebook).write_bytes(damage)
    assert Choices(notebook).get("saved")


def test_a_folder_that_cannot_be_written_keeps_picks_for_the_kernels_life(tmp_path):
    (tmp_path / ".lablib").write_text("a file in the folder's place")
    kept = Choices(tmp_path / "lab.ipynb")
    kept.put({"name": "q", "pick": "one"})
    assert kept.get("q")["pick"] == "one"
