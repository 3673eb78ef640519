"""Which write each read ought to see, and the bytes that a run samples to find out."""

import random

import pytest

import lablib
from lablib.errors import BadValue
from streamsan.program.flow import UNDEFINED, trace
from streamsan.program.spans import Spans
from streamsan.program.stamps import MAX_RUN_CALLS, plan_probes, stamp


@lablib.program
def relay(cuda):
    device, host = cuda.malloc(8), cuda.host_alloc(16)
    cuda.memset(device[4:])
    cuda.memcpy(host[8:], device)
    cuda.host_read(host)
    cuda.free(device)


def test_a_copy_carries_the_origins_of_its_bytes_along():
    read, _ = trace(relay())
    assert (read.call, read.runs) == (4, [(0, 8, 1), (8, 12, 0), (12, 16, 2)])


def test_only_buffers_that_are_left_have_final_contents():
    program = relay()
    assert [r.buffer.allocation for r in trace(program) if r.call == len(program)] == [1]


def test_another_order_gives_another_reading():
    read, _ = trace(relay(), order=[0, 1, 2, 4, 3, 5])
    assert read.runs == [(0, 16, 1)]


def test_a_kernel_reads_before_it_writes_and_pool_memory_starts_undefined():
    @lablib.program
    def in_place(cuda):
        data = cuda.malloc_async(8)
        cuda.launch(reads=[data], writes=[data])

    assert [read.runs for read in trace(in_place())] == [[(0, 8, UNDEFINED)], [(0, 8, 1)]]
    assert list(plan_probes(in_place())) == [2]


def test_probes_sample_both_sides_of_every_boundary_far_end_first():
    probes = plan_probes(relay())
    (read,), (final,) = probes[4], probes[6]
    assert read.offsets == [15, 12, 11, 8, 7, 0]
    assert read.expected == [stamp(call) for call in (2, 2, 0, 0, 1, 1)]
    assert (read.first, final.first) == (0, 6)


def test_stamps_are_bytes_other_than_the_empty_logs_zero():
    assert {stamp(call) for call in range(MAX_RUN_CALLS)} == set(range(1, 256))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda cuda: [cuda.launch() for _ in range(MAX_RUN_CALLS + 1)], "Shorten its loops"),
        (lambda cuda: cuda.busy(201), "at most 200 ms"),
    ],
)
def test_a_program_too_long_to_run_can_still_be_checked(function, words):
    program = lablib.program(function)()
    with pytest.raises(BadValue, match=words):
        plan_probes(program)
    assert lablib.check(program).verdict == "safe"


def test_spans_agree_with_a_plain_list():
    rng, spans, plain = random.Random(0), Spans(-1), [-1] * 24
    for value in range(300):
        lo, hi = sorted(rng.sample(range(25), 2))
        spans.assign(lo, hi, value)
        plain[lo:hi] = [value] * (hi - lo)
        lo, hi = sorted(rng.sample(range(25), 2))
        assert [v for a, b, v in spans.runs(lo, hi) for _ in range(a, b)] == plain[lo:hi]
