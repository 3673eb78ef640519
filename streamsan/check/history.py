"""The reads, or the writes, of one allocation that may still be pending.

This is the one place that decides whether the accesses of two calls overlap.
"""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsan.check.clocks import Clock, follows_all, is_ordered_after
from streamsan.check.model import Access
from streamsan.program.model import Region

_FEW = 32
"""A loop searches this many rows faster than NumPy does."""


class _Row(NamedTuple):
    """One access. `place` is its index in the order of the calls, and the last two its window."""

    start: int
    end: int
    place: int
    stream: int
    call: int
    line: int
    period: int
    width: int


class History:
    """Finds the pending accesses that overlap a new one.

    `lines` holds the numbers of the source lines that its accesses came from.
    """

    def __init__(self) -> None:
        self.lines: set[int] = set()
        self._ranks: dict[int, int] = {}
        """Numbers the streams in the order of their first use."""
        self._newest: dict[int, int] = {}
        self._strided = False
        self._clear(_FEW)

    def _clear(self, capacity: int) -> None:
        self._capacity = capacity
        self._accesses: list[Access] = []
        self._rows: list[_Row] = []
        self._by_start: list[_Row] = []
        self._array: NDArray[np.int64] | None = None
        self._widest = self._in_array = 0

    def add(self, access: Access, stream: int, line: int, over: Clock) -> None:
        """Add an access. `over` is what the CPU has waited for, which may be forgotten."""
        if len(self._rows) == self._capacity:
            self._forget(over)
        self.lines.add(line)
        self._ranks.setdefault(stream, len(self._ranks))
        self._newest[stream] = access.call
        self._append(access, stream, line)

    def unordered(
        self, access: Access, before: Clock, every_stream: bool
    ) -> list[tuple[Access, int]]:
        """In each stream, the latest access that overlaps this one, unless it is over `before`.

        Each comes with its line, and the streams in the order of their first use. Without
        `every_stream`, an access may be left out if its line is already in the list.
        """
        if len(self._newest) <= _FEW and follows_all(before, self._newest):
            return []
        buffer = access.buffer
        lo, hi, strided = buffer.lo, buffer.hi, self._strided or buffer.strided
        first = bisect_left(self._by_start, (lo - self._widest + 1,))
        past = bisect_left(self._by_start, (hi,), first)
        if past - first > _FEW:
            places = self._search_all(buffer, before, every_stream)
        else:
            found = [
                (place, self._ranks[stream])
                for _, end, place, stream, call, _, _, _ in self._by_start[first:past]
                if lo < end and not is_ordered_after(before, stream, call)
                if not strided or self._accesses[place].buffer.overlaps(buffer)
            ]
            if not found:
                return []
            latest = {rank: place for place, rank in sorted(found)}
            places = [latest[rank] for rank in sorted(latest)]
        return [(self._accesses[place], self._rows[place].line) for place in places]

    def _search_all(self, buffer: Region, before: Clock, every_stream: bool) -> list[int]:
        """The places of the rows that `unordered` returns, found with NumPy."""
        starts, ends, ranks, streams, calls, lines, periods, widths = self._columns()
        lo, hi = buffer.lo, buffer.hi
        (places,) = ((starts < hi) & (lo < ends) & (calls > before.take(streams))).nonzero()
        if self._strided or buffer.strided:
            period, width = buffer.window
            common = np.maximum(np.gcd(periods[places], period), 1)
            apart = (starts[places] - lo) % common
            places = self._exact(
                buffer, places[(apart < width) | (apart > common - widths[places])]
            )
        if not len(places):
            return []
        latest = np.full(len(self._ranks), -1)
        np.maximum.at(latest, ranks[places], places)
        places = latest[latest >= 0]
        if not every_stream:
            places = places[np.sort(np.unique(lines[places], return_index=True)[1])]
        return list(places.tolist())

    def _exact(self, buffer: Region, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of the rows whose windows meet the buffer's, each stream's latest that overlaps it."""
        latest: dict[int, int] = {}
        for place in places[::-1].tolist():
            stream = self._rows[place].stream
            if stream not in latest and self._accesses[place].buffer.overlaps(buffer):
                latest[stream] = place
        return np.array([*latest.values()], np.int64)

    def _columns(self) -> NDArray[np.int64]:
        """The rows as an array, with the rank of each one's stream where its place was."""
        if self._array is None:
            self._array = np.empty((len(_Row._fields), self._capacity), np.int64)
        for start, end, place, stream, *rest in self._rows[self._in_array :]:
            self._array[:, place] = start, end, self._ranks[stream], stream, *rest
        self._in_array = len(self._rows)
        return self._array[:, : self._in_array]

    def _append(self, access: Access, stream: int, line: int) -> None:
        lo, hi = access.buffer.lo, access.buffer.hi
        row = _Row(lo, hi, len(self._rows), stream, access.call, line, *access.buffer.window)
        self._strided |= row.period > 0
        self._accesses.append(access)
        self._rows.append(row)
        insort(self._by_start, row)
        if hi - lo > self._widest:
            self._widest = hi - lo

    def _forget(self, over: Clock) -> None:
        """Drop the accesses that are over, and those that their stream has repeated since."""
        latest = {}
        for row in self._rows:
            if not is_ordered_after(over, row.stream, row.call):
                layout = self._accesses[row.place].buffer.layout if row.period else None
                latest[row.start, row.end, row.stream, layout] = row
        kept, accesses = latest.values(), self._accesses
        if len(kept) == len(self._rows):
            self._capacity, self._array, self._in_array = 2 * len(kept), None, 0
            return
        self._clear(max(_FEW, 2 * len(kept)))
        for row in sorted(kept, key=lambda row: row.place):
            self._append(accesses[row.place], row.stream, row.line)
