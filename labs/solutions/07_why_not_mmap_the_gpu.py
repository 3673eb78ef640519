"""Solutions to lab 07. Run this file, or copy a function into the notebook."""

import lablib
from lablib import Cuda, MiB
from lablib.course.files import lesson


def load(data):
    """Two slots take turns, each with its own event. A short last chunk fills a part of one."""
    import cupy as cp
    import cupyx

    out, chunk = cp.empty(len(data), data.dtype), MiB // data.itemsize
    slots = [cupyx.empty_pinned(chunk, data.dtype) for _ in range(2)]
    emptied = [cp.cuda.Event() for _ in slots]
    for i, start in enumerate(range(0, len(data), chunk)):
        piece = data[start : start + chunk]
        slot = slots[i % 2][: len(piece)]
        emptied[i % 2].synchronize()
        slot[:] = piece
        out[start : start + chunk].set(slot)
        emptied[i % 2].record()
    out += 1
    return out.get()


@lablib.program
def small_ring(cuda: Cuda, chunk=4 * MiB):
    """Each slot has its own event, recorded again behind every upload from that slot."""
    out, stream = cuda.malloc(5 * chunk), cuda.stream()
    slots = [cuda.host_alloc(chunk) for _ in range(2)]
    emptied = [cuda.event() for _ in range(2)]
    cuda.busy(3, stream=stream)
    for i in range(5):
        cuda.event_synchronize(emptied[i % 2])
        cuda.host_write(slots[i % 2])
        cuda.memcpy_async(out[i * chunk : (i + 1) * chunk], slots[i % 2], stream=stream)
        cuda.event_record(emptied[i % 2], stream=stream)
    cuda.launch(reads=[out], stream=stream)


marks = [lesson.loader.mark(load), lesson.small_ring.mark(small_ring())]
print(*marks, sep="\n\n")
