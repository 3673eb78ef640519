"""`cupy.cuda.runtime`, and the same calls as `cuda.bindings` spells them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from enum import EnumType, IntEnum
from types import SimpleNamespace
from typing import Any

from streamsan.program.calls import COPY_KINDS, Memory
from streamsan.trace.cupy.memory import pinned_kind
from streamsan.trace.cupy.state import CupyState, Unfollowed, named
from streamsan.trace.cupy.streams import ATTRIBUTES, Facts, require_first_gpu
from streamsan.trace.device import LEGACY, PER_THREAD, RELAXED, STATUS, CUDARuntimeError
from streamsan.trace.memory import CAPACITY, address_of, as_array

_KINDS = ["host_to_host", "host_to_device", "device_to_host", "device_to_device", "default"]
_NOT_READY = STATUS["cudaErrorNotReady"]


class _Abridged(EnumType):
    def __getattr__(cls, name: str) -> Any:
        if name in vars(cls).get("_member_map_", ()):
            return cls._member_map_[name]
        return getattr(Unfollowed(cls.__name__), name)


class _AbridgedEnum(IntEnum, metaclass=_Abridged):
    """The real one has more members."""


_Enum: Any = _AbridgedEnum


def _enum(name: str, prefix: str, members: str) -> Any:
    return _Enum(name, [prefix + member for member in members.split()], start=0)


_MEMORY_TYPE = _enum("cudaMemoryType", "cudaMemoryType", "Unregistered Host Device Managed")
_CAPTURE_STATUS = _enum(
    "cudaStreamCaptureStatus", "cudaStreamCaptureStatus", "None Active Invalidated"
)
_DEVICE_ATTRIBUTE = _enum("cudaDeviceAttr", "cudaDevAttr", " ".join(ATTRIBUTES))
# fmt: off
ENUMS: list[Any] = [
    IntEnum("cudaMemcpyKind", [COPY_KINDS[kind] for kind in _KINDS], start=0),
    _MEMORY_TYPE,
    _enum("cudaStreamCaptureMode", "cudaStreamCaptureMode", "Global ThreadLocal Relaxed"),
    _CAPTURE_STATUS,
    _DEVICE_ATTRIBUTE,
]
CONSTANTS = {
    "cudaHostAllocDefault": 0, "cudaHostAllocPortable": 1, "cudaHostAllocMapped": 2,
    "cudaHostAllocWriteCombined": 4, "cudaHostRegisterDefault": 0, "cudaHostRegisterPortable": 1,
    "cudaHostRegisterMapped": 2, "cudaHostRegisterReadOnly": 8, "cudaStreamDefault": 0,
    "cudaStreamNonBlocking": 1, "cudaStreamLegacy": LEGACY, "cudaStreamPerThread": PER_THREAD,
    "cudaEventDefault": 0, "cudaEventBlockingSync": 1, "cudaEventDisableTiming": 2,
    "cudaEventInterprocess": 4, "cudaEventWaitDefault": 0, "cudaDeviceMapHost": 8,
    "cudaDeviceScheduleBlockingSync": 4,
}
_KEYWORDS = {
    "count": "size", "devPtr": "ptr", "pHost": "ptr", "hStream": "stream", "graphExec": "graph",
}
# fmt: on
_UNTIMED = CONSTANTS["cudaEventDisableTiming"]
cudaError_t: Any = _Enum("cudaError_t", STATUS)
CUresult: Any = _Enum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_NOT_READY": _NOT_READY})


class runtime:
    """It is bound to one run, because `lablib.gpu`'s finalizers may call it after the trace."""

    def __init__(self, gpu: CupyState) -> None:
        self._gpu, self._log = gpu, gpu.log

    def _stream(self, pointer: int) -> Any:
        return self._gpu.find("stream", int(pointer))

    def _event(self, pointer: int) -> Any:
        return self._gpu.find("event", int(pointer))

    def _allocate(self, memory: Memory, size: int, stream: int | None = None) -> int:
        return size and self._log.address(self._gpu.allocate(memory, size, stream))

    def _free(self, op: str, ptr: int, stream: int = 0) -> None:
        if ptr and not self._log.finished:
            self._gpu.free(op, self._log.pointer(int(ptr)), stream)

    def _copy(self, dst: int, src: int, size: int, kind: int, stream: int | None) -> None:
        if size:
            ends = [self._log.pointer(int(address), size) for address in (dst, src)]
            self._gpu.copy(ends[0], ends[1], stream, _KINDS[kind])

    def _copy_rows(self, stream: int | None, *args: int) -> None:
        dst, dpitch, src, spitch, width, height, kind = map(int, args)
        if width and height:
            target = self._gpu.rows(dst, dpitch, width, height)
            self._gpu.copy(target, self._gpu.rows(src, spitch, width, height), stream, _KINDS[kind])

    def malloc(self, size: int) -> int:
        return self._allocate(Memory.DEVICE, size)

    def mallocAsync(self, size: int, stream: int) -> int:
        return self._allocate(Memory.DEVICE, size, self._stream(stream))

    def hostAlloc(self, size: int, flags: int) -> int:
        self._gpu.require_flags(flags, known=7)  # Portable, mapped and write-combined.
        return self._allocate(pinned_kind(flags), size)

    def mallocHost(self, size: int) -> int:
        return self._allocate(Memory.PINNED, size)

    def free(self, ptr: int) -> None:
        self._free("free", ptr)

    def freeAsync(self, ptr: int, stream: int) -> None:
        self._free("free_async", ptr, self._stream(stream))

    def freeHost(self, ptr: int) -> None:
        self._free("free_host", ptr)

    def hostRegister(self, ptr: int, size: int, flags: int) -> None:
        self._gpu.register(ptr, size, flags)

    def hostUnregister(self, ptr: int) -> None:
        if not self._log.finished:
            self._gpu.unregister(ptr)

    def hostGetDevicePointer(self, ptr: int, flags: int) -> int:
        return self._gpu.device_pointer(ptr)

    def pointerGetAttributes(self, ptr: int) -> Any:
        block = self._log.host.find(ptr)
        kind = _MEMORY_TYPE.cudaMemoryTypeUnregistered
        if block and block.memory is Memory.DEVICE:
            kind = _MEMORY_TYPE.cudaMemoryTypeDevice
        elif block and block.is_pinned(ptr - block.address):
            kind = _MEMORY_TYPE.cudaMemoryTypeHost
        return SimpleNamespace(
            type=kind,
            device=0,
            devicePointer=0 if kind is _MEMORY_TYPE.cudaMemoryTypeUnregistered else ptr,
            hostPointer=0 if kind is _MEMORY_TYPE.cudaMemoryTypeDevice else ptr,
        )

    def memcpy(self, dst: int, src: int, size: int, kind: int) -> None:
        self._copy(dst, src, size, kind, None)

    def memcpyAsync(self, dst: int, src: int, size: int, kind: int, stream: int) -> None:
        self._copy(dst, src, size, kind, self._stream(stream))

    def memcpy2D(self, *args: int) -> None:
        self._copy_rows(None, *args)

    def memcpy2DAsync(self, *args: int) -> None:
        self._copy_rows(self._stream(args[-1]), *args[:-1])

    def memset(self, ptr: int, value: int, size: int) -> None:
        self._gpu.fill(self._log.pointer(ptr, size), value, None)

    def memsetAsync(self, ptr: int, value: int, size: int, stream: int) -> None:
        self._gpu.fill(self._log.pointer(ptr, size), value, self._stream(stream))

    def streamCreateWithPriority(self, flags: int = 0, priority: int = 0) -> int:
        self._gpu.require_flags(flags, CONSTANTS["cudaStreamNonBlocking"])
        return self._gpu.handle("stream", self._gpu.new_stream(bool(flags & 1)))

    streamCreate = streamCreateWithFlags = streamCreateWithPriority

    def streamGetFlags(self, stream: int) -> int:
        return int(not self._log.is_blocking[self._stream(stream)])

    def streamDestroy(self, stream: int) -> None:
        self._gpu.destroy("stream", stream)

    def streamSynchronize(self, stream: int) -> None:
        self._gpu.synchronize(self._stream(stream))

    def streamQuery(self, stream: int) -> Any:
        return cudaError_t(0 if self._gpu.stream_done(self._stream(stream)) else _NOT_READY)

    def streamWaitEvent(self, stream: int, event: int, flags: int = 0) -> None:
        self._gpu.require_flags(flags)
        self._gpu.wait_event(self._stream(stream), self._event(event))

    def eventCreateWithFlags(self, flags: int = 0) -> int:
        self._gpu.require_flags(flags, CONSTANTS["cudaEventBlockingSync"] | _UNTIMED)
        event = self._gpu.handle("event", self._gpu.new_event())
        if flags & _UNTIMED:
            self._gpu.untimed.add(self._event(event))
        return event

    eventCreate = eventCreateWithFlags

    def eventDestroy(self, event: int) -> None:
        self._gpu.destroy("event", event)

    def eventRecord(self, event: int, stream: int) -> None:
        self._gpu.record(self._event(event), self._stream(stream))

    def eventSynchronize(self, event: int) -> None:
        self._gpu.synchronize_event(self._event(event))

    def eventQuery(self, event: int) -> Any:
        return cudaError_t(0 if self._gpu.event_done(self._event(event)) else _NOT_READY)

    def eventElapsedTime(self, start: int, end: int) -> float:
        return self._gpu.elapsed_ms(self._event(start), self._event(end))

    def deviceSynchronize(self) -> None:
        self._gpu.synchronize()

    def streamBeginCapture(self, stream: int, mode: int = RELAXED) -> None:
        self._gpu.begin_capture(self._stream(stream), is_strict=mode != RELAXED)

    def streamEndCapture(self, stream: int) -> int:
        return self._gpu.handle("graph", self._gpu.end_capture(self._stream(stream)))

    def streamIsCapturing(self, stream: int) -> Any:
        return _CAPTURE_STATUS(self._stream(stream) in self._gpu.captures)

    def graphInstantiate(self, graph: int, flags: int = 0) -> int:
        self._gpu.require_flags(flags)
        return self._gpu.handle("graph", self._gpu.find("graph", graph))

    def graphLaunch(self, graph: int, stream: int) -> None:
        self._gpu.launch_graph(self._gpu.find("graph", graph), self._stream(stream))

    def graphDestroy(self, graph: int) -> None:
        self._gpu.destroy("graph", graph)

    graphExecDestroy = graphDestroy

    def getDevice(self) -> int:
        return 0

    def getDeviceCount(self) -> int:
        return 1

    def setDevice(self, device: int) -> None:
        require_first_gpu(device)

    def getDeviceProperties(self, device: int) -> Any:
        require_first_gpu(device)
        self._log.on_figure()
        facts = {name[0].lower() + name[1:]: value for name, value in ATTRIBUTES.items()}
        return Facts(facts, name=b"no GPU (traced)", totalGlobalMem=CAPACITY, major=9, minor=0)

    def deviceGetAttribute(self, attr: int, device: int) -> int:
        require_first_gpu(device)
        self._log.on_figure()
        return [*ATTRIBUTES.values()][attr]

    def memGetInfo(self) -> tuple[int, int]:
        return self._gpu.free_and_total(self._gpu.pool.total_bytes())

    def runtimeGetVersion(self) -> int:
        return 13000

    driverGetVersion = runtimeGetVersion

    def profilerStart(self, flags: int = 0) -> None:
        """Neither this nor the calls that share it order anything."""

    profilerStop = setDeviceFlags = getLastError = peekAtLastError = profilerStart


