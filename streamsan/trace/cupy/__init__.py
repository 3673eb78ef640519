"""Stand-ins for CuPy and cuda-bindings: NumPy computes, and a `Log` is written."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from streamsan import extensions
from streamsan.trace.cupy import (
    functions,
    kernels,
    memory,
    names,
    plans,
    runtime,
    state,
    streams,
)
from streamsan.trace.cupy.arrays import ndarray
from streamsan.trace.cupy.state import CupyState, Unfollowed, named
from streamsan.trace.log import Log

ROOTS = ("cupy", "cupyx", "cupy_backends", "cuda")
"""The packages that are replaced, with everything beneath them."""
VERSION = "14.2.0"
"""The CuPy whose calls are written down."""


def modules(log: Log) -> dict[str, ModuleType]:
    """Gives CuPy a new state, and returns its stand-in modules by their import names."""
    now = state.now = CupyState(log)
    now.pool, now.pinned_pool = memory.MemoryPool(), memory.PinnedMemoryPool()
    now.allocator, now.pinned_allocator = now.pool.malloc, now.pinned_pool.malloc
    for setting in ("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "CUPY_ENABLE_UMP"):
        if os.environ.get(setting, "0") != "0":
            log.not_followed(f"The setting {setting} is not followed.")

    def get_array_module(*args: Any) -> ModuleType:
        return made["cupy"] if any(isinstance(value, ndarray) for value in args) else np

    cuda = _pick(streams, names.STREAMS) | _pick(memory, names.MEMORY)
    cuda |= {"is_available": lambda: True, "get_device_id": lambda: 0}
    cupy_runtime = runtime.for_cupy(now)
    contents: dict[str, dict[str, Any]] = {
        "cupy": {
            **functions.CUPY,
            **_pick(kernels, "RawKernel RawModule ElementwiseKernel ReductionKernel"),
            **dict.fromkeys(("from_dlpack", "fromDlpack"), ndarray._from_dlpack),
            "__version__": VERSION,
            "is_available": cuda["is_available"],
            "get_array_module": get_array_module,
            "get_default_memory_pool": lambda: now.pool,
            "get_default_pinned_memory_pool": lambda: now.pinned_pool,
            "clear_memo": _nothing,
            "show_config": lambda **options: print(f"A stand-in for CuPy {VERSION}, with no GPU"),
            "memoize": lambda for_each_device=False: cache,
        },
        "cupy.linalg": functions.LINALG,
        "cupy.fft": functions.FFT,
        "cupy.random": functions.RANDOM,
        "cupy.testing": {name: functions.assertion(name) for name in names.ASSERTIONS.split()},
        "cupy.typing": {"NDArray": ndarray, "ArrayLike": Any, "DTypeLike": Any},
        "cupy.lib": {},
        "cupy.lib.stride_tricks": {
            name: functions.kernel(f"cupy.{name}", getattr(np.lib.stride_tricks, name))
            for name in ("as_strided", "sliding_window_view")
        },
        "cupy.cuda": cuda,
        **{f"cupy.cuda.{name}": cuda for name in ("stream", "graph", "device", "pinned_memory")},
        "cupy.cuda.memory": cuda | _pick(memory, "OutOfMemoryError"),
        "cupy.cuda.runtime": cupy_runtime,
        "cupy.cuda.nvtx": dict.fromkeys(("RangePush", "RangePop", "Mark"), _nothing),
        "cupy.cuda.profiler": dict.fromkeys(("start", "stop"), _nothing),
        "cupyx": functions.CUPYX,
        "cupyx.profiler": {"time_range": _range, "profile": _range, "benchmark": _benchmark},
        "cupyx.scipy": {},
        "cupyx.scipy.fft": {"get_fft_plan": plans.get_fft_plan},
        "cupyx.scipy.fftpack": {"get_fft_plan": plans.get_fft_plan},
        "cupy_backends": {},
        "cupy_backends.cuda": {},
        "cupy_backends.cuda.api": {},
        "cupy_backends.cuda.api.runtime": cupy_runtime,
        "cuda": {},
        "cuda.bindings": {},
        "cuda.bindings.runtime": runtime.for_bindings(now),
        "cuda.bindings.driver": runtime.for_driver(now),
    }
    made = {name: _module(name, content) for name, content in contents.items()}
    for provider in extensions.STAND_INS.values():
        made |= import_module(provider).modules(now, made)
    for name, module in made.items():
        vars(module)["__path__"] = []
        parent, _, child = name.rpartition(".")
        if parent in made:
            vars(made[parent])[child] = module
    return made


def missing(log: Log, name: str) -> ModuleType:
    """A submodule that has no stand-in. Every use of it is not followed."""
    if not names.exists(*name.rsplit(".", 1)):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return _module(name, {"__path__": []})


def _module(name: str, content: dict[str, Any]) -> ModuleType:
    def unfollowed(attribute: str) -> Unfollowed:
        if attribute.startswith("__") or not names.exists(name, attribute):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return Unfollowed(f"{name}.{attribute}")

    module = ModuleType(name)
    vars(module).update(content, __getattr__=unfollowed)
    return module


def _pick(module: ModuleType, listed: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in listed.split()}


def _nothing(*args: Any, **kwargs: Any) -> None:
    """For calls that order nothing, such as marks for a profiler."""


@contextmanager
def _range(*args: Any, sync: bool = False, **kwargs: Any) -> Iterator[None]:
    if sync:
        state.now.synchronize()
    yield
    if sync:
        state.now.synchronize()


class _Times:
    def __init__(self, name: str, count: int) -> None:
        self.name = name
        self.cpu_times, self.gpu_times = np.full(count, np.nan), np.full((1, count), np.nan)

    def to_str(self, show_gpu: bool = False) -> str:
        return f"{self.name}: a trace measures no time"

    __repr__ = to_str


def _benchmark(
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
    for rounds in (min(n_warmup, 2), *[1] * min(n_repeat, 2)):
        for _ in range(rounds):
            func(*args, **kwargs or {})
        streams.get_current_stream().record().synchronize()
    state.now.clock()
    return _Times(name or getattr(func, "__name__", "function"), n_repeat)


named("cupyx.profiler.benchmark", _benchmark)
