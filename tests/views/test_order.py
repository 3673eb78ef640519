"""The picture of a program's order says only what the checker says."""

from itertools import combinations

import pytest

import lablib
from lablib.course.capstone import experiments as capstone
from lablib.views.steps import MAX_CALLS, MAX_STREAMS, Layout
from streamsan.check.ordering import Ordering
from streamsan.validation.random_programs import random_program


def checked(function, *args):
    return lablib.check(lablib.program(function)(*args))


@pytest.mark.parametrize("seed", range(40))
def test_boxes_share_a_row_only_if_the_checker_lets_them_overlap(seed):
    program = random_program(seed)
    layout = Layout(program)
    ordering = Ordering(program)
    overlaps = set(layout.overlaps())
    for first, second in combinations([step for step in layout.steps if step.works], 2):
        assert first.top < first.bottom
        assert ((first, second) in overlaps) == ordering.may_overlap(first.call, second.call)
        assert (first, second) in overlaps or first.bottom <= second.top


def two_streams(cuda, waits):
    one, other, done, data = cuda.stream(), cuda.stream(), cuda.event(), cuda.malloc(8)
    cuda.launch(reads=[data], stream=one)
    cuda.event_record(done, stream=one)
    if waits:
        cuda.stream_wait_event(other, done)
    cuda.launch(reads=[data], stream=other)


def test_a_wait_turns_an_overlap_into_an_arrow_with_its_line():
    free, ordered = (checked(two_streams, waits).picture for waits in (False, True))
    first = two_streams.__code__.co_firstlineno
    one, wait, other = first + 2, first + 5, first + 6
    arrow = f"line {other} waits for the kernel on line {one}"
    assert "May overlap: kernel with kernel" in free.alt and arrow not in free.alt
    assert f"{arrow}. Apart from waits, the work runs one step after another" in ordered.alt
    free_words, ordered_words = (
        {t.get_text() for t in p.drawing[0].axes[0].texts} for p in (free, ordered)
    )
    assert "may\noverlap" in free_words - ordered_words
    assert str(wait) in ordered_words - free_words


def test_a_pipeline_is_drawn_whole_and_overlaps_where_single_steps_do_not():
    piped = Layout(capstone.sound_pipeline())
    serial = Layout(capstone.one_step_at_a_time())
    assert (piped.left_out, serial.left_out, serial.overlapping_rows()) == (0, 0, [])
    assert piped.overlapping_rows()


def wide(cuda, is_racy):
    data, streams = cuda.host_alloc(8), [cuda.stream() for _ in range(100)]
    for round in range(5):
        for stream in streams:
            is_writer = is_racy and round == 1 and stream is streams[70]
            cuda.launch(writes=[data] if is_writer else [], stream=stream)
    cuda.host_read(data)


def test_a_wide_and_long_program_is_drawn_from_its_start():
    report = checked(wide, False)
    layout = Layout(report.program)
    assert report.program.calls[layout.steps[0].call].op == "launch"
    assert layout.steps[-1].call < layout.steps[0].call + MAX_CALLS
    assert len(layout.lanes) == 1 + MAX_STREAMS
    assert f"({501 - len(layout.steps)} left out)" in report.picture.alt


def test_a_finding_in_a_wide_and_long_program_is_drawn_with_both_its_lines():
    report = checked(wide, True)
    launch, read = report.findings[0].lines
    assert f"It should read the data of line {launch}" in report.picture.alt
    assert f"CPU, line {read}: reads data" in report.picture.alt


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda cuda: None, "queues no work"),
        (lambda cuda: cuda.device_pointer(cuda.malloc(8)), "error"),
        (lambda cuda: cuda.memcpy(*[cuda.malloc(8)] * 2), "error"),
    ],
)
def test_empty_and_faulty_programs_are_drawn(function, words):
    picture = checked(function).picture
    assert words in picture.alt
    assert picture.png().startswith(b"\x89PNG")
