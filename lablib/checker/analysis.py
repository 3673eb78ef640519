"""The check itself. It is given one call at a time, and can be asked for findings at any point."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from lablib.checker.findings import Explainer, Finding
from lablib.checker.model import Access, Conflict, Fault, Verdict
from lablib.checker.rules import OBSERVED_RULES, Basis, Rule
from lablib.checker.scan import Scan
from lablib.programs.calls import WORK, Memory
from lablib.programs.model import Allocation, Call, Program, StreamInfo
from lablib.programs.origin import Origin


class Analysis:
    """Finds the worst faults and conflicts, up to `limit`, and one for each pair of lines.

    Append to `allocations`, `streams` and `events` before adding the first call that uses the new
    one. Clocks are kept for each stream and event, not for each call. An access is forgotten once
    the CPU has waited for it, its stream has repeated it, or its memory is freed.
    """

    def __init__(self, limit: int, name: str = "program", origin: Origin | None = None) -> None:
        self.allocations: list[Allocation] = []
        self.streams = [StreamInfo("default stream")]
        self.events: list[str] = []
        self._limit, self._whole = limit, Program(name, (), (), (), (), origin)
        # Twice the limit leaves enough when worse findings take some of the pairs of lines.
        self._promised = Scan(self.allocations, self.streams, Basis.PROMISED, 2 * limit)
        self._seen = Scan(self.allocations, self.streams, Basis.SEEN, 2 * limit)

    @classmethod
    def of(cls, program: Program, limit: int) -> "Analysis":
        analysis = cls(limit)
        analysis._whole = program
        analysis.allocations += program.allocations
        analysis.streams[:] = program.streams
        analysis.events += program.events
        if program.traced:
            private, settled = _in_one_stream(program)
            for scan in (analysis._promised, analysis._seen):
                scan.private, scan.accesses.settled = private, settled
        for call in program.calls:
            analysis.add(call)
        return analysis

    def add(self, call: Call) -> None:
        self._promised.add(call)

    @property
    def program(self) -> Program:
        """The calls so far."""
        calls, allocations = tuple(self._promised.calls), tuple(self.allocations)
        streams, events = tuple(self.streams), tuple(self.events)
        return replace(
            self._whole, calls=calls, allocations=allocations, streams=streams, events=events
        )

    def findings(self) -> tuple[Finding, ...]:
        accesses = self._promised.accesses
        conflicts = self._conflicts()
        candidates: list[Fault | Conflict] = [*accesses.faults, *conflicts]
        by_lines: dict[frozenset[object], Fault | Conflict] = {}
        for verdict in Verdict:
            for item in candidates:
                if item.verdict is verdict and len(by_lines) < self._limit:
                    by_lines.setdefault(frozenset(map(self._place, item.accesses)), item)
        worst = by_lines.values()
        explainer = Explainer(self.program, accesses.situations, worst)
        return tuple(
            explainer.fault(item)
            if isinstance(item, Fault)
            else explainer.conflict(item, conflicts[item])
            for item in worst
        )

    def _place(self, access: Access) -> object:
        """A traced helper's line counts once for each array, whichever lines called it."""
        site = self._promised.calls[access.call].site
        if not site.callers:
            return site
        return site.file, site.line, self.allocations[access.buffer.allocation].name

    def _conflicts(self) -> dict[Conflict, Rule | None]:
        """A conflict is only `unpromised` if it goes away with the waits that drivers make."""
        promised, seen = self._promised, self._seen
        if not promised.conflicts or OBSERVED_RULES.keys().isdisjoint(promised.accesses.situations):
            return promised.conflicts
        for call in promised.calls[len(seen.calls) :]:
            seen.add(call)
        lucky = (conflict._replace(verdict=Verdict.UNPROMISED) for conflict in promised.conflicts)
        return seen.conflicts | dict.fromkeys(lucky)


def _in_one_stream(program: Program) -> tuple[set[int], set[int]]:
    """The device memory that only one stream's work uses. Most arrays of real code are such.

    The second set has the blocks of the pools in which every block is used by the same one stream,
    and none after it was dropped.
    """
    allocations, shared = program.allocations, set[int]()
    streams: dict[int, int] = {}
    last_calls = [-1] * len(allocations)
    for index, call in enumerate(program.calls):
        stream, is_work = call.stream, call.op in WORK
        for buffer in call.buffers + call.workspace:
            last_calls[buffer.allocation] = index
            if streams.setdefault(buffer.allocation, stream) != stream or not is_work:
                shared.add(buffer.allocation)
    private = {n for n in streams.keys() - shared if allocations[n].memory is Memory.DEVICE}
    users: dict[Hashable, set[int | None]] = defaultdict(set)
    for number, stream in streams.items():
        if lease := allocations[number].lease:
            is_late = lease.drop and last_calls[number] >= lease.drop.next_call
            users[lease.pool].add(stream if number in private and not is_late else None)
    pools = {pool for pool, each in users.items() if len(each) == 1 and None not in each}
    return private, {n for n in private if (a := allocations[n].lease) and a.pool in pools}
