"""One run of the user's code: the CUDA calls that it makes, and the memory that they use.

Nothing here knows of CuPy. A library's stand-in writes to the log, and so does the code that
watches the CPU's own accesses.
"""

from __future__ import annotations

import math
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest
from threading import get_ident
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from lablib.programs.calls import Memory
from lablib.programs.model import Allocation, Call, Gap, Program, Region, Site, StreamInfo
from lablib.programs.spans import Spans
from lablib.tracing import layouts, leftovers
from lablib.tracing.completion import Completion
from lablib.tracing.gaps import CallLimit, MemoryLimit, NotFollowed
from lablib.tracing.mappings import MappedFiles
from lablib.tracing.memory import (
    LARGE,
    AddressSpace,
    Array,
    Block,
    Use,
    address_of,
    as_array,
    elements,
    extent,
    owner_of,
    span,
)
from lablib.tracing.sites import Sites, assigned_name, identity
from lablib.units import GiB

CAPACITY = 128 * GiB
"""The memory of the GPU, and of the host, that a trace pretends to have."""
_SEARCHES_PER_SITE = 4
_MOST_FREED, _MOST_FREED_BYTES = 1024, GiB


@dataclass(eq=False, slots=True)
class Handle:
    """A stream or an event."""

    number: int
    site: Site
    name: str = ""


class Traced:
    """An object of a stand-in that the user may have a name for."""

    __slots__ = ()

    def _traced(self) -> Use | Handle | None:
        raise NotImplementedError


