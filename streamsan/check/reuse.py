"""Memory pools: a new block may be any dropped block of its pool, since blocks split and join.

So a block's first use in each stream, or by the CPU, must follow every use of those blocks. A
graph or a raw pointer can also use a block after it was dropped, when it may be another's.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from streamsan.check.clocks import Clock, follows_all, is_ordered_after
from streamsan.check.model import Access, Conflict, Faults, Verdict
from streamsan.program.calls import FREES
from streamsan.program.model import Allocation, Call, Lease
from streamsan.program.spans import Spans

_KEEP_ALIVE = "Keep every array alive for as long as a graph or a pointer uses it."


class _Pool:
    """The uses of one pool's blocks."""

    def __init__(self) -> None:
        self.dropped: dict[int, Access] = {}
        """Each stream's last use of any dropped block."""
        self.uses: list[tuple[Access, int | None]] = []
        """Every use, with the stream in which it may be pending."""
        self.late_uses: list[tuple[Access, int | None]] = []
        """Those of blocks that may already have a new owner."""
        self.newest: dict[int, int] = {}
        """Each stream's last call that uses a block."""

    def note_dropped(self, stream: int, use: Access) -> None:
        if stream not in self.dropped or self.dropped[stream].call <= use.call:
            self.dropped[stream] = use


