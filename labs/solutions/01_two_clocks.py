"""Solutions to lab 01. Run this file, or copy a function and its import into the notebook."""

import math

import lablib
from lablib import Cuda, MiB
from lablib.course.clocks import lesson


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


def uploads_to_pay_off(pin_ms, pageable_ms, pinned_ms):
    saving = pageable_ms - pinned_ms
    return math.ceil(pin_ms / saving) if saving > 0 else None


marks = [lesson.stopwatch.mark(stopwatch()), lesson.pay_off.mark(uploads_to_pay_off)]
print(*marks, sep="\n\n")
