"""The check as it is fed one call at a time, and how its work grows with a program."""

import random
import sys
import tracemalloc
from dataclasses import replace

import pytest

import lablib
from lablib import LabError
from lablib.checker.accesses import AccessAnalysis
from lablib.checker.analysis import Analysis
from lablib.programs.calls import ALLOCATIONS
from tests.checker.strategies import LIFE, WAITS, WORK, random_program
from tools.bench import checker_speed


def feed(analysis, program, call):
    """Tell of a stream, an event or an allocation only when its call comes."""
    if call.op == "stream":
        analysis.streams.append(program.streams[call.stream])
    elif call.op == "event":
        analysis.events.append(program.events[call.event])
    elif call.op in ALLOCATIONS:
        analysis.allocations.append(program.allocations[call.subject.allocation])
    analysis.add(call)


def told(findings):
    return [(finding.accesses, finding.describe(with_fix=False)) for finding in findings]


def examples():
    for seed in range(60):
        yield random_program(random.Random(seed), WORK + WAITS + LIFE, careless=True, rounds=2)
    yield from (checker_speed.overcautious(9), checker_speed.careless(5))


def test_the_findings_after_each_call_are_those_of_the_program_so_far():
    verdicts = set()
    for program in examples():
        analysis = Analysis(limit=10, name=program.name)
        for count, call in enumerate(program.calls, start=1):
            feed(analysis, program, call)
            report = lablib.check(replace(program, calls=program.calls[:count]))
            assert told(analysis.findings()) == told(report.findings)
            verdicts.add(report.verdict)
        assert analysis.program == program
    assert len(verdicts) == 5


def test_an_unknown_call_is_refused():
    call = checker_speed.all_write(1).calls[-1]
    with pytest.raises(LabError, match="launch_graph"):
        Analysis(limit=1).add(call._replace(op="launch_graph"))


def test_no_clock_and_no_access_is_kept_for_each_call():
    program = checker_speed.relay(300)
    analysis, lap = Analysis.of(program, limit=1), program.calls[-1000:]
    tracemalloc.start()
    sizes = []
    for _ in range(4):
        for call in lap:
            analysis.add(call)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    one_clock = 4 * len(program.streams)
    assert (sizes[-1] - sizes[0]) / (3 * len(lap)) < one_clock / 10


def lines_run(program):
    """How many lines of the checker run for a whole report."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += 1
        return trace if "lablib.checker" in frame.f_globals.get("__name__", "") else None

    other = sys.gettrace()
    sys.settrace(trace)
    try:
        str(lablib.check(program))
    finally:
        sys.settrace(other)
    return count


@pytest.mark.parametrize(
    "make",
    [
        checker_speed.all_write,
        checker_speed.own_slices,
        checker_speed.relay,
        checker_speed.overcautious,
        lambda ranges: checker_speed.registrations(ranges, unregisters=True),
        lambda ranges: checker_speed.registrations(ranges, unregisters=False),
    ],
)
def test_four_times_the_streams_or_registrations_take_about_four_times_the_work(make):
    assert lines_run(make(400)) < 5 * lines_run(make(100))


def test_ten_findings_in_a_long_program_cost_a_few_checks(monkeypatch):
    program, added, add = checker_speed.careless(1000), [], AccessAnalysis.add
    monkeypatch.setattr(AccessAnalysis, "add", lambda *call: added.append(1) or add(*call))
    report = lablib.check(program)
    assert (len(report.findings), "Checked" in str(report)) == (10, True)
    assert len(added) < 5 * len(program)
