"""One pass over a program's calls, under the promised rules or with the observed ones added."""

from collections.abc import Sequence

from lablib.checker.accesses import AccessAnalysis
from lablib.checker.clocks import Clocks
from lablib.checker.conflicts import Conflicts
from lablib.checker.model import Conflict, Verdict
from lablib.checker.reuse import Reuse
from lablib.checker.rules import Basis, Rule
from lablib.programs.model import Allocation, Call, Site, StreamInfo


class Scan:
    """Keeps the first conflict of each pair of lines, for up to `limit` pairs of each verdict.

    `conflicts` gives each with the observed behaviour that causes it, if there is one.
    """

    def __init__(
        self,
        allocations: Sequence[Allocation],
        streams: Sequence[StreamInfo],
        basis: Basis,
        limit: int,
    ) -> None:
        self.calls: list[Call] = []
        self.accesses = AccessAnalysis(allocations)
        self.clocks = Clocks(streams, basis)
        self.conflicts: dict[Conflict, Rule | None] = {}
        self.private: set[int] = set()
        """Allocations that are known to need no search for conflicts."""
        self._pending = Conflicts()
        self._reuse = Reuse(allocations, self.accesses.faults)
        self._limit = limit
        self._lines: dict[Verdict, set[frozenset[Site]]] = {verdict: set() for verdict in Verdict}
        self._races = self._lines[Verdict.RACE]

    def add(self, call: Call) -> None:
        accesses, clocks = self.accesses.add(call), self.clocks
        clocks.add(len(self.calls), call, self.accesses.situations[-1])
        self.calls.append(call)
        self._reuse.note(call)
        for access in accesses:
            if access.buffer.allocation in self.accesses.settled:
                continue
            before, stream = clocks.before(access), clocks.pending_in(access)
            if access.buffer.allocation not in self.private:
                wants_races = len(self._races) < self._limit
                for conflict in self._pending.find(access, call.site, before, wants_races):
                    self._keep(conflict)
                if stream is not None:
                    self._pending.add(access, call.site, stream, clocks.known_to_all)
            for conflict in self._reuse.use(access, call, before, stream):
                self._keep(conflict)

    def _keep(self, conflict: Conflict) -> None:
        verdict, first, second = conflict
        earlier, kept = self.calls[first.call], self._lines[verdict]
        lines = frozenset((earlier.site, self.calls[second.call].site))
        if lines not in kept and len(kept) < self._limit:
            kept.add(lines)
            self.conflicts[conflict] = self.clocks.departure(earlier.stream, first, second)
