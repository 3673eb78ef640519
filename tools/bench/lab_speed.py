"""How long each lab takes in a real kernel, what it holds on the GPU, and how fast it redraws."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil

from lablib.classroom.course import SHIPPED, Course, Lab
from lablib.classroom.kernel import kernel_for
from lablib.classroom.observer import Observer
from lablib.classroom.refresh import executed
from lablib.recordings import lookup
from lablib.views.explorer import Explorer


def lab_speed(course: Course = SHIPPED) -> list[dict[str, Any]]:
    """In the mode that LABLIB_MODE sets. Redraws are timed from the recording."""
    rows = []
    for lab in course.labs():
        start = time.perf_counter()
        with _peak_memory() as peaks:
            executed(lab)
        rows.append({"lab": lab.title, "run_ms": 1000 * (time.perf_counter() - start), **peaks})
        rows[-1]["redraw_ms"] = _redraws(lab)
    return rows


def _redraws(lab: Lab) -> list[float]:
    with kernel_for(lab, lookup.look_up) as kernel:
        for cell in lab.cells:
            if cell.type == "code":
                kernel.run(cell)
        return kernel.call(_time_every_setting)


def _time_every_setting(observer: Observer) -> list[float]:
    """From a control's new value to the new picture, ready to send."""
    samples = []
    for explorer in (value for value in observer.shown if isinstance(value, Explorer)):
        for setting in explorer.combinations():
            start = time.perf_counter()
            explorer.drawn(setting)
            samples.append(1000 * (time.perf_counter() - start))
    return samples


@contextlib.contextmanager
def _peak_memory() -> Iterator[dict[str, int]]:
    """The most GPU memory in use, context included, and the most shared memory of a child.

    Linux counts what `cudaHostAlloc` pins as shared memory, but not what is registered.
    """
    import pynvml

    peaks: dict[str, int] = {}
    try:
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByIndex(0)
        idle = pynvml.nvmlDeviceGetMemoryInfo(device).used
    except pynvml.NVMLError:
        yield peaks
        return
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            with contextlib.suppress(psutil.Error):
                now = {
                    "peak_GPU_size": pynvml.nvmlDeviceGetMemoryInfo(device).used - idle,
                    "peak_shared_size": max(
                        (_shared(p) for p in psutil.Process().children(True)), default=0
                    ),
                }
                peaks.update({name: max(size, peaks.get(name, 0)) for name, size in now.items()})

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _shared(process: psutil.Process) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return sum(int(line.split()[1]) * 1024 for line in status if line.startswith("RssShmem"))
    return 0