class Reuse:
    """Finds the conflicts between the owners of a block. It is given the accesses in order."""

    def __init__(self, allocations: Sequence[Allocation], faults: Faults) -> None:
        self._allocations, self._faults = allocations, faults
        self._pools: dict[Hashable, _Pool] = defaultdict(_Pool)
        self._taken = 0
        """How many of the allocations have been made so far."""
        self._drops: dict[int, list[int]] = defaultdict(list)
        """For each allocation, the blocks that were dropped just before it was made."""
        self._reusable: set[int] = set()
        self._freed: set[int] = set()
        self._last_uses: dict[int, dict[int, Access]] = defaultdict(dict)
        """For each block, its last use in each stream."""
        self._to_follow: dict[int, list[tuple[int, Access]]] = {}
        """For each block, the earlier owners' uses that it must follow, with their streams."""
        self._late_uses_before: dict[int, int] = {}
        """For each block, how many late uses its pool had when it was taken."""
        self._first_uses: set[tuple[int, int | None]] = set()
        self._compared: dict[tuple[int, int | None, str, bool], int] = {}
        """How many uses each search of `_new_rivals` has been through."""
        self._written: dict[int, Spans] = {}
        """For each block, the call that last wrote each byte."""
        self._replayed: dict[Hashable, int] = {}
        """For each pool, how many of its uses have been entered in `_written`."""

    def note_free(self, call: Call) -> None:
        """Note what a call frees, if anything. A pool that frees one dropped block frees all."""
        if call.op in FREES and not call.assumed:
            number = call.subject.allocation
            self._freed.add(number)
            if lease := self._allocations[number].lease:
                self._pools[lease.pool].dropped.clear()

    def use(self, access: Access, call: Call, before: Clock, stream: int | None) -> list[Conflict]:
        """Note an access to a pool's block, and return its conflicts with the other owners."""
        number = access.buffer.allocation
        lease = self._lease(number)
        if lease.drop and lease.drop.emptied is not None and lease.drop.emptied <= access.call:
            problem = "{buffer} may have been freed, since it was dropped and its pool was emptied"
            self._faults.lifetime("pool reuse", access, problem, _KEEP_ALIVE, None)
        while self._taken <= number:
            self._take(self._taken)
            self._taken += 1
        pool, earlier = self._pools[lease.pool], []
        if (number, stream) not in self._first_uses:
            self._first_uses.add((number, stream))
            earlier = [
                use
                for used_in, use in self._to_follow[number]
                if not is_ordered_after(before, used_in, use.call)
            ]
            if access.verb == "writes" and self._is_all(access):
                # Whatever does not follow this write races with it, which says more.
                self._to_follow[number] = []
        is_late = number in self._reusable
        if is_late or pool.late_uses:
            if not follows_all(before, pool.newest):
                earlier += self._unordered(access, pool, before, stream)
            self._check_overwritten(access, lease, pool)
        pool.uses.append((access, stream))
        if stream is not None:
            pool.newest[stream] = access.call
        if is_late:
            pool.late_uses.append((access, stream))
            if stream is not None:
                pool.note_dropped(stream, access)
        elif call.holds and access.verb == "reads":
            self._last_uses[number].pop(call.stream, None)
        elif stream is not None:
            self._last_uses[number][stream] = access
        return [Conflict(Verdict.LIFETIME, first, access) for first in earlier] if earlier else []

    def _is_all(self, access: Access) -> bool:
        buffer = access.buffer
        return not buffer.strided and len(buffer) == self._allocations[buffer.allocation].size

    def _take(self, number: int) -> None:
        """Return the blocks that were dropped before this allocation, and then make it."""
        for dropped in self._drops.pop(number, ()):
            old = self._lease(dropped)
            self._reusable.add(dropped)
            for stream, use in self._last_uses.pop(dropped, {}).items():
                awaited = old.drop.awaited if old.drop else ()
                is_over = any(stream == s and use.call <= call for s, call in awaited)
                if dropped not in self._freed and not is_over:
                    self._pools[old.pool].note_dropped(stream, use)
        if lease := self._allocations[number].lease:
            pool = self._pools[lease.pool]
            self._to_follow[number] = list(pool.dropped.items())
            self._late_uses_before[number] = len(pool.late_uses)
            if lease.drop:
                self._drops[lease.drop.next_allocation].append(number)

    def _unordered(
        self, access: Access, pool: _Pool, before: Clock, stream: int | None
    ) -> list[Access]:
        """The latest conflicting use of a block that may be the same memory, as a list."""
        unordered = [
            other
            for other, pending_in in self._new_rivals(access, pool, stream, access.verb)
            if pending_in is not None and not is_ordered_after(before, pending_in, other.call)
            if "writes" in (access.verb, other.verb)
        ]
        return unordered[-1:]

    def _check_overwritten(self, access: Access, lease: Lease, pool: _Pool) -> None:
        """Report a read if a block that may be the same one was written since this one was."""
        for write, _ in pool.uses[self._replayed.get(lease.pool, 0) :]:
            if write.verb == "writes":
                spans = self._written.setdefault(write.buffer.allocation, Spans(-1))
                spans.assign(write.buffer.lo, write.buffer.hi, write.call)
        self._replayed[lease.pool] = len(pool.uses)
        buffer = access.buffer
        if access.verb != "reads" or buffer.allocation not in self._written:
            return
        calls = [call for *_, call in self._written[buffer.allocation].runs(buffer.lo, buffer.hi)]
        since = min((call for call in calls if call >= 0), default=access.call)
        for other, _ in self._new_rivals(access, pool, None, "overwritten", since):
            if other.verb == "writes":
                problem = (
                    "{buffer} may have been overwritten, since it may share memory with {earlier}"
                )
                self._faults.lifetime("pool reuse", access, problem, _KEEP_ALIVE, other)
                return

    def _new_rivals(
        self, access: Access, pool: _Pool, stream: int | None, purpose: str, since: int = -1
    ) -> Iterator[tuple[Access, int | None]]:
        """The uses of blocks that may be the same memory, leaving out those already compared."""
        number = access.buffer.allocation
        is_late = number in self._reusable
        uses = pool.uses if is_late else pool.late_uses
        key = number, stream, purpose, is_late
        known = 0 if is_late else self._late_uses_before[number]
        after = bisect_right(uses, since, key=lambda use: use[0].call)
        first = max(self._compared.get(key, known), after)
        self._compared[key] = len(uses)
        for use in uses[first:]:
            old, new = sorted((number, use[0].buffer.allocation))
            lease = self._lease(old)
            if lease.drop and lease.drop.next_allocation <= new:
                yield use

    def _lease(self, number: int) -> Lease:
        lease = self._allocations[number].lease
        assert lease is not None
        return lease
