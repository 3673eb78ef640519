"""What a program is made of: its calls, and the buffers, streams and events that they name."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from streamsan.errors import BadType, BadValue
from streamsan.program.calls import CALLS, COPIES, Action, CallType, Memory

DEFAULT_STREAM = 0


class Layout(NamedTuple):
    """The elements of a traced array. `offset` and `strides` count bytes in its allocation."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    dtype: Any


@dataclass(slots=True, unsafe_hash=True)
class Region:
    """What a learner calls a buffer: bytes `lo` to `hi` of an allocation.

    `alias` marks the device pointer of host memory. A region is never changed. It is not frozen
    only because that would make it much slower to create.
    """

    allocation: int
    lo: int
    hi: int
    alias: bool = False
    owner: object = field(default=None, compare=False, repr=False)
    lookup: int = field(default=0, compare=False, repr=False)
    """A number that a device pointer shares with the target of the call that returned it."""
    layout: Layout | None = field(default=None, repr=False)
    strided: tuple[int, int] | None = field(default=None, repr=False)
    """If the layout leaves gaps, a period and a width: only so much of each period is used."""

    def __len__(self) -> int:
        return self.hi - self.lo

    def __getitem__(self, part: slice) -> Region:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise BadType("A buffer takes only a slice of bytes.", "Write buffer[lo:hi].")
        lo, hi = self._offset(part.start, 0), self._offset(part.stop, len(self))
        if not 0 <= lo < hi <= len(self):
            raise BadValue(
                f"The slice [{lo}:{hi}] is empty or lies outside a buffer of {len(self)} bytes.",
                "Keep 0 <= lo < hi <= len(buffer).",
            )
        lo, hi = self.lo + lo, self.lo + hi
        return Region(self.allocation, lo, hi, self.alias, self.owner, self.lookup)

    def _offset(self, bound: Any, default: int) -> int:
        try:
            offset = default if bound is None else operator.index(bound)
        except TypeError:
            raise BadType(
                f"A slice counts whole bytes, not {bound!r}.", "Divide with //, not /."
            ) from None
        return offset + len(self) if offset < 0 else offset

    def bounds_overlap(self, other: Region) -> bool:
        return self.allocation == other.allocation and self.lo < other.hi and other.lo < self.hi

    def overlaps(self, other: Region) -> bool:
        """Whether the two have a byte in common."""
        bounds_overlap = self.bounds_overlap(other)
        if not bounds_overlap or not (self.strided or other.strided):
            return bounds_overlap
        (period, width), (other_period, other_width) = self.window, other.window
        common_period = math.gcd(period, other_period)
        other_start = (other.lo - self.lo) % common_period
        if other_start >= width and other_start + other_width <= common_period:
            return False  # In every period, the other's bytes lie in this one's gap.
        return self == other or bool(np.shares_memory(self._as_array(), other._as_array()))

    @property
    def window(self) -> tuple[int, int]:
        """The period and the width of its bytes. Without gaps, the period is 0."""
        return self.strided or (0, self.hi - self.lo)

    def _as_array(self) -> Any:
        """An array at a made-up address, for NumPy to compare. It must never be read."""
        layout = Layout(self.lo, (len(self),), (1,), 1, None)
        if self.strided and self.layout:
            layout = self.layout
        interface = {
            "data": (4096 + layout.offset, True),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.itemsize}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


@dataclass(frozen=True, slots=True)
class Stream:
    number: int
    owner: object = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Event:
    number: int
    owner: object = field(compare=False, repr=False)


class Drop(NamedTuple):
    """When a block went back to its pool: before which call and which allocation, and where."""

    next_call: int
    next_allocation: int
    site: Site
    awaited: tuple[tuple[int, int], ...] = ()
    """Streams, each with a call. The pool withholds the block until those calls are over."""
    emptied: int | None = None
    """The call before which the pool was next emptied, and so may have freed the block."""


class Lease(NamedTuple):
    """A block from a library's pool. `size` is what the pool rounded it up to."""

    pool: Hashable
    size: int
    drop: Drop | None = None
    stream: int | None = None
    """The stream that PyTorch's caching allocator gives the block back to."""


class Allocation(NamedTuple):
    """One block of memory.

    Only a traced program gives the last three fields. No call allocates a block that has a lease.
    """

    name: str
    size: int
    memory: Memory
    pooled: bool = False
    """From `cudaMallocAsync`."""
    site: Site | None = None
    layout: Layout | None = None
    lease: Lease | None = None


class StreamInfo(NamedTuple):
    name: str
    non_blocking: bool = False


class Site(NamedTuple):
    """The line of the learner's code that made a call."""

    file: str
    line: int
    text: str
    callers: tuple[Site, ...] = ()
    """In a traced program, the user's lines that led here, innermost first."""

    @property
    def cell(self) -> int | None:
        return cell_of(self.file)

    @property
    def place(self) -> str:
        """Such as "line 4", or in a notebook "line 4 of cell [2]"."""
        return f"line {self.line}" + ("" if self.cell is None else f" of cell [{self.cell}]")


