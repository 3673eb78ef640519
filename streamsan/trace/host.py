"""The CPU's accesses to host memory: which objects hold such memory, and which part is meant."""

import array
import ctypes
import mmap
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, starmap
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamsan.program.packages import OURS
from streamsan.trace.log import Log
from streamsan.trace.memory import Array, address_of, as_array, picked_runs

C_DATA: Any = ctypes.Array.__base__
POINTER: Any = ctypes._Pointer
BUFFERS = (
    pickle.PickleBuffer,
    np.ndarray,
    np.flatiter,
    np.void,
    memoryview,
    bytearray,
    array.array,
    mmap.mmap,
    C_DATA,
)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_SHOWS_ITS_PARTS = ("__dataclass_fields__", "__array__", "__array_interface__", "__buffer__")
ATOMS = {int, float, complex, bool, str, bytes, type(None)}

log = Log("no run", lambda file: False)
"""The log of the run that is under way. Between runs it is one that watches nothing."""


is_buffer: Callable[[Any], bool] = cache(lambda kind: issubclass(kind, BUFFERS))


def memory_of(value: Any) -> Any:
    if isinstance(value, np.flatiter):
        return value.base
    return np.asarray(value) if isinstance(value, np.void) else value


def read(value: Any) -> Any:
    if is_buffer(type(value)):
        log.cpu_read(memory_of(value))
    return value


def write(value: Any) -> None:
    for part in buffers_in(value):
        log.cpu_write(memory_of(part))


def read_all(value: Any) -> Any:
    if type(value) not in ATOMS and log.host:
        for part in buffers_in(value):
            read(part)
    return value


def buffers_in(value: Any, attributes: bool = False) -> list[Any]:
    """The buffers at any depth of a container, and if asked of any object's attributes too."""
    found, pending, seen = [], [value], set()
    while pending:
        value = pending.pop()
        kind: Any = type(value)
        if is_buffer(kind):
            found.append(value)
        elif id(value) not in seen and (parts := _parts(kind, attributes)):
            seen.add(id(value))
            if not ATOMS.issuperset(map(type, parts(value))):
                pending += parts(value)
    return found


@cache
def _parts(kind: type, attributes: bool) -> Callable[[Any], Iterable[Any]] | None:
    """How to list what an object holds, without running any method of a subclass."""
    if issubclass(kind, dict):
        return dict.values
    if base := next((base for base in _COLLECTIONS if issubclass(kind, base)), None):
        return lambda value: base.__iter__(value)
    if kind in (type({}.values()), type({}.items())):
        return list
    is_plain = kind is SimpleNamespace or any(hasattr(kind, name) for name in _SHOWS_ITS_PARTS)
    is_ours = str(kind.__module__).startswith((*OURS, "cupy", "torch", "numpy", "builtins"))
    return attributes_of if (attributes or is_plain) and not is_ours else None


def attributes_of(value: object) -> list[Any]:
    state = object.__getstate__(value) if not isinstance(value, type) else None
    parts = state if isinstance(state, tuple) else (state,)
    return [*chain.from_iterable(part.values() for part in parts if part)]


def selected(whole: Any, index: Any) -> list[Array]:
    """Views that cover the elements of `whole[index]`, and no others."""
    if type(whole) is np.ndarray and type(index) in (int, slice):
        return [whole[index, ...]]
    if isinstance(whole, POINTER):
        size = ctypes.sizeof(whole._type_)
        lo, hi = (index.start or 0, index.stop) if isinstance(index, slice) else (index, index + 1)
        view = log.at(address(whole) + lo * size, (hi - lo) * size)
        return [] if view is None else [view]
    if not log.watched(memory_of(whole)):
        return []
    elements = _elements(whole)
    if isinstance(whole, np.flatiter):
        if not elements.flags.c_contiguous:
            return _runs(
                elements, np.unravel_index(np.arange(elements.size)[index], elements.shape)
            )
        elements = elements.reshape(-1)
    parts = index if isinstance(index, tuple) else (index,)
    is_complete = isinstance(index, str | list) or any(part is ... for part in parts)
    part = elements[index if is_complete else (*parts, ...)]
    return [part] if np.may_share_memory(part, elements) else _runs(elements, index)


def _elements(value: Any) -> Array:
    if isinstance(value, mmap.mmap):
        return np.frombuffer(value, np.uint8)
    with suppress(ValueError, TypeError, NotImplementedError):
        return np.asarray(memory_of(value))
    return np.frombuffer(value, np.uint8)


def _runs(whole: Array, index: Any) -> list[Array]:
    def run(offset: int, count: int, step: int) -> Array:
        layout = {
            "data": (address_of(whole) + offset, False),
            "shape": (count,),
            "strides": (step,),
        }
        return np.asarray(SimpleNamespace(__array_interface__=whole.__array_interface__ | layout))

    return list(starmap(run, picked_runs(whole, index)))


def address(value: Any) -> int:
    """The address that ctypes would pass for a value, or 0."""
    with suppress(ctypes.ArgumentError, TypeError):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    return 0


class Indexed:
    """Takes a buffer's place for one subscript, or for one use of an attribute."""

    __slots__ = ("whole",)

    def __init__(self, whole: Any) -> None:
        object.__setattr__(self, "whole", whole)

    def __getitem__(self, index: Any) -> Any:
        whole = self.whole
        part = whole[index]
        if log.host:
            read_all(index)
            if type(part) is np.record or not is_view(part, whole):
                for view in selected(whole, index):
                    log.cpu_read(view)
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        self.whole[index] = value
        if log.host:
            read_all(index)
            read_all(value)
            for view in selected(self.whole, index):
                log.cpu_write(view)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.whole, name)
        (read if name in ("value", "raw") else log.watch)(self.whole)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.whole, name, value)
        fields = getattr(getattr(self.whole, "dtype", None), "names", None) or ()
        if name in ("real", "imag", *fields) and not isinstance(self.whole, np.void):
            read_all(value)
            write(getattr(self.whole, name))
        elif name in ("value", "raw", "flat", *fields):
            read_all(value)
            write(self.whole)


def is_view(part: Any, whole: Any) -> bool:
    if not is_buffer(type(part)):
        return False
    one, other = as_array(memory_of(part)), as_array(memory_of(whole))
    return one is not None and other is not None and np.may_share_memory(one, other)


def items(whole: Any) -> Iterator[Any]:
    """Iterates over a buffer, and reads each element only when it is asked for."""
    is_flat = isinstance(whole, np.flatiter)

    def seen(place: int, item: Any) -> Any:
        if log.host and not is_view(item, whole):
            read_all(selected(whole.base.flat if is_flat else whole, place))
        return item

    return map(seen, range(whole.index if is_flat else 0, 1 << 62), whole)


def unpacked(value: Any, nesting: Any = ()) -> Any:
    """Reads what unpacking reads at once. The rows of an array are views, and are not read."""
    if not log.host:
        return value
    if is_buffer(type(value)) and getattr(value, "ndim", 1) == 1:
        read(value)
    elif any(nesting) and isinstance(value, tuple | list | np.ndarray):
        for place, inner in enumerate(nesting):
            place -= len(nesting) if ... in nesting[:place] else 0
            if isinstance(inner, tuple) and -len(value) <= place < len(value):
                unpacked(value[place], inner)
    return value
