"""PyTorch's streams, events and graphs."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from functools import partial
from itertools import count
from typing import Any, ClassVar, Self

import torch

from streamsan.program.model import DEFAULT_STREAM
from streamsan.trace.device import NEEDS_EVENT, NEEDS_STREAM, Graph
from streamsan.trace.naming import Handle, Traced
from streamsan.trace.torch import state
from streamsan.trace.torch.state import CUDA, is_gpu

_MOST_STREAMS = 32
"""PyTorch hands out so many streams of each priority in turn."""
_pools = count(1)
_ANY_VALUE = ("annotation_config",)
"""It only labels a graph's kernels for the profiler."""
_DEFAULTS = {"num_rng_states": 8}


def _note_unmodelled(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _ANY_VALUE and (name, value) not in _DEFAULTS.items():
            state.now.log.not_followed(f"The argument {name} is not followed.")


class _OfOneRun(Traced):
    _real: ClassVar[type]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._real, name):
            state.refuse(f"torch.cuda.{self._real.__name__}.{name}")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def _take(self, number: int) -> None:
        self._log, self._own_number = state.now.log, number

    @property
    def _number(self) -> int:
        if self._log is not state.now.log:
            state.refuse(f"A {type(self).__name__} of an earlier trace")
        return self._own_number


class Stream(_OfOneRun):
    device, device_index, device_type = CUDA, 0, 1
    _real = torch.cuda.Stream

    def __init__(
        self,
        device: Any = None,
        priority: int = 0,
        *,
        stream_id: int | None = None,
        device_index: int = 0,
        device_type: int = 1,
        **options: Any,
    ) -> None:
        now = state.now
        is_gpu(device_index if device is None else device)
        _note_unmodelled(options)
        with now.lock:
            level = min(max(priority, -3), 0)
            made = now.streams.setdefault(("priority", level), deque(maxlen=_MOST_STREAMS))
            if stream_id is None:
                made.append(made[0] if len(made) == _MOST_STREAMS else now.gpu.new_stream(True))
            self._take(made[-1] if stream_id is None else stream_id)
        self.stream_id, self.priority, self._outer = self._number, priority, list[int]()

    @property
    def _number(self) -> int:
        """An external stream may have been destroyed, or be another one in each thread."""
        pointer = state.now.streams.get(number := super()._number)
        return state.now.gpu.find("stream", pointer) if pointer else number

    @property
    def cuda_stream(self) -> int:
        now, number = state.now, self._number
        if number not in now.streams:
            now.streams[number] = number and now.gpu.handle("stream", number)
        return int(now.streams[number])

    native_handle = cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def _traced(self) -> Handle | None:
        return self._log.streams[self._own_number]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.stream_id == other.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device=cuda:0 cuda_stream={self.cuda_stream:#x}>"

    def __enter__(self) -> Self:
        self._outer.append(state.now.thread.stream)
        set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        state.now.thread.stream = self._outer.pop()

    def wait_event(self, event: Event) -> None:
        if isinstance(event, Stream):
            raise TypeError(NEEDS_EVENT.format(record="record_event"))
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        if isinstance(stream, Event):
            raise TypeError(NEEDS_STREAM)
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def query(self) -> bool:
        return state.now.gpu.stream_done(self._number)

    def synchronize(self) -> None:
        state.now.gpu.synchronize(self._number)

    def is_capturing(self) -> bool:
        return self._number in state.now.gpu.captures

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class ExternalStream(Stream):
    """The measured version takes the handle 0 to mean that none was given, and makes a stream."""

    def __init__(self, stream_ptr: int, device: Any = None, **options: Any) -> None:
        if not stream_ptr and not state.now.is_measured:
            state.now.log.stop(
                "ExternalStream(0) is a new stream in some versions of PyTorch, and the default "
                "stream in others. Use torch.cuda.get_stream_from_external."
            )
        super().__init__(device, stream_id=_external(stream_ptr) if stream_ptr else None, **options)


def _external(pointer: int) -> int:
    """The number of a stream that another library may have made. It keeps its pointer."""
    number: int = state.now.gpu.find("stream", pointer)
    state.now.streams[number] = number and pointer
    return number


def get_stream_from_external(data_ptr: int, device: Any = None) -> Stream:
    return Stream(device, stream_id=_external(data_ptr))


def current_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=state.now.thread.stream)