_CALLS = [name for name in vars(runtime) if not name.startswith("_")]
_NOT_IN_CUPY = {"mallocHost", "hostGetDevicePointer", "setDeviceFlags", "getLastError"}


def for_cupy(gpu: CupyState) -> dict[str, Any]:
    calls = runtime(gpu)
    constants = CONSTANTS | {member.name: member.value for enum in ENUMS for member in enum}
    return {
        **{name[4].lower() + name[5:]: value for name, value in constants.items()},
        **_DEVICE_ATTRIBUTE.__members__,
        **{name: getattr(calls, name) for name in _CALLS if name not in _NOT_IN_CUPY},
        "CUDARuntimeError": CUDARuntimeError,
        "is_hip": False,
    }


class _Pointer(int):
    """A stream, an event or a graph of cuda-bindings."""

    def getPtr(self) -> int:
        return int(self)


def _number(gpu: CupyState, value: Any) -> int:
    """cuda-bindings takes a buffer, None or a ctypes pointer where it needs an address."""
    if isinstance(value, ctypes.c_void_p) or value is None:
        return getattr(value, "value", 0) or 0
    if hasattr(value, "__cuda_stream__"):
        return int(value.__cuda_stream__()[1])
    array = as_array(value)
    is_integer = hasattr(value, "__index__") and not hasattr(value, "__len__")
    if array is None or not array.ndim or is_integer:
        return int(value)
    gpu.log.watch(value)
    return address_of(array)


