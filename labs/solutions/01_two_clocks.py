"""Solutions to lab 01. Run this file, or copy a function and its import into the notebook."""

import math

import lablib
from lablib import Cuda, MiB
from lablib.course.clocks import lesson


def timed_squares(data, read_clock):
    """Wait before each reading: first for the earlier work, and then for the timed kernel."""
    import cupy as cp

    stream = cp.cuda.get_current_stream()
    x = cp.asarray(data) + 1
    stream.synchronize()
    read_clock()
    squares = x * x
    stream.synchronize()
    read_clock()
    return squares.get()


def uploads_to_pay_off(pin_ms, pageable_ms, pinned_ms):
    saving = pageable_ms - pinned_ms
    return math.ceil(pin_ms / saving) if saving > 0 else None


@lablib.program
def stopwatch(cuda: Cuda):
    """Wait before each reading, and only for your own stream."""
    pinned, device = cuda.host_alloc(32 * MiB), cuda.malloc(32 * MiB)
    mine, background = cuda.stream(), cuda.stream()
    cuda.busy(4, stream=background)
    cuda.busy(1, stream=mine)
    cuda.stream_synchronize(mine)
    cuda.host_work(0)
    cuda.memcpy_async(device, pinned, stream=mine)
    cuda.stream_synchronize(mine)
    cuda.host_work(0)


marks = [
    lesson.timed_kernel.mark(timed_squares),
    lesson.pay_off.mark(uploads_to_pay_off),
    lesson.stopwatch.mark(stopwatch()),
]
print(*marks, sep="\n\n")
