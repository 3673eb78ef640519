"""Solutions to lab 02. Run this file, or copy a function into the notebook."""

import lablib
from lablib import Cuda, MiB
from lablib.course.pageable import lesson


def squares(batches, work):
    """Download into pinned memory, give each batch a stream, and wait only after `work()`."""
    import cupy as cp
    import cupyx

    streams = [cp.cuda.Stream(non_blocking=True) for _ in batches]
    results = cupyx.empty_pinned(batches.shape, batches.dtype)
    for batch, result, stream in zip(batches, results, streams, strict=True):
        with stream:
            x = cp.asarray(batch)
            x *= x
            x.get(out=result, blocking=False)
    work()
    for stream in streams:
        stream.synchronize()
    return results


@lablib.program
def refill(cuda: Cuda):
    """A buffer for each batch, so none is overwritten. Lab 07 does it with two and events."""
    staging = [cuda.host_alloc(4 * MiB) for _ in range(3)]
    device, stream = cuda.malloc(4 * MiB), cuda.stream()
    for i in range(3):
        cuda.host_write(staging[i])
        cuda.memcpy_async(device, staging[i], stream=stream)
        cuda.busy(1, stream=stream)
        cuda.launch(reads=[device], stream=stream)


marks = [lesson.overlap_downloads.mark(squares), lesson.refill.mark(refill())]
print(*marks, sep="\n\n")
