"""How long the checker takes over long programs, and over many streams. Needs no GPU."""

import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from streamsan.check.report import Report
from streamsan.program.builder import Cuda, program
from streamsan.program.model import Program
from streamsan.units import KiB

STREAMS = 8
_CHUNK = 64 * KiB
_CALLS_PER_CHUNK = 8


@program
def _pipeline(cuda: Cuda, chunks: int, racy: bool) -> None:
    """Chunks go up through a ring of pinned slots, meet a kernel on the next stream, and return."""
    streams = [cuda.stream(non_blocking=True) for _ in range(STREAMS)]
    uploaded = [cuda.event() for _ in range(STREAMS)]
    ring, results = cuda.host_alloc(STREAMS * _CHUNK), cuda.host_alloc(chunks * _CHUNK)
    data, table = cuda.malloc(chunks * _CHUNK), cuda.malloc(_CHUNK)
    for chunk in range(chunks):
        slot = chunk % STREAMS
        part = slice(chunk * _CHUNK, (chunk + 1) * _CHUNK)
        staging = ring[slot * _CHUNK : (slot + 1) * _CHUNK]
        copier, worker = streams[slot], streams[(slot + 1) % STREAMS]
        cuda.event_synchronize(uploaded[slot])
        cuda.host_write(staging)
        cuda.memcpy_async(data[part], staging, stream=copier)
        cuda.event_record(uploaded[slot], stream=copier)
        cuda.stream_wait_event(copier if racy else worker, uploaded[slot])
        cuda.launch(reads=[data[part], table], writes=[data[part]], stream=worker)
        cuda.memcpy_async(results[part], data[part], stream=worker)
        cuda.host_work(0.01)


def pipeline(calls: int, racy: bool) -> Program:
    """Exactly `calls` calls. In the racy one, the wrong stream waits for each upload."""
    whole = _pipeline(calls // _CALLS_PER_CHUNK + 1, racy)
    return replace(whole, calls=whole.calls[:calls])


@program
def all_write(cuda: Cuda, streams: int) -> None:
    """Every stream races with every other."""
    data = cuda.malloc(KiB)
    for _ in range(streams):
        cuda.launch(writes=[data], stream=cuda.stream())


@program
def own_slices(cuda: Cuda, streams: int) -> None:
    """Non-blocking streams each write a slice of their own, and nothing ever waits."""
    queues = [cuda.stream(non_blocking=True) for _ in range(streams)]
    data, table = cuda.malloc(10 * streams * KiB), cuda.malloc(KiB)
    for chunk in range(10 * streams):
        part = data[chunk * KiB : (chunk + 1) * KiB]
        cuda.launch(reads=[table], writes=[part], stream=queues[chunk % streams])


@program
def relay(cuda: Cuda, streams: int) -> None:
    """Blocking streams hand one buffer on by an event, and the default stream ends each lap."""
    queues, data, done = [cuda.stream() for _ in range(streams)], cuda.malloc(KiB), cuda.event()
    for _ in range(3):
        for queue in queues:
            cuda.stream_wait_event(queue, done)
            cuda.launch(reads=[data], writes=[data], stream=queue)
            cuda.event_record(done, stream=queue)
        for _ in range(streams // 3):
            cuda.memset(data)


@program
def overcautious(cuda: Cuda, streams: int) -> None:
    """Of the four waits in each round, three draw advice."""
    data, result, done = cuda.malloc(KiB), cuda.host_alloc(KiB), cuda.event()
    for _ in range(streams):
        queue = cuda.stream()
        cuda.stream_wait_event(queue, done)
        cuda.memcpy_async(data, result, stream=queue)
        cuda.launch(reads=[data], writes=[data], stream=queue)
        cuda.memcpy_async(result, data, stream=queue)
        cuda.event_record(done, stream=queue)
        cuda.event_synchronize(done)
        cuda.stream_synchronize(queue)
        cuda.device_synchronize()
        cuda.host_read(result)
        cuda.host_write(result)


@program
def careless(cuda: Cuda, streams: int) -> None:
    """Nothing waits, so there are more findings than a report shows."""
    data, result = cuda.malloc(KiB), cuda.host_alloc(KiB)
    for _ in range(streams):
        queue = cuda.stream(non_blocking=True)
        cuda.host_write(result)
        cuda.memcpy_async(data, result, stream=queue)
        cuda.launch(reads=[data], writes=[data], stream=queue)
        cuda.memcpy_async(result, data, stream=queue)
        cuda.host_read(result)
        cuda.memset(data)
        cuda.launch(reads=[data], writes=[result])
        cuda.host_func(reads=[result], stream=queue)
        cuda.memset_async(data, stream=queue)
        cuda.host_work(0.01)


@program
def registrations(cuda: Cuda, ranges: int, unregisters: bool) -> None:
    file, data = cuda.pageable(ranges * _CHUNK), cuda.malloc(_CHUNK)
    parts = [file[lo : lo + _CHUNK] for lo in range(0, len(file), _CHUNK)]
    for part in parts:
        cuda.host_register(part)
        cuda.memcpy_async(data, part)
    cuda.device_synchronize()
    if unregisters:
        for part in parts:
            cuda.host_unregister(part)
    cuda.release(file)


def wide_programs(width: int) -> Iterator[tuple[str, Program]]:
    """Programs with up to `width` streams or registrations."""
    for streams in (width * 32 // 1000, width * 32 // 100, width):
        yield f"{streams:,} streams write one buffer", all_write(streams)
    yield f"{width:,} streams with their own slices", own_slices(width)
    yield f"{width:,} streams in a relay", relay(width)
    yield f"{width:,} streams with needless waits", overcautious(width)
    yield f"{width:,} streams with no waits", careless(width)
    for unregisters, ending in ((True, "unregistered"), (False, "released too soon")):
        for ranges in (width // 10, width):
            yield f"{ranges:,} registrations, {ending}", registrations(ranges, unregisters)


def checker_speed(
    sizes: Sequence[int] = (10_000, 100_000), width: int = 1000, repeats: int = 5
) -> list[dict[str, Any]]:
    """The pipelines are timed as far as the verdict, and the rest with their printed report."""
    rows = [
        _row(name, pipeline(calls, racy=name == "racy"), False, repeats)
        for name in ("safe", "racy")
        for calls in sizes
    ]
    return rows + [_row(name, subject, True, repeats) for name, subject in wide_programs(width)]


def _row(name: str, subject: Program, printed: bool, repeats: int) -> dict[str, Any]:
    def check() -> object:
        return str(Report(subject)) if printed else Report(subject)

    return {
        "program": name,
        "calls": len(subject),
        "with_report": printed,
        "check_ms": [_milliseconds(check) for _ in range(repeats)],
        "peak_mb": _peak_megabytes(check),
    }


def _milliseconds(check: Callable[[], object]) -> float:
    start = time.perf_counter()
    check()
    return (time.perf_counter() - start) * 1000


def _peak_megabytes(check: Callable[[], object]) -> float:
    """Tracing the allocations slows a check down, so this one is not timed."""
    tracemalloc.start()
    try:
        check()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
