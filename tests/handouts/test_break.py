"""A player that can be won is a task on the worksheet, and its losing order is in the key."""

import functools
import re
from types import SimpleNamespace

import pytest

from lablib.classroom.handouts import build
from lablib.classroom.handouts.build import KEY, deck_name, worksheet_name
from lablib.cli import main
from tests.courses import code, prose, write_lab

REFILL = """
def bystander():
    return "not needed"

def refill():
    import cupy as cp, cupyx
    staging = cupyx.empty_pinned(4, "float32")
    on_gpu = cp.empty(4, "float32")
    staging[:] = 3
    on_gpu.set(staging)
    staging[:] = 7
    return on_gpu.get()
"""
HAND_OVER = """
@lablib.program
def hand_over(cuda, waits):
    data = cuda.malloc(8)
    maker, user = cuda.stream(), cuda.stream()
    cuda.launch(writes=[data], stream=maker)
    if waits:
        cuda.stream_synchronize(maker)
    use(cuda, data, user)
"""
MODULE = '''import lablib

@lablib.program
def imported(cuda):
    """The buffer is freed too early."""
    inbox = cuda.host_alloc(8)
    cuda.free_host(inbox)
    cuda.host_read(inbox)
'''
SOLUTION = """
@lablib.program
def answer(cuda):
    ### BEGIN SOLUTION
    secret = cuda.host_alloc(8)
    cuda.launch(writes=[secret])
    cuda.host_read(secret)
    ### END SOLUTION
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory, printed):
    out = tmp_path_factory.mktemp("break")
    lab = write_lab(
        out / "course",
        prose("# Breaking things"),
        code("import helpers, lablib.classroom"),
        code(REFILL),
        prose("Untagged prose."),
        code("def use(cuda, data, stream):\n    cuda.launch(reads=[data], stream=stream)"),
        prose("Make it upload sevens."),
        code("lablib.play(lablib.trace(refill))"),
        code(HAND_OVER + "lablib.play(hand_over(waits=False))"),
        prose("It was late.", "slide"),
        code("lablib.play(hand_over(waits=True))"),
        code("lablib.play(hand_over(waits=None))", "no-handout"),
        code("lablib.play(helpers.imported())"),
        code(SOLUTION),
        code("lablib.play(answer())"),
        prose("## Going further\n\nA side trip.", "slide"),
        code("@lablib.program\ndef aside(cuda):\n    hand_over.__wrapped__(cuda, False)"),
        code("later = lablib.classroom.CheckerQuestion('And aside?')\nlater.reveal(aside())"),
    )
    (out / "course/helpers.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "tasks_of", functools.cache(build.tasks_of))
        for command in ("handouts", "slides"):
            assert main([command, "--course", str(out / "course"), "--out", str(out)]) == 0
    return SimpleNamespace(
        out=out,
        sheet=printed(out / "a4" / worksheet_name(lab)),
        key=printed(out / "a4" / KEY),
        deck=printed(out / deck_name(lab)),
    )


def test_each_player_that_can_be_won_is_a_task_unless_it_is_hidden_or_a_solution(made):
    titles = re.findall(r"(?m)^Break (.*)", "\n".join(made.sheet.texts))
    assert titles == ["refill", "hand_over(waits=False)", "imported"]


def test_a_task_has_its_numbered_code_its_lanes_and_a_row_for_each_move(made):
    assert "8 staging[:] = 3 9 on_gpu.set(staging) 10 staging[:] = 7" in made.sheet
    assert "8 use(cuda, data, user) 1 def use(cuda, data, stream): 2 cuda.launch(" in made.sheet
    assert "It takes 3 moves. CPU maker user 1. 2. 3. What goes wrong" in made.sheet
    assert "Break imported 4 def imported(cuda): 6 inbox = cuda.host_alloc(8)" in made.sheet


@pytest.mark.parametrize(
    "text",
    [
        "Wrong value",
        "queues the",
        "Not run yet",
        "too early",
        "secret",
        "bystander",
        "It was late",
        "lablib.",
    ],
)
def test_the_worksheet_has_no_answer_and_no_other_code(made, text):
    assert text not in made.sheet and made.sheet.alt_texts == []


def test_the_key_and_the_deck_have_each_order(made):
    for pdf in (made.key, made.deck):
        assert "How refill goes wrong: race" in pdf
        assert "read [7. 7. 7. ...] from staging. It should read [3. 3. 3. ...]" in pdf
        assert "3. line 2: kernel reads data not run yet: line 5: kernel writes data" in pdf
        assert "on line 8, inbox has already been freed" in pdf
    assert "secret" in made.key and "secret" not in made.deck


def test_the_deck_shows_the_code_on_the_slide_before_its_order(made):
    (task,) = made.deck.pages_with("Play refill")
    assert made.deck.pages_with("9 on_gpu.set(staging)") == [task]
    assert made.deck.pages_with("How refill goes wrong") == [task + 1]
    assert "Play hand_over(waits=True) Be the GPU. What stops you" in made.deck


def test_the_prose_above_a_player_leads_in_to_it(made):
    for pdf in (made.sheet, made.deck):
        assert "Make it upload sevens." in pdf and "Untagged prose." not in pdf


def test_only_the_key_goes_further_than_the_main_path(made):
    assert "Going further In the notebook only Prediction 1 And aside?" in made.key
    assert made.key.pages_with("How refill goes")[0] <= made.key.pages_with("And aside?")[0]
    for pdf in (made.sheet, made.deck):
        assert [text for text in ("side trip", "aside") if text in pdf] == []


@pytest.mark.parametrize(("paper", "size"), [("a4", (595, 842)), ("letter", (612, 792))])
def test_both_papers_are_made_by_default(made, printed, paper, size):
    boxes = [page.mediabox for file in (made.out / paper).iterdir() for page in printed(file).pages]
    assert {(round(box.width), round(box.height)) for box in boxes} == {size}


def test_nothing_is_clipped_or_overlaps(made, faults):
    assert faults(made.sheet) == faults(made.key) == faults(made.deck, smallest=16, body=20) == []
