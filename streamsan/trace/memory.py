"""The memory that a trace knows of: its blocks, their addresses, and the parts that calls use."""

from __future__ import annotations

import ctypes
import math
import mmap
from bisect import bisect_right, insort
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsan.program.calls import Memory
from streamsan.program.model import Layout, Lease, Region, Site
from streamsan.program.spans import Spans
from streamsan.units import GiB, MiB

Array = NDArray[Any]

CAPACITY = 128 * GiB
"""The memory of the GPU, and of the host, that a trace pretends to have."""
LARGE = 2 * MiB
SMALLEST_ADDRESS = 1 << 32
_MIXED = -1
_MOST_RUNS = 256
_CAN_MAP = hasattr(mmap, "PROT_READ")


@dataclass(eq=False, slots=True)
class Block:
    """One allocation. It never refers to the object that owns it, so it keeps nothing alive."""

    number: int
    memory: Memory
    size: int
    site: Site
    name: str = ""
    layout: Layout | None = None
    lease: Lease | None = None
    stream_ordered: bool = False
    address: int = 0
    """It gets one when the user first asks for its pointer."""
    data: Array | None = None
    owner: Callable[[], Any] | None = None
    """For pageable memory, a reference to the user's object that holds the bytes."""
    registered: tuple[tuple[int, int], ...] = ()
    held: tuple[tuple[int, int], ...] = ()
    """Each stream's last copy that keeps this block from its pool."""
    queued: dict[Hashable, tuple[int, int, Region, bool]] | None = None
    """For host memory, each stream's last call on each region, and whether that writes."""
    has_cpu_layout: bool = False
    """Whether the order of its elements was the choice of a function that ran on the CPU."""
    hidden_view: str = ""
    """What the user has laid over it, by which accesses cannot be seen."""
    read_only: bool = False
    """Whether it was registered with the flag that forbids the GPU to write it."""
    unknown: Site | None = None
    """The kernel that could not be run, if the values here depend on one."""
    fills: Spans | None = None
    """For a large block, the value of each run of bytes, or `_MIXED`."""
    viewed: bool = False
    """Until somebody looks at its bytes, `fills` is all that is kept of them."""
    in_graph: bool = False

    def storage(self, writable: bool = True, own_pages: bool = False) -> Array:
        """With `own_pages`, even a small block can give its memory back and keep its address."""
        if self.data is None:
            is_mapped = (own_pages or self.size >= LARGE) and _CAN_MAP
            self.data = _mapped(self.size, writable) if is_mapped else np.zeros(self.size, np.uint8)
        return self.data

    def bytes(self) -> Array:
        if self.owner:
            return _flat(self.owner())
        data = _flat(self.storage())
        if not data.flags.writeable:
            raise MemoryError
        if not self.viewed:
            self.viewed = True
            for lo, hi, value in self.runs(0, self.size):
                if value > 0:
                    data[lo:hi] = value
        return data

    def runs(self, lo: int, hi: int) -> list[tuple[int, int, int]]:
        return self.fills.runs(lo, hi) if self.fills else [(lo, hi, _MIXED)]

    def fill(self, lo: int, hi: int, value: int) -> None:
        """This and `copy` touch as little memory as they can, so that any size can be traced."""
        for first, last, old in self.runs(lo, hi):
            if old != value and (self.viewed or not self.fills):
                self.bytes()[first:last] = value
        self.change(lo, hi, value)

    def copy(self, offset: int, source: Use) -> None:
        block, region = source
        shift = offset - region.lo
        for lo, hi, value in block.runs(region.lo, region.hi):
            if value == _MIXED or block is self:
                self.bytes()[offset : region.hi + shift] = block.bytes()[region.lo : region.hi]
                return self.change(offset, region.hi + shift)
            self.fill(lo + shift, hi + shift, value)
        return None

    def change(self, lo: int, hi: int, value: int = _MIXED) -> None:
        if self.fills and lo < hi:
            self.fills.assign(lo, hi, value)

    def only_value(self, lo: int, hi: int) -> int | None:
        values = {value for _, _, value in self.runs(lo, hi)}
        return None if len(values) > 1 or _MIXED in values else values.pop()

    def hold(self, stream: int, call: int) -> None:
        self.held = (*[held for held in self.held if held[0] != stream], (stream, call))

    def is_pinned(self, offset: int) -> bool:
        if self.memory is Memory.PAGEABLE:
            return any(lo <= offset < hi for lo, hi in self.registered)
        return self.memory is not Memory.DEVICE


class Use(NamedTuple):
    """The part of a block that a call uses."""

    block: Block
    region: Region


def _mapped(size: int, writable: bool) -> Array:
    """Past the limit on memory, a block gets only its addresses."""
    access = mmap.PROT_READ | mmap.PROT_WRITE if writable else mmap.PROT_READ
    try:
        # With a spare byte, a pointer to the end of one block never lies in the next.
        return np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE, access), np.uint8, size)
    except OSError:
        if writable:
            return _mapped(size, writable=False)
        raise MemoryError from None


