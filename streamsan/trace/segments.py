"""The segments of `multiprocessing.shared_memory` that a run makes, attaches to and closes."""

from contextlib import suppress
from functools import partial
from multiprocessing import resource_tracker, shared_memory
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy as np

from streamsan.trace.log import Log
from streamsan.trace.memory import address_of
from streamsan.trace.undo import Undo


def install(log: Log, undo: Undo) -> None:
    """Python would start a process to remove leaked segments. Closing `undo` does that instead."""
    made: set[str] = set()
    leaked: set[str] = set()
    plain_attach, plain_close = SharedMemory.__init__, SharedMemory.close

    def attach(
        segment: Any, name: Any = None, create: bool = False, *args: Any, **kwargs: Any
    ) -> None:
        plain_attach(segment, name, create, *args, **kwargs)
        log.files.has_segments = True
        if create:
            made.add(segment._name)
            leaked.add(segment._name)
        elif segment._name not in made:
            log.not_followed("This run did not make this segment, so another process may use it.")

    def close(segment: Any) -> None:
        """A tensor on a segment does not keep it mapped."""
        start = 0 if segment._mmap is None else address_of(np.frombuffer(segment._mmap, np.uint8))
        plain_close(segment)
        for block in list(log.files.registered):
            if start and 0 <= block.address - start < segment.size:
                log.release(block)

    def remove_leaked() -> None:
        for name in leaked:
            with suppress(FileNotFoundError, AttributeError):  # Windows removes them itself.
                vars(shared_memory)["_posixshmem"].shm_unlink(name)

    undo.set(SharedMemory, "__init__", attach)
    undo.set(SharedMemory, "close", close)
    for name, instead in (("register", lambda name: None), ("unregister", leaked.discard)):
        undo.set(resource_tracker, name, partial(_track, getattr(resource_tracker, name), instead))
    undo.callback(remove_leaked)


def _track(plain: Any, for_segment: Any, name: str, kind: str) -> None:
    if kind == "shared_memory":
        for_segment(name)
    else:
        plain(name, kind)
