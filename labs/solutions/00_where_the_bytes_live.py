"""Solutions to lab 00. Run this file, or copy a function into the notebook."""

import lablib
from lablib import Cuda, MiB
from lablib.course.places import lesson


def doubled(a, work):
    """The wait comes after `work()`, so the CPU does its job while the GPU works."""
    import cupy as cp
    import cupyx

    from lablib import gpu

    result = cupyx.zeros_pinned(a.shape, a.dtype)
    stream = cp.cuda.Stream()
    with stream:
        x = cp.asarray(a)
        gpu.busy(5, stream)
        x *= 2
        x.get(out=result, blocking=False)
    work()
    stream.synchronize()
    return result


@lablib.program
def first_program(cuda: Cuda):
    """A copy each way. The blocking download also waits for the kernel."""
    data, answer = cuda.pageable(MiB), cuda.pageable(MiB)
    on_device, result = cuda.malloc(MiB), cuda.malloc(MiB)
    cuda.host_write(data)
    cuda.memcpy(on_device, data)
    cuda.launch(reads=[on_device], writes=[result])
    cuda.memcpy(answer, result)
    cuda.host_read(answer)


def weighted_sum(a, b, work):
    """The sum waits for the left stream, after its own multiplication. The download follows it."""
    import cupy as cp

    from lablib import gpu

    left, right = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    with left:
        x = cp.asarray(a)
        gpu.busy(5, left)
        x *= 2
    with right:
        y = cp.asarray(b)
        y *= 3
        right.wait_event(left.record())
        y += x
    work()
    return y.get(stream=right)


marks = [
    lesson.wait_for_download.mark(doubled),
    lesson.first_program.mark(first_program()),
    lesson.join_streams.mark(weighted_sum),
]
print(*marks, sep="\n\n")
