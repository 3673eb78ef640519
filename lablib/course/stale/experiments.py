"""Lab 03: the stale read."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import MiB


def _spellings(mapped: Any, result: Any) -> dict[str, Any]:
    """Ways to get a device buffer of twos into mapped memory, all on the default stream."""
    import cupy as cp
    from cuda.bindings import driver
    from cuda.bindings import runtime as rt

    from lablib import gpu

    d2d, d2h = rt.cudaMemcpyKind.cudaMemcpyDeviceToDevice, rt.cudaMemcpyKind.cudaMemcpyDeviceToHost
    alias, host, src, n = mapped.device_ptr, mapped.ptr, result.ptr, result.size
    mapped_array, host_array, result_array = mapped.device, mapped.host, result.device
    return {
        "cudaMemcpy, DeviceToDevice": lambda: gpu.check(rt.cudaMemcpy(alias, src, n, d2d)),
        "cuMemcpyDtoD": lambda: gpu.check(driver.cuMemcpyDtoD(alias, src, n)),
        "cudaMemcpy2D, DeviceToDevice": lambda: gpu.check(
            rt.cudaMemcpy2D(alias, n, src, n, n, 1, d2d)
        ),
        "cudaMemcpy, DeviceToHost": lambda: gpu.check(rt.cudaMemcpy(host, src, n, d2h)),
        "cudaMemcpyAsync, DeviceToDevice": lambda: gpu.check(
            rt.cudaMemcpyAsync(alias, src, n, d2d, 0)
        ),
        "cudaMemcpyAsync, DeviceToHost": lambda: gpu.check(
            rt.cudaMemcpyAsync(host, src, n, d2h, 0)
        ),
        "a kernel's stores": lambda: gpu.fill(mapped, 2),
        "cupy.copyto": lambda: cp.copyto(mapped_array, result_array),
        "ndarray.get(blocking=False)": lambda: result_array.get(out=host_array, blocking=False),
    }


@experiment(needs=["mapping"])
def stale_by_spelling(size: int, trials: int = 50) -> list[dict[str, Any]]:
    """For each spelling: a 1 ms kernel, the copy, and at once a CPU read of the last byte."""
    from lablib import gpu

    mapped, result = gpu.buffer("mapped", size), gpu.buffer("device", size, value=2)
    seen = mapped.host

    def is_stale(copy: Any) -> bool:
        seen[-1] = 1
        gpu.busy(1)
        copy()
        stale = seen[-1] == 1
        gpu.wait_for_gpu()
        return bool(stale)

    rows = []
    for spelling, copy in gpu.progress(_spellings(mapped, result).items()):
        seen[:] = 1
        is_stale(copy)
        gpu.verify(mapped, 2)
        stale = sum(is_stale(copy) for _ in range(trials))
        rows.append({"spelling": spelling, "stale": stale, "trials": trials})
    return rows


@experiment(needs=["mapping"], earlier_versions=True)
def watch_arrival(spelling: str, size: int) -> dict[str, Any]:
    """The CPU watches 64 evenly spaced bytes, and notes when it first sees each one new."""
    import numpy as np
    from cuda.bindings import runtime as rt

    from lablib import gpu

    mapped, result = gpu.buffer("mapped", size), gpu.buffer("device", size, value=2)
    copy, watched = _spellings(mapped, result)[spelling], mapped.host[size // 64 - 1 :: size // 64]
    runs = []
    for _ in range(6):
        watched[:] = 1
        arrived = np.full(len(watched), np.inf)
        check_time = gpu.time_limit()
        gpu.busy(1)
        start = gpu.clock()
        copy()
        returned = gpu.clock() - start
        while np.isinf(arrived).any():
            new = watched == 2
            np.minimum(arrived, gpu.clock() - start, out=arrived, where=new)
            gpu.is_done(rt.cudaStreamQuery(0))  # Without a CUDA call, the copy may never start.
            check_time()
        gpu.verify(mapped, 2)
        runs.append((arrived.max(), round(returned, 4), arrived.round(4).tolist()))
    _, returned, times = sorted(runs[1:])[2]
    return {"size": size, "spelling": spelling, "returned_ms": returned, "arrived_ms": times}


@experiment(needs=["mapping"])
def copy_clocks(size: int = 64 * MiB) -> list[dict[str, Any]]:
    """Three spellings of one copy: when each returns, and when it has finished."""
    from lablib import gpu

    mapped, result = gpu.buffer("mapped", size), gpu.buffer("device", size, value=2)
    spellings = _spellings(mapped, result)
    rows = []
    for name in (
        "cudaMemcpy, DeviceToHost",
        "cudaMemcpy, DeviceToDevice",
        "cudaMemcpyAsync, DeviceToDevice",
    ):
        mapped.host[:] = 1
        rows.append({"spelling": name, "size": size, **gpu.time_call(spellings[name])})
        gpu.verify(mapped, 2)
    return rows


@experiment(needs=["mapping"], earlier_versions=True)
def cost_of_waiting(kernel_ms: float = 2, size: int = MiB) -> list[dict[str, Any]]:
    """For each fix: how long until the read is safe, and how much of that went to useful work."""
    import cupy as cp

    from lablib import gpu

    mapped, result = gpu.buffer("mapped", size), gpu.buffer("device", size, value=2)
    spellings, seen = _spellings(mapped, result), mapped.host
    spinning, sleeping = (
        cp.cuda.Event(block=block, disable_timing=True) for block in (False, True)
    )

    def queue_copy(done: Any) -> Any:
        spellings["cudaMemcpyAsync, DeviceToDevice"]()
        done.record()
        return done

    def poll() -> float:
        done, worked = queue_copy(sleeping), 0.0
        check_time = gpu.time_limit(5 + kernel_ms / 1000)
        while not done.done:
            check_time()
            start = gpu.clock()
            sum(range(1000))
            worked += gpu.clock() - start
        return worked

    fixes = {
        "event wait": lambda: queue_copy(spinning).synchronize(),
        "event wait, blocking-sync flag": lambda: queue_copy(sleeping).synchronize(),
        "polling": poll,
        "blocking download": spellings["cudaMemcpy, DeviceToHost"],
    }
    rows = []
    for fix, wait in gpu.progress(fixes.items()):
        ready, worked, stale = [], [], 0
        for _ in range(26):
            seen[-1] = 1
            start = gpu.clock()
            gpu.busy(kernel_ms)
            worked.append(round(wait() or 0, 4))
            ready.append(round(gpu.clock() - start, 4))
            stale += int(seen[-1] == 1)
        rows.append({"fix": fix, "stale": stale, "ready_ms": ready[1:], "worked_ms": worked[1:]})
    return rows
