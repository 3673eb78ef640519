"""Lab 08: pipelines to hold the learner's own against.

Those in CuPy are timed as a whole. The programs have the same designs, and give timelines.
"""

from typing import Any

from streamsan.program.builder import Cuda, program
from streamsan.units import MiB, whole_number

CHUNKS, CHUNK = 4, 16 * MiB
KERNEL_MS, WRITTEN = 3, MiB
"""The programs' CPU writes only this much of a chunk, so that the kernel is the slowest stage.

Writing all of it can take ten times as long as its upload, and the GPU would never hold two chunks.
"""


def blocking(chunks: Any) -> Any:
    import cupy as cp
    import cupyx

    from lablib import gpu

    staging, results = cupyx.empty_like_pinned(chunks[0]), cupyx.empty_like_pinned(chunks)
    buffer = cp.empty(chunks[0].shape, chunks.dtype)
    for i, chunk in enumerate(chunks):
        staging[:] = chunk
        buffer.set(staging)
        gpu.busy(1)
        buffer += 1
        buffer.get(out=results[i])
    return results


def two_slots(chunks: Any) -> Any:
    import cupy as cp
    import cupyx

    from lablib import gpu

    up, compute, down = (cp.cuda.Stream(non_blocking=True) for _ in range(3))
    staging = [cupyx.empty_like_pinned(chunks[0]) for _ in range(2)]
    device = [cp.empty(chunks[0].shape, chunks.dtype) for _ in range(2)]
    results = cupyx.empty_like_pinned(chunks)
    uploaded, computed, downloaded = ([cp.cuda.Event() for _ in range(2)] for _ in range(3))
    for i, chunk in enumerate(chunks):
        k = i % 2
        buffer = device[k]
        uploaded[k].synchronize()
        staging[k][:] = chunk
        up.wait_event(downloaded[k])
        buffer.set(staging[k], stream=up)
        uploaded[k].record(up)
        compute.wait_event(uploaded[k])
        with compute:
            gpu.busy(1, compute)
            buffer += 1
        computed[k].record(compute)
        down.wait_event(computed[k])
        buffer.get(stream=down, out=results[i], blocking=False)
        downloaded[k].record(down)
    down.synchronize()
    return results


@program
def pipeline(cuda: Cuda) -> None:
    """The inherited design, with its faults."""
    up, compute, down = (cuda.stream(non_blocking=True) for _ in range(3))
    staging = cuda.host_alloc(CHUNK)
    device = [cuda.malloc(CHUNK) for _ in range(2)]
    results = cuda.pageable(CHUNKS * CHUNK)
    uploaded, computed = cuda.event(), cuda.event()
    for i in range(CHUNKS):
        buffer = device[i % 2]
        cuda.host_write(staging[:WRITTEN])
        cuda.memcpy_async(buffer, staging, stream=up)
        cuda.event_record(uploaded, stream=up)
        cuda.stream_wait_event(compute, uploaded)
        cuda.busy(KERNEL_MS, stream=compute)
        cuda.launch(reads=[buffer], writes=[buffer], stream=compute)
        cuda.stream_wait_event(down, computed)
        cuda.event_record(computed, stream=compute)
        cuda.memcpy_async(results[i * CHUNK : (i + 1) * CHUNK], buffer, stream=down)
    cuda.host_read(results)


@program
def sound_pipeline(cuda: Cuda, slots: int = 2, chunks: int = 4, cpu_ms: float = 0) -> None:
    """The repaired design. The CPU spends a further `cpu_ms` on preparing each chunk."""
    slots = whole_number(slots, "The number of slots", "2")
    up, compute, down = (cuda.stream(non_blocking=True) for _ in range(3))
    staging = [cuda.host_alloc(CHUNK) for _ in range(slots)]
    device = [cuda.malloc(CHUNK) for _ in range(slots)]
    results = cuda.host_alloc(chunks * CHUNK)
    uploaded, computed, downloaded = ([cuda.event() for _ in range(slots)] for _ in range(3))
    for i in range(chunks):
        k = i % slots
        cuda.event_synchronize(uploaded[k])
        if cpu_ms:
            cuda.host_work(cpu_ms)
        cuda.host_write(staging[k][:WRITTEN])
        cuda.stream_wait_event(up, downloaded[k])
        cuda.memcpy_async(device[k], staging[k], stream=up)
        cuda.event_record(uploaded[k], stream=up)
        cuda.stream_wait_event(compute, uploaded[k])
        cuda.busy(KERNEL_MS, stream=compute)
        cuda.launch(reads=[device[k]], writes=[device[k]], stream=compute)
        cuda.event_record(computed[k], stream=compute)
        cuda.stream_wait_event(down, computed[k])
        cuda.memcpy_async(results[i * CHUNK : (i + 1) * CHUNK], device[k], stream=down)
        cuda.event_record(downloaded[k], stream=down)
    cuda.stream_synchronize(down)
    cuda.host_read(results)


@program
def one_step_at_a_time(cuda: Cuda, chunks: int = 4) -> None:
    staging, device = cuda.host_alloc(CHUNK), cuda.malloc(CHUNK)
    results = cuda.host_alloc(chunks * CHUNK)
    for i in range(chunks):
        cuda.host_write(staging[:WRITTEN])
        cuda.memcpy(device, staging)
        cuda.busy(KERNEL_MS)
        cuda.launch(reads=[device], writes=[device])
        cuda.memcpy(results[i * CHUNK : (i + 1) * CHUNK], device)
    cuda.host_read(results)