def _flat(value: object) -> Array:
    array = as_array(value)
    return np.empty(0, np.uint8) if array is None else array.ravel("K").view(np.uint8)


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def as_array(value: object) -> Array | None:
    """A NumPy view of anything that has the buffer protocol."""
    if isinstance(value, np.ndarray):
        return value
    try:
        view = memoryview(value)  # type: ignore[arg-type]
        return np.frombuffer(view, np.uint8) if view.c_contiguous else np.asarray(view)
    except (TypeError, ValueError, BufferError):
        return None


def owner_of(value: Any) -> Any:
    """The object whose memory a view shows."""
    owner = value
    while value is not None:
        if not isinstance(value, memoryview) and as_array(value) is not None:
            owner = value
        if isinstance(value, ctypes.Array):
            value = next(iter(value._objects.values())) if type(value._objects) is dict else None
        else:
            value = value.obj if isinstance(value, memoryview) else getattr(value, "base", None)
    return owner


def elements(block: Block, offset: int, array: Array) -> Use:
    """The use of an array whose first element lies `offset` bytes into the block."""
    layout, lo, hi, strided = extent(offset, array.shape, array.strides, array.dtype)
    if block.layout is None and not strided and hi - lo == block.size:
        block.layout = layout
    return Use(block, Region(block.number, lo, hi, False, None, 0, layout, strided))


def span(block: Block, offset: int = 0, size: int | None = None) -> Use:
    """The use of a raw pointer, which reaches to the block's end unless a size is given."""
    return Use(block, Region(block.number, offset, block.size if size is None else offset + size))


def picked_runs(whole: Array | Layout, index: Any) -> list[tuple[int, int, int]]:
    """What a mask or a list of indices picks: each run's offset, count and stride.

    Past `_MOST_RUNS` gaps, the smallest are closed.
    """
    axes = zip(np.indices(whole.shape, sparse=True), whole.strides, strict=True)
    steps = (np.broadcast_to(place * stride, whole.shape)[index] for place, stride in axes)
    offsets = np.unique(sum(steps, np.broadcast_to(0, whole.shape)[index]))
    gaps = np.diff(offsets)
    step = int(gaps[0]) if gaps.size and (gaps == gaps[0]).all() else whole.itemsize
    cuts = np.flatnonzero(gaps > step)
    cuts = np.sort(cuts[np.argsort(gaps[cuts])[-_MOST_RUNS:]])
    runs = np.split(offsets, cuts + 1) if offsets.size else []
    return [(int(run[0]), int(run[-1] - run[0]) // step + 1, step) for run in runs]


def picked(whole: Use, index: Any) -> list[Use] | None:
    """The picked parts of an array, unless there are too many to be exact."""
    block, layout = whole.block, whole.region.layout
    assert layout is not None
    runs = picked_runs(layout, index)
    if not 0 < len(runs) <= _MOST_RUNS:
        return None
    parts = [
        extent(layout.offset + at, (count,), (step,), layout.dtype) for at, count, step in runs
    ]
    return [Use(block, Region(block.number, lo, hi, layout=a, strided=s)) for a, lo, hi, s in parts]


@lru_cache(maxsize=4096)
def extent(
    offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any
) -> tuple[Layout, int, int, tuple[int, int] | None]:
    """An array's layout, the bytes that it spans, and `Region.strided`."""
    layout = Layout(offset, shape, strides, dtype.itemsize, dtype)
    if 0 in shape:
        return layout, offset, offset, None
    axes = [(stride, count) for stride, count in zip(strides, shape, strict=True) if count > 1]
    lo = offset + sum(min(stride, 0) * (count - 1) for stride, count in axes)
    axes = sorted((abs(stride), count) for stride, count in axes)
    length, windows = dtype.itemsize, []
    for place, (stride, count) in enumerate(axes):
        if stride > length:
            windows.append((math.gcd(*[outer for outer, _ in axes[place:]]), length))
        length += stride * (count - 1)
    return layout, lo, lo + length, min(windows, key=lambda w: w[1] / w[0], default=None)


class AddressSpace:
    """Blocks by their addresses, which do not overlap."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._blocks: dict[int, Block] = {}
        self.watches_all = False

    def __bool__(self) -> bool:
        return bool(self._starts) or self.watches_all

    def add(self, block: Block) -> None:
        while stale := self.find(block.address, block.size):
            self.remove(stale)
        insort(self._starts, block.address)
        self._blocks[block.address] = block

    def remove(self, block: Block) -> None:
        if self._blocks.get(block.address) is block:
            del self._starts[bisect_right(self._starts, block.address) - 1]
            del self._blocks[block.address]

    def find(self, address: int, size: int = 1) -> Block | None:
        """The last block that overlaps these bytes."""
        place = bisect_right(self._starts, address + size - 1)
        block = self._blocks[self._starts[place - 1]] if place else None
        return block if block and address < block.address + block.size else None
