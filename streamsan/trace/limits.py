"""How much time and memory the user's code may take, and how it is stopped."""

import errno
import faulthandler
import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from time import monotonic
from typing import IO, NoReturn

import psutil

from streamsan.program.model import Gap
from streamsan.trace import host, interrupts
from streamsan.trace.gaps import MemoryLimit, NotFollowed, TimeLimit
from streamsan.trace.stopwatch import Stopwatch
from streamsan.units import GiB, format_size

_SECONDS_BETWEEN_LOOKS = 0.05
_DEFAULT_SECONDS, _SECONDS_PER_CALL, _MOST_SECONDS = 30.0, 0.05, 3600


@dataclass
class Limits:
    """What one run may take. `memory` is in bytes, beyond what the process already has.

    A number of seconds that was set is final. The default is renewed while PyTorch gets on.
    Waiting for a core does not count.
    """

    seconds: float = _DEFAULT_SECONDS
    memory: int = 4 * GiB
    calls: int = 1_000_000
    repeat: bool = False
    """Whether code may be run again although it does something outside its process."""
    last_resort: IO[str] | None = None
    """If set, code that cannot be stopped ends the process, and its stack is written here."""

    @property
    def how_to_repeat(self) -> str:
        return "pass --repeat" if self.last_resort else "set lablib.tracing.limits.limits.repeat"

    def passed(self, name: str) -> str:
        """What the user reads when a run has passed this limit."""
        limit = {
            "seconds": f"{self.seconds:g} s. If it has no endless loop,",
            "memory": f"{format_size(self.memory)} of memory. Use smaller arrays, or",
            "calls": f"{self.calls:,} CUDA calls. If it has no endless loop,",
        }[name]
        option = f"--{name}" if self.last_resort else f"lablib.tracing.limits.limits.{name}"
        return f"The run was stopped at the limit of {limit} raise the limit with {option}."


class _Watch:
    """The limits of the run that is under way. With `has_alarm`, SIGALRM ends a long wait."""

    seconds_paused = 0.0
    """How long all runs together have been outside their limits."""

    def __init__(
        self, limits: Limits, most_memory: float = math.inf, has_alarm: bool = False
    ) -> None:
        self._limits = limits
        self.next_look = self._deadline = math.inf
        self._most_memory, self._has_alarm = most_memory, has_alarm
        self._stopwatch, self._calls = Stopwatch(monotonic), 0

    def allow(self, seconds: float) -> None:
        self.next_look = monotonic()
        self._deadline = self._stopwatch.read() + seconds
        self._set_alarms(seconds)

    def _set_alarms(self, seconds: float) -> None:
        limits, patience = self._limits, min(seconds, 1e6)
        if limits.last_resort:
            grace = 15 if limits.seconds is _DEFAULT_SECONDS else 5
            faulthandler.dump_traceback_later(patience + grace, file=limits.last_resort, exit=True)
        if self._has_alarm:
            signal.setitimer(signal.ITIMER_REAL, patience + 1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What is done in here, such as importing PyTorch, counts against no limit."""
        began, before, caps = monotonic(), psutil.Process().memory_info(), _data_caps()
        left, is_running = self._deadline - self._stopwatch.read(), self._deadline < math.inf
        if is_running:
            self.allow(_MOST_SECONDS)
        if caps:
            _data_caps((caps[1], caps[1]))
        try:
            yield
        finally:
            after = psutil.Process().memory_info()
            self._most_memory += after.rss - before.rss
            _Watch.seconds_paused += monotonic() - began
            if caps:
                grown = max(after.data - before.data, 0) if caps[0] != caps[1] else 0
                _data_caps((caps[0] + grown, caps[1]))
            if is_running:
                self.allow(max(left, 0))

    def on_alarm(self, *_: object) -> None:
        """The alarms go by the wall clock, so on a busy machine they come early."""
        self.look()
        self._set_alarms(max(self._deadline - self._stopwatch.read(), 0))

    def look(self) -> None:
        if (now := self._stopwatch.read()) > self._deadline and not self._renew(now):
            self._stop("seconds", TimeLimit)
        self.require_room(0)
        self.next_look = monotonic() + _SECONDS_BETWEEN_LOOKS

    def require_room(self, size: int) -> None:
        if psutil.Process().memory_info().rss + size > self._most_memory:
            self._stop("memory", MemoryLimit)

    def _renew(self, now: float) -> bool:
        """Training is long by nature, so each call since the last renewal earns some more time."""
        calls, self._calls = len(host.log.calls) - self._calls, len(host.log.calls)
        seconds = self._limits.seconds
        earned = min(calls * _SECONDS_PER_CALL, seconds, _MOST_SECONDS - now)
        if earned < 1 or seconds is not _DEFAULT_SECONDS or "torch" not in sys.modules:
            return False
        self.allow(earned)
        return True

    def _stop(self, name: str, kind: type[Gap]) -> NoReturn:
        self.next_look = 0
        if any(isinstance(gap, kind) for gap in host.log.gaps):
            raise NotFollowed
        host.log.stop(self._limits.passed(name), kind)


limits = Limits()
"""The user's own settings. They hold for each trace that is given no others."""
_watch = _Watch(limits)


def unpaused_clock() -> float:
    """A clock in seconds that leaves the pauses out."""
    return monotonic() - _Watch.seconds_paused


def renew() -> None:
    """Gives the run its whole limit of time again."""
    _watch.allow(_watch._limits.seconds)


def paused() -> AbstractContextManager[None]:
    return _watch.paused()


def require_room(size: int) -> None:
    """Stops the run unless it may take this many more bytes."""
    _watch.require_room(size)


def is_refused_memory(error: BaseException) -> bool:
    """Whether an error says that the system gave no memory to a call, or to PyTorch's C++."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    words = ("DefaultCPUAllocator: ", "std::bad_alloc")
    return type(error) is RuntimeError and any(word in str(error) for word in words)


def _data_caps(new: tuple[int, int] | None = None) -> tuple[int, int] | None:
    """Gets or sets the system's soft and hard limits on this process's memory, if it has such."""
    if sys.platform != "linux" or not find_spec("resource"):
        return None
    import resource

    if new:
        resource.setrlimit(resource.RLIMIT_DATA, new)
    return resource.getrlimit(resource.RLIMIT_DATA)


def tick() -> bool:
    """Runs at the top of every loop, and so outside any `try` that the outermost loop holds."""
    if monotonic() > _watch.next_look:
        interrupts.deliver()
        _watch.look()
    return True


@contextmanager
def enforced(limits: Limits) -> Iterator[None]:
    """Loops stop themselves. Where the system allows, so do long waits and huge allocations."""
    global _watch
    memory = psutil.Process().memory_info()
    is_main = threading.current_thread() is threading.main_thread()
    has_alarm = (
        sys.platform != "win32" and is_main and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
    )
    with ExitStack() as undo:
        undo.callback(globals().update, _watch=_watch)
        _watch = _Watch(limits, memory.rss + limits.memory, has_alarm)
        if limits.last_resort:
            undo.callback(faulthandler.cancel_dump_traceback_later)
        if has_alarm:
            signal.signal(signal.SIGALRM, _watch.on_alarm)
            undo.callback(signal.signal, signal.SIGALRM, signal.SIG_DFL)
            undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        _watch.allow(limits.seconds)
        if (caps := _data_caps()) and caps[0] < 0:
            undo.callback(_data_caps, caps)
            _data_caps((min(memory.data + limits.memory, sys.maxsize), caps[1]))
        yield
