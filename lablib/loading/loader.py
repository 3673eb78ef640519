"""Runs the ring on a real GPU, with threads, pinned memory and CuPy."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import takewhile
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from lablib.errors import BadType, BadValue, NoRoom, Unavailable
from lablib.loading.reader_pool import ReaderPool
from lablib.loading.ring import Reader, upload_chunks
from streamsan.units import MiB, format_size, whole_number

PINNED_LIMIT = 128 * MiB
# In Python each chunk costs a hand-over of the GIL, so few threads and large chunks do best.
CHUNK = 11 * MiB // 2
SLOTS = 2
MAX_THREADS = 11
# These chunks are large enough to fill the link, in a ring small enough to stay in the cache.
POOL_CHUNK = 8 * MiB
POOL_SLOTS = 4
MAX_POOL_THREADS = 16

_Ring = Callable[..., None]


class _DeviceBytes:
    """An address that slices like a buffer, at less cost than a CuPy view."""

    __slots__ = ("ptr",)

    def __init__(self, ptr: int) -> None:
        self.ptr = ptr

    def __getitem__(self, part: slice) -> int:
        return int(self.ptr + part.start)


class _Calls:
    """The calls that `upload_chunks` makes. All threads share one stream."""

    def __init__(self) -> None:
        self._streams: dict[int, Any] = {}

    def stream(self, non_blocking: bool) -> Any:
        device = runtime.getDevice()
        if device not in self._streams:
            self._streams[device] = cupy.cuda.Stream(non_blocking=non_blocking)
        return self._streams[device]

    def event(self) -> Any:
        return cupy.cuda.Event(disable_timing=True)

    def stream_wait_event(self, stream: Any, event: Any) -> None:
        stream.wait_event(event)

    def event_synchronize(self, event: Any) -> None:
        event.synchronize()

    def memcpy_async(self, dst: int, src: Any, stream: Any) -> None:
        runtime.memcpyAsync(dst, src.ctypes.data, len(src), runtime.memcpyHostToDevice, stream.ptr)

    def event_record(self, event: Any, stream: Any) -> None:
        event.record(stream)

    def stream_synchronize(self, stream: Any) -> None:
        stream.synchronize()


class Loader:
    """Python threads that each own `slots` pinned buffers of `chunk` bytes, pinned on first use."""

    def __init__(self, threads: int, chunk: int = CHUNK, slots: int = SLOTS) -> None:
        self._threads = whole_number(threads, "The number of threads", "8")
        self._chunk = whole_number(chunk, "A chunk's size", "2 * MiB")
        self._slots = whole_number(slots, "The number of slots", "2")
        if threads * chunk * slots > PINNED_LIMIT:
            raise BadValue(
                f"This ring would pin {format_size(threads * chunk * slots)}, and the limit is "
                f"{format_size(PINNED_LIMIT)}.",
                "Use fewer threads or smaller chunks.",
            )
        self._calls = _Calls()
        self._pinned: list[list[Any]] = []
        self._pool = ThreadPoolExecutor(threads, "lablib-load")
        self._one_at_a_time = threading.Lock()

    @property
    def pinned_bytes(self) -> int:
        return sum(slot.nbytes for slots in self._pinned for slot in slots)

    def load(self, reader: Reader, out: Any = None) -> Any:
        out = _destination(reader, out)
        starts = range(0, reader.size, self._chunk)
        with self._one_at_a_time, out.device:
            lanes = min(self._threads, len(starts))
            while len(self._pinned) < lanes:
                self._pinned.append(self._pin_slots())
            if lanes:
                ready = cupy.cuda.get_current_stream().record()
                ring = partial(self._ring, _DeviceBytes(out.data.ptr), reader.size, ready)
                self._run_lanes(ring, reader, iter(starts), lanes)
        return out

    def _pin_slots(self) -> list[Any]:
        size = self._slots * self._chunk
        memory = cupy.cuda.PinnedMemory(size, runtime.hostAllocPortable)
        pinned = np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, size)
        return np.split(pinned, self._slots)

    def _ring(
        self, out: Any, size: int, ready: Any, starts: Iterable[int], slots: list[Any], *read: Any
    ) -> None:
        """Upload the chunks that begin at `starts`. `read` is `fill`, and perhaps `filled`."""
        chunks = ((lo, min(lo + self._chunk, size)) for lo in starts)
        upload_chunks(self._calls, out, chunks, slots, ready, *read)

    def _run_lanes(self, ring: _Ring, reader: Reader, starts: Iterator[int], lanes: int) -> None:
        """A lane is a thread with its own ring. All share `starts`, so a slow one takes fewer."""
        device, stop = cupy.cuda.Device(), threading.Event()

        def lane(slots: list[Any]) -> None:
            try:
                device.use()
                ring(takewhile(lambda _: not stop.is_set(), starts), slots, reader.read_into)
            except BaseException:
                stop.set()
                raise

        futures = []
        try:
            for slots in self._pinned[:lanes]:
                futures.append(self._pool.submit(lane, slots))
            for future in futures:
                future.result()
        finally:
            stop.set()
            wait(futures)


class PoolLoader(Loader):
    """One ring, run by the caller, whose slots are filled by `threads` threads in C."""

    def __init__(self, threads: int, chunk: int = POOL_CHUNK, slots: int = POOL_SLOTS) -> None:
        super().__init__(1, chunk, slots)
        self._readers = ReaderPool(threads)

    def _run_lanes(self, ring: _Ring, reader: Reader, starts: Iterator[int], lanes: int) -> None:
        with self._readers.reading(reader) as (fill, filled):
            ring(starts, self._pinned[0], fill, filled)


def _destination(reader: Reader, out: Any) -> Any:
    if out is None:
        try:
            return cupy.empty(reader.size, cupy.uint8)
        except cupy.cuda.memory.OutOfMemoryError:
            raise NoRoom(
                f"{reader.path} has {format_size(reader.size)}, too large for the "
                f"{format_size(runtime.memGetInfo()[0])} free on the GPU.",
                "Free some GPU memory, or split the file.",
            ) from None
    if not isinstance(out, cupy.ndarray):
        raise BadType(
            f"out must be a CuPy array, not {type(out).__module__}.{type(out).__name__}.",
            "Pass cupy.empty(size, cupy.uint8), or leave it out.",
        )
    if not out.flags.c_contiguous or out.nbytes < reader.size:
        raise BadValue(
            f"out must be contiguous and hold {reader.size:,} bytes; it has {out.nbytes:,}"
            f"{'' if out.flags.c_contiguous else ', not contiguous'}.",
            "Pass cupy.empty(size, cupy.uint8), or leave it out.",
        )
    if out.dtype == cupy.uint8 and out.shape == (reader.size,):
        return out
    return out.reshape(-1).view(cupy.uint8)[: reader.size]


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def shared_loader() -> Loader:
    try:
        return PoolLoader(min(usable_cpus(), MAX_POOL_THREADS))
    except Unavailable:
        return Loader(min(usable_cpus(), MAX_THREADS))
