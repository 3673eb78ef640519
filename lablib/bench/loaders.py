"""`load_file` beside its rivals, on one file in the page cache."""

from typing import Any

from lablib.recordings.experiments import experiment
from lablib.units import MiB


def _best_kvikio(path: str, out: Any) -> dict[str, Any] | None:
    """Sweeps the thread count and the task size, then times the best setting afresh."""
    from statistics import median

    from lablib.gpu import progress
    from lablib.gpu.patterns import time_load

    try:
        import kvikio
        import kvikio.defaults
    except ImportError:
        return None

    def load() -> None:
        with kvikio.CuFile(path, "r") as file:
            file.read(out)

    def timed(threads: int, task: int, repeats: int = 3) -> list[float]:
        setting = {"num_threads": threads, "task_size": task, "compat_mode": kvikio.CompatMode.ON}
        with kvikio.defaults.set(setting):
            return time_load(load, out, repeats)

    settings: list[tuple[int, int]] = [
        (threads, task * MiB) for threads in (4, 8, 12, 16, 32) for task in (1, 2, 4, 8, 16)
    ]
    threads, task = min(progress(settings), key=lambda setting: median(timed(*setting)))
    return {"threads": threads, "task_size": task, "load_ms": timed(threads, task, 15)}


@experiment(needs=["linux"], seconds=120)
def race_loaders(size: int) -> dict[str, Any]:
    import cupy as cp
    import numpy as np

    import lablib
    from lablib import gpu
    from lablib.gpu.memory import require_room
    from lablib.gpu.patterns import pattern_file, time_load, verify_pattern

    require_room(2 * size, on_device=True)
    out = cp.zeros(size, cp.uint8)
    with pattern_file(size) as path:
        gpu.wait_for_gpu()
        start = gpu.clock()
        lablib.load_file(path, out=out)
        first = gpu.clock() - start
        verify_pattern(out)
        warm = time_load(lambda: lablib.load_file(path, out=out), out, 15)
        kvikio = _best_kvikio(path, out)
        obvious = gpu.time_call(lambda: cp.asarray(np.fromfile(path, np.uint8)), 3)["finished_ms"]
        verify_pattern(cp.asarray(np.fromfile(path, np.uint8)))
    return {"first_ms": first, "warm_ms": warm, "kvikio": kvikio, "fromfile_ms": obvious}
