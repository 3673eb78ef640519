"""The happens-before pass: what each call of a program accesses, and what precedes each access."""

from collections.abc import Container, Sequence

from streamsan.check.accesses import AccessAnalysis
from streamsan.check.clocks import Clock, Clocks
from streamsan.check.model import Access, Conflict
from streamsan.check.reuse import Reuse
from streamsan.check.rules import Basis
from streamsan.program.model import Call, Program

TimedAccess = tuple[Access, Clock, int | None, Sequence[Conflict]]
"""An access, what is over before it, the stream in which it may stay pending, and its conflicts
with the other owners of a pool's block. A named tuple would be slower to make."""


class Scan:
    """Is given a program's calls in order, and keeps only the clocks at the latest one.

    It passes over the pool blocks in `settled`, which are known to have no fault and no conflict.
    """

    def __init__(self, program: Program, basis: Basis, settled: Container[int] = ()) -> None:
        self._allocations, self._settled = program.allocations, settled
        self._accesses = AccessAnalysis(program.allocations, settled)
        self.situations, self.faults = self._accesses.situations, self._accesses.faults
        self.clocks = Clocks([not stream.non_blocking for stream in program.streams], basis)
        self._reuse = Reuse(program.allocations, self.faults)

    def add(self, call: Call) -> list[TimedAccess]:
        index, clocks = len(self.situations), self.clocks
        accesses = self._accesses.add(call)
        clocks.add(index, call, self.situations[index])
        if call.target is not None:
            self._reuse.note_free(call)
        timed: list[TimedAccess] = []
        for access in accesses:
            allocation = access.buffer.allocation
            if allocation in self._settled:
                continue
            before, stream = clocks.before(access), clocks.pending_in(access)
            is_pooled = self._allocations[allocation].lease is not None
            reuses = self._reuse.use(access, call, before, stream) if is_pooled else ()
            timed.append((access, before, stream, reuses))
        return timed
