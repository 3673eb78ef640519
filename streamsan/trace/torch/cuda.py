"""The names of `torch.cuda` and `torch.accelerator`. Any that is not listed here leaves a gap."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from streamsan.trace import hooks
from streamsan.trace.device import STATUS, CUDARuntimeError
from streamsan.trace.memory import CAPACITY
from streamsan.trace.torch import state, streams, unfollowed
from streamsan.trace.torch.state import CUDA, Patch, is_gpu

_NAME = "a stand-in for a GPU"
_CYCLES_PER_MS = 2e6
_NOTHING = """init ipc_collect manual_seed manual_seed_all seed seed_all set_rng_state
    set_rng_state_all reset_accumulated_memory_stats set_per_process_memory_fraction
    empty_host_cache _record_memory_history _dump_snapshot range_push range_pop range_start
    range_end mark start stop set_sync_debug_mode"""
"""These order nothing. Random numbers come from the CPU's generator."""
_PACKAGES = ("torch.cuda", "torch.accelerator")
_LEFT_ALONE = ("torch.cuda.amp", "torch.cuda._")
_RealGenerator = torch.Generator
cudaError = IntEnum("cudaError", {"success": 0} | STATUS)  # type: ignore[misc]


class _Facts(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return unfollowed.skipped(f"The GPU's {name}")


class _AnyGenerator(type(_RealGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _RealGenerator)


class Generator(_RealGenerator, metaclass=_AnyGenerator):  # type: ignore[misc,valid-type]
    device = CUDA

    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls) if is_gpu(device) else _RealGenerator(device)


class device(nullcontext[None]):
    """There is only one GPU, so its `with` block changes nothing."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        self.idx = 0 if device != -1 and is_gpu(device) else -1


def synchronize(device: Any = None) -> None:
    is_gpu(device)
    state.now.gpu.synchronize()


def _sleep(cycles: int) -> None:
    state.now.gpu.queue("busy", state.now.thread.stream, ms=cycles / _CYCLES_PER_MS)


def empty_cache() -> None:
    state.now.empty_cache()


def _reset_peak() -> None:
    state.now.peak = state.now.used


def _memory_stats() -> dict[str, int]:
    sizes = {"current": state.now.used, "peak": state.now.peak}
    sorts = ("allocated", "reserved", "active", "requested")
    return defaultdict(int, {f"{s}_bytes.all.{n}": sizes[n] for s in sorts for n in sizes})


def _status(call: Callable[..., None], *args: int) -> Any:
    try:
        call(*args)
    except CUDARuntimeError as error:
        return cudaError(error.status)
    return cudaError(0)


def cudaHostRegister(address: int, size: int, flags: int) -> Any:
    return _status(state.now.gpu.register, address, size, flags)


def cudaHostUnregister(address: int) -> Any:
    return _status(state.now.gpu.unregister, address)


def check_error(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA error: {cudaError(status).name}")


@contextmanager
def _range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _of_gpu(answer: Callable[[], Any]) -> Callable[..., Any]:
    def ask(device: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_gpu(device)
        state.now.log.on_figure()
        return answer()

    return ask


def _refusal(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: state.refuse(name)


def _skipping(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: unfollowed.skipped(name, *args, *kwargs.values())


_PROPERTIES = _Facts(
    **{"name": _NAME, "major": 9, "minor": 0, "total_memory": CAPACITY, "L2_cache_size": 1 << 20},
    **{"multi_processor_count": 1, "max_threads_per_multi_processor": 2048, "warp_size": 32},
    **{"is_integrated": 0, "is_multi_gpu_board": 0, "uuid": _NAME},
)
_CUDART = _Facts(
    cudaError=cudaError,
    cudaHostRegister=cudaHostRegister,
    cudaHostUnregister=cudaHostUnregister,
    cudaProfilerStart=lambda: cudaError(0),
    cudaProfilerStop=lambda: cudaError(0),
)
_ANSWERS: dict[str, Callable[[], Any]] = {
    "is_available is_initialized is_tf32_supported": lambda: True,
    "device_count": lambda: 1,
    "current_device current_device_index current_device_idx": lambda: 0,
    "set_device set_device_index set_device_idx": lambda: None,
    "get_device_name": lambda: _NAME,
    "get_device_capability": lambda: (9, 0),
    "get_device_properties": lambda: _PROPERTIES,
    "get_arch_list": lambda: ["sm_90"],
    "get_allocator_backend": lambda: "native",
    "memory_allocated": lambda: state.now.used,
    "max_memory_allocated memory_reserved max_memory_reserved": lambda: state.now.peak,
    "memory_cached max_memory_cached": lambda: state.now.peak,
    "reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached": _reset_peak,
    "memory_stats": _memory_stats,
    "memory_summary": lambda: f"{state.now.used:,} bytes are allocated on {_NAME}.",
    "mem_get_info get_memory_info": lambda: state.now.gpu.free_and_total(state.now.used),
    "initial_seed": torch.initial_seed,
    "get_rng_state": torch.get_rng_state,
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "is_current_stream_capturing": lambda: streams.current_stream().is_capturing(),
    "cudart": lambda: _CUDART,
}
"""The first argument of each, if it has one, is the GPU."""
_OWN = "Stream ExternalStream StreamContext Event CUDAGraph graph graph_pool_handle"
_OWN += " current_stream default_stream set_stream get_stream_from_external"
NAMES: dict[str, Any] = {
    **{name: _of_gpu(answer) for names, answer in _ANSWERS.items() for name in names.split()},
    **{name: getattr(streams, name) for name in _OWN.split()},
    **{own.__name__: own for own in (device, synchronize, _sleep, empty_cache, check_error)},
    **{name: lambda *args, **kwargs: None for name in _NOTHING.split()},
    "is_bf16_supported": lambda including_emulation=True: True,
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "stream": streams.StreamContext,
    "device_index": device,
    "device_of": lambda tensor: nullcontext(),
    "range": _range,
    "profile": _range,
    "_snapshot": _skipping("torch.cuda.memory._snapshot"),
    "_lazy_init": _refusal("This use of CUDA inside PyTorch"),
}


def _reals() -> Iterator[tuple[Any, str, Any]]:
    """The functions and classes of the two packages, under each name that they have there."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_PACKAGES):
            for attribute, real in list(vars(module).items()):
                home = str(real.__module__) if isinstance(real, FunctionType | type) else ""
                if home.startswith(_PACKAGES) and not home.startswith(_LEFT_ALONE):
                    yield module, attribute, real


def install(patch: Patch) -> None:
    for module, name, real in list(_reals()):
        refusal = _refusal(f"{real.__module__}.{name}")
        stand_in = NAMES.get(name) or _skipping(f"{real.__module__}.{name}")
        is_class = isinstance(real, type)
        is_refused = name[0] != "_" and not name.endswith(("Error", "Storage", "graphed_callables"))
        if name in NAMES or (is_refused and not is_class):
            patch(module, name, stand_in)
        if is_refused and is_class:
            hooks.known.setdefault(id(real), stand_in)
            if not name.endswith("Tensor"):
                patch(real, "__new__" if "__new__" in vars(real) else "__init__", refusal)
    for owner in (torch.cuda.memory, torch._C):
        for name in ("_set_allocator_settings", "_accelerator_setAllocatorSettings"):
            if name in vars(owner):
                patch(owner, name, _skipping("A change of the allocator's settings"))
    patch(torch, "Stream", streams.Stream)
    patch(torch, "Event", streams.AnyEvent)
    patch(torch, "Generator", Generator)
    patch(torch.cuda, "default_generators", (Generator(CUDA),))
    patch(torch, "get_device_module", cache(torch.get_device_module.__wrapped__))
    patch(torch.backends.cuda, "is_built", lambda: True)
    patch(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
    patch(torch._C, "_get_accelerator", lambda check=False: torch.device("cuda"))
    patch(torch._C, "_accelerator_getAccelerator", lambda: torch.device("cuda"))
