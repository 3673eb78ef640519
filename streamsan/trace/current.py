"""The one trace that may be under way, and what its caller can set."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple

from streamsan.errors import LabError
from streamsan.program.origin import Edited
from streamsan.trace import host
from streamsan.trace.device import Tamper
from streamsan.trace.limits import Limits, limits

_LET_IT_END = (
    "Let it end first, or use another process. In traced code, call the function directly."
)
_lock, _remedy = threading.Lock(), _LET_IT_END


class Options(NamedTuple):
    """How to trace. The limits are the user's own unless others are given."""

    limits: Limits = limits
    edited: Mapping[str, Edited] = MappingProxyType({})
    """By file, the texts to run in place of what the files hold."""
    tamper: Tamper | None = None
    watches_results: bool = False
    """Whether to log reads of a blocking download's new array. They never race, but may overlap."""


DEFAULTS = Options()


@contextmanager
def only_trace(remedy: str = _LET_IT_END) -> Iterator[None]:
    """Refuses a second trace, because each replaces modules for the whole process."""
    global _remedy
    if not _lock.acquire(blocking=False):
        raise LabError(
            "Another trace is under way, and a process can run only one at a time.", _remedy
        )
    _remedy = remedy
    try:
        yield
    finally:
        _lock.release()


def log_cpu_work(ms: float) -> bool:
    """Logs other work of the CPU's. False if no run is under way."""
    is_running = host.log.sites.top is not None
    if is_running:
        host.log.add("host_work", ms=ms)
    return is_running
