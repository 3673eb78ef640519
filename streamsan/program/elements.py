"""A range of a traced program's memory, as the user would write it: `x[:, 3]`."""

import math
from bisect import bisect_left
from functools import reduce

from streamsan.program.parts import CallList, Layout, Region
from streamsan.program.vocabulary import vocabulary

TEMPORARY, STAGING = "temporary", "CuPy's staging buffer"
_UNNAMED = TEMPORARY, STAGING, "PyTorch's staging buffer"


def is_unnamed(program: CallList, buffer: Region) -> bool:
    return program.traced and program.allocations[buffer.allocation].name in _UNNAMED


def array_name(program: CallList, allocation: int) -> str:
    made = program.allocations[allocation]
    if made.name == TEMPORARY and made.site:
        return f"an unnamed {vocabulary(program).array} from line {made.site.line}"
    return made.name


def elements(program: CallList, buffer: Region, *others: Region) -> str:
    """What `buffer` has in common with `others`. Memory without an array is given in bytes."""
    made, name = program.allocations[buffer.allocation], array_name(program, buffer.allocation)
    buffers = [buffer, *filter(buffer.overlaps, others)]
    lo, hi = max(b.lo for b in buffers), min(b.hi for b in buffers)
    has_gaps, whole = any(b.strided for b in buffers), made.layout
    size = math.prod(whole.shape) * whole.itemsize if whole else made.size
    if is_unnamed(program, buffer) or (lo == 0 and hi >= size and not has_gaps):
        return name
    some = "parts of " if has_gaps else ""
    if whole is None or lo < whole.offset or hi > whole.offset + size:
        return f"{some}bytes {lo:,} to {hi:,} of {name}"
    boxes = [box for b in buffers if (box := _box(whole, b))]
    if len(boxes) == len(buffers):
        common = (reduce(_common, axis, axis[0]) for axis in zip(*boxes, strict=True))
        parts = list(map(_index, common, whole.shape))
        while parts[-1:] == [":"]:
            parts.pop()
        return f"{name}[{', '.join(parts)}]" if parts else name
    first = (lo - whole.offset) // whole.itemsize
    end = (hi - whole.offset + whole.itemsize - 1) // whole.itemsize
    return f"{some}{name}{_flattening(whole)}[{first}:{end}]"


def _flattening(layout: Layout) -> str:
    """What must follow an array's name to index its elements in the order of their addresses."""
    if len(layout.shape) == 1:
        return ""
    is_row_major = list(layout.strides) == sorted(layout.strides, reverse=True)
    return ".flat" if is_row_major else ".ravel('K')"


def _box(whole: Layout, buffer: Region) -> list[range] | None:
    """The indices on each axis, if one slice of the whole array gives just these elements."""
    view = buffer.layout if buffer.strided else None
    if min(whole.strides, default=0) <= 0 or (buffer.strided and not view):
        return None
    view_strides = []
    if view:
        view_strides = [abs(s) for n, s in zip(view.shape, view.strides, strict=True) if n > 1]
    box = []
    for length, stride in zip(whole.shape, whole.strides, strict=True):
        first, last = ((at - whole.offset) // stride % length for at in (buffer.lo, buffer.hi - 1))
        on_this_axis = (s for s in view_strides if s % stride == 0 and 0 < s < stride * length)
        step = min(on_this_axis, default=stride) // stride
        box.append(range(first, last + 1, step))
    size = math.prod(view.shape) * view.itemsize if view else len(buffer)
    return box if math.prod(map(len, box)) * whole.itemsize == size else None


def _common(one: range, other: range) -> range:
    """The indices that are in both ranges."""
    shared = (i for i in one[bisect_left(one, other.start) :] if i in other)
    stop = min(one.stop, other.stop)
    return range(next(shared, stop), stop, math.lcm(one.step, other.step))


def _index(indices: range, length: int) -> str:
    """How these indices are written for an axis of this length."""
    if len(indices) == length:
        return ":"
    if len(indices) == 1:
        return str(indices.start)
    if indices.step == 1:
        return f"{indices.start}:{indices.stop}"
    stop = "" if indices[-1] + indices.step >= length else indices.stop
    return f"{indices.start or ''}:{stop}:{indices.step}"
