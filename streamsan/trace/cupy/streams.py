"""`cupy.cuda`'s Stream, Event, Graph and Device."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, ClassVar, Self

from streamsan.trace import device
from streamsan.trace.cupy import state
from streamsan.trace.cupy.state import Unfollowed
from streamsan.trace.gaps import DependsOnVersion
from streamsan.trace.naming import Handle, Traced

_AFTER_USE = (
    "A stream's with block follows a use(). After the block, CuPy 14.2 forgets that use() and "
    "CuPy 14.3 returns to it. Choose streams by with blocks alone, or by use() alone."
)

ATTRIBUTES = {
    "MaxThreadsPerBlock": 1024,
    "MaxThreadsPerMultiProcessor": 2048,
    "MultiProcessorCount": 1,
    "WarpSize": 32,
    "AsyncEngineCount": 2,
    "ConcurrentKernels": 1,
    "CanMapHostMemory": 1,
    "UnifiedAddressing": 1,
    "HostRegisterSupported": 1,
    "HostRegisterReadOnlySupported": 1,
    "CanUseHostPointerForRegisteredMem": 1,
    "MemoryPoolsSupported": 1,
    "PageableMemoryAccess": 0,
}
"""The GPU that the checker's rules assume."""


class Facts(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        return Unfollowed(f"The GPU's {key}")()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def require_first_gpu(number: int) -> None:
    if int(number) != 0:
        state.now.log.stop("Only one GPU is followed, and this uses another.")


def get_current_stream(device_id: int = -1) -> Any:
    thread = state.now.thread
    try:
        return thread.stream
    except AttributeError:
        thread.stream = Stream.ptds if state.per_thread_default() else Stream.null
        thread.stack = [thread.stream]
        return thread.stream


def pointer_of(stream: Any = None) -> Any:
    """A stream's pointer. If the null stream is current, work goes to the thread's default one."""
    if stream is not None:
        return stream.ptr
    return get_current_stream().ptr or state.now.thread.stack[0].ptr


def arena_of(stream: Any = None) -> Hashable:
    """Where a pool keeps a stream's blocks. Each thread's default stream has its own place."""
    pointer = pointer_of(stream)
    return (pointer, number_of(stream)) if pointer == device.PER_THREAD else pointer


def number_of(stream: Any = None) -> int:
    """The log's number for a stream, or for the current one."""
    pointer = pointer_of(stream)
    return pointer and state.now.find("stream", pointer)  # type: ignore[no-any-return]


class Event(Traced):
    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            state.now.log.not_followed("An interprocess event is not followed.")
        self._gpu = state.now
        self.ptr = state.now.handle("event", state.now.new_event())
        if disable_timing:
            state.now.untimed.add(self._number)

    @property
    def _number(self) -> int:
        return state.now.find("event", self.ptr)  # type: ignore[no-any-return]

    def _traced(self) -> Handle | None:
        return state.now.log.events[self._number] if self._gpu is state.now else None

    @property
    def done(self) -> bool:
        return state.now.event_done(self._number)

    def record(self, stream: Any = None) -> None:
        state.now.record(self._number, number_of(stream))

    def synchronize(self) -> None:
        state.now.synchronize_event(self._number)


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    return state.now.elapsed_ms(start_event._number, end_event._number)


class ExternalStream(Traced):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        self.ptr, self.device_id, self.priority = int(ptr), device_id, 0

    def _traced(self) -> Handle | None:
        number = state.now.handles.get(("stream", self.ptr))
        return None if number is None else state.now.log.streams[number]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExternalStream) and self.ptr == other.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.ptr} (device {self.device_id})>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __enter__(self) -> Self:
        if number_of(get_current_stream()) != number_of(state.now.thread.stack[-1]):
            state.now.log.not_followed(_AFTER_USE, DependsOnVersion)
        self.use()
        state.now.thread.stack.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        """As in CuPy 14.2, this returns to the enclosing block's stream, whatever `use()` did."""
        thread = state.now.thread
        if len(getattr(thread, "stack", ())) > 1:
            thread.stack.pop()
            thread.stream = thread.stack[-1]

    def use(self) -> Self:
        get_current_stream()
        log = state.now.log
        if not log.streams[number_of(self)].name:
            log.names.learn(log.site())
        state.now.thread.stream = self
        return self

    @property
    def done(self) -> bool:
        return state.now.stream_done(number_of(self))

    @property
    def is_non_blocking(self) -> bool:
        return not state.now.log.is_blocking[number_of(self)]

    def synchronize(self) -> None:
        state.now.synchronize(number_of(self))

    def record(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        state.now.wait_event(number_of(self), state.now.find("event", event.ptr))

    def launch_host_func(self, callback: Callable[[Any], object], arg: Any) -> None:
        watched = state.now.log.watching(callback)
        state.now.queue("host_func", number_of(self), run=lambda: watched(arg))

    def add_callback(self, callback: Callable[[Any, int, Any], object], arg: Any) -> None:
        if self.is_capturing():
            state.now.log.not_followed("CUDA may refuse add_callback in a capture.")
        self.launch_host_func(partial(callback, self, 0), arg)

    def begin_capture(self, mode: int | None = None) -> None:
        if self.ptr in (0, device.LEGACY):
            raise RuntimeError("cannot capture on the default (legacy) stream")
        state.now.begin_capture(number_of(self), is_strict=mode not in (None, device.RELAXED))

    def end_capture(self) -> Graph:
        return Graph(state.now.handle("graph", state.now.end_capture(number_of(self))))

    def is_capturing(self) -> bool:
        return number_of(self) in state.now.captures


class Stream(ExternalStream):
    null: ClassVar[Stream]
    ptds: ClassVar[Stream]
    _owner: object

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        if null or ptds:
            super().__init__(0 if null else device.PER_THREAD)
        else:
            super().__init__(state.now.handle("stream", state.now.new_stream(non_blocking)), 0)
            self._gpu = state.now
        self.priority = priority or 0

    def __del__(self) -> None:
        if vars(self).get("_gpu") is state.now and ("stream", self.ptr) in state.now.handles:
            state.now.destroy("stream", self.ptr)

    @classmethod
    def from_external(cls, obj: Any) -> Stream:
        stream = cls(null=True)
        stream.ptr, stream._owner = obj.__cuda_stream__()[1], obj
        return stream


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class Graph:
    debug_dot_str = Unfollowed("Graph.debug_dot_str")

    def __init__(self, pointer: int) -> None:
        self.graph = self.graphExec = pointer

    def launch(self, stream: Any = None) -> None:
        state.now.launch_graph(state.now.find("graph", self.graph), number_of(stream))

    def upload(self, stream: Any = None) -> None:
        """Uploading a graph orders nothing."""


class Device:
    pci_bus_id = cublas_handle = cusolver_handle = cusparse_handle = Unfollowed("This attribute")

    def __init__(self, device: Any = None) -> None:
        self.id = int(device or 0)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def use(self) -> Self:
        require_first_gpu(self.id)
        return self

    __enter__ = use

    def __exit__(self, *error: object) -> None:
        """There is no other device to go back to."""

    def synchronize(self) -> None:
        require_first_gpu(self.id)
        state.now.synchronize()

    @property
    def attributes(self) -> Facts:
        state.now.log.on_figure()
        return Facts(ATTRIBUTES)

    @property
    def compute_capability(self) -> str:
        state.now.log.on_figure()
        return "90"

    @property
    def mem_info(self) -> tuple[int, int]:
        return state.now.free_and_total(state.now.pool.total_bytes())
