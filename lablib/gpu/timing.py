"""Clocks, and the gate that tells whether a call waited."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from cuda.bindings import runtime

from lablib.errors import Unavailable
from lablib.gpu.kernels import as_stream, launch
from lablib.gpu.memory import Buffer, buffer
from lablib.gpu.status import check, is_done
from streamsan.units import whole_number

GATE_MS = 20
_TIME_SLICE_NS = 200_000


def clock() -> float:
    """The CPU's clock, in milliseconds."""
    return time.perf_counter() * 1000


def time_limit(seconds: float = 5) -> Callable[[], None]:
    """A function to call on each turn of a spin. It raises once `seconds` have passed."""
    deadline = clock() + 1000 * seconds

    def check_time() -> None:
        if clock() > deadline:
            raise Unavailable(
                f"The GPU did not finish within {seconds:g} s.",
                "Stop other programs that use the GPU, and try again.",
            )

    return check_time


def wait_for_gpu() -> None:
    check(runtime.cudaDeviceSynchronize())


@cache
def _flags() -> Buffer:
    return buffer("mapped", 8)


@contextmanager
def gate(stream: Any = None, ms: float = GATE_MS) -> Iterator[Callable[[], bool]]:
    """Hold a stream back until the block ends, or for `ms` at most.

    Yields a function that says whether the gate has run out of time. Ends with the GPU idle.
    """
    flags = _flags().host.view(np.int32)
    flags[:] = 0
    launch("gate", 1, _flags().device_ptr, int(ms * 1e6), stream=stream)
    try:
        # Windows and WSL hold launches back in batches, and a gate that is held never runs out.
        is_done(runtime.cudaStreamQuery(as_stream(stream).ptr))
        yield lambda: bool(flags[1])
    finally:
        flags[0] = 1
        runtime.cudaDeviceSynchronize()


def waits(call: Callable[[], object], stream: Any = None) -> bool:
    """Whether `call` waits for work that is queued ahead of it in `stream`.

    That work is a gate, which opens when the call returns or its time runs out. The call waits if
    the time runs out in each of three tries; once could be a pause of the CPU.
    """
    call()
    wait_for_gpu()
    for _ in range(3):
        with gate(stream) as ran_out:
            call()
            if not ran_out():
                return False
    return True


def time_call(call: Callable[[], object], repeats: int = 9) -> dict[str, list[float]]:
    """By the CPU's clock, when `call` returned and when its work finished, after a warm-up."""
    returned, finished = [], []
    for _ in range(1 + whole_number(repeats, "The number of repeats", "9")):
        wait_for_gpu()
        start = clock()
        call()
        back = clock()
        wait_for_gpu()
        finished.append(round(clock() - start, 5))
        returned.append(round(back - start, 5))
    return {"returned_ms": returned[1:], "finished_ms": finished[1:]}


def device_ms(
    queue_work: Callable[[], object], stream: Any = None, repeats: int = 9
) -> list[float]:
    """By the GPU's clock, how long queued work takes, after a warm-up.

    A gate holds the stream until all is queued, so the CPU's pace is left out. It suits only
    calls that do not wait.
    """
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    samples = []
    for _ in range(1 + whole_number(repeats, "The number of repeats", "9")):
        wait_for_gpu()
        with gate(stream):
            start.record(as_stream(stream))
            queue_work()
            end.record(as_stream(stream))
        samples.append(round(cupy.cuda.get_elapsed_time(start, end), 5))
    return samples[1:]


def others_are_running() -> bool:
    """Whether another process takes the GPU away during a spin of 6 ms."""
    launch("longest_pause", 1, _flags().device_ptr, 6_000_000)
    wait_for_gpu()
    return bool(_flags().host.view(np.uint64)[0] > _TIME_SLICE_NS)