def default_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=DEFAULT_STREAM)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        log = state.now.log
        if not log.streams[stream._number].name:
            log.names.learn(log.site())
        state.now.thread.stream = stream._number


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._outer = state.now.thread.stream
        set_stream(self.stream)

    def __exit__(self, *error: object) -> None:
        if self.stream is not None:
            state.now.thread.stream = self._outer


class Event(_OfOneRun):
    """Until it is recorded, it counts as done, and waiting for it makes no call."""

    device = None
    _real = torch.cuda.Event

    def __init__(
        self,
        enable_timing: Any = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
        device: Any = None,
        **options: Any,
    ) -> None:
        _note_unmodelled(options)
        if external:
            state.refuse("An external event")
        if interprocess:
            state.now.log.not_followed("What another process does with an event is not followed.")
        self._timed = bool(enable_timing)
        self._take(state.now.gpu.new_event())

    def _traced(self) -> Handle | None:
        return self._log.events[self._own_number]

    def record(self, stream: Stream | None = None) -> None:
        self.device = CUDA
        state.now.gpu.record(self._number, (stream or current_stream())._number)

    def wait(self, stream: Stream | None = None) -> None:
        if self.device:
            state.now.gpu.wait_event((stream or current_stream())._number, self._number)

    def query(self) -> bool:
        return not self.device or state.now.gpu.event_done(self._number)

    def synchronize(self) -> None:
        if self.device:
            state.now.gpu.synchronize_event(self._number)

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.device and end_event.device):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return state.now.gpu.elapsed_ms(self._number, end_event._number)


class AnyEvent(Event):
    """`torch.Event`, whose first argument is the device."""

    def __init__(self, device: Any = None, **options: Any) -> None:
        is_gpu(device)
        super().__init__(**options)


def graph_pool_handle() -> Hashable:
    return 0, next(_pools)


class CUDAGraph(_OfOneRun):
    _real = torch.cuda.CUDAGraph

    def __init__(self, keep_graph: bool = False, **options: Any) -> None:
        _note_unmodelled(options)
        self._graph: Graph | None = None
        self._must_live: list[state.Owner] = []

    def capture_begin(
        self,
        pool: Hashable = None,
        capture_error_mode: str = "global",
        check_input_liveness: bool = False,
        **options: Any,
    ) -> None:
        now = state.now
        _note_unmodelled(options)
        if self._graph:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if now.thread.stream == DEFAULT_STREAM:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self._take(now.thread.stream)
        self._must_live = list(now.owners.values()) if check_input_liveness else []
        torch.zeros(2, dtype=torch.int64, device=CUDA)  # The state of the random number generator.
        now.gpu.begin_capture(self._number, is_strict=capture_error_mode != "relaxed")
        self._pool = now.graph_pools[self._number] = pool or graph_pool_handle()

    def capture_end(self) -> None:
        if state.now.thread.stream != self._number:
            raise RuntimeError("Capture must end on the same stream it began on.")
        self._graph = state.now.gpu.end_capture(self._number)
        self._must_live = [owner for owner in self._must_live if owner.block.in_graph]

    def replay(self) -> None:
        if self._graph is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        if any(owner() is None for owner in self._must_live):
            state.now.log.not_followed(
                "A tensor that a graph uses is gone, so check_input_liveness may raise an error."
            )
        state.now.gpu.launch_graph(self._graph, state.now.thread.stream)

    def pool(self) -> Hashable:
        return self._pool

    def reset(self) -> None:
        self._graph = None

    def instantiate(self, *args: Any) -> None:
        """It orders nothing."""

    register_generator_state = enable_debug_mode = instantiate


class graph:
    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: Hashable = None,
        stream: Stream | None = None,
        capture_error_mode: str = "global",
        enable_annotations: bool = False,
        **options: Any,
    ) -> None:
        streams = state.now.streams
        if stream is None and "capture" not in streams:
            streams["capture"] = state.now.gpu.new_stream(True, "the capture stream")
        self._graph = cuda_graph
        self._begin = partial(cuda_graph.capture_begin, pool, capture_error_mode, **options)
        self._stream = stream or Stream(stream_id=streams["capture"])

    def __enter__(self) -> None:
        state.now.gpu.synchronize()
        state.now.empty_cache()
        self._stream.__enter__()
        self._begin()

    def __exit__(self, *error: object) -> None:
        try:
            self._graph.capture_end()
        finally:
            self._stream.__exit__()
