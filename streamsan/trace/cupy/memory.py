"""`cupy.cuda`'s memory, pointers, pools and allocators."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from streamsan.program import calls
from streamsan.trace.cupy import state
from streamsan.trace.cupy.state import named
from streamsan.trace.cupy.streams import Device, arena_of, get_current_stream, number_of
from streamsan.trace.memory import CAPACITY, Block, Use, span
from streamsan.trace.pools import Pool

_UNIT = 512


class BaseMemory:
    """The owner of a block. It must be in no reference cycle, or its block is dropped late."""

    __slots__ = ("__weakref__", "_arena", "_block", "_gpu", "_offset", "_owner", "size")
    device_id = 0

    def _own(self, block: Block, size: int, offset: int = 0) -> None:
        self._gpu, self._block, self._offset, self.size = state.now, block, offset, size

    @property
    def ptr(self) -> int:
        return self._gpu.log.address(self._block) + self._offset

    def __int__(self) -> int:
        return self.ptr

    def __del__(self) -> None:
        if getattr(self, "size", 0):
            self._free()

    def _free(self) -> None:
        pass


class Memory(BaseMemory):
    def __init__(self, size: int) -> None:
        self._own(state.now.allocate(calls.Memory.DEVICE, size), size)

    def _free(self) -> None:
        self._gpu.free("free", span(self._block), hidden=True)


class PinnedMemory(BaseMemory):
    def __init__(self, size: int, flags: int = 0) -> None:
        self._own(state.now.allocate(pinned_kind(flags), size), size)

    def _free(self) -> None:
        self._gpu.free("free_host", span(self._block), hidden=True)


class MemoryAsync(BaseMemory):
    def __init__(self, size: int, stream: Any) -> None:
        self.stream_ref = weakref.ref(stream)
        self._own(state.now.allocate(calls.Memory.DEVICE, size, number_of(stream)), size)

    def _free(self) -> None:
        if self._gpu is state.now:
            self._gpu.free("free_async", span(self._block), number_of(self.stream_ref()))


class UnownedMemory(BaseMemory):
    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        block, region = state.now.log.pointer(int(ptr))
        state.now.lend(block)
        self._owner = owner
        self._own(block, size, region.lo)


class PooledMemory(BaseMemory):
    __slots__ = ()

    def __init__(self, pool: Pool, size: int, arena: Hashable, rounded: int) -> None:
        self._owner, self._arena = pool, arena
        self._own(pool.take(size, arena, rounded), rounded)

    def _free(self) -> None:
        self._owner.drop(self._block, self._arena)


def pinned_kind(flags: int) -> calls.Memory:
    return calls.Memory.MAPPED if flags & 2 else calls.Memory.PINNED


class MemoryPointer:
    __slots__ = ("_offset", "mem")
    device_id, device = 0, Device(0)

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        if not hasattr(mem, "_block"):
            state.now.log.stop("Memory from a class of your own is not followed.")
        self.mem, self._offset = mem, offset

    @property
    def ptr(self) -> int:
        return self.mem.ptr + self._offset

    def __int__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<MemoryPointer 0x{self.ptr:x} device=0>"

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self._offset + offset)

    __radd__ = __add__

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -offset

    def memset(self, value: int, size: int) -> None:
        refuse_in_capture(number_of(), "synchronous API calls")
        if size:
            state.now.fill(_bytes(self, size), value, None)

    def memset_async(self, value: int, size: int, stream: Any = None) -> None:
        if size:
            state.now.fill(_bytes(self, size), value, number_of(stream))


def _bytes(pointer: Any, size: int) -> Use:
    address = pointer if isinstance(pointer, int | MemoryPointer) else pointer.value
    return state.now.log.pointer(int(address), size)


def refuse_in_capture(stream: int, what: str) -> None:
    if stream in state.now.captures:
        raise RuntimeError(f"the current stream is capturing, so {what} are disallowed")


def _pointer_copy(name: str, kind: str | None, blocking: bool) -> Callable[..., None]:
    def copy(self: MemoryPointer, mem: Any, size: int, stream: Any = None) -> None:
        route = kind or ("default" if isinstance(mem, MemoryPointer) else "host_to_device")
        if blocking or route != "default":
            what = "synchronous API calls" if blocking else "H2D and D2H transfers"
            refuse_in_capture(number_of(stream), what)
        if size:
            ends = [_bytes(self, size), _bytes(mem, size)]
            target, source = ends[::-1] if route == "device_to_host" else ends
            state.now.copy(target, source, None if blocking else number_of(stream), route)

    return named(f"MemoryPointer.{name}", copy)


for _name, _kind in {
    "copy_from": None,
    "copy_from_device": "default",
    "copy_from_host": "host_to_device",
    "copy_to_host": "device_to_host",
}.items():
    setattr(MemoryPointer, _name, _pointer_copy(_name, _kind, blocking=True))
    setattr(MemoryPointer, f"{_name}_async", _pointer_copy(f"{_name}_async", _kind, blocking=False))


class PinnedMemoryPointer:
    """Its instances are also ctypes arrays, which is how they get the buffer protocol."""

    mem: BaseMemory
    ptr: int

    def __new__(cls, mem: BaseMemory, offset: int) -> Any:
        pointer = _buffer_type(mem.size - offset).from_address(mem.ptr + offset or id(cls))
        pointer.mem, pointer.ptr = mem, mem.ptr + offset
        pointer._bytes = mem._block.bytes()  # An array that is returned outlives the log.
        return pointer

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        """This keeps ctypes from taking the arguments as the array's items."""

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> PinnedMemoryPointer:
        return PinnedMemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def __sub__(self, offset: int) -> PinnedMemoryPointer:
        return self + -offset

    def size(self) -> int:
        return self.mem.size - (self.ptr - self.mem.ptr)


