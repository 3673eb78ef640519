"""The checker beside a search of every schedule, on small random programs."""

import random
from collections import Counter

import pytest
from hypothesis import HealthCheck, assume, given, settings

import lablib
from streamsan.check.ordering import Ordering
from streamsan.check.rules import Basis
from tests.checker import schedules
from tests.checker.strategies import LIFE, POINTERS, WAITS, WORK, programs, random_program

seeded = settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
MIXES = {
    "ordering": programs(WORK + WAITS),
    "lifetimes": programs(WORK + WAITS + 2 * LIFE),
    "loops": programs(WORK + WAITS + LIFE, rounds=2),
    "careless": programs(WORK + 2 * LIFE, careless=True),
    "pointers": programs(["free", "copy", "host_wait", "host_access", *POINTERS], careless=True),
}
each_mix = pytest.mark.parametrize("mix", MIXES)


def lines_of(program, fault):
    return frozenset(program.calls[index].site for index in (fault.first, fault.second))


def lifetime_faults(program):
    faults = [fault for fault in Ordering(program).faults if fault.verdict == "lifetime"]
    return [schedules.Fault("lifetime", fault.earlier.call, fault.access.call) for fault in faults]


@each_mix
@pytest.mark.sweep(every=3)
def test_the_verdict_and_the_findings_are_those_of_the_search(mix):
    @seeded
    @given(MIXES[mix])
    def agree(program):
        report = lablib.check(program)
        assert report.verdict == schedules.verdict(program)
        if report.verdict == "error":
            return
        promised, seen = schedules.faults(program), schedules.faults(program, as_seen=True)
        for finding in report.findings:
            calls = finding.first.call, finding.second.call
            if finding.verdict == "unpromised":
                assert calls in {fault[1:] for fault in promised - seen}
            else:
                assert (finding.verdict, *calls) in seen

    agree()


@pytest.mark.parametrize("basis", Basis)
def test_every_call_that_can_come_too_soon_is_found(basis):
    @seeded
    @given(MIXES["lifetimes"])
    def agree(program):
        assume(schedules.verdict(program) != "error")
        ordering = Ordering(program, basis)
        found = {(c.verdict, c.first.call, c.second.call) for c in ordering.conflicts()}
        found |= {(f.verdict, f.earlier.call, f.access.call) for f in ordering.faults}
        possible = schedules.faults(program, as_seen=basis is Basis.SEEN)
        assert found <= possible
        assert {(kind, b) for kind, _, b in found} == {(kind, b) for kind, _, b in possible}

    agree()


@each_mix
@pytest.mark.sweep(every=5)
def test_every_fix_removes_its_finding(mix):
    @seeded
    @given(MIXES[mix])
    def repairs(program):
        report = lablib.check(program)
        assert str(report).startswith(report.headline)
        assume(report.verdict != "error")
        for finding in report.findings:
            fixed = finding.fix.program
            lines = frozenset(program.calls[access.call].site for access in finding.accesses)
            if schedules.verdict(fixed) == "error":
                # A call on freed memory can be wrong in a second way, once the free has moved.
                assert finding.rule.situation == "use after free"
                assert lines not in {lines_of(fixed, f) for f in lifetime_faults(fixed)}, finding
            else:
                assert lines not in {lines_of(fixed, f) for f in schedules.faults(fixed)}, finding

    repairs()


@pytest.mark.slow
def test_following_the_fixes_one_by_one_ends_in_a_safe_program():
    @seeded
    @given(MIXES["ordering"])
    def converges(program):
        for _ in range(50):
            findings = lablib.check(program).findings
            if findings:
                program = findings[0].fix.program
            else:
                break
        assert schedules.verdict(program) == "safe"

    converges()


def test_the_random_programs_reach_every_verdict_often():
    rng = random.Random(0)
    made = [random_program(rng, WORK + WAITS + LIFE, careless=True) for _ in range(800)]
    counts = Counter(lablib.check(program).verdict for program in made)
    assert min(counts[verdict] for verdict in schedules.VERDICTS) >= 10
