"""Lab 02: the pageable async fallback."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.program.builder import Cuda, program
from streamsan.units import KiB, MiB

SIZES = [4 * KiB, 64 * KiB, MiB, 4 * MiB, 16 * MiB]


@program
def pipeline(cuda: Cuda, memory: str, streams: int) -> None:
    """Six batches take turns in the streams. Each has an upload, a kernel and a download."""
    batches, size = 6, 8 * MiB
    allocate = cuda.host_alloc if memory == "pinned" else cuda.pageable
    source, result = allocate(batches * size), allocate(batches * size)
    device, queues = cuda.malloc(batches * size), [cuda.stream() for _ in range(streams)]
    for i in range(batches):
        part, stream = slice(i * size, (i + 1) * size), queues[i % streams]
        cuda.memcpy_async(device[part], source[part], stream=stream)
        cuda.busy(0.5, stream=stream)
        cuda.memcpy_async(result[part], device[part], stream=stream)
    cuda.device_synchronize()
    cuda.host_read(result)


@experiment(needs=["registration"])
def which_copies_wait(call: str) -> list[dict[str, Any]]:
    """Whether "cudaMemcpy" or "cudaMemcpyAsync" waits, by memory, direction and size."""
    import cupy as cp

    from lablib import gpu

    blocking = {"cudaMemcpy": True, "cudaMemcpyAsync": False}[call]
    stream = None if blocking else cp.cuda.Stream()

    def waits(kind: str, direction: str, size: int) -> bool:
        copy, verify = gpu.transfer(kind, direction, size, stream, blocking)
        waited = gpu.waits(copy, stream)
        verify()
        return waited

    routes = [(k, d) for k in ("pageable", "pinned", "registered") for d in ("upload", "download")]
    return [
        {
            "memory": kind,
            "direction": direction,
            "size": size,
            "waited": waits(kind, direction, size),
        }
        for kind, direction in gpu.progress([*routes, ("device", "upload")])
        for size in SIZES
    ]


@experiment
def find_threshold() -> dict[str, Any]:
    """Bisects, to 4 KiB, for the smallest async upload from pageable memory that waits."""
    import cupy as cp

    from lablib import gpu

    stream, page = cp.cuda.Stream(), 4 * KiB
    tried = []

    def waits(size: int) -> bool:
        waited = gpu.waits(gpu.transfer("pageable", "upload", size, stream)[0], stream)
        tried.append({"size": size, "waited": waited})
        return waited

    returns, blocks = page, 32 * MiB
    if waits(returns) or not waits(blocks):
        return {"threshold_size": page if tried[0]["waited"] else None, "tried": tried}
    while blocks - returns > page:
        middle = (returns + blocks) // (2 * page) * page
        returns, blocks = (returns, middle) if waits(middle) else (middle, blocks)
    return {"threshold_size": blocks, "tried": tried}


@experiment
def queue_depth() -> list[dict[str, Any]]:
    """How many async uploads from pageable memory return before the first one waits."""
    import cupy as cp

    from lablib import gpu
    from lablib.gpu.timing import gate

    def depth(size: int) -> int | None:
        stream = cp.cuda.Stream()
        copy, _ = gpu.transfer("pageable", "upload", size, stream)
        copy()
        gpu.wait_for_gpu()
        with gate(stream, ms=100) as ran_out:
            for returned in range(4000):
                copy()
                if ran_out():
                    return returned
        return None

    sizes = [4 * KiB, 16 * KiB, 64 * KiB, 128 * KiB, MiB, 4 * MiB]
    return [{"size": size, "uploads_queued": depth(size)} for size in gpu.progress(sizes)]


@experiment
def upload_from_file(size: int = 4 * MiB) -> dict[str, Any]:
    """`cudaMemcpyAsync` straight from a mapped file that is not registered."""
    import mmap

    import numpy as np
    from cuda.bindings import runtime as rt

    from lablib import gpu

    device = gpu.buffer("device", size)
    with gpu.scratch_file(size, value=7) as file:
        source = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
        kind = rt.cudaMemcpyKind.cudaMemcpyHostToDevice
        status = gpu.status_name(rt.cudaMemcpyAsync(device.ptr, source.ctypes.data, size, kind, 0))
        return {"status": status, "bytes_arrived": bool((device.device.get() == 7).all())}
