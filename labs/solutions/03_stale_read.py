"""Solutions to lab 03. Run this file, or copy a function into the notebook."""

import lablib
from lablib import Cuda, MiB
from lablib.course.stale import lesson


def medians_of_squares(batches):
    """An event marks a place in the stream, so the CPU can wait for one download alone."""
    import cupy as cp
    import cupyx
    import numpy as np

    from lablib import gpu

    device, host = cp.asarray(batches), cupyx.zeros_pinned(batches.shape, np.float32)
    arrivals, answers = [], []
    for x, result in zip(device, host, strict=True):
        gpu.busy(5)
        x *= x
        x.get(out=result, blocking=False)
        arrivals.append(cp.cuda.get_current_stream().record())
    for arrived, result in zip(arrivals, host, strict=True):
        arrived.synchronize()
        answers.append(np.median(result))
    return answers


@lablib.program
def one_wait(cuda: Cuda):
    """Wait as late as you can: after the CPU's work, just before the read."""
    result, mapped, stream = cuda.malloc(MiB), cuda.host_alloc(MiB, mapped=True), cuda.stream()
    cuda.busy(2, stream=stream)
    cuda.launch(writes=[result], stream=stream)
    cuda.memcpy_async(cuda.device_pointer(mapped), result, kind="device_to_device", stream=stream)
    cuda.host_work(1)
    cuda.stream_synchronize(stream)
    cuda.host_read(mapped)


marks = [lesson.read_in_turn.mark(medians_of_squares), lesson.one_wait.mark(one_wait())]
print(*marks, sep="\n\n")
