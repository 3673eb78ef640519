"""Lab 01: two clocks."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import KiB, MiB

SIZES = [16, 256, 4 * KiB, 64 * KiB, 256 * KiB, MiB, 4 * MiB, 16 * MiB, 64 * MiB, 256 * MiB]


@experiment
def copy_times(kind: str, direction: str) -> list[dict[str, Any]]:
    """For each size, when `cudaMemcpyAsync` returns and when it has finished."""
    import cupy as cp

    from lablib import gpu

    def timed(size: int) -> dict[str, Any]:
        copy, verify = gpu.transfer(kind, direction, size, cp.cuda.Stream())
        times = gpu.time_call(copy)
        verify()
        return {"size": size, **times}

    return [timed(size) for size in gpu.progress(SIZES)]


@experiment
def link_speed(direction: str, size: int = 256 * MiB) -> dict[str, Any]:
    """A pinned copy by the GPU's own clock."""
    import cupy as cp

    from lablib import gpu

    stream = cp.cuda.Stream()
    copy, verify = gpu.transfer("pinned", direction, size, stream)
    samples = gpu.device_ms(copy, stream, repeats=15)
    verify()
    return {"size": size, "copy_ms": samples}


@experiment(needs=["registration"])
def pinning_cost(size: int) -> dict[str, Any]:
    """The time to get `size` usable bytes in each way, beside one upload from them."""
    from cuda.bindings import runtime as rt

    from lablib import gpu

    times: dict[str, list[float]] = {"touch_ms": [], "register_ms": [], "host_alloc_ms": []}
    for _ in gpu.progress(range(6)):
        start = gpu.clock()
        pages = gpu.buffer("pageable", size)
        touched = gpu.clock()
        gpu.check(rt.cudaHostRegister(pages.ptr, size, 0))
        registered = gpu.clock()
        gpu.check(rt.cudaHostUnregister(pages.ptr))
        pages.free()
        before = gpu.clock()
        pinned = gpu.check(rt.cudaHostAlloc(size, 0))
        spent = touched - start, registered - touched, gpu.clock() - before
        gpu.check(rt.cudaFreeHost(pinned))
        for samples, ms in zip(times.values(), spent, strict=True):
            samples.append(round(ms, 4))

    def upload(kind: str) -> list[float]:
        copy, verify = gpu.transfer(kind, "upload", size)
        samples = gpu.time_call(copy)["finished_ms"]
        verify()
        return samples

    uploads = {f"{kind}_upload_ms": upload(kind) for kind in ("pageable", "pinned")}
    return {"size": size, **{name: samples[1:] for name, samples in times.items()}, **uploads}
