"""Memory pools. No block is ever reused here: the checker considers every reuse that could be."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from streamsan.program.calls import Memory
from streamsan.program.model import Drop, Lease
from streamsan.trace.log import Log
from streamsan.trace.memory import Block, Use, span

_DEVICE = Memory.DEVICE
_FREES = {Memory.DEVICE: "free", Memory.PINNED: "free_host"}


@dataclass(slots=True)
class Arena:
    """The part of a pool that a block goes back to, such as a stream's or a size's."""

    dropped: list[Block] = field(default_factory=list)
    is_cut: bool = False
    """Whether two blocks may be parts of one allocation of CUDA's."""
    free_bytes: int = 0
    free_blocks: int = 0
    last_workspace: int = -1


class Pool:
    _numbers = count()

    def __init__(self, log: Log, memory: Memory) -> None:
        self._log, self._memory, self._number = log, memory, next(self._numbers)
        self.arenas: dict[Hashable, Arena] = defaultdict(Arena)
        self.used_bytes = 0

    def take(self, size: int, key: Hashable, rounded: int, stream: int | None = None) -> Block:
        block, arena = self._log.allocate(self._memory, size), self.arenas[key]
        block.lease = Lease((self._number, key), rounded, None, stream)
        self.used_bytes += rounded
        if arena.dropped and self._memory is _DEVICE:
            arena.is_cut = True
        if (left := arena.free_bytes - rounded) >= 0:
            arena.free_bytes, arena.free_blocks = left, max(arena.free_blocks - 1, left > 0)
        return block

    def drop(self, block: Block, key: Hashable, streams: Sequence[int] = ()) -> None:
        """The pool withholds the block until `streams` have done the work that they have now."""
        log, lease, arena = self._log, block.lease, self.arenas[key]
        if lease and not log.finished:
            awaited = [(stream, len(log.calls)) for stream in streams] if streams else []
            if streams and len(log.streams) > 2 and self._memory is _DEVICE:
                awaited += [work for s in streams for work in log.completion.pending(s).items()]
            drop = Drop(len(log.calls), len(log.blocks), log.site(), tuple(awaited))
            block.lease = Lease(lease.pool, lease.size, drop, lease.stream)
            self.used_bytes -= lease.size
            arena.free_bytes += lease.size
            arena.free_blocks += 1
            arena.dropped.append(block)
            if block.address:
                arena.last_workspace = -1
            log.discard(block)

    def workspace(self, key: Hashable, is_captured: bool, stream: int | None = None) -> list[Use]:
        """A block that the next call takes and drops.

        While there is only one stream, the first such block of a run of kernels stands for all.
        """
        log, arena = self._log, self.arenas[key]
        if len(log.streams) == 1 and arena.last_workspace >= log.launches_since:
            return []
        arena.last_workspace = len(log.calls)
        block = log.allocate(self._memory, 1)
        drop = Drop(len(log.calls) + (not is_captured), len(log.blocks), block.site)
        block.name, block.lease = "a call's workspace", Lease((self._number, key), 0, drop, stream)
        if is_captured:
            arena.dropped.append(block)
        return [span(block)]

    def release(self, keys: Iterable[Hashable], for_certain: bool = True) -> None:
        """Give dropped blocks back to CUDA. One that has a live neighbour stays in the pool.

        A function's block may have a neighbour from before its run.
        """
        log = self._log
        for arena in [self.arenas[key] for key in keys]:
            are_freed = for_certain and not arena.is_cut
            for block in arena.dropped:
                assert block.lease and block.lease.drop
                drop = block.lease.drop._replace(emptied=len(log.calls))
                block.lease = block.lease._replace(drop=drop)
                is_held = any(log.completion.is_pending(*held) for held in block.held)
                if are_freed and not (is_held or block.in_graph):
                    op, target = _FREES[self._memory], span(block).region
                    log.add(op, target=target, hidden=True, assumed=not log.is_whole_process)
            arena.dropped, arena.free_bytes, arena.free_blocks = [], 0, 0
