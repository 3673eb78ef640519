"""The GPU that a stand-in talks to: CUDA's streams, events, graphs and calls on raw pointers.

Work is done at once, in program order, and written to the log. While a stream is captured, its
work is kept instead, and done at each launch of the graph.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from streamsan.program.calls import Memory
from streamsan.program.model import DEFAULT_STREAM, Site
from streamsan.trace.host_functions import HostFunctions
from streamsan.trace.log import Log
from streamsan.trace.memory import CAPACITY, Array, Block, Use, elements, span
from streamsan.trace.naming import Handle

LEGACY, PER_THREAD = 1, 2
RELAXED = 2
"""The capture mode that forbids nothing outside the captured streams."""
STATUS = {
    "cudaSuccess": 0,
    "cudaErrorInvalidValue": 1,
    "cudaErrorMemoryAllocation": 2,
    "cudaErrorInvalidResourceHandle": 400,
    "cudaErrorIllegalState": 401,
    "cudaErrorNotReady": 600,
    "cudaErrorIllegalAddress": 700,
    "cudaErrorHostMemoryAlreadyRegistered": 712,
    "cudaErrorHostMemoryNotRegistered": 713,
    "cudaErrorNotSupported": 801,
    "cudaErrorStreamCaptureUnsupported": 900,
    "cudaErrorStreamCaptureUnjoined": 904,
    "cudaErrorStreamCaptureIsolation": 905,
    "cudaErrorStreamCaptureImplicit": 906,
    "cudaErrorCapturedEvent": 907,
}
NEEDS_EVENT = "This call needs an event, not a stream: pass stream.{record}()."
NEEDS_STREAM = "This call needs a stream, not an event: to wait for an event, use wait_event."
_FEW_STREAMS, _MOST_STREAMS = 64, 4096
_DEVICE = Memory.DEVICE
_READ_ONLY, _PORTABLE_OR_MAPPED = 8, 3
_pointers = count(0x5000_0000, 16)


class Tamper:
    """Lets marking change what kernels read and write."""

    def before(self, reads: Sequence[Use]) -> None:
        """A stand-in that computes a kernel's values before it queues the kernel calls this."""

    def after(self, writes: Sequence[Use]) -> dict[str, Any]:
        """Is called once the kernel has run. Gives the fields to set on its call."""
        return {}


class CUDARuntimeError(RuntimeError):
    """A call that CUDA would refuse."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.status = STATUS[name]


class Node(NamedTuple):
    """A captured call. `replay` is given its stream, and the graph's events by their numbers."""

    stream: int
    site: Site
    replay: Callable[[int, dict[int, int]], object]


@dataclass(eq=False)
class Graph:
    origin: int
    nodes: list[Node] = field(default_factory=list)
    streams: dict[int, int] = field(default_factory=dict)
    events: dict[int, int] = field(default_factory=dict)
    """The graph's own streams and events, by those that were captured."""
    work: set[int] = field(default_factory=set)
    unjoined: dict[int, set[int]] = field(default_factory=dict)
    """For each captured stream, the captured work that it has not waited for."""
    launched: int | None = None
    is_strict: bool = False
    """Whether its capture mode forbids calls such as cudaMalloc, in any stream."""


