"""Writes down the calls of one program, and checks who makes them and what they are given."""

from __future__ import annotations

import linecache
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import FrameType
from typing import Any, TypeVar

from streamsan.errors import BadValue, LabError
from streamsan.program import mistakes
from streamsan.program.calls import CALLS, COPY_KINDS, Memory
from streamsan.program.model import Program
from streamsan.program.names import Identity, Names
from streamsan.program.origin import Origin
from streamsan.program.parts import (
    DEFAULT_STREAM,
    Allocation,
    Call,
    Event,
    Region,
    Site,
    Stream,
    StreamInfo,
)
from streamsan.units import byte_count, duration_ms

MAX_CALLS = 150_000
MAX_STREAMS = 1024

Handle = TypeVar("Handle", Region, Stream, Event)
Watch = Callable[[list[FrameType]], None]
_OUR_MODULES = (__name__, "streamsan.program.builder")
_CURRENT: ContextVar[Recorder] = ContextVar("recorder")


class Recorder:
    """Collects the calls. `watch` is given the learner's frames at each, innermost first."""

    def __init__(self, watch: Watch | None = None) -> None:
        self._watch = watch
        self._top: FrameType | None = None
        self._thread = threading.current_thread()
        self._refusal: LabError | None = None
        self._token = object()
        self._calls: list[Call] = []
        self._allocations: list[Allocation] = []
        self._non_blocking = [False]
        self._events = 0
        self._names = Names(self._identify, self._is_slice)
        self._sites: dict[tuple[str, int], Site] = {}

    @contextmanager
    def recording(self, top: FrameType) -> Iterator[None]:
        """Take the calls made below `top`. A refusal fails the build, even if it is caught."""
        self._top, token = top, _CURRENT.set(self)
        try:
            yield
        finally:
            self._top = None
            _CURRENT.reset(token)
            if self._refusal:
                raise self._refusal from None

    def admit(self, op: str) -> None:
        """Refuse a call that comes from outside the program, or from a second thread."""
        if self._top is None:
            error, program = mistakes.outside_a_program(), _CURRENT.get(self)
        elif threading.current_thread() is not self._thread:
            error, program = mistakes.second_thread(f"cuda.{op} was called from"), self
        else:
            return
        program._refusal = program._refusal or error
        with mistakes.located(sys._getframe(2)):
            raise error

    def add(self, op: str, **fields: Any) -> None:
        """Add a call. The keywords are fields of `Call`, with the values that the learner gave."""
        for name, value in fields.items():
            fields[name] = self._checked(name, value)
        self._append(op, **fields)

    def allocate(
        self, op: str, size: int, stream: Stream | None = None, memory: Memory | None = None
    ) -> Region:
        row, size = CALLS[op], byte_count(size)
        if size > sys.maxsize:
            raise BadValue(f"{size:,} bytes is more than an address can reach.", "Try 4 * MiB.")
        buffer = Region(len(self._allocations), 0, size, owner=self._token)
        self._append(op, target=buffer, stream=self._checked("stream", stream))
        self._allocations.append(Allocation("", size, memory or row.memory[0], row.queued))
        return buffer

    def device_pointer(self, buffer: Region) -> Region:
        buffer = replace(self._use(buffer, Region), lookup=len(self._calls))
        self._append("device_pointer", target=buffer)
        return replace(buffer, alias=True)

    def copy(
        self, op: str, dst: Region, src: Region, kind: str, stream: Stream | None = None
    ) -> None:
        if not isinstance(kind, str) or kind not in COPY_KINDS:
            raise BadValue(
                f"{'A stream' if isinstance(kind, Stream) else repr(kind)} is not a kind of copy.",
                f"Use one of {', '.join(map(repr, COPY_KINDS))}, or leave it out. A copy takes "
                "its size from its buffers, and memcpy_async takes its stream as stream=.",
            )
        if len(self._use(dst, Region)) != len(self._use(src, Region)):
            raise BadValue(
                f"The copy's destination has {len(dst):,} bytes and its source {len(src):,}.",
                "Slice the larger one to match: buffer[:n].",
            )
        self._append(
            op, reads=(src,), writes=(dst,), kind=kind, stream=self._checked("stream", stream)
        )

    def stream(self, non_blocking: bool) -> Stream:
        number = len(self._non_blocking)
        if number > MAX_STREAMS:
            raise BadValue(
                f"The program makes more than {MAX_STREAMS:,} streams.",
                "Make a few streams before the loop, and reuse them.",
            )
        self._append("stream", stream=number)
        self._non_blocking.append(non_blocking)
        return Stream(number, self._token)

    def event(self) -> Event:
        self._append("event", event=self._events)
        self._events += 1
        return Event(self._events - 1, self._token)

    def program(self, name: str, origin: Origin | None) -> Program:
        names = self._names
        return Program(
            name,
            tuple(self._calls),
            tuple(a._replace(name=names["buffer", i]) for i, a in enumerate(self._allocations)),
            tuple(
                StreamInfo(names["stream", i] if i else "default stream", non_blocking)
                for i, non_blocking in enumerate(self._non_blocking)
            ),
            tuple(names["event", i] for i in range(self._events)),
            origin,
        )

    def _checked(self, name: str, value: Any) -> Any:
        """What the field `name` of a `Call` holds for the learner's `value`."""
        match name:
            case "ms":
                return duration_ms(value)
            case "stream":
                return DEFAULT_STREAM if value is None else self._use(value, Stream).number
            case "event":
                return self._use(value, Event).number
            case "target":
                return self._use(value, Region)
        if not isinstance(value, Iterable):
            raise mistakes.WrongType("a list of buffers", value)
        return tuple([self._use(buffer, Region) for buffer in value])

    def _use(self, handle: Any, expected: type[Handle]) -> Handle:
        """Check a buffer, stream or event, and learn its name when it is first used."""
        if not isinstance(handle, expected):
            raise mistakes.WrongType(mistakes.NEEDED[expected], handle)
        identity = self._identify(handle)
        if identity is None:
            cause = f"The call uses {mistakes.NEEDED[expected]} of another program."
            raise BadValue(cause, "Make it inside this function.")
        if identity not in self._names:
            self._names.learn(identity, self._learner_frames()[::-1])
        return handle

    def _identify(self, value: object) -> Identity | None:
        if not isinstance(value, (Region, Stream, Event)) or value.owner is not self._token:
            return None
        if isinstance(value, Region):
            return "buffer", value.allocation
        return "stream" if isinstance(value, Stream) else "event", value.number

    def _is_slice(self, value: object) -> bool:
        return isinstance(value, Region) and len(value) < self._allocations[value.allocation].size

    def _learner_frames(self) -> list[FrameType]:
        frames = []
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self._top:
            if frame.f_globals.get("__name__") not in _OUR_MODULES:
                frames.append(frame)
            frame = frame.f_back
        return frames

    def _append(self, op: str, **fields: Any) -> None:
        if len(self._calls) >= MAX_CALLS:
            raise BadValue(
                f"The program passed the limit of {MAX_CALLS:,} calls.",
                "Look for a loop that never ends; a few rounds show the same ordering.",
            )
        frame = sys._getframe(3)
        while frame.f_globals.get("__name__") in _OUR_MODULES and frame.f_back:
            frame = frame.f_back
        place = frame.f_code.co_filename, frame.f_lineno
        if place not in self._sites:
            self._sites[place] = Site(*place, linecache.getline(*place).strip())
        self._calls.append(Call(op, self._sites[place], **fields))
        if self._watch:
            self._watch(self._learner_frames())