def _binding(gpu: CupyState, name: str, call: Any, status: Any) -> Callable[..., Any]:
    """The call returns its status first, and raises nothing."""
    returns_nothing = call.__annotations__.get("return", "None") == "None"

    def binding(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        numbers = [_number(gpu, value) for value in args]
        keywords = {_KEYWORDS.get(k, k): _number(gpu, value) for k, value in kwargs.items()}
        try:
            result = call(*numbers, **keywords)
        except CUDARuntimeError as error:
            failure = cudaError_t(error.status)
            return (failure,) if returns_nothing else (failure, None)
        if returns_nothing or isinstance(result, cudaError_t):
            return (status(result or 0),)
        if "Create" in name or name.endswith(("EndCapture", "Instantiate")):
            result = _Pointer(result)
        return (status(0), *result) if isinstance(result, tuple) else (status(0), result)

    return named(name, binding)


def for_bindings(gpu: CupyState) -> dict[str, Any]:
    calls = runtime(gpu)
    spelled = {f"cuda{n[0].upper()}{n[1:]}": n for n in _CALLS}
    return {
        **CONSTANTS,
        **{enum.__name__: enum for enum in (*ENUMS, cudaError_t)},
        **dict.fromkeys(
            ("cudaStream_t", "cudaEvent_t", "cudaGraph_t", "cudaGraphExec_t"), _Pointer
        ),
        **{
            name: _binding(gpu, f"runtime.{name}", getattr(calls, method), cudaError_t)
            for name, method in spelled.items()
        },
        **dict.fromkeys(
            ("cudaGetErrorName", "cudaGetErrorString"),
            lambda error: (cudaError_t(0), cudaError_t(error).name.encode()),
        ),
    }


def for_driver(gpu: CupyState) -> dict[str, Any]:
    """Of the driver's interface only the plain copies and waits are followed."""
    calls = runtime(gpu)
    table: dict[str, Any] = {
        "cuCtxSynchronize": calls.deviceSynchronize,
        "cuStreamSynchronize": calls.streamSynchronize,
    }
    for kind, route in enumerate(("HtoD", "DtoH", "DtoD"), 1):
        table[f"cuMemcpy{route}"] = lambda *a, kind=kind: calls.memcpy(a[0], a[1], a[2], kind)
        table[f"cuMemcpy{route}Async"] = lambda d, s, n, q, k=kind: calls.memcpyAsync(d, s, n, k, q)
    bindings = {n: _binding(gpu, f"driver.{n}", call, CUresult) for n, call in table.items()}
    return {**bindings, "CUresult": CUresult, "CUstream": _Pointer, "CUdeviceptr": _Pointer}