class Log:
    """`is_user` tells the user's files, which are looked for in the frames below `top`.

    `answer` says whether a poll finds this pending work done.
    """

    def __init__(
        self,
        name: str,
        is_user: Callable[[str], bool],
        answer: Callable[[Log, Hashable], bool] = lambda log, work: True,
        top: FrameType | None = None,
    ) -> None:
        self.name, self.answer = name, answer
        self.max_calls, self.max_bytes = 1_000_000, 64 * GiB
        self.too_many = "The run was stopped at its limit of CUDA calls."
        self.too_large = "The run was stopped at its limit of memory."
        self.sites = Sites(is_user, top)
        self.calls: list[Call] = []
        self.gaps: dict[Gap, None] = {}
        self.blocks: list[Block] = []
        self.streams = [Handle(0, Site("", 0, ""), "default stream")]
        self.is_blocking = [True]
        self.busy: set[int] = set()
        """The streams that have had a call since they were last synchronized."""
        self.events: list[Handle] = []
        self.pointers: dict[int, Handle] = {}
        """The streams and events, by the numbers that the runtime's functions take for them."""
        self.host = AddressSpace()
        """Every block whose address the user can know."""
        self.unfreed: dict[Block, list[weakref.ref[Any]]] = {}
        """The host memory outside the pools that has a pointer, with the views made from that."""
        self.completion = Completion(self.calls, self.is_blocking)
        self.files = MappedFiles(lambda block: self.is_pending(span(block)), self.not_followed)
        self.maybe_views: list[int] = []
        """The copies that a GPU may not make, because its layout may be another."""
        self.launches_since = 0
        """From this call on, all are kernels."""
        self.has_queued_on_host = False
        self.kept_by: dict[str, dict[Block, None]] = defaultdict(dict)
        """The host memory that each package which is not followed has had a way to."""
        self.has_leftovers = self.has_made_up_time = self.is_whole_process = False
        self.finished = False
        self.thread_fields: Callable[[], dict[str, Any]] | None = None
        """Where threads are followed, it gives what a call says about its own."""
        self.is_ordered_after: Callable[[int, int], bool] = lambda thread, call: True
        """Whether the current thread is ordered after this call of another thread."""
        self.parts: Callable[[str, Any], Iterable[tuple[str, Use]]] = lambda name, value: ()
        """The memory in a library's own objects, such as a tensor or a module, with its names."""
        self.watching: Callable[[Any], Any] = lambda function: function
        """Gives a callback a form that logs its accesses, though no line of the user's calls it."""
        self.on_unknown_values: Callable[[], None] = lambda: None
        """Is called before values of a kernel that could not be run get into host memory."""
        self.on_figure: Callable[[], None] = lambda: None
        """Is called before the code gets a time or another figure that the trace makes up."""
        self._thread = get_ident()
        self._searches: Counter[int] = Counter()
        self._freed: deque[Block] = deque()
        self._freed_bytes = 0
        self._long_freed: dict[int, Block] = {}
        self._cpu_calls: dict[tuple[str, int, int, int], int] = {}
        self._host_function: dict[str, dict[Use, None]] | None = None
        self._threads_accesses: dict[Block, dict[int, list[int]]] = defaultdict(dict)

    # Calls

    def site(self) -> Site:
        return self.sites.here(wants_api=False)[0]

    def add(
        self,
        op: str,
        stream: int = 0,
        reads: Sequence[Use] = (),
        writes: Sequence[Use] = (),
        opaque: bool = False,
        workspace: Sequence[Use] = (),
        **fields: Any,
    ) -> None:
        """Write down a call. `opaque` marks a kernel whose results could not be computed."""
        if self.finished:
            return
        site, api = self.sites.here()
        if self.thread_fields:
            fields |= self.thread_fields()
        if get_ident() != self._thread and not (self.thread_fields and api[:6] in ("", "torch.")):
            self.not_followed("This runs in another thread, and CuPy's threads are not followed.")
        if self._host_function is not None:
            self.not_followed("A host function must not make CUDA calls.")
        if len(self.calls) >= self.max_calls:
            self.stop(self.too_many, CallLimit)
        unknown, unnamed = site if opaque else None, not self.streams[stream].name
        for block, _ in reads:
            unknown, unnamed = unknown or block.unknown, unnamed or not block.name
        for block, region in writes:
            unnamed = unnamed or not block.name
            if unknown and block.memory is not Memory.DEVICE:
                self.on_unknown_values()
            if unknown or (block.unknown and _is_all(block, region)):
                block.unknown = unknown
        if unnamed or "event" in fields:
            self.learn_names(site)
        if self._cpu_calls and op not in ("host_read", "host_write"):
            self._cpu_calls.clear()
        self.busy.add(stream)
        if op != "launch":
            self.launches_since = len(self.calls) + 1
        if workspace:
            fields["workspace"] = self._regions(workspace)
        read = self._regions(reads) if reads else ()
        written = self._regions(writes) if writes else ()
        self.calls.append(Call(op, site, read, written, stream=stream, api=api, **fields))

    def _regions(self, uses: Sequence[Use]) -> tuple[Region, ...]:
        blocks, regions = self.blocks, []
        for block, region in uses:
            if block.number >= len(blocks) or blocks[block.number] is not block:
                self.stop("This array was made in an earlier trace.")
            if region.hi > region.lo:
                regions.append(region)
        return tuple(regions)

    def annotate(self, fields: dict[str, Any]) -> None:
        """Sets fields of the latest call."""
        if not self.finished:
            self.calls[-1] = self.calls[-1]._replace(**fields)

    def note_reshaped(self, source: Block, first_call: int) -> None:
        """A function that avoids a copy where the layout allows has just been called."""
        if source.has_cpu_layout and len(self.calls) > first_call and self.calls[-1].reads:
            self.maybe_views.append(len(self.calls) - 1)

    def poll(self, stream: int | None = None, event: int | None = None) -> bool:
        """Whether a query says that a stream's or an event's work is done."""
        pending = self.completion.pending(stream, event)
        return not pending or self.answer(self, tuple(pending.items()))

    def not_followed(self, reason: str, kind: type[Gap] = Gap) -> None:
        self.gaps[kind(reason, self.site())] = None

    def stop(self, reason: str, kind: type[Gap] = Gap) -> NoReturn:
        self.not_followed(reason, kind)
        raise NotFollowed(reason)

    # Memory

    def allocate(self, memory: Memory, size: int, raw: bool = False) -> Block:
        """Memory that is `raw` has no array on it, and so may be larger than the limit."""
        if size > self.max_bytes and (size > CAPACITY or not raw):
            self.stop(self.too_large, MemoryLimit)
        block = Block(len(self.blocks), memory, size, self.sites.here(wants_api=False)[0])
        if size >= LARGE:
            block.fills = Spans(0)
        self.blocks.append(block)
        return block

    def address(self, block: Block) -> int:
        """A block's pointer. It is real, so a CPU access through it is seen and is harmless."""
        if not block.address and block.size:
            is_raw_host = block.memory is not Memory.DEVICE and not block.lease
            block.address = address_of(block.storage(block.size <= self.max_bytes, is_raw_host))
            if is_raw_host:
                self.unfreed[block] = []
            self.host.add(block)
        return block.address

    def discard(self, block: Block) -> None:
        """Let a freed block's bytes go. The latest ones with a pointer stay, for its stale uses."""
        if block.in_graph:
            return
        if not block.address:
            block.data = None
            return
        self.unfreed.pop(block, None)
        self._freed.append(block)
        self._freed_bytes += block.size
        while len(self._freed) > (1 if self._freed_bytes > _MOST_FREED_BYTES else _MOST_FREED):
            oldest = self._freed.popleft()
            self._freed_bytes -= oldest.size
            self.host.remove(oldest)
            oldest.data, self._long_freed[oldest.address] = None, oldest

    def use_of(self, value: object, adopt: bool = False) -> Use | None:
        """The memory that an array or a buffer shows. `adopt` starts to watch unknown memory."""
        array = as_array(value) if adopt or self.host else None
        if array is None or not array.size:
            return None
        address = address_of(array)
        _, lo, hi, _ = extent(0, array.shape, array.strides, array.dtype)
        if self.files.registered:
            address = self.files.canonical(address + lo, hi - lo) - lo
        block = self._find(address + lo, hi - lo)
        if block is None and (adopt or self.host.watches_all) and not array.dtype.hasobject:
            block = self._adopt(owner_of(value))
        if block is None:
            return None
        if address + lo < block.address or address + hi > block.address + block.size:
            self.stop("This array reaches beyond the allocation that it lies in.")
        if not block.viewed and not block.owner:
            block.bytes()
        return elements(block, address - block.address, array)

    def _find(self, address: int, size: int = 1) -> Block | None:
        block = self.host.find(address, size)
        if block and block.owner and not isinstance(owner := block.owner(), np.ndarray):
            array = as_array(owner)  # A file can be unmapped, and a bytearray can move.
            if array is None or (address_of(array), array.nbytes) != (block.address, block.size):
                self.release(block)
                return None
        return block

    def _adopt(self, owner: Any) -> Block | None:
        array = as_array(owner)
        if array is None or not np.may_share_memory(array, array.ravel("K")):
            return None
        memory = self.memory_from_before(address_of(array), owner)
        block = Block(len(self.blocks), memory, array.nbytes, self.site())
        self.blocks.append(block)
        block.address = address_of(array)
        elements(block, 0, array)
        try:
            block.owner = weakref.ref(owner, lambda _: self.release(block))
        except TypeError:
            block.owner = lambda: owner
        self.host.add(block)
        return block

    def memory_from_before(self, address: int, owner: object = None) -> Memory:
        """What kind of host memory this is, if the run has not made it."""
        memory = leftovers.memory_at(address, owner)
        self.has_leftovers |= memory is not None
        if memory is Memory.PAGEABLE:
            self.not_followed("An earlier trace left this memory registered. Make it anew.")
        return memory or Memory.PAGEABLE

    def release(self, block: Block) -> None:
        """Only registered memory counts: the libraries themselves drop a pageable source."""
        self.host.remove(block)
        if block.registered:
            self.add("release", target=span(block).region)
            block.registered = ()

    def pointer(self, address: int, size: int | None = None) -> Use:
        """What a raw pointer points at: `size` bytes, or else all up to the end of its block."""
        block = self._find(address)
        if block is None:
            for _, value in self.sites.variables(every=True):
                array = as_array(value)
                if array is not None and 0 <= address - address_of(array) < array.nbytes:
                    self.watch(value)
            block = self._find(address) or self._long_freed.get(address)
        if block is None:
            self.stop("This pointer is not in any memory that the trace knows of.")
        if size is not None and address + size > block.address + block.size:
            self.stop(f"These {size:,} bytes reach beyond the end of their allocation.")
        return span(block, address - block.address, size)

    # The CPU's own accesses

    def watched(self, value: object) -> bool:
        return self.use_of(value) is not None

    def watch(self, value: object) -> None:
        """The user has taken the address of this memory, and may pass it as a bare number."""
        self.use_of(value, adopt=True)

    def at(self, address: int, size: int) -> Array | None:
        """A view of watched bytes."""
        block = self._find(address)
        return block.bytes()[address - block.address :][:size] if block else None

    def cpu_read(self, value: object) -> None:
        if use := self.use_of(value):
            self.cpu_access("host_read", use)

    def cpu_write(self, value: object) -> None:
        if use := self.use_of(value):
            self.cpu_access("host_write", use)

    def cpu_access(self, op: str, use: Use) -> None:
        """A line's accesses to neighbouring bytes, with no CUDA call between them, become one."""
        block, region = use
        if op == "host_read":
            self.values_reach_cpu(block)
        else:
            block.change(region.lo, region.hi)
        if self._host_function is not None:
            self._host_function[op][use] = None
            return
        key = op, block.number, identity(self.site()), get_ident()
        index = self._cpu_calls.get(key)
        if index is not None:
            call = self.calls[index]
            (last,) = call.buffers
            if last == region:
                return
            if (
                not (last.strided or region.strided)
                and last.lo <= region.hi >= region.lo <= last.hi
            ):
                both = (Region(block.number, min(last.lo, region.lo), max(last.hi, region.hi)),)
                self.calls[index] = call._replace(
                    reads=call.reads and both, writes=call.writes and both
                )
                return
        if not self.finished:
            self.add(op, 0, *(([use], []) if op == "host_read" else ([], [use])))
            self._cpu_calls[key] = len(self.calls) - 1
            if (thread := self.calls[-1].thread) is not None:
                self._threads_accesses[block].setdefault(thread, []).append(len(self.calls) - 1)

    def values_reach_cpu(self, block: Block) -> None:
        if block.unknown:
            self.not_followed(
                f"The CPU gets values that come from the kernel on line {block.unknown.line}, "
                "which cannot be run without a GPU."
            )
            self.on_unknown_values()

    def escaped(self, value: object, to: str) -> None:
        """Foreign code may keep an array. If it is pageable, only pending work matters."""
        use = self.use_of(value)
        if use and (use.block.memory is not Memory.PAGEABLE or self._is_in_use(use.block)):
            self.not_followed(f"Memory that the GPU uses is given to {to}, which is not followed.")

    def _is_in_use(self, block: Block) -> bool:
        return bool(block.registered or block.unknown) or self.is_pending(span(block))

    def note_queued(self, use: Use, stream: int, writes: bool) -> None:
        """The latest call is in a stream, and uses this host memory."""
        (block, region), self.has_queued_on_host = use, True
        if block.queued is None:
            block.queued = {}
        key = stream, region.lo, region.hi, region.strided, writes
        block.queued[key] = stream, len(self.calls) - 1, region, writes
        if block.hidden_view:
            self.not_followed(
                f"This memory also lies under {block.hidden_view}, which is not followed."
            )
        if writes and block.read_only:
            self.not_followed("The GPU writes memory that was registered as read-only.")
        if block in self._threads_accesses:
            self._note_overtaken(use, writes)

    def _note_overtaken(self, use: Use, writes: bool) -> None:
        """Another thread's access came before this work only by luck, unless it has said so."""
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
        if use and self.is_pending(use, only_writes):
            self.not_followed(
                f"Memory that the GPU may still be using gets to {to}, which is not followed."
            )

    def is_pending(self, use: Use, only_writes: bool = False) -> bool:
        """Whether work on this host memory may still be under way."""
        queued = use.block.queued or {}
        for key, (stream, call, _, _) in list(queued.items()):
            if not self.completion.is_pending(stream, call):
                del queued[key]
        regions = (region for _, _, region, writes in queued.values() if writes or not only_writes)
        return any(map(use.region.overlaps, regions))

    @contextmanager
    def host_function(self) -> Iterator[tuple[dict[Use, None], dict[Use, None]]]:
        """Gathers what a callback reads and writes, since it really runs later, in its stream."""
        self._host_function = {"host_read": {}, "host_write": {}}
        self.host.watches_all = True
        try:
            yield self._host_function["host_read"], self._host_function["host_write"]
        finally:
            self._host_function, self.host.watches_all = None, False

    # Names, and the result

    def learn_names(self, site: Site) -> None:
        """Name whatever the current line mentions. Each line is searched only a few times."""
        line = identity(site)
        if self._searches[line] >= _SEARCHES_PER_SITE:
            return
        self._searches[line] += 1
        for name, value in self.sites.variables():
            found: Use | Handle | None = None
            if issubclass(type(value), Traced):
                found = value._traced()
            elif type(value) is np.ndarray and (block := self.host.find(address_of(value))):
                found = elements(block, address_of(value) - block.address, value)
            elif issubclass(type(value), int) and value in self.pointers:
                found, name = self.pointers[value], name.removesuffix(".ptr")
            elif type(value) is int and (block := self.host.find(value)):
                found, name = span(block, value - block.address), name.removesuffix(".ptr")
            for label, each in [(name, found)] if found else self.parts(name, value):
                if isinstance(each, Handle):
                    each.name = each.name or label
                elif not each.block.name and _is_all(*each):
                    each.block.name = label
                    each.block.layout = each.region.layout or each.block.layout

    def finish(self) -> Program:
        """The program so far. Whatever happens afterwards is not written down."""
        self.finished, self.sites.top = True, None
        self.host = AddressSpace()
        while self._freed:
            self._freed.pop().data = None
        streams = zip(_names(self.streams, "stream"), self.is_blocking, strict=True)
        allocations = [
            Allocation(name, b.size, b.memory, b.stream_ordered, b.site, b.layout, b.lease)
            for name, b in zip(_names(self.blocks, ""), self.blocks, strict=True)
        ]
        for block in self.blocks:
            if block.address and block.is_pinned(block.registered[0][0] if block.registered else 0):
                owner = block.owner() if block.registered and block.owner else owner_of(block.data)
                with suppress(TypeError):  # Not every owner can be referred to weakly.
                    leftovers.keep(block, owner)
            block.data = None
        return Program(
            self.name,
            tuple(self.calls),
            tuple(allocations),
            tuple(StreamInfo(name, not blocking) for name, blocking in streams),
            tuple(_names(self.events, "event")),
            traced=True,
            gaps=tuple(self.gaps | dict.fromkeys(layouts.gaps(self.calls, self.maybe_views))),
        )


