"""Memory pools. No block is ever reused here: the checker considers every reuse that could be."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import count

from lablib.programs.calls import Memory
from lablib.programs.model import Drop, Lease
from lablib.tracing.log import Log
from lablib.tracing.memory import Block, span

_FREES = {Memory.DEVICE: "free", Memory.PINNED: "free_host"}


class Pool:
    """A block goes back to the arena that it came from, such as a stream's or a size's."""

    _numbers = count()

    def __init__(self, log: Log, memory: Memory) -> None:
        self._log, self._memory, self._number = log, memory, next(self._numbers)
        self._dropped: dict[Hashable, list[Block]] = defaultdict(list)
        self.used_bytes = 0
        self.free_bytes: Counter[Hashable] = Counter()
        self.free_blocks: Counter[Hashable] = Counter()

    def take(self, size: int, arena: Hashable, rounded: int, stream: int | None = None) -> Block:
        block = self._log.allocate(self._memory, size)
        block.lease = Lease((self._number, arena), rounded, None, stream)
        self.used_bytes += rounded
        if (left := self.free_bytes[arena] - rounded) >= 0:
            self.free_bytes[arena] = left
            self.free_blocks[arena] = max(self.free_blocks[arena] - 1, left > 0)
        return block

    def drop(
        self, block: Block, arena: Hashable, streams: Sequence[int] = (), joined: int = 0
    ) -> None:
        """The pool withholds the block until `streams` have done the work that they have now."""
        log, lease = self._log, block.lease
        if lease and not log.finished:
            awaited = [(stream, len(log.calls)) for stream in streams] if streams else []
            if len(log.streams) > 2 and self._memory is Memory.DEVICE:
                awaited += [work for s in streams for work in log.completion.pending(s).items()]
            drop = Drop(len(log.calls), len(log.blocks), log.site(), tuple(awaited), joined)
            block.lease = Lease(lease.pool, lease.size, drop, lease.stream)
            self.used_bytes -= lease.size
            self.free_bytes[arena] += lease.size
            self.free_blocks[arena] += 1
            self._dropped[arena].append(block)
            log.discard(block)

    def release(self, arena: Hashable = None) -> None:
        """Give the dropped blocks of one arena, or of all, back to CUDA."""
        for key in list(self._dropped) if arena is None else [arena]:
            del self.free_bytes[key], self.free_blocks[key]
            for block in self._dropped.pop(key, ()):
                if not any(self._log.completion.is_pending(*held) for held in block.held):
                    self._log.add(_FREES[self._memory], target=span(block).region, hidden=True)
