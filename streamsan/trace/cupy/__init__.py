"""Stand-ins for CuPy and cuda-bindings: NumPy computes, and a `Log` is written."""

import os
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
    opaque,
    plans,
    profiler,
    runtime,
    scipy,
    skipping,
    state,
    streams,
)
from streamsan.trace.cupy.arrays import ndarray
from streamsan.trace.cupy.state import CupyState
from streamsan.trace.log import Log

ROOTS = ("cupy", "cupyx", "cupy_backends", "cuda", "nvtx")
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

    def get_scipy_module(*args: Any) -> ModuleType:
        return import_module("scipy") if get_array_module(*args) is np else made["cupyx.scipy"]

    cuda = _pick(streams, names.STREAMS) | _pick(memory, names.MEMORY)
    cuda |= {"is_available": lambda: True, "get_device_id": lambda: 0}
    cuda["MemoryHook"] = profiler.MemoryHook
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
            "clear_memo": profiler.nothing,
            "show_config": lambda **options: print(f"A stand-in for CuPy {VERSION}, with no GPU"),
            "memoize": lambda for_each_device=False: cache,
        },
        "cupy.linalg": functions.LINALG,
        "cupy.fft": functions.FFT,
        "cupy.fft.config": plans.CONFIG,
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
        "cupyx": functions.CUPYX,
        **profiler.MODULES,
        **opaque.MODULES,
        "cupyx.scipy": {"get_array_module": get_scipy_module},
        **scipy.MODULES,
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
    def look_up(attribute: str) -> Any:
        if attribute.startswith("__") or not names.exists(name, attribute):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        find = scipy.find if name in scipy.MODULES else skipping.unfollowed
        return find(f"{name}.{attribute}")

    module = ModuleType(name)
    vars(module).update(content, __getattr__=look_up)
    return module


def _pick(module: ModuleType, listed: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in listed.split()}
