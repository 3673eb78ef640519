from collections import Counter

import pytest

import lablib
from lablib import MiB
from streamsan.program.calls import CALLS
from streamsan.validation.escapes import why_it_escaped
from streamsan.validation.random_programs import random_program, streams_used


@pytest.mark.slow
def test_a_thousand_programs_have_the_mixture_that_verify_claims():
    programs = [random_program(seed) for seed in range(1000)]
    verdicts = Counter(lablib.check(program).verdict for program in programs)
    assert set(verdicts) == {"safe", "unpromised", "race"}
    assert min(verdicts["safe"], verdicts["race"]) > 333
    assert min(map(streams_used, programs)) >= 2
    used = {call.op for program in programs for call in program.calls}
    assert set(CALLS) - used == {op for op, row in CALLS.items() if row.timed}
    assert random_program(7).shape() == programs[7].shape()


@lablib.program
def two_writers(cuda, overwritten):
    device = cuda.malloc(MiB)
    for _ in range(2):
        cuda.launch(writes=[device], stream=cuda.stream())
    if overwritten:
        cuda.memset(device)


def test_a_race_that_leaves_no_trace_is_told_from_one_that_would():
    assert why_it_escaped(two_writers(True)) == "either order leaves the same bytes"
    assert why_it_escaped(two_writers(False)).startswith("no delay")