def _is_all(block: Block, region: Region) -> bool:
    """Whether a region is the whole array that a block was made for."""
    size = block.layout.itemsize * math.prod(block.layout.shape) if block.layout else block.size
    return not region.strided and not region.lo and region.hi >= size


def _likeness(thing: Block | Handle) -> object:
    return identity(thing.site), getattr(thing, "size", 0), getattr(thing, "memory", None)


def _names(things: Sequence[Block | Handle], sort: str) -> list[str]:
    """What was not found in a variable is named after its like from its line, or after that line.

    A line that calls a model makes many tensors, and only the last can be what it assigns.
    """
    usual: dict[object, str] = {}
    for thing in (thing for thing in things if thing.name):
        is_alone = usual.get(key := _likeness(thing), thing.name) == thing.name
        usual[key] = thing.name if is_alone and "[" not in thing.name else ""
    names = []
    for thing, following in zip_longest(things, things[1:]):
        name = thing.name or usual.get(_likeness(thing))
        lease = getattr(thing, "lease", None)
        is_inner = lease and (
            (lease.drop and lease.drop.site[:2] == thing.site[:2])
            or (lease.stream is not None and following and following.site is thing.site)
        )
        if not name and not is_inner:
            name = assigned_name(thing.site.text)
        names.append(name or (f"the {sort} from line {thing.site.line}" if sort else "temporary"))
    return names
