"""Lab 08: its marks against right and wrong repairs, and "Before and after"."""

from dataclasses import replace
from itertools import combinations

import pytest

from lablib.classroom.course import SHIPPED
from lablib.classroom.traced import sample
from lablib.course.capstone import experiments, figures, lesson
from lablib.recordings import backend, store
from lablib.recordings.result import Result, Source
from lablib.views.explorer import Explorer
from tests import shell
from tests.classroom.test_traced import defined

LAB = SHIPPED.lab("08")
SOLVED = LAB.solutions.read_text(encoding="utf-8")
SOLUTION = SOLVED[SOLVED.index("def my_pipeline") : SOLVED.index("marks = ")]
ROW = 20_000
EXERCISES = [
    replace(
        exercise,
        inputs=lambda case: (sample(case, (4, 7, 1)[case], ROW),),
        pinned_limit=6 * 4 * ROW,
    )
    for exercise in (lesson.repair, lesson.three_engines)
]
"""The lab's own, with smaller chunks."""

PAGEABLE = "results = cupyx.empty_like_pinned(chunks)", "results = chunks * 0"
FAULTS = [
    ("uploaded.synchronize()", "pass"),
    ("up.wait_event(downloaded[i % 2])", "pass"),
    ("down.wait_event(computed)", "pass"),
    ("compute.wait_event(uploaded)", "pass"),
    ("down.synchronize()", "pass"),
]
STREAMS = "up, compute, down = (cp.cuda.Stream(non_blocking=True) for _ in range(3))"
TURNS = "buffer = device[i % 2]"
SOLVES_BOTH = {
    "as it is": [],
    "blocking streams": [("non_blocking=True", "")],
    "a polled event": [("uploaded.synchronize()", "while not uploaded.done: pass")],
    "a wait for the upload's stream": [("uploaded.synchronize()", "up.synchronize()")],
    "a wait for the device": [("down.synchronize()", "cp.cuda.Device().synchronize()")],
    "two kernels": [("buffer += 1", "buffer += 3; buffer -= 2")],
    "a warm-up": [("    for i, c", "    cp.zeros(9).sum().get()\n    for i, c")],
    "a list": [("return results", "return [row.copy() for row in results]")],
    "a buffer for each chunk": [
        ("range(2)]\n    results", "chunks]\n    results"),
        (TURNS, "buffer = device[i]"),
        FAULTS[1],
    ],
    "two streams that take turns": [
        (STREAMS, "both = [cp.cuda.Stream() for _ in range(2)]"),
        (TURNS, f"{TURNS}; up = compute = down = both[i % 2]"),
        ("down.synchronize()", "cp.cuda.Device().synchronize()"),
    ],
    "the results as staging": [FAULTS[0], ("staging[:] =", "staging = results[i]; staging[:] =")],
}
SOLVES_THE_FIRST = {
    "one stream": [(STREAMS, "up = compute = down = cp.cuda.Stream()")],
    "one stream for the copies": [(STREAMS, f"{STREAMS}; down = up")],
    "one device buffer": [("i % 2", "0")],
    "downloads in the kernels' stream": [(STREAMS, f"{STREAMS}; down = compute")],
}
SOLVES_NEITHER = {
    "On line": [("blocking=False)", "blocking=True)")],
    "the CPU waits": [("uploaded.synchronize()", "cp.cuda.Device().synchronize()")],
    "No busy kernel can": [("buffer += 1", "compute.synchronize(); buffer += 1")],
    "No kernel can": [PAGEABLE],
    "right only by luck": [PAGEABLE, FAULTS[1]],
    "gpu.busy for each chunk": [("gpu.busy(1,", "gpu.busy(0.5,")],
    "in its kernel's stream": [("gpu.busy(1, compute)", "gpu.busy(1, up)")],
    "GPU must compute": [("= chunk\n", "= chunk + 1\n"), ("buffer += 1", "buffer += 0")],
    "same if the kernels do nothing": [("return results", "return chunks + 1")],
    "came out wrong": [("buffer += 1", "pass")],
    "result[0]": [("results[i]", "results[-1 - i]")],
    "[7, 20000]": [("enumerate(chunks)", "enumerate(chunks[:4])")],
    "You pin": [(STREAMS, f"{STREAMS}; whole = cupyx.empty_like_pinned(chunks)")],
}


def edited(edits):
    source = SOLUTION
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    return source


def marks(edits):
    answer = defined(edited(edits), "my_pipeline")
    return [exercise.judge(answer) for exercise in EXERCISES]


@pytest.mark.parametrize("name", SOLVES_BOTH)
@pytest.mark.sweep(every=6, rest="thorough")
def test_a_right_repair_passes(name):
    assert [mark.hint for mark in marks(SOLVES_BOTH[name])] == [None, None]


@pytest.mark.parametrize("name", SOLVES_THE_FIRST)
@pytest.mark.sweep(every=6, rest="thorough")
def test_a_repair_that_idles_an_engine_passes_only_the_first(name):
    first, second = marks(SOLVES_THE_FIRST[name])
    assert first.hint is None
    assert [name for name, is_met in second.criteria.items() if not is_met] == ["overlap kept"]


@pytest.mark.parametrize("hint", SOLVES_NEITHER)
@pytest.mark.sweep(every=6, rest="thorough")
def test_a_wrong_repair_gets_its_hint(hint):
    assert all(hint in mark.hint for mark in marks(SOLVES_NEITHER[hint]))


@pytest.mark.parametrize("faults", [*combinations(FAULTS, 1), *combinations(FAULTS, 2)])
@pytest.mark.sweep(every=6, rest="thorough")
def test_every_wait_of_the_solution_is_needed(faults):
    mark = EXERCISES[0].judge(defined(edited(faults), "my_pipeline"))
    assert mark.criteria["right values"]
    assert not mark.criteria["safe"]


def test_the_rivals_are_what_the_lab_says():
    assert EXERCISES[1].judge(experiments.two_slots).passed
    assert "overlap" in EXERCISES[0].judge(experiments.blocking).hint


def test_the_times_name_an_unsafe_pipeline_and_one_that_has_no_run():
    def answer(request):
        if request.name == "blocking":
            return Result(request.name, Source())
        value = {"trials": 10, "wrong": 7, "total_ms": [2.0]}
        return Result(request.name, Source(store.default().machine), value)

    answers = {"mine": defined(edited(FAULTS), "my_pipeline"), "other": experiments.blocking}
    with backend.intercept(answer):
        alt = figures.call_times({k: EXERCISES[0].mark(v) for k, v in answers.items()}).alt
    assert "mine (not safe): 2 ms" in alt and "7 of 10 wrong" in alt
    assert "not drawn: other" in alt


@pytest.mark.slow
def test_before_and_after_opens_on_the_learners_repair_and_keeps_the_other_timelines():
    lab = SHIPPED.lab("08")
    starter = next(cell for cell in lab.notebook.cells if "def my_pipeline" in cell.source)
    starter.source = edited(SOLVES_BOTH["two kernels"])

    _, explorer = (value for value in shell.values(lab.cells) if isinstance(value, Explorer))
    own, *others = (explorer.render(setting)[1].alt for setting in explorer.combinations())

    assert "safe" in own
    assert "not a measurement" in own
    assert "Verdict: race" in others[0]
    assert len(others) == 5
    assert all("recorded on" in alt and "Design" in alt for alt in others)
