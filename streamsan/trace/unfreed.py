"""Gives back the host memory that a run did not free, once nothing points into it.

The code makes its views from a bare address, so they do not keep the memory alive themselves.
The addresses stay reserved: a pointer that was overlooked reads zeros, and crashes nothing.
"""

import ctypes
import gc
import mmap
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from streamsan.program.origin import nested_codes
from streamsan.program.packages import is_own_module, names_in
from streamsan.trace import hooks, host
from streamsan.trace.log import Log
from streamsan.trace.memory import Block, address_of, as_array, owner_of
from streamsan.trace.sites import identity

_reserved: list[object] = []


def hand_over(log: Log, survivors: object) -> None:
    """Ties each unfreed block to the views on it. `survivors` is what outlives the run.

    A bare address cannot be watched, so a block stays for good if the survivors hold one.
    """
    views = log.unfreed
    if not views:
        return
    for value in _reachable(survivors, log.sites.is_user):
        block = log.host.find(_address_in(value))
        if block is None or block not in views:
            continue
        with suppress(MemoryError):  # A block beyond the limit has only its addresses.
            block.bytes()  # A large one gets its values only when somebody looks.
        if type(value) is int or isinstance(value, ctypes.c_void_p):
            _reserved.append(block.data)
        else:
            views[block].append(weakref.ref(owner_of(value)))
    for block, references in views.items():
        _tie(block, [view for each in references if (view := each()) is not None])


def _tie(block: Block, views: list[object]) -> None:
    """The block's pages go back to the system when the last of the views has gone."""
    if not (block.viewed or views):
        return
    pages = owner_of(block.data)
    _reserved.append(pages)
    if isinstance(pages, mmap.mmap):
        weakref.finalize(block.storage(), pages.madvise, mmap.MADV_DONTNEED).atexit = False
    for view in views:
        weakref.finalize(view, lambda data: None, block.data).atexit = False


def _address_in(value: Any) -> int:
    """Where a number, a pointer or a buffer points, or else 0."""
    kind = type(value)
    if kind is int:
        return int(value)
    if issubclass(kind, ctypes.c_void_p | host.POINTER):
        return host.address(value)
    if issubclass(kind, np.ndarray | memoryview | host.C_DATA):
        array = as_array(value)
        return 0 if array is None else address_of(array)
    return 0


def _reachable(start: object, is_user: Callable[[str], bool]) -> Iterator[Any]:
    pending, met = [start], dict[int, object]()
    while pending:
        value = pending.pop()
        if identity(value) not in met:
            met[identity(value)] = value
            yield value
            pending += _parts(value, is_user)


def _parts(value: Any, is_user: Callable[[str], bool]) -> list[Any]:
    """What a value holds, without the variables of libraries and of the tracer."""
    kind = type(value)
    if kind is FrameType or hooks.is_stand_in(value) or host.is_buffer(kind):
        return []
    if kind is FunctionType:
        parts = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        if is_user(value.__code__.co_filename):
            names = {name for code in nested_codes(value.__code__) for name in code.co_names}
            parts += [value.__globals__.get(name) for name in names]
            parts += [sys.modules.get(name) for name in names]
        return parts
    if issubclass(kind, ModuleType):
        variables = dict(names_in(value)) if is_own_module(value) else {}
        return [part for name, part in variables.items() if not name.startswith("__")]
    if issubclass(kind, type):
        module = sys.modules.get(value.__module__)
        is_own = module is None or is_own_module(module)
        return [*vars(value).values(), *value.__bases__] if is_own else []
    return gc.get_referents(value)
