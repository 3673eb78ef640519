"""Points out waits that a safe program does not need."""

from bisect import bisect_right
from collections.abc import Container, Iterator

from streamsan.check.conflicts import Conflicts
from streamsan.check.rules import Basis
from streamsan.check.scan import Scan
from streamsan.program.calls import CALLS, HOST_WAITS, HOST_WORK, WORK
from streamsan.program.model import Call, Program, Site

_LINES_TRIED = 20
_CALLS_RECHECKED = 50_000
"""No trial starts after this many calls have been checked again, so a long program gets fewer."""

Wait = tuple[Site, str]


def needless_waits(program: Program) -> list[str]:
    """Take out one line's waits after another, widest first, and keep them out if nothing changes.

    The advice therefore holds when all of it is followed. Taking out a wait never adds order, so
    many lines can be tried at once, and are tried in halves only if that fails.
    """
    waits = _candidates(program)
    trials = _Trials(program)
    needless: list[Wait] = []
    groups = [waits] if waits else []
    while groups and trials.calls_checked < _CALLS_RECHECKED:
        group = groups.pop()
        if trials.changes_nothing({*needless, *group}):
            needless += group
        elif len(group) > 1:
            half = len(group) // 2
            groups += group[half:], group[:half]
    return [
        f"The {CALLS[op].cuda_name} on line {site.line} is needless: "
        "the program is safe without it."
        for site, op in sorted(needless)
    ]


def _candidates(program: Program) -> list[Wait]:
    """The waits to try, widest first.

    A wait that ends the program delays nothing, and one before a clock reading has a purpose.
    """
    calls = program.calls
    last = max((index for index, call in enumerate(calls) if not call.row.waits_for), default=0)
    for_a_clock = set()
    reading_is_next = False
    for call in reversed(calls):
        if _reads_the_clock(call):
            reading_is_next = True
        elif call.op in WORK:
            reading_is_next = False
        elif reading_is_next and call.op in HOST_WAITS:
            for_a_clock.add((call.site, call.op))
    waits = dict.fromkeys((call.site, call.op) for call in calls[:last] if call.row.waits_for)
    widest_first = sorted(waits, key=lambda wait: CALLS[wait[1]].waits_for != "device")
    return [wait for wait in widest_first if wait not in for_a_clock][:_LINES_TRIED]


class _Trials:
    """Checks the program without some of its waits, as far as the first difference."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._expected: list[int | None] | None = None
        self.calls_checked = 0

    def changes_nothing(self, left_out: Container[Wait]) -> bool:
        """Whether the program has no conflict without these waits, and times the same work."""
        if self._expected is None:
            is_timed = any(map(_reads_the_clock, self._program.calls))
            self._expected = list(self._outcomes(())) if is_timed else []
        expected = iter(self._expected)
        return all(outcome == next(expected, 0) for outcome in self._outcomes(left_out))

    def _outcomes(self, left_out: Container[Wait]) -> Iterator[int | None]:
        """How many pieces of work are over at each reading of the clock; None at a conflict."""
        scan, pending = Scan(self._program, Basis.PROMISED), Conflicts()
        queued: list[list[int]] = [[] for _ in self._program.streams]
        for call in self._program.calls:
            if (call.site, call.op) in left_out:
                continue
            if call.op in WORK:
                queued[call.stream].append(len(scan.situations))
            self.calls_checked += 1
            for access, before, stream, _ in scan.add(call):
                if pending.find(access, call.site, before):
                    yield None
                if stream is not None:
                    pending.add(access, call.site, stream, scan.clocks.known_to_all)
            if _reads_the_clock(call):
                yield sum(map(bisect_right, queued, scan.clocks.host.tolist()))


def _reads_the_clock(call: Call) -> bool:
    """Whether a call is `host_work(0)`, by which a program stands for reading the time."""
    return call.op in HOST_WORK and not call.ms and not call.buffers
