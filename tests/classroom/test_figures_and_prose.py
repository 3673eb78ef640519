"""The figures that the default recording draws show what the labs' prose says of them."""

import ast
from importlib import import_module
from itertools import pairwise, product
from statistics import median

import pytest

import lablib
from lablib import MiB
from lablib.classroom.course import SHIPPED
from lablib.course.capstone import experiments as capstone
from lablib.course.clocks import experiments as clocks
from lablib.course.files import experiments as files
from lablib.course.pageable import experiments as pageable
from lablib.course.pools import experiments as pools
from lablib.course.pytorch import experiments as pytorch
from lablib.course.registration import experiments as registration
from lablib.course.resize import experiments as resize
from lablib.course.stale import experiments as stale
from lablib.course.zero_copy import experiments as zero_copy
from lablib.views.timeline import length
from tests import doubles


def defined_in(number, name):
    """A program that a lab's notebook defines."""
    (source,) = (
        ast.unparse(node)
        for cell in SHIPPED.lab(number).cells
        if cell.type == "code" and "@lablib.program" in cell.source
        for node in ast.parse(cell.source).body
        if getattr(node, "name", "") == name
    )
    return doubles.cell(f"import lablib\nfrom lablib import Cuda, KiB, MiB\n{source}\n")[name]


def assert_each_is_faster(*programs, by=1.05):
    """Each program beats the one before it, both as it is drawn and in its median trial."""
    for slow, fast in pairwise(map(lablib.run, programs)):
        assert length(slow) > by * length(fast) > 0
        assert median(slow.total_ms) > by * median(fast.total_ms)


def overlapped(program, one, other):
    """How many steps with the op `one` run beside a step with the op `other`, as drawn."""
    run = lablib.run(program)
    assert run.timeline, run.headline

    def spans(op):
        rows = (row for row in run.timeline if program.calls[row.call].op == op)
        return [(r.made, r.returned) if r.ended is None else (r.began, r.ended) for r in rows]

    pairs = product(spans(one), spans(other))
    return len({a for a, b in pairs if min(a[1], b[1]) - max(a[0], b[0]) > (a[1] - a[0]) / 2})


@pytest.mark.parametrize(
    ("topic", "question", "surprise"),
    [
        ("places", "slow_line", "the download"),
        ("clocks", "returns", "under a tenth"),
        ("pageable", "upload", "it waits for the kernel"),
        ("stale", "async_copy", "nearly all"),
        ("registration", "remapped", "the old bytes"),
        ("zero_copy", "winner", "copying it to the device first"),
        ("resize", "peak", "about twice the new size"),
        ("files", "fastest", "ring of pinned buffers"),
        ("capstone", "chunks", "a later chunk's value plus one"),
        ("pools", "side_stream", "nearly all"),
        ("pytorch", "prefetched", "later ones, too soon"),
    ],
)
def test_each_main_path_shows_the_surprise_that_it_explains(topic, question, surprise):
    lesson = import_module(f"lablib.course.{topic}.lesson")
    assert getattr(lesson, question).reveal().answer == surprise


def test_00_kernels_in_more_streams_finish_sooner():
    assert_each_is_faster(*map(defined_in("00", "three_kernels"), (1, 2, 3)))


def test_01_a_pinned_upload_is_faster_and_returns_long_before_it_ends():
    pinned, pageable = (clocks.copy_times(kind, "upload")[-1] for kind in ("pinned", "pageable"))
    assert 10 * median(pinned["returned_ms"]) < median(pinned["finished_ms"])
    assert 1.5 * median(pinned["finished_ms"]) < median(pageable["finished_ms"])


def test_02_only_pinned_copies_gain_from_more_streams():
    pipeline = pageable.pipeline
    assert_each_is_faster(pipeline("pageable", 3), pipeline("pinned", 1), pipeline("pinned", 3))
    one, three = (median(lablib.run(pipeline("pageable", n)).total_ms) for n in (1, 3))
    assert three > 0.8 * one


def test_03_only_polling_leaves_the_cpu_free():
    free = [row["fix"] for row in stale.cost_of_waiting() if median(row["worked_ms"])]
    assert free == ["polling"]


def test_04_registering_a_large_file_beats_pageable_uploads():
    rows = registration.register_or_copy(64 * MiB)
    ms = {row["route"]: median(row["total_ms"]) for row in rows if row["uploads"] == 8}
    assert min(ms, key=ms.get) == "register" and max(ms, key=ms.get) == "pageable"


def test_05_copying_first_wins_over_many_launches():
    most = zero_copy.mapped_or_copied(128 * MiB)[-1]
    assert median(most["mapped_ms"]) > 2 * median(most["copied_ms"])


def test_06_growing_by_copy_costs_more_with_size_and_more_than_in_place():
    small, large = resize.add_to(16 * MiB), resize.add_to(1024 * MiB)
    assert median(large["by_copy_ms"]) > 2 * median(small["by_copy_ms"])
    assert median(large["by_copy_ms"]) > 2 * median(large["in_place_ms"])


def test_07_a_second_slot_lets_uploads_overlap_the_cpus_writes():
    assert_each_is_faster(files.ring(1), files.ring(2))
    assert overlapped(files.ring(1), "memcpy_async", "host_write") == 0
    assert overlapped(files.ring(2), "memcpy_async", "host_write") >= 3


def test_07_the_ring_wins_the_race_and_no_route_beats_the_link():
    ms = {row["route"]: median(row["load_ms"]) for row in files.race_routes()}
    assert min(ms, key=ms.get) == "ring of pinned buffers"
    assert min(ms.values()) > median(clocks.link_speed("upload")["copy_ms"])


def test_08_one_slot_beats_one_step_at_a_time_and_two_slots_beat_one():
    one, two = capstone.sound_pipeline(slots=1), capstone.sound_pipeline(slots=2)
    assert_each_is_faster(capstone.one_step_at_a_time(), one, by=1)
    assert_each_is_faster(one, two)


@pytest.mark.parametrize(("slots", "cpu_ms"), [(1, 0), (2, 0), (2, 5)])
def test_08_copies_overlap_kernels_only_with_two_slots_and_a_quick_cpu(slots, cpu_ms):
    copies = overlapped(capstone.sound_pipeline(slots, cpu_ms=cpu_ms), "memcpy_async", "busy")
    assert copies >= 4 if (slots, cpu_ms) == (2, 0) else copies == 0


def test_09_an_array_from_the_pool_is_cheaper():
    cost = pools.cost_of_an_array(64 * MiB)
    assert 5 * median(cost["pool_ms"]) < median(cost["no_pool_ms"])


def test_10_a_loop_that_waits_less_often_is_faster():
    assert_each_is_faster(*map(pytorch.logging_loop, (1, 2, 4)))
