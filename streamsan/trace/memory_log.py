"""The second layer of a run's log: its blocks of memory, and which of them a value shows."""

from __future__ import annotations

import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from streamsan.program.calls import Memory
from streamsan.program.spans import Spans
from streamsan.trace import leftovers
from streamsan.trace.call_log import CallLog
from streamsan.trace.gaps import MemoryLimit
from streamsan.trace.mappings import MappedFiles
from streamsan.trace.memory import (
    CAPACITY,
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
from streamsan.units import GiB

_MOST_FREED, _MOST_FREED_BYTES = 1024, GiB


class MemoryLog(CallLog):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.max_bytes = 64 * GiB
        self.too_large = "The run was stopped at its limit of memory."
        self.unfreed: dict[Block, list[weakref.ref[Any]]] = {}
        """The host memory outside the pools that has a pointer, with the views made from that."""
        self.files = MappedFiles(lambda block: self.is_pending(span(block)), self.not_followed)
        self.has_leftovers = False
        """Whether the run has used memory that was pinned before it began."""
        self.has_untouched = False
        """Whether the run has tensors whose pages count against the limit only when used."""
        self._freed: deque[Block] = deque()
        """The latest freed blocks that have a pointer. They keep their bytes for now."""
        self._freed_bytes = 0
        self._long_freed: dict[int, Block] = {}

    def allocate(self, memory: Memory, size: int, raw: bool = False, name: str = "") -> Block:
        """A new block. One that is `raw` has no array on it, so it may exceed the limit."""
        if size > self.max_bytes and (size > CAPACITY or not (raw or self.has_untouched)):
            self.stop(self.too_large, MemoryLimit)
        block = Block(len(self.blocks), memory, size, self.sites.here(wants_api=False)[0], name)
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
        """Makes a block for host memory that the run has not allocated."""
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
        if self.snapshots:
            self.snapshots.found(block)
        return block

    def memory_from_before(self, address: int, owner: object = None) -> Memory:
        """What kind of host memory this is, if the run has not made it."""
        memory = leftovers.memory_at(address, owner)
        self.has_leftovers |= memory is not None
        if memory is Memory.PAGEABLE:
            self.not_followed("An earlier trace left this memory registered. Make it anew.")
        return memory or Memory.PAGEABLE

    def release(self, block: Block) -> None:
        """Forgets host memory whose owner has gone. That is a call only if it is registered."""
        self.host.remove(block)
        self.files.registered.pop(block, None)
        if block.memory is Memory.DEVICE:
            self._long_freed[block.address] = block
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

    def watched(self, value: object) -> bool:
        return self.use_of(value) is not None

    def watch(self, value: object) -> None:
        """The user has taken the address of this memory, and may pass it as a bare number."""
        self.use_of(value, adopt=True)

    def at(self, address: int, size: int) -> Array | None:
        """A view of watched bytes."""
        block = self._find(address)
        return block.bytes()[address - block.address :][:size] if block else None

    def is_pending(self, use: Use, only_writes: bool = False) -> bool:
        """Whether work on this host memory may still be under way."""
        queued = use.block.queued or {}
        for key, (stream, call, _, _) in list(queued.items()):
            if not self.completion.is_pending(stream, call):
                del queued[key]
        regions = (region for _, _, region, writes in queued.values() if writes or not only_writes)
        return any(map(use.region.overlaps, regions))

    def _let_bytes_go(self) -> None:
        """Ends the log's hold on memory. What is still pinned is noted for later runs."""
        self.host = AddressSpace()
        while self._freed:
            self._freed.pop().data = None
        for block in self.blocks:
            if block.address and block.is_pinned(block.registered[0][0] if block.registered else 0):
                owner = block.owner() if block.registered and block.owner else owner_of(block.data)
                with suppress(TypeError):  # Not every owner can be referred to weakly.
                    leftovers.keep(block, owner)
            block.data = None
