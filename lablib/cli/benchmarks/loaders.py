"""`load_file` beside its rivals, on one file in the page cache."""

from collections.abc import Callable
from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import MiB

Setting = tuple[int, int]
"""KvikIO's number of threads, and its task size."""

FINALISTS = 3


def _kvikio_finalists(path: str, out: Any) -> dict[Setting, Callable[[], list[float]]]:
    """A timer for each of the best few settings of a sweep: one sweep may pick the wrong winner."""
    from functools import partial
    from statistics import median

    from lablib.gpu import progress
    from lablib.gpu.patterns import time_load

    try:
        import kvikio
        import kvikio.defaults
    except ImportError:
        return {}

    def load() -> None:
        with kvikio.CuFile(path, "r") as file:
            file.read(out)

    def timed(threads: int, task: int) -> list[float]:
        setting = {"num_threads": threads, "task_size": task, "compat_mode": kvikio.CompatMode.ON}
        with kvikio.defaults.set(setting):
            return time_load(load, out)

    settings: list[Setting] = [
        (threads, task * MiB) for threads in (4, 8, 12, 16, 32) for task in (1, 2, 4, 8, 16)
    ]
    ranked = sorted(progress(settings), key=lambda setting: median(timed(*setting)))
    return {setting: partial(timed, *setting) for setting in ranked[:FINALISTS]}


@experiment(needs=["linux"], seconds=120)
def race_loaders(size: int, link_size: int = 256 * MiB) -> dict[str, Any]:
    """`upload_ms` is of a pinned upload of `link_size` bytes, timed in turn with the loaders."""
    from statistics import median

    import cupy as cp
    import numpy as np

    import lablib
    from lablib import gpu
    from lablib.cli.benchmarks.turns import take_turns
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

        stream = cp.cuda.Stream()
        upload, verify_upload = gpu.transfer("pinned", "upload", link_size, stream)
        rivals = _kvikio_finalists(path, out)
        timers: dict[Any, Callable[[], list[float]]] = {
            "warm_ms": lambda: time_load(lambda: lablib.load_file(path, out=out), out),
            "upload_ms": lambda: gpu.device_ms(upload, stream),
        }
        times = take_turns(timers | rivals)
        verify_upload()

        obvious = gpu.time_call(lambda: cp.asarray(np.fromfile(path, np.uint8)), 3)["finished_ms"]
        verify_pattern(cp.asarray(np.fromfile(path, np.uint8)))
    best = min(rivals, key=lambda setting: median(times[setting]), default=None)
    return {
        "first_ms": first,
        "warm_ms": times["warm_ms"],
        "upload_ms": times["upload_ms"],
        "kvikio": best and {"threads": best[0], "task_size": best[1], "load_ms": times[best]},
        "fromfile_ms": obvious,
    }