@lru_cache(maxsize=256)
def _buffer_type(size: int) -> Any:
    return type("PinnedMemoryPointer", (PinnedMemoryPointer, ctypes.c_byte * size), {})


class _Pool:
    _memory = calls.Memory.DEVICE

    def __init__(self, allocator: Any = None) -> None:
        self._pool, self._allocator = Pool(state.now.log, self._memory), allocator
        self._limit = 0

    def free_all_blocks(self, stream: Any = None) -> None:
        self._pool.release(list(self._pool.arenas) if stream is None else [arena_of(stream)])

    def __del__(self) -> None:
        if not self._pool._log.finished:
            self._pool.release(list(self._pool.arenas), for_certain=False)

    def n_free_blocks(self) -> int:
        return sum(arena.free_blocks for arena in self._pool.arenas.values())

    def _check_allocator(self) -> None:
        if self._allocator not in (None, _malloc, _malloc_pinned):
            self._allocator(_UNIT)
            state.now.log.stop("A pool on top of another allocator is not followed.")


class MemoryPool(_Pool):
    def malloc(self, size: int) -> MemoryPointer:
        if self._allocator:
            self._check_allocator()
        state.now.note_if_strict()
        rounded = -(-size // _UNIT) * _UNIT
        if self._limit and self.used_bytes() + rounded > self._limit:
            raise OutOfMemoryError(f"Out of memory allocating {rounded:,} bytes.")
        return MemoryPointer(PooledMemory(self._pool, size, arena_of(), rounded), 0)

    def used_bytes(self) -> int:
        return self._pool.used_bytes

    def free_bytes(self) -> int:
        return sum(arena.free_bytes for arena in self._pool.arenas.values())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._limit = size or int((fraction or 0) * CAPACITY)

    def get_limit(self) -> int:
        return self._limit


class MemoryAsyncPool(MemoryPool):
    def __init__(self, pool_handles: Any = "current") -> None:
        super().__init__()

    def malloc(self, size: int) -> MemoryPointer:
        return malloc_async(size)

    def used_bytes(self) -> int:
        return state.now.allocated

    def free_all_blocks(self, stream: Any = None) -> None:
        state.now.synchronize(number_of(stream), hidden=True)


class PinnedMemoryPool(_Pool):
    _memory = calls.Memory.PINNED

    def malloc(self, size: int) -> PinnedMemoryPointer:
        return PinnedMemoryPointer(self._take(size), 0)

    def _take(self, size: int) -> PooledMemory:
        self._check_allocator()
        rounded = size and max(_UNIT, 1 << (size - 1).bit_length())
        return PooledMemory(self._pool, rounded, rounded, rounded)


class OutOfMemoryError(MemoryError):
    """A pool has reached the limit that the user gave it."""


def _malloc(size: int) -> MemoryPointer:
    return MemoryPointer(Memory(size), 0)


def _malloc_pinned(size: int) -> PinnedMemoryPointer:
    return PinnedMemoryPointer(PinnedMemory(size), 0)


def malloc_async(size: int) -> MemoryPointer:
    return MemoryPointer(MemoryAsync(size, get_current_stream()), 0)


def alloc(size: int) -> MemoryPointer:
    return state.now.allocator(size)  # type: ignore[no-any-return]


def alloc_pinned_memory(size: int) -> PinnedMemoryPointer:
    return state.now.pinned_allocator(size)  # type: ignore[no-any-return]


def staging_buffer(size: int) -> tuple[object, Use]:
    """Pinned memory for an upload's snapshot, and its owner. Nobody needs its bytes."""
    pool = getattr(state.now.pinned_allocator, "__self__", None)
    if type(pool) is PinnedMemoryPool:
        memory = pool._take(size)
        memory._block.name = "CuPy's staging buffer"
        return memory, span(memory._block, 0, size)
    pointer = alloc_pinned_memory(size)
    return pointer, state.now.log.pointer(pointer.ptr, size)


def workspace() -> list[Use]:
    """What the next call may take for its temporaries. Memory from CUDA itself is never reused."""
    allocator = state.now.allocator
    pool = getattr(allocator, "__self__", None)
    if type(pool) is MemoryPool:
        is_captured = bool(state.now.captures) and number_of() in state.now.captures
        return pool._pool.workspace(arena_of(), is_captured)
    if allocator in (_malloc, malloc_async, in_registers) or isinstance(pool, MemoryAsyncPool):
        return []
    memory = allocator(_UNIT).mem
    if isinstance(memory, PooledMemory):  # The user's own allocator asks a pool.
        return memory._owner.workspace(memory._arena, number_of() in state.now.captures)
    return []


class Registers(BaseMemory):
    """A temporary of a fused function, which no pool provides."""

    def _free(self) -> None:
        self._gpu.log.discard(self._block)


def in_registers(size: int) -> MemoryPointer:
    memory = Registers()
    memory._own(state.now.log.allocate(calls.Memory.DEVICE, size), size)
    return MemoryPointer(memory, 0)


def get_allocator() -> Any:
    return state.now.allocator


def set_allocator(allocator: Any = None) -> None:
    state.now.allocator = _malloc if allocator is None else allocator


def set_pinned_memory_allocator(allocator: Any = None) -> None:
    state.now.pinned_allocator = _malloc_pinned if allocator is None else allocator


@contextmanager
def using_allocator(allocator: Any = None) -> Iterator[None]:
    thread = state.now.thread
    before, thread.allocator = getattr(thread, "allocator", None), allocator or _malloc
    try:
        yield
    finally:
        thread.allocator = before
