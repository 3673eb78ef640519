"""Marking: what must fail, however it behaves on a GPU."""

from dataclasses import replace

import nbformat
import pytest
from nbclient import NotebookClient

import lablib
from lablib import MiB
from lablib.classroom.exercises import Exercise
from lablib.classroom.marking.rubric import Flow, Rubric
from lablib.classroom.traced import TracedMark
from lablib.course.resize import lesson as resize
from streamsan.program.calls import HOST_WAITS, Memory
from streamsan.program.model import Call
from tests.courses import solved_marks

MARKS = solved_marks()
PROGRAMS = [(m.exercise, m.program) for m in MARKS if m.program and not isinstance(m, TracedMark)]
OVERLAPPING = [pair for pair in PROGRAMS if pair[0].hint_for.overlaps]


def each(pairs):
    return pytest.mark.parametrize(("exercise", "solution"), pairs, ids=[e.title for e, _ in pairs])


def test_programs_are_marked_by_rubrics():
    assert len(OVERLAPPING) >= 9
    assert all(isinstance(exercise.hint_for, Rubric) for exercise, _ in PROGRAMS)


@each(OVERLAPPING)
def test_a_wait_after_every_call_fails(exercise, solution):
    calls = [
        c
        for call in solution.calls
        for c in (call, *[Call("device_synchronize", call.site)] * (call.op != "busy"))
    ]
    mark = exercise.judge(replace(solution, calls=tuple(calls)))
    assert "cannot overlap" in mark.hint
    assert not any(allowed.is_together for allowed in exercise.hint_for.allowed(mark.program))
    assert all(allowed.is_together for allowed in exercise.hint_for.allowed(solution))


@each([pair for pair in PROGRAMS if pair[0].hint_for.flows])
def test_shrinking_the_copies_or_the_reads_fails(exercise, solution):
    calls = [
        call._replace(
            reads=tuple(b[:4] for b in call.reads), writes=tuple(b[:4] for b in call.writes)
        )
        for call in solution.calls
    ]
    assert "no longer gets" in exercise.hint_for(replace(solution, calls=tuple(calls)))


def solution_of(title):
    return next(pair for pair in PROGRAMS if pair[0].title == title)


def without_waits(program):
    return replace(program, calls=tuple(c for c in program.calls if c.op not in HOST_WAITS))


@pytest.mark.parametrize("title", ["refill without corrupting", "win the overlap back"])
def test_pageable_memory_in_place_of_pinned_fails(title):
    exercise, solution = solution_of(title)
    allocations = tuple(
        a._replace(memory=Memory.PAGEABLE) if a.memory is Memory.PINNED else a
        for a in solution.allocations
    )
    assert "Which kind of memory" in exercise.hint_for(replace(solution, allocations=allocations))


def test_a_blocking_copy_into_mapped_memory_is_only_luck():
    exercise, solution = solution_of("one wait, in the right place")
    calls = tuple(
        c._replace(op="memcpy", stream=0) if c.op == "memcpy_async" else c
        for c in without_waits(solution).calls
    )
    assert exercise.hint_for(replace(solution, calls=calls)).startswith("It is right only by luck")


@pytest.mark.parametrize("answer", [None, 7, "pinned", {}, [1], lambda: 1 / 0, lambda *_: "x"])
@pytest.mark.parametrize("exercise", [m.exercise for m in MARKS], ids=lambda e: e.title)
def test_nonsense_gets_a_hint_and_raises_nothing(exercise, answer):
    assert repr(exercise.mark(answer)).startswith("Not yet.")


@pytest.mark.parametrize(
    ("policy", "hint"),
    [
        (lambda held, needed: needed, "you have copied"),
        (lambda held, needed: max(needed, 2 * held), "lies idle"),
        (lambda held, needed: max(2 * MiB, held * 3 // 2), "do not fit"),
        (lambda held, needed: needed * 1.5, "whole bytes"),
    ],
)
def test_each_poor_growth_policy_gets_its_own_hint(policy, hint):
    assert hint in resize.policy.hint_for(policy)


@each([pair for pair in PROGRAMS if pair[0].hint_for.long_kernels])
def test_waiting_out_the_long_part_of_a_kernel_fails(exercise, solution):
    calls = [
        c
        for call in solution.calls
        for c in (call, *[Call("device_synchronize", call.site)] * (call.op == "busy"))
    ]
    assert "one long kernel" in exercise.hint_for(replace(solution, calls=tuple(calls)))


def test_a_ring_that_scrambles_the_file_fails():
    exercise, solution = solution_of("a ring with two slots")
    places = [call.writes for call in solution.calls if call.op == "memcpy_async"]
    calls = [
        c._replace(writes=places.pop()) if c.op == "memcpy_async" else c for c in solution.calls
    ]
    assert "in their place" in exercise.hint_for(replace(solution, calls=tuple(calls)))


def test_an_instructors_flow_may_name_a_place_in_the_buffer():
    @lablib.program
    def second_half(cuda):
        half = cuda.host_alloc(2 * MiB)[MiB:]
        cuda.host_func(writes=[half])
        cuda.launch(reads=[half])

    def rubric(at):
        flow = Flow(("host_func", 0), ("launch", 0), MiB, at)
        return Rubric({"host_func": 1, "launch": 1}, [flow], kernels_use=None)

    assert rubric(MiB)(second_half()) is None
    assert "in their place" in rubric(MiB // 2)(second_half())


def test_a_program_that_cannot_be_run_still_has_a_picture(monkeypatch):
    def refuse(program):
        raise lablib.LabError("It cannot be run.", "Shorten it.")

    exercise, solution = solution_of("a ring with two slots")
    monkeypatch.setattr("lablib.classroom.exercises.run", refuse)
    racy = without_waits(solution)
    assert exercise.mark(racy).picture.alt == lablib.check(racy).picture.alt


def test_a_mark_shows_the_overlap_first_and_then_the_programs_own_picture(monkeypatch):
    exercise, solution = solution_of("a ring with two slots")
    shown = []
    monkeypatch.setattr("lablib.classroom.exercises.show", lambda *args, **_: shown.append(args))
    exercise.judge(without_waits(solution))._ipython_display_()
    (text, overlap), (no_text, _) = shown
    assert text.startswith("Not yet.") and not no_text
    assert "While the GPU uploads one batch, the CPU should fill the next batch." in overlap.alt
    assert "Your code has this overlap. Keep it." in overlap.alt
    assert Exercise("echo", lambda answer: answer).wanted() is None


def test_the_tone_of_a_mark_tells_right_from_wrong(monkeypatch):
    tones = []
    monkeypatch.setattr("lablib.classroom.exercises.show", lambda *_, tone: tones.append(tone))
    for hint in (None, "Look again."):
        Exercise("echo", lambda answer: answer).mark(hint)._ipython_display_()
    assert tones == ["right", "wrong"]


def test_a_kernel_outlives_answers_that_never_return():
    cells = [
        "from lablib.classroom.marking import guard\n"
        "from lablib.course.resize import lesson as resize\n"
        "guard.CPU_SECONDS = 0.3\nimport math\nFACTOR = 1.5\n"
        "def grown(size): return math.ceil(size * FACTOR)",
        *(
            f"print(resize.policy.mark(lambda held, needed: {body}))"
            for body in ("10**10**10", "input()", "exit()", "max(needed, grown(held))")
        ),
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=120).execute()
    marks = [cell.outputs[0].text for cell in notebook.cells[1:]]
    for mark, expected in zip(marks, ["not return", "for input", "exits", "Solved"], strict=True):
        assert expected in mark