def cell_file(number: int) -> str:
    """The file name that stands for a run of a notebook's cell."""
    return f"<cell [{number}]>"


def cell_of(file: str) -> int | None:
    found = re.match(r"<cell \[(\d+)\]>", file)
    return int(found[1]) if found else None


class Gap(NamedTuple):
    """Something that a trace could not follow."""

    reason: str
    site: Site


class Stop(Gap):
    """A gap at which the run ended, so that nothing after it was checked."""


class Failure(Stop):
    """The code itself raised an error, or exited with one."""


class Operand(NamedTuple):
    """A kernel's input that holds these rows of an argument of the traced function."""

    buffer: Region
    argument: int
    rows: range
    is_original: bool
    """Whether it is the argument's own memory, and not a copy."""


class Call(NamedTuple):
    """One call. `target` is the buffer that it allocates, frees, registers or maps."""

    op: str
    site: Site
    reads: tuple[Region, ...] = ()
    writes: tuple[Region, ...] = ()
    target: Region | None = None
    stream: int = DEFAULT_STREAM
    event: int = 0
    kind: str = "default"
    ms: float = 0.0
    api: str = ""
    """In a traced program, what the user called, such as `ndarray.get`."""
    hidden: bool = False
    """Whether the library waits or frees here without being asked to."""
    assumed: bool = False
    """Whether it may access less than is listed, because its kernel could not be run.

    For a free, whether the pool may keep the block after all.
    """
    holds: bool = False
    """Whether the library keeps the source from its pool until this copy is over."""
    captured: Site | None = None
    """For a call of a graph's launch, the line that it was captured from."""
    inside: Site | None = None
    """The line of an installed library that made it, if the user's line called one."""
    thread: int | None = None
    """None until a second thread starts. From then on, the first one is 0."""
    after: tuple[tuple[int, int], ...] = ()
    """The threads that this one has just heard from, each with the number of calls made by then."""

    workspace: tuple[Region, ...] = ()
    """What a library may write beside the call's own arrays: temporaries, and what it keeps."""
    operands: tuple[Operand, ...] = ()
    only_moves: bool = False
    """Whether a kernel writes the very values that it reads. Only marking sets these two."""

    @property
    def row(self) -> CallType:
        """What the table of calls says about it."""
        try:
            return CALLS[self.op]
        except KeyError:
            raise BadValue(
                f"Line {self.site.line} makes a call that lablib does not know: {self.op!r}.",
                f"Use one of: {', '.join(CALLS)}.",
            ) from None

    @property
    def subject(self) -> Region:
        """The target of a call that is known to have one."""
        assert self.target is not None
        return self.target

    @property
    def buffers(self) -> tuple[Region, ...]:
        return self.reads + self.writes + (() if self.target is None else (self.target,))


@dataclass(frozen=True, repr=False)
class CallList:
    """A program's data. `Program` adds the listing and the export, which both read it."""

    name: str
    calls: tuple[Call, ...]
    allocations: tuple[Allocation, ...]
    streams: tuple[StreamInfo, ...]
    events: tuple[str, ...]
    traced: bool = field(default=False, kw_only=True)
    gaps: tuple[Gap, ...] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return len(self.calls)

    @cached_property
    def uses_torch(self) -> bool:
        return self.traced and any(call.api.startswith("torch.") for call in self.calls)

    def require_known_calls(self) -> None:
        for call in self.calls:
            _ = call.row

    def memory_of(self, buffer: Region) -> Memory:
        return self.allocations[buffer.allocation].memory

    def direction(self, call: Call) -> str:
        """For a copy, "upload", "download" or else "copy". For any other call, ""."""
        if call.op not in COPIES:
            return ""
        from_device, to_device = (self.memory_of(end) is Memory.DEVICE for end in call.buffers)
        if from_device == to_device:
            return "copy"
        return "upload" if to_device else "download"

    def whole(self, buffer: Region) -> Region:
        """All of the allocation that a buffer lies in."""
        return Region(buffer.allocation, 0, self.allocations[buffer.allocation].size)

    def shape(self) -> list[Any]:
        """Everything that bears on a run, as plain data: no names and no lines."""

        def spans(buffers: tuple[Region, ...]) -> list[Any]:
            return [[b.allocation, b.lo, b.hi, b.alias] for b in buffers]

        return [
            [[a.size, a.memory.value] for a in self.allocations],
            [s.non_blocking for s in self.streams],
            [
                [c.op, len(c.reads), spans(c.buffers), c.stream, c.event, c.kind, c.ms]
                for c in self.calls
            ],
        ]


def left_registered(calls: Iterable[Call]) -> list[Region]:
    """The ranges that these calls register and do not unregister."""
    ranges = {}
    for call in calls:
        if call.row.action is Action.REGISTER:
            ranges[call.subject.allocation, call.subject.lo] = call.subject
        elif call.row.action is Action.UNREGISTER:
            ranges.pop((call.subject.allocation, call.subject.lo), None)
    return list(ranges.values())


def freed_by(calls: Iterable[Call]) -> set[int]:
    """The allocations that these calls free."""
    return {call.subject.allocation for call in calls if call.row.action is Action.FREE}
