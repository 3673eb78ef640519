"""How long real CuPy code takes to trace and check. Needs no GPU."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import lablib

COLUMNS = 1024
_STREAMS = 8


def arithmetic(operations: int) -> None:
    """Small kernels on one stream, half of which take their result from the pool."""
    import cupy as cp

    x = cp.ones(64, "f")
    for _ in range(operations // 2):
        y = x * 0.001
        x -= y


def pipeline(operations: int) -> None:
    """Chunks go up through a ring of pinned slots, meet a kernel on the next stream, and return."""
    import cupy as cp
    import cupyx

    chunks = operations // 8
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(_STREAMS)]
    uploaded = [cp.cuda.Event() for _ in streams]
    ring, results = cupyx.empty_pinned((_STREAMS, 64), "f"), cupyx.empty_pinned((chunks, 64), "f")
    data = cp.empty((chunks, 64), "f")
    for chunk in range(chunks):
        slot, part = chunk % _STREAMS, data[chunk]
        copier, worker = streams[slot], streams[(slot + 1) % _STREAMS]
        uploaded[slot].synchronize()
        ring[slot] = chunk
        part.set(ring[slot], stream=copier)
        uploaded[slot].record(copier)
        worker.wait_event(uploaded[slot])
        with worker:
            part *= 2
            part += 1
            part.get(out=results[chunk], blocking=False)
    cp.cuda.Device().synchronize()


def columns(operations: int) -> None:
    """Each column of one matrix is written by its own kernel, on streams that nothing orders."""
    import cupy as cp

    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(_STREAMS)]
    matrix = cp.empty((256, operations), "f")
    for column in range(operations):
        with streams[column % _STREAMS]:
            matrix[:, column] = column
    cp.cuda.Device().synchronize()


def tracing_speed(
    sizes: Sequence[int] = (2_000, 20_000), width: int = COLUMNS, repeats: int = 5
) -> list[dict[str, Any]]:
    """One row for each program and size, with the CPU time of every trace and check together."""
    rows = []
    cases = [(function, size) for function in (arithmetic, pipeline) for size in sizes]
    for function, operations in [*cases, (columns, width)]:
        verdicts, samples = zip(*(_time(function, operations) for _ in range(repeats)), strict=True)
        rows.append(
            {
                "program": function.__name__,
                "operations": operations,
                "verdict": verdicts[0],
                "trace_and_check_ms": list(samples),
                "each_ms": median(samples) / operations,
            }
        )
    return rows


def _time(function: Callable[[int], None], operations: int) -> tuple[str, float]:
    start = time.process_time()
    verdict = lablib.check(lablib.trace(function, operations)).verdict
    return str(verdict), (time.process_time() - start) * 1000
