"""Keeps the bytes that chosen calls leave in memory, for the examples and the player.

Bytes are kept only if they are what a GPU would give too. So none come from memory that nobody
has written, or from a kernel that could not be run.
"""

import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamsan.program.calls import COPIES, Memory
from streamsan.program.model import Call, Region
from streamsan.program.origin import BEFORE_ANY_CALL, Moment
from streamsan.program.spans import Spans
from streamsan.trace.memory import Array, Block, Use
from streamsan.units import MiB

UNWRITTEN = 0xA5
"""The byte that fills a new, empty host array in such a run, to tell it from a written one."""
_TELLING = 64
_KEPT_OF_A_WRITE, _KEPT_IN_ALL, _KEPT_OF_A_CALL = MiB, 128 * MiB, 8
_OVERHEAD = 512
"""About how many bytes it takes to note a write."""


class Snapshots:
    def __init__(self, wanted: Iterable[Moment]) -> None:
        self.taken: dict[Moment, Array] = {}
        self._wanted: dict[tuple[int, int], list[Moment]] = defaultdict(list)
        for moment in wanted:
            self._wanted[moment.call, moment.allocation].append(moment)
        self._known: dict[int, Spans] = defaultdict(lambda: Spans(False))
        """For each block, which bytes have known values."""
        self._is_cpu_misled = False
        """Whether the CPU has read unknown values, on which all that follows may depend."""

    def found(self, block: Block) -> None:
        """The run has begun to watch host memory that already has contents."""
        whole = Region(block.number, 0, block.size)
        self._note(whole, not _is_unwritten(block, whole))
        self._consider(BEFORE_ANY_CALL, whole)
        self._take(BEFORE_ANY_CALL, block)

    def after_call(
        self, index: int, call: Call, reads: Sequence[Use], writes: Sequence[Use]
    ) -> None:
        """A queued call has been computed."""
        is_known = not call.assumed and all(self._is_known(region) for _, region in reads)
        for block, region in writes:
            self._consider(index, region)
            if call.op in COPIES and not (region.strided or reads[0].region.strided):
                self._after_copy(index, reads[0], block, region)
            else:
                self._note(region, is_known)
                self._take(index, block)
            if block.memory is not Memory.DEVICE and not block.address:
                self.after_cpu_read(region)  # A download into memory whose reads are not logged.

    def after_cpu_read(self, region: Region) -> None:
        self._is_cpu_misled |= not self._is_known(region)

    def after_cpu_write(self, index: int, use: Use, last_call: int) -> None:
        """The write may have been merged into call `index`, which later calls' snapshots follow."""
        block, region = use
        self._note(region, not _is_unwritten(block, region))
        self._consider(index, region)
        for call in range(index, last_call + 1):
            self._take(call, block, region)

    def _consider(self, call: int, written: Region) -> None:
        """Is told of each write before its bytes are taken, and may add to the wanted moments."""

    def _note(self, region: Region, is_known: bool) -> None:
        """A strided write makes nothing known, since its gaps stay as they were."""
        is_known = is_known and not self._is_cpu_misled
        if not (is_known and region.strided):
            self._known[region.allocation].assign(region.lo, region.hi, is_known)

    def _after_copy(self, index: int, source: Use, block: Block, target: Region) -> None:
        """The bytes are taken from the source, since a stand-in may move them later, or never."""
        start = source.region
        shift = target.lo - start.lo
        for lo, hi, is_known in self._known[start.allocation].runs(start.lo, start.hi):
            self._note(Region(target.allocation, lo + shift, hi + shift), bool(is_known))
        self._take(index, block)
        for moment in self._wanted.get((index, block.number), ()):
            lo, hi = max(target.lo, moment.lo), min(target.hi, moment.hi)
            if moment in self.taken and lo < hi:
                moved = _bytes_of(source.block, lo - shift, hi - shift)
                self.taken[moment][lo - moment.lo : hi - moment.lo] = moved

    def _is_known(self, span: Region | Moment) -> bool:
        return all(known for *_, known in self._known[span.allocation].runs(span.lo, span.hi))

    def _take(self, call: int, block: Block, changed: Region | None = None) -> None:
        """Keep the bytes of a call's moments. Of those already kept, renew the `changed` ones."""
        for moment in self._wanted.get((call, block.number), ()):
            if moment.lo < 0 or moment.hi > block.size or not self._is_known(moment):
                self.taken.pop(moment, None)
            elif changed is None or moment not in self.taken:
                self.taken[moment] = _bytes_of(block, moment.lo, moment.hi)
            elif (lo := max(changed.lo, moment.lo)) < (hi := min(changed.hi, moment.hi)):
                self.taken[moment][lo - moment.lo : hi - moment.lo] = _bytes_of(block, lo, hi)


class Journal(Snapshots):
    """For code that runs once. Keeps the first bytes of every write, and forgets the oldest."""

    def __init__(self) -> None:
        super().__init__(())
        self._moments: deque[Moment] = deque()
        self._bytes = 0

    def _consider(self, call: int, written: Region) -> None:
        lo, hi = written.lo, min(written.hi, written.lo + _KEPT_OF_A_WRITE)
        moments = self._wanted[call, written.allocation]
        if len(moments) < _KEPT_OF_A_CALL and not any(m.lo <= lo and hi <= m.hi for m in moments):
            moments.append(Moment(call, written.allocation, lo, hi))
            self._moments.append(moments[-1])
            self._bytes += hi - lo + _OVERHEAD
        while self._bytes > _KEPT_IN_ALL:
            oldest = self._moments.popleft()
            self._bytes -= oldest.hi - oldest.lo + _OVERHEAD
            self._wanted.pop((oldest.call, oldest.allocation), None)
            self.taken.pop(oldest, None)

    def values(self, wanted: Iterable[Moment]) -> dict[Moment, Array]:
        """As much of the beginning of each moment as was kept."""
        found = {}
        for moment in wanted:
            for kept in self._wanted.get((moment.call, moment.allocation), ()):
                if kept in self.taken and kept.lo <= moment.lo < kept.hi:
                    found[moment] = self.taken[kept][moment.lo - kept.lo : moment.hi - kept.lo]
        return found


def _is_unwritten(block: Block, region: Region) -> bool:
    """Whether a region begins or ends with the bytes of a new, empty array."""
    size = min(len(region), _TELLING)
    ends = (_bytes_of(block, lo, lo + size) for lo in (region.lo, region.hi - size))
    return any((end == UNWRITTEN).all() for end in ends)


def _bytes_of(block: Block, lo: int, hi: int) -> Array:
    """A copy. A large block that was only ever filled is not made to take up its memory."""
    value = None if block.viewed or block.owner else block.only_value(lo, hi)
    return block.bytes()[lo:hi].copy() if value is None else np.full(hi - lo, value, np.uint8)


def unwritten(make: Callable[..., Array]) -> Callable[..., Array]:
    """NumPy's `empty` or `empty_like`, with an array that shows that nobody has written it."""

    def make_marked(*args: Any, **kwargs: Any) -> Array:
        array = make(*args, **kwargs)
        if type(array) is np.ndarray and not array.dtype.hasobject:
            array.ravel("K").view(np.uint8)[:] = UNWRITTEN
        return array

    return make_marked


@contextmanager
def as_if_updated(target: Any, value: Any, operation: str) -> Iterator[None]:
    """Within this block, an array holds what `target += value` or its kin is about to give it."""
    if not isinstance(target, np.ndarray):
        yield
        return
    before = target.copy()
    getattr(operator, operation)(target, value)
    try:
        yield
    finally:
        target[...] = before
