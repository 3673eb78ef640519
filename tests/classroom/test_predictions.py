import pytest

import lablib
from lablib.classroom.lessons import stale
from lablib.recordings.result import Result, Source
from tests import doubles


def result(**value):
    return Result("trial", Source(doubles.machine(), date=doubles.DATE), value)


@pytest.mark.parametrize(
    ("count", "answer"), [(0, "none"), (1, "some"), (500, "some"), (990, "nearly all")]
)
def test_the_answer_follows_the_measurement(count, answer):
    assert stale.async_copy.ask().reveal(result(stale=count, trials=1000)).answer == answer


def test_the_reveal_recalls_the_button_that_was_picked():
    question = stale.async_copy.ask()
    question._repr_mimebundle_()
    assert "no prediction" in repr(question.reveal(result(stale=0, trials=9)))
    question.buttons.value = "none"
    assert repr(question.reveal(result(stale=0, trials=9))).startswith("You predicted it.")
    question.buttons.value = "some"
    assert repr(question.reveal(result(stale=0, trials=9))).startswith("You predicted: some.")
    assert "own experiment gave: none" in repr(question.reveal(result(stale=9, trials=9)))
    assert question.ask().guess is None


def test_nothing_is_guessed_without_a_result():
    reveal = stale.async_copy.reveal(Result("edited", Source()))
    assert reveal.answer is None
    assert "not recorded: needs a GPU" in repr(reveal)


def test_a_result_with_other_names_is_explained():
    with pytest.raises(lablib.LabError, match="does not answer the question"):
        stale.async_copy.reveal(result(old=3))
