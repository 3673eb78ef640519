"""One run of the user's code: the CUDA calls that it makes, and the memory that they use.

Nothing here knows of CuPy. A library's stand-in writes to the log, and so does the code that
watches the CPU's own accesses. This top layer adds those accesses to the calls and the memory.
"""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from streamsan.program.calls import Memory
from streamsan.program.model import Allocation, Program, Region, Site, StreamInfo
from streamsan.trace import layouts
from streamsan.trace.memory import Block, Use, span
from streamsan.trace.memory_log import MemoryLog
from streamsan.trace.naming import names_of
from streamsan.trace.sites import identity
from streamsan.trace.syntax import may_catch


def collected(kernels: list[Site], call: Callable[[], Any]) -> Any:
    """Makes a call whose looks at unknown values leave no gap, but add their kernels to a list.

    That does not hold for the user's own code, if the call runs any.
    """
    return call()


class Log(MemoryLog):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.has_queued_on_host = False
        self.kept_by: dict[str, dict[Block, None]] = defaultdict(dict)
        """The host memory that each package which is not followed has had a way to."""
        self._threads_accesses: dict[Block, dict[int, list[int]]] = defaultdict(dict)
        """For each block, each thread's calls that are the CPU's accesses to it."""

    def cpu_read(self, value: object) -> None:
        if use := self.use_of(value):
            self.cpu_access("host_read", use)

    def cpu_write(self, value: object) -> None:
        if use := self.use_of(value):
            self.cpu_access("host_write", use)

    def cpu_access(self, op: str, use: Use) -> None:
        """Logs an access. Those of a line to neighbouring bytes merge, up to the next CUDA call."""
        block, region = use
        if op == "host_read":
            self.values_reach_cpu(block)
        else:
            block.change(region.lo, region.hi)
        if self._host_function is not None:
            self._host_function[op][use] = None
            return
        key = op, block.number, identity(self.site()), threading.get_ident()
        index = self._cpu_calls.get(key)
        if self.finished:
            return
        if index is None or not self._merge(index, region):
            if op == "host_read":
                self.add(op, reads=[use])
            else:
                self.add(op, writes=[use])
            self._cpu_calls[key] = index = len(self.calls) - 1
            if (thread := self.calls[-1].thread) is not None:
                self._threads_accesses[block].setdefault(thread, []).append(index)
        if self.snapshots and op == "host_read":
            self.snapshots.after_cpu_read(region)
        elif self.snapshots:
            self.snapshots.after_cpu_write(index, use, len(self.calls) - 1)

    def library_write(self, use: Use) -> None:
        """Logs that a library has just written host memory on the CPU."""
        self.add("host_write", writes=[use])
        if self.snapshots and not self.finished:
            self.snapshots.after_cpu_write(len(self.calls) - 1, use, len(self.calls) - 1)

    def new_count(self) -> Use:
        """Device memory in which a kernel has left a count. The stand-in has the count itself."""
        block = self.allocate(Memory.DEVICE, 8)
        if self.snapshots:
            self.snapshots.found(block)
        return span(block)

    def note_computed(self, reads: Sequence[Use], writes: Sequence[Use]) -> None:
        """The latest call is queued work, whose values have been computed."""
        if self.snapshots and not self.finished:
            self.snapshots.after_call(len(self.calls) - 1, self.calls[-1], reads, writes)

    def _merge(self, index: int, region: Region) -> bool:
        """Widens an earlier access to cover a region, if the two touch."""
        call = self.calls[index]
        (last,) = call.buffers
        if last == region:
            return True
        if last.strided or region.strided or region.hi < last.lo or last.hi < region.lo:
            return False
        both = (Region(region.allocation, min(last.lo, region.lo), max(last.hi, region.hi)),)
        self.calls[index] = call._replace(reads=call.reads and both, writes=call.writes and both)
        return True

    def values_reach_cpu(self, block: Block) -> None:
        if block.unknown:
            self.look_at(block.unknown)

    def look_at(self, kernel: Site | None) -> None:
        """The CPU uses a kernel's unknown values. That is a gap, unless the use is `collected`."""
        if kernel is None:
            return
        self.made_up = self.made_up or kernel
        self.on_unknown_values()
        frame: FrameType | None = sys._getframe(1)
        while frame and not self._is_users(frame.f_code):
            if frame.f_code is collected.__code__:
                frame.f_locals["kernels"].append(kernel)
                return
            if frame.f_globals.get("__name__") == "IPython.core.displayhook":
                return
            frame = frame.f_back
        self.lose_values(kernel)

    def _is_users(self, code: CodeType) -> bool:
        is_made_for_a_dataclass = (code.co_filename, code.co_name) == ("<string>", "__repr__")
        return self.sites.is_user(code.co_filename) and not is_made_for_a_dataclass

    def assume_no_failure(self, kernel: Site) -> None:
        """Unknown values may raise an error here. Uncaught, it would only cut the run short."""
        is_in_worker = threading.current_thread() is not threading.main_thread()
        if is_in_worker or any(map(may_catch, self.sites.frames())):
            self.look_at(kernel)

    def escaped(self, value: object, to: str) -> None:
        """Leaves a gap if foreign code is given memory that is pinned, or that the GPU is using."""
        use = self.use_of(value)
        if use:
            self.values_reach_cpu(use.block)
        if use and (use.block.memory is not Memory.PAGEABLE or self._is_in_use(use.block)):
            self.not_followed(f"Memory that the GPU uses is given to {to}, which is not followed.")

    def _is_in_use(self, block: Block) -> bool:
        return bool(block.registered) or self.is_pending(span(block))

    def note_queued(self, use: Use, stream: int, writes: bool) -> None:
        """The latest call is in a stream, and uses this host memory."""
        (block, region), self.has_queued_on_host = use, True
        if block.queued is None:
            block.queued = {}
        key = stream, region.lo, region.hi, region.strided, writes
        block.queued[key] = stream, len(self.calls) - 1, region, writes
        self.files.note_queued(block)
        if block.hidden_view:
            self.not_followed(
                f"This memory also lies under {block.hidden_view}, which is not followed."
            )
        if writes and block.read_only:
            self.not_followed("The GPU writes memory that was registered as read-only.")
        if block in self._threads_accesses:
            self._note_unordered_threads(use, writes)

    def _note_unordered_threads(self, use: Use, writes: bool) -> None:
        """Leaves a gap if another thread's access to this memory is not ordered before the work."""
        for thread, indices in self._threads_accesses[use.block].items():
            for index in reversed(indices):
                if self.is_ordered_after(thread, index):
                    break
                call = self.calls[index]
                if any(map(use.region.overlaps, call.buffers if writes else call.writes)):
                    self.not_followed(
                        f"Another thread uses this memory on line {call.site.line}, and nothing "
                        "says that it has finished."
                    )
                    return

    def note_pending(self, use: Use | None, to: str, only_writes: bool = False) -> None:
        if use:
            self.values_reach_cpu(use.block)
        if use and self.is_pending(use, only_writes):
            self.not_followed(
                f"Memory that the GPU may still be using gets to {to}, which is not followed."
            )

    @contextmanager
    def host_function(self) -> Iterator[tuple[dict[Use, None], dict[Use, None]]]:
        """Gathers what a callback reads and writes, since it really runs later, in its stream."""
        self._host_function = {"host_read": {}, "host_write": {}}
        self.host.watches_all = True
        try:
            yield self._host_function["host_read"], self._host_function["host_write"]
        finally:
            self._host_function, self.host.watches_all = None, False

    def finish(self) -> Program:
        """The whole program. Whatever happens afterwards is not written down."""
        self.finished, self.sites.top = True, None
        self._let_bytes_go()
        return self.program()

    def program(self) -> Program:
        """The program so far."""
        streams = zip(names_of(self.streams, "stream"), self.is_blocking, strict=True)
        allocations = [
            Allocation(name, b.size, b.memory, b.stream_ordered, b.site, b.layout, b.lease)
            for name, b in zip(names_of(self.blocks, ""), self.blocks, strict=True)
        ]
        return Program(
            self.name,
            tuple(self.calls),
            tuple(allocations),
            tuple(StreamInfo(name, not blocking) for name, blocking in streams),
            tuple(names_of(self.events, "event")),
            traced=True,
            made_up=self.made_up,
            gaps=tuple(self.gaps | dict.fromkeys(layouts.gaps(self.calls, self.maybe_views))),
        )
