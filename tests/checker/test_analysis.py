"""How the checker's work and memory grow with a program."""

import sys
import tracemalloc
from dataclasses import replace

import pytest

import lablib
from lablib import LabError
from streamsan.check.accesses import AccessAnalysis
from tools.bench import checker_speed


def test_an_unknown_call_is_refused():
    program = checker_speed.all_write(1)
    unknown = program.calls[-1]._replace(op="launch_graph")
    with pytest.raises(LabError, match="launch_graph"):
        lablib.check(replace(program, calls=(*program.calls, unknown)))


def peak_bytes(program):
    tracemalloc.start()
    try:
        lablib.check(program)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_clock_and_no_access_is_kept_for_each_call():
    program = checker_speed.relay(300)
    lap = program.calls[-1000:]
    short, long = (replace(program, calls=program.calls + laps * lap) for laps in (1, 4))
    one_clock = 4 * len(program.streams)
    assert (peak_bytes(long) - peak_bytes(short)) / (3 * len(lap)) < one_clock / 10


def lines_run(program):
    """How many lines of the checker run for a whole report."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += 1
        return trace if "streamsan.check" in frame.f_globals.get("__name__", "") else None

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
@pytest.mark.sweep(every=3)
def test_four_times_the_streams_or_registrations_take_about_four_times_the_work(make):
    assert lines_run(make(400)) < 5 * lines_run(make(100))


def test_ten_findings_in_a_long_program_cost_a_few_checks(monkeypatch):
    program, added, add = checker_speed.careless(1000), [], AccessAnalysis.add
    monkeypatch.setattr(AccessAnalysis, "add", lambda *call: added.append(1) or add(*call))
    report = lablib.check(program)
    assert (len(report.findings), "Checked" in str(report)) == (10, True)
    assert len(added) < 5 * len(program)
