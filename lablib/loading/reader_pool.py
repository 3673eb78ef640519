"""Threads in C that fill one slot together.

Python threads take turns at the GIL after every read, so each needs a large slot, and together the
slots overflow the CPU's cache. C threads can read small pieces, and so share a few slots.
"""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

from lablib.errors import BadValue, NoRoom
from lablib.loading.compiled import c_library
from lablib.loading.ring import Reader
from streamsan.units import whole_number


@cache
def pool_library() -> ctypes.CDLL:
    """Raises `Unavailable`, with the reason, where it cannot be built."""
    library = c_library(files(__package__).joinpath("reader_pool.c").read_text())
    pointer, number, size = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64

    def declare(name: str, result: Any, *arguments: Any) -> None:
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments

    declare("pool_new", pointer, number)
    declare("pool_start", ctypes.c_bool, pointer, number, pointer, size, size)
    declare("pool_finish", ctypes.c_bool, pointer)
    declare("pool_settle", None, pointer)
    declare("pool_free", None, pointer)
    return library


class ReaderPool:
    """`threads` counts the caller, who reads while it waits. The others sleep between loads."""

    def __init__(self, threads: int) -> None:
        self._library = pool_library()
        self._pool = self._library.pool_new(whole_number(threads, "The number of threads", "8") - 1)
        if not self._pool:
            raise NoRoom("There is no memory for the readers.", "Free some host memory.")
        weakref.finalize(self, _end_threads, self._library, self._pool, os.getpid()).atexit = False

    @contextmanager
    def reading(
        self, reader: Reader
    ) -> Iterator[tuple[Callable[[Any, int], None], Callable[[], None]]]:
        """The `fill` and `filled` for `upload_chunks`. Slots are NumPy arrays of bytes."""
        started: deque[tuple[Any, int]] = deque()
        library, pool, file = self._library, self._pool, reader.fileno()

        def fill(slot: Any, offset: int) -> None:
            if not library.pool_start(pool, file, slot.ctypes.data, offset, len(slot)):
                raise BadValue("Too many slots are being filled at once.", "Read less far ahead.")
            started.append((slot, offset))

        def filled() -> None:
            slot, offset = started.popleft()
            if not library.pool_finish(pool):
                reader.read_into(slot, offset)  # It continues short reads, and explains errors.

        library.pool_settle(pool)  # A second Ctrl-C can cut the last load's clean-up short.
        try:
            yield fill, filled
        finally:
            library.pool_settle(pool)


def _end_threads(library: ctypes.CDLL, pool: int, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has no threads to wait for.
        library.pool_free(pool)