class Gpu:
    """Streams and events go by their numbers in the log, and `handle` gives their pointers."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.lock, self.thread = threading.RLock(), threading.local()
        self.tamper: Tamper | None = None
        self.watches_results = False
        self.lend: Callable[[Block], None] = lambda block: None
        """Is called before an array is laid over a block that another library may own."""
        self.captures: dict[int, Graph] = {}
        self.allocated = 0
        self.untimed: set[int] = set()
        self.host_functions = HostFunctions(log)
        self._captured_events: dict[int, tuple[Graph, set[int]]] = {}
        self._recorded: dict[int, int] = {}
        """For each event, the call that last recorded it."""
        self.handles: dict[tuple[str, int], Any] = {("stream", n): 0 for n in (0, LEGACY)}
        self._destroyed: dict[tuple[Site, bool], list[int]] = defaultdict(list)
        self._replayed: dict[str, Any] = {}

    # Streams and events

    def handle(self, sort: str, value: Any) -> int:
        pointer = next(_pointers)
        self.handles[sort, pointer] = value
        if named := {"stream": self.log.streams, "event": self.log.events}.get(sort):
            self.log.names.pointers[pointer] = named[value]
        return pointer

    def find(self, sort: str, pointer: int) -> Any:
        if (sort, pointer) == ("stream", PER_THREAD):
            return self._per_thread_stream()
        if (sort, pointer) not in self.handles:
            if sort == "event" and ("stream", pointer) in self.handles:
                raise TypeError(NEEDS_EVENT.format(record="record"))
            if sort == "stream" and ("event", pointer) in self.handles:
                raise TypeError(NEEDS_STREAM)
            self.log.stop(f"This {sort} has been destroyed, or was not made in this trace.")
        return self.handles[sort, pointer]

    def _per_thread_stream(self) -> Any:
        if not hasattr(self.thread, "own_stream"):
            name = "per-thread default stream"
            if others := sum(stream.name.startswith(name) for stream in self.log.streams):
                name += f" {others + 1}"
            self.thread.own_stream = self.new_stream(False, name)
        return self.thread.own_stream

    def destroy(self, sort: str, pointer: int) -> None:
        number = self.find(sort, pointer)
        del self.handles[sort, pointer]
        if sort == "stream" and number not in self.log.busy and number not in self.captures:
            site, non_blocking = self.log.streams[number].site, not self.log.is_blocking[number]
            self._destroyed[site, non_blocking].append(number)

    def new_stream(self, non_blocking: bool, name: str = "") -> int:
        """A line that makes very many streams gets back those that were destroyed when idle."""
        log, number, site = self.log, len(self.log.streams), self.log.site()
        if number > _FEW_STREAMS and (idle := self._destroyed[site, non_blocking]):
            return idle.pop()
        if number > _MOST_STREAMS:
            log.stop(f"More than {_MOST_STREAMS:,} streams at once are not followed.")
        log.streams.append(Handle(number, site, name))
        log.is_blocking.append(not non_blocking)
        if not name:
            log.add("stream", number)
        return number

    def new_event(self, name: str = "") -> int:
        self.log.events.append(Handle(len(self.log.events), self.log.site(), name))
        return len(self.log.events) - 1

    def record(self, event: int, stream: int) -> None:
        self._captured_events.pop(event, None)
        if graph := self._capture_of(stream):
            self._captured_events[event] = graph, graph.work - graph.unjoined[stream]
            graph.events.setdefault(event, self.new_event("an event of the graph"))
            self._keep(graph, stream, lambda stream, events: self.record(events[event], stream))
        else:
            self._recorded[event] = len(self.log.calls)
            self.log.add("event_record", stream, event=event, **self._replayed)

    def wait_event(self, stream: int, event: int) -> None:
        graph, joined = self._captured_events.get(event, (None, set()))
        if graph and graph.origin in self.captures:
            if self.captures.setdefault(stream, graph) is not graph or stream == DEFAULT_STREAM:
                raise CUDARuntimeError("cudaErrorStreamCaptureIsolation")
            graph.unjoined.setdefault(stream, set(graph.work)).difference_update(joined)
            self._keep(graph, stream, lambda stream, events: self.wait_event(stream, events[event]))
        elif graph or self._capture_of(stream):
            self.log.stop("A wait for an event across the edge of a capture is not followed.")
        else:
            self._note_unordered_record(event)
            self.log.add("stream_wait_event", stream, event=event, **self._replayed)

    def _note_unordered_record(self, event: int) -> None:
        """A wait for an event that has not been recorded yet does nothing."""
        if event not in self._recorded or self._replayed or self.log.finished:
            return
        index = self._recorded[event]
        if not self.log.is_ordered_after(self.log.calls[index].thread or 0, index):
            self.log.not_followed(
                "Another thread records this event, and nothing says that it has done so yet."
            )

    def synchronize(self, stream: int | None = None, hidden: bool = False) -> None:
        """The CPU waits for a stream, or for the whole device."""
        self._refuse_in_capture(stream)
        op = "device_synchronize" if stream is None else "stream_synchronize"
        self.log.add(op, stream or 0, hidden=hidden)
        if stream is None:
            self.log.busy.clear()
        else:
            self.log.busy.discard(stream)

    def synchronize_event(self, event: int, op: str = "event_synchronize") -> None:
        if event in self._captured_events:
            raise CUDARuntimeError("cudaErrorCapturedEvent")
        self.note_if_strict()
        self._note_unordered_record(event)
        self.log.add(op, event=event)

    def stream_done(self, stream: int) -> bool:
        self._refuse_in_capture(stream)
        if done := self.log.poll(stream=stream):
            self.synchronize(stream)
        return done

    def event_done(self, event: int) -> bool:
        if done := self.log.poll(event=event):
            self.synchronize_event(event, "event_poll")
        return done

    def elapsed_ms(self, start: int, end: int) -> float:
        if not self._recorded.keys() >= {start, end} or self.untimed & {start, end}:
            raise CUDARuntimeError("cudaErrorInvalidResourceHandle")
        if any(self.log.completion.pending(event=event) for event in (start, end)):
            self.log.not_followed(
                "Nothing has waited for these events, so asking for their time may fail with "
                "cudaErrorNotReady."
            )
        return self.clock()

    def clock(self) -> float:
        """A trace has no times. The reading is logged, since a wait before it has a purpose."""
        self.log.add("host_work")
        self.log.on_figure()
        self.log.has_made_up_time = True
        return float("nan")

    def free_and_total(self, pooled: int) -> tuple[int, int]:
        self.log.on_figure()
        return CAPACITY - self.allocated - pooled, CAPACITY

    # Work

    def queue(
        self,
        op: str,
        stream: int,
        reads: Sequence[Use] = (),
        writes: Sequence[Use] = (),
        run: Callable[[], object] | None = None,
        as_bytes: bool = False,
        **fields: Any,
    ) -> None:
        """Put a call in a stream. `run` computes its values, and must hold no block's owner.

        With `as_bytes`, it also keeps the blocks' `fills` up to date.
        """
        if self.captures and (graph := self._capture_of(stream)):
            for block, _ in (*reads, *writes, *fields.get("workspace", ())):
                block.in_graph = True
            graph.work.add(len(graph.nodes))
            for waiting in graph.unjoined.keys() - {stream}:
                graph.unjoined[waiting].add(len(graph.nodes))

            def replay(stream: int, events: object) -> None:
                self.queue(op, stream, reads, writes, run, as_bytes, **fields)

            self._keep(graph, stream, replay)
        elif op == "host_func" and run:
            with self.log.host_function() as (read, written):
                self.host_functions.run(run, stream)
            self.log.add(op, stream, list(read), list(written), **self._replayed)
            self._note_queued(stream, read, written)
            self.log.note_computed(list(read), list(written))
        else:
            if self._replayed:
                fields |= self._replayed
            self.log.add(op, stream, reads, writes, **fields)
            self._note_queued(stream, reads, writes)
            tamper = self.tamper if op == "launch" else None
            if run:
                if tamper:
                    tamper.before(reads)
                run()
            if tamper and (notes := tamper.after(writes)):
                self.log.annotate(notes)
            for block, region in () if as_bytes else writes:
                if block.fills:
                    block.change(region.lo, region.hi)
            if self.log.snapshots:
                self.log.note_computed(reads, writes)

    def _note_queued(self, stream: int, reads: Iterable[Use], writes: Iterable[Use]) -> None:
        for use in reads:
            if use.block.memory is not _DEVICE:
                self.log.note_queued(use, stream, False)
        for use in writes:
            if use.block.memory is not _DEVICE:
                self.log.note_queued(use, stream, True)

    def copy(
        self,
        target: Use,
        source: Use,
        stream: int | None,
        kind: str = "default",
        done: bool = False,
        **fields: Any,
    ) -> None:
        """cudaMemcpyAsync, or with no stream cudaMemcpy. If `done`, the caller moves the values."""

        def run() -> None:
            if target.region.strided or source.region.strided:
                values(target)[...] = values(source).reshape(values(target).shape)
                target.block.change(target.region.lo, target.region.hi)
            else:
                target.block.copy(target.region.lo, source)

        if len(source.region):
            ends = ("", "") if kind == "default" else kind.split("_to_")
            reads, writes = [_as(ends[0], source)], [_as(ends[1], target)]
            op = "memcpy" if stream is None else "memcpy_async"
            self.queue(
                op, stream or 0, reads, writes, None if done else run, not done, kind=kind, **fields
            )

    def fill(self, target: Use, value: int, stream: int | None, op: str = "") -> None:
        """cudaMemsetAsync, or cudaMemset if there is no stream."""
        block, region = target
        if len(region):
            op = op or ("memset" if stream is None else "memset_async")
            run = partial(block.fill, region.lo, region.hi, value & 0xFF)
            self.queue(op, stream or 0, (), [target], run, as_bytes=True)

    def rows(self, address: int, pitch: int, width: int, height: int) -> Use:
        """One end of a two-dimensional copy."""
        if width > pitch:
            raise CUDARuntimeError("cudaErrorInvalidValue")
        block, region = self.log.pointer(address, pitch * (height - 1) + width)
        rows: Array = np.ndarray((height, width), np.uint8, block.bytes(), region.lo, (pitch, 1))
        return elements(block, region.lo, rows)

    # Memory without a pool

    def allocate(self, memory: Memory, size: int, stream: int | None = None) -> Block:
        self.note_if_strict()
        block = self.log.allocate(memory, size, raw=True)
        if memory is Memory.DEVICE:
            self.allocated += size
        if stream is None:
            op = "malloc" if memory is Memory.DEVICE else "host_alloc"
            self.log.add(op, target=span(block).region)
        else:
            self._outside_capture(stream)
            block.stream_ordered = True
            self.log.add("malloc_async", stream, target=span(block).region)
        return block

    def free(self, op: str, use: Use, stream: int = DEFAULT_STREAM, hidden: bool = False) -> None:
        self.note_if_strict()
        if op == "free_async":
            self._outside_capture(stream)
        if use.block.memory is Memory.DEVICE:
            self.allocated -= use.block.size
        self.log.add(op, stream, target=use.region, hidden=hidden)
        self.log.discard(use.block)

    def register(self, address: int, size: int, flags: int = 0) -> None:
        self.note_if_strict()
        self.require_flags(flags, _READ_ONLY | _PORTABLE_OR_MAPPED)
        if not size:
            raise CUDARuntimeError("cudaErrorInvalidValue")
        block, region = self.log.pointer(address, size)
        self.log.names.learn(self.log.site())
        self.log.add("host_register", target=region)
        if block.memory is not Memory.PAGEABLE:
            raise CUDARuntimeError("cudaErrorInvalidValue")
        if any(lo < region.hi and region.lo < hi for lo, hi in block.registered):
            raise CUDARuntimeError("cudaErrorHostMemoryAlreadyRegistered")
        block.registered += ((region.lo, region.hi),)
        block.read_only |= bool(flags & _READ_ONLY)
        self.log.files.register(block)

    def unregister(self, address: int) -> None:
        block, region = self.log.pointer(address)
        ranges = dict(block.registered)
        end = ranges.pop(region.lo, None)
        self.log.add("host_unregister", target=replace(region, hi=end or region.hi))
        if end is None:
            if block.is_pinned(region.lo):
                raise CUDARuntimeError("cudaErrorInvalidValue")
            raise CUDARuntimeError("cudaErrorHostMemoryNotRegistered")
        block.registered = tuple(ranges.items())
        block.read_only &= bool(ranges)

    def device_pointer(self, address: int) -> int:
        block, region = self.log.pointer(address)
        if not block.is_pinned(region.lo):
            self.log.add("device_pointer", target=region)
            raise CUDARuntimeError("cudaErrorInvalidValue")
        return address

    # Graphs

    def begin_capture(self, stream: int, is_strict: bool = False) -> None:
        if stream == DEFAULT_STREAM:
            raise CUDARuntimeError("cudaErrorStreamCaptureUnsupported")
        if stream in self.captures:
            raise CUDARuntimeError("cudaErrorIllegalState")
        self.captures[stream] = Graph(stream, unjoined={stream: set()}, is_strict=is_strict)

    def end_capture(self, stream: int) -> Graph:
        graph = self.captures.get(stream)
        if graph is None or graph.origin != stream:
            raise CUDARuntimeError("cudaErrorIllegalState")
        for captured in graph.unjoined:
            del self.captures[captured]
            if captured != stream:
                name = f"the graph's branch from {self.log.streams[captured].name or 'a stream'}"
                graph.streams[captured] = self.new_stream(True, name)
        if graph.unjoined[stream]:
            raise CUDARuntimeError("cudaErrorStreamCaptureUnjoined")
        return graph

    def launch_graph(self, graph: Graph, stream: int) -> None:
        """A launch follows the graph's earlier launches, in whichever streams they were."""
        if self._capture_of(stream):
            self.log.stop("A graph that is launched during a capture is not followed.")
        if graph.launched is None:
            graph.launched = self.new_event("the graph's last launch")
        try:
            self._replayed = launch = {"captured": self.log.site()}
            if graph.launched in self._recorded:
                self.wait_event(stream, graph.launched)
            for node in graph.nodes:
                self._replayed = {"captured": node.site}
                node.replay(graph.streams.get(node.stream, stream), graph.events)
            self._replayed = launch
            self.record(graph.launched, stream)
        finally:
            self._replayed = {}

    def _keep(self, graph: Graph, stream: int, replay: Callable[[int, Any], object]) -> None:
        site = self.log.site()
        self.log.names.learn(site)
        graph.nodes.append(Node(stream, site, replay))

    def _capture_of(self, stream: int) -> Graph | None:
        if stream == DEFAULT_STREAM and any(self.log.is_blocking[s] for s in self.captures):
            raise CUDARuntimeError("cudaErrorStreamCaptureImplicit")
        return self.captures.get(stream)

    def _refuse_in_capture(self, stream: int | None) -> None:
        if self.captures and (stream is None or self._capture_of(stream)):
            raise CUDARuntimeError("cudaErrorStreamCaptureUnsupported")
        self.note_if_strict()

    def note_if_strict(self) -> None:
        if self.captures and any(graph.is_strict for graph in self.captures.values()):
            self.log.not_followed("This call may fail during a capture whose mode is not relaxed.")

    def require_flags(self, flags: int, known: int = 0) -> None:
        if flags & ~known:
            self.log.not_followed(f"The flags {flags & ~known:#x} of this call are not followed.")

    def _outside_capture(self, stream: int) -> None:
        if stream in self.captures:
            self.log.not_followed("Memory that a graph allocates or frees is not followed.")


def values(use: Use) -> Array:
    """The bytes of a range, or the rows of a two-dimensional copy."""
    block, region = use
    if region.strided and (layout := region.layout):
        return np.ndarray(layout.shape, layout.dtype, block.bytes(), layout.offset, layout.strides)
    return block.bytes()[region.lo : region.hi]


def _as(end: str, use: Use) -> Use:
    """Pinned memory at a copy's device end is being used by its device pointer."""
    if end == "device" and use.block.is_pinned(use.region.lo):
        return Use(use.block, replace(use.region, alias=True))
    return use
