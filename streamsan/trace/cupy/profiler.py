"""`cupyx.profiler`, memory hooks, and the marks that CuPy and `nvtx` make for a profiler."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from streamsan.trace.cupy import state, streams
from streamsan.trace.cupy.state import named
from streamsan.trace.memory import Array


def nothing(*args: Any, **kwargs: Any) -> None:
    """For calls that order nothing, such as marks for a profiler."""


@contextmanager
def time_range(*args: Any, sync: bool = False, **kwargs: Any) -> Iterator[None]:
    if sync:
        state.now.synchronize()
    yield
    if sync:
        state.now.synchronize()


class _PrintingHook:
    """CuPy's own memory hooks only print what the pool does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    __exit__ = print_report = nothing


class MemoryHook(_PrintingHook):
    def __enter__(self) -> Self:
        state.now.log.not_followed("The methods of a MemoryHook are not called in a trace.")
        state.now.log.on_unknown_values()
        state.now.log.on_lost_values()
        return self


class _Times:
    """The CPU's times are those that the code would read from its own clock in this run."""

    def __init__(self, name: str, cpu_times: Array) -> None:
        self.name, self.cpu_times = name, cpu_times

    @property
    def gpu_times(self) -> Array:
        return np.full((1, len(self.cpu_times)), state.now.clock())

    def to_str(self, show_gpu: bool = False) -> str:
        return f"{self.name}: a trace measures no time on a GPU"

    __repr__ = to_str


def benchmark(
    func: Callable[..., Any],
    args: Any = (),
    kwargs: Any = None,
    n_repeat: int = 10_000,
    *,
    name: str | None = None,
    n_warmup: int = 10,
    **options: Any,
) -> _Times:
    """Two rounds of each kind show the order. Nothing waits between the rounds that warm up."""
    call, seconds = state.now.log.watching(func), []
    for rounds in (min(n_warmup, 2), *[1] * min(n_repeat, 2)):
        start = time.perf_counter()
        for _ in range(rounds):
            call(*args, **kwargs or {})
        seconds.append(time.perf_counter() - start)
        streams.get_current_stream().record().synchronize()
    state.now.log.add("host_work")
    return _Times(name or getattr(func, "__name__", "function"), np.resize(seconds[1:], n_repeat))


named("cupyx.profiler.benchmark", benchmark)

MODULES: dict[str, dict[str, Any]] = {
    "cupy.cuda.memory_hook": {"MemoryHook": MemoryHook},
    "cupy.cuda.memory_hooks": dict.fromkeys(("DebugPrintHook", "LineProfileHook"), _PrintingHook),
    "cupy.cuda.nvtx": dict.fromkeys(("RangePush", "RangePop", "Mark"), nothing),
    "cupy.cuda.profiler": dict.fromkeys(("start", "stop"), nothing),
    "cupyx.profiler": {"time_range": time_range, "profile": time_range, "benchmark": benchmark},
    "cupyx.time": {"repeat": benchmark},
    "nvtx": {
        "annotate": time_range,
        **dict.fromkeys(("mark", "push_range", "pop_range", "start_range", "end_range"), nothing),
    },
}
