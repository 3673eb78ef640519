"""The order of all the calls of a finished program, for pictures, marking and fixes."""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf

from streamsan.check.clocks import Clock, is_ordered_after, starts_on_cpu
from streamsan.check.conflicts import Conflicts
from streamsan.check.model import Access, Conflict
from streamsan.check.rules import Basis, HostWait, host_waits
from streamsan.check.scan import Scan
from streamsan.program.model import Program, Site


class Ordering:
    """Keeps the clocks of every call of a scan, so that any two calls can be compared.

    `issued[i]` is what the CPU knows as it makes call `i`, and `issued[-1]` what it knows at the
    end. `entered[i]` is what the call's own thread knows as it makes it. `started[i]` is what
    precedes the call's effect; queued work counts itself in. For a copy that may read its source
    ahead of that, `source_clocks[i]` is what precedes the read.
    """

    def __init__(self, program: Program, basis: Basis = Basis.PROMISED) -> None:
        scan = Scan(program, basis)
        clocks = scan.clocks
        self.program, self.calls = program, program.calls
        self.situations, self.faults = scan.situations, scan.faults
        self.issued = [clocks.host]
        self.entered: list[Clock] = []
        self.started: list[Clock] = []
        self.source_clocks: dict[int, Clock] = {}
        self._host_waits = host_waits(basis)
        self._accesses: list[tuple[Access, Site, Clock, int | None]] = []
        self._known_to_all: list[Clock] = []
        self._reuses: list[Conflict] = []
        for call in self.calls:
            for access, before, stream, reuses in scan.add(call):
                self._accesses.append((access, call.site, before, stream))
                self._reuses += reuses
                if before is not clocks.started:
                    self.source_clocks[access.call] = before
            self.entered.append(clocks.issued)
            self.issued.append(clocks.host)
            self.started.append(clocks.started)
            self._known_to_all.append(clocks.known_to_all)

    def host_wait(self, index: int) -> HostWait | None:
        return self._host_waits.get(self.situations[index])

    def accesses_of(self, index: int) -> list[Access]:
        """A call's accesses to memory that is still allocated."""
        first, past = (
            bisect_left(self._accesses, call, key=lambda timed: timed[0].call)
            for call in (index, index + 1)
        )
        return [access for access, *_ in self._accesses[first:past]]

    def starts_on_cpu(self, access: Access) -> bool:
        return starts_on_cpu(self.calls[access.call], access)

    def may_overlap(self, one: int, other: int) -> bool:
        """Whether the work of two calls can be under way at the same time."""
        first, second = sorted((one, other))
        call = self.calls[first]
        return call.row.queued and not is_ordered_after(self.started[second], call.stream, first)

    def event_wait(self, first: int, second: int) -> int | None:
        """The `stream_wait_event` that puts the second call after the first, if any."""
        stream, waiter = self.calls[first].stream, self.calls[second].stream
        for index in range(first + 1, second + 1):
            call = self.calls[index]
            waits = call.op == "stream_wait_event" and call.stream == waiter
            if waits and is_ordered_after(self.started[index], stream, first):
                return index
        return None

    def conflicts(self, every_stream: bool = False, until: float = inf) -> Iterator[Conflict]:
        """For each access, the latest one in each stream that it conflicts with.

        The search may stop after the call `until`.
        """
        pending = Conflicts(every_stream)
        for access, site, before, stream in self._accesses:
            if access.call > until:
                break
            yield from pending.find(access, site, before)
            if stream is not None:
                pending.add(access, site, stream, self._known_to_all[access.call])
        yield from self._reuses

    def between(self, earlier: Site, later: Site) -> Iterator[Conflict]:
        """The conflicts from one line to another, with those that a third line would hide."""
        for reuse in self._reuses:
            if [self.calls[access.call].site for access in reuse.accesses] == [earlier, later]:
                yield reuse
        pending = Conflicts(every_stream=True)
        for access, site, before, stream in self._accesses:
            if site == later:
                yield from pending.find(access, site, before)
            if site == earlier and stream is not None:
                pending.add(access, site, stream, self._known_to_all[access.call])
