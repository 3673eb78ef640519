"""Happens-before, by vector clocks.

A clock has one entry for each stream: the number of the last call in that stream that is known
to be over. The CPU needs no entry, because what it has done precedes every later call. Each of
its threads has a clock of its own. Clocks are shared, so none is changed once it has been stored.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from streamsan.check.model import Access
from streamsan.check.rules import OBSERVED_RULES, Basis, HostWait, Rule, host_waits
from streamsan.program.calls import WORK, Action
from streamsan.program.model import DEFAULT_STREAM, Call

Clock = NDArray[np.int32]
NEVER = -1

_join = np.maximum
_NOTHING, _STAGED, _COMPLETE = HostWait.NOTHING, HostWait.STAGED, HostWait.COMPLETE


def is_ordered_after(clock: Clock, stream: int, call: int) -> bool:
    """Whether the call with this number, in this stream, is over by the time of `clock`."""
    return clock.item(stream) >= call


def follows_all(clock: Clock, calls: Mapping[int, int]) -> bool:
    """Whether `clock` is ordered after each of the `calls`, which are given by their streams."""
    for stream, call in calls.items():  # noqa: SIM110 (a generator, or a call, is slower)
        if clock.item(stream) < call:
            return False
    return True


def starts_on_cpu(call: Call, access: Access) -> bool:
    """Whether only a wait by the CPU, and no wait in a stream, can hold the access back."""
    return not call.row.queued or (access.staged and call.row.takes_stream)


class Clocks:
    """The clocks at the latest call. `is_blocking` has an item for each stream, and may grow.

    `issued` is what the CPU knew as it made that call, and `host` is what it knows afterwards.
    `started` is what precedes the call's effect; queued work counts itself in.
    """

    def __init__(self, is_blocking: Sequence[bool], basis: Basis) -> None:
        self._is_blocking = is_blocking
        self._host_waits = host_waits(basis)
        idle = np.full(len(is_blocking), NEVER, np.int32)
        self.issued = self.started = self.host = idle
        self._streams = [idle] * len(is_blocking)
        self._all_blocking = idle
        self._events: dict[int, Clock] = {}
        self._last_queued = idle.copy()
        # What keeps a stream from looking idle to the driver: its own work and its event waits.
        self._occupied = [idle] * len(is_blocking)
        self._was_occupied = idle
        # What the stream synchronizations ought to wait for; drivers are seen to wait for less.
        self._promised_over = idle
        # What the CPU knew before it had threads, and what each has known from which call on.
        self._shared: Clock | None = None
        self._threads: dict[int, list[tuple[int, Clock]]] = {}
        self._thread = 0

    def add(self, index: int, call: Call, situation: str) -> None:
        """Move the clocks on to this call. `situation` names the rule that applies to it."""
        if len(self._is_blocking) > len(self._streams):
            self._widen(2 * len(self._is_blocking))
        if call.thread is not None:
            self._change_thread(index, call.thread, call.after)
        self._call, self._row = call, call.row
        self._host_wait = self._host_waits.get(situation)
        self.issued = self.started = self.host
        if self._row.queued:
            self._queue(index, call)
        elif self._host_wait not in (None, _NOTHING):
            self.started = self.host = _join(self.host, self._awaited(call))

    @property
    def known_to_all(self) -> Clock:
        """What every thread knew to be over when the latest call was made."""
        return self.issued if self._shared is None else self._padded(self._shared)

    @property
    def promised_over(self) -> Clock:
        """What the CPU would know to be over, if drivers kept every promise."""
        return _join(self.host, self._promised_over)

    def queued(self, stream: int | None = None, event: int | None = None) -> Clock:
        """What an event, or else a stream, or else the whole device has to finish to be done."""
        if event is not None:
            return self._events.get(event, self.host)
        if stream is None:
            return self._last_queued
        if stream == DEFAULT_STREAM:
            return self._all_blocking
        return self._streams[stream] if stream < len(self._streams) else self.host

    def before(self, access: Access) -> Clock:
        """What is over before an access of the latest call."""
        if access.inlined:
            return _join(self.issued, self._was_occupied)
        return self.issued if access.staged and self._row.takes_stream else self.started

    def pending_in(self, access: Access) -> int | None:
        """The stream in which an access of the latest call may still be pending, if any."""
        taken = access.staged and self._host_wait is not _NOTHING
        return self._call.stream if self._row.queued and not taken else None

    def departure(self, stream: int, first: Access, second: Access) -> Rule | None:
        """What drivers are seen to do, if only that lets the latest call overtake `first`."""
        if is_ordered_after(self.started, stream, first.call):
            if second.inlined:
                return OBSERVED_RULES["small pinned upload"]
            if second.staged:
                return OBSERVED_RULES["pageable source"]
        if is_ordered_after(self._promised_over, stream, first.call):
            return OBSERVED_RULES["stream with only events"]
        return None

    def _change_thread(self, index: int, thread: int, after: Sequence[tuple[int, int]]) -> None:
        """Make `host` what this thread knows, from its own waits and from other threads."""
        if self._shared is None:
            self._shared = self.host
        shared = self._shared
        past = self._threads.setdefault(self._thread, [(0, shared)])
        if past[-1][1] is not self.host:
            past.append((index, self.host))
        if thread != self._thread:
            self._promised_over = self._padded(shared)
        self._thread = thread
        self.host = self._padded(self._threads.setdefault(thread, [(0, shared)])[-1][1])
        for other, calls in after:
            past = self._threads.get(other, [(0, shared)])
            _, known = past[bisect_right(past, calls, key=itemgetter(0)) - 1]
            self.host = _join(self.host, self._padded(known))

    def _padded(self, clock: Clock) -> Clock:
        missing = len(self._streams) - len(clock)
        return np.pad(clock, (0, missing), constant_values=NEVER) if missing else clock

    def _queue(self, index: int, call: Call) -> None:
        """Put a call into its stream, after all that the rules order before it."""
        stream, blocking = call.stream, self._is_blocking[call.stream]
        waits = self._row.waits_for is not None
        if waits and call.event not in self._events:
            return
        if stream == DEFAULT_STREAM:
            clock = _join(self.host, self._all_blocking)
        else:
            clock = _join(self.host, self._streams[stream])
            if blocking:
                clock = _join(clock, self._streams[DEFAULT_STREAM])
        self._was_occupied = self._occupied[stream]
        if waits:
            clock = _join(clock, self._events[call.event])
            self._occupied[stream] = _join(self._was_occupied, self._events[call.event])
        if self._host_wait is _STAGED:
            self.host = clock.copy()

        clock[stream] = self._last_queued[stream] = index
        self.started = self._streams[stream] = clock
        if stream == DEFAULT_STREAM:
            self._all_blocking = clock
        elif blocking:
            self._all_blocking = _join(self._all_blocking, clock)
        if call.op in WORK:
            self._occupied[stream] = clock
        elif self._row.action is Action.RECORD:
            self._events[call.event] = clock
        if self._host_wait is _COMPLETE:
            self.host = clock

    def _awaited(self, call: Call) -> Clock:
        """What a call that queues nothing makes the CPU wait for."""
        if self._host_wait is HostWait.DEVICE:
            return self._last_queued
        if self._host_wait is HostWait.BLOCKING_STREAMS:
            return self._all_blocking
        if self._row.waits_for == "event":
            return self.queued(event=call.event)
        if self._row.waits_for == "stream":
            self._promised_over = _join(self._promised_over, self._streams[call.stream])
            awaited = self._occupied[call.stream].copy()
            awaited[call.stream] = self._last_queued[call.stream]
            return awaited
        return self.host

    def _widen(self, width: int) -> None:
        """Make room for new streams in the stored clocks."""
        padding = np.full(width - len(self._streams), NEVER, np.int32)

        def wider(clock: Clock) -> Clock:
            return np.concatenate([clock, padding])

        self.host, self._all_blocking = wider(self.host), wider(self._all_blocking)
        self._last_queued = wider(self._last_queued)
        self._promised_over = wider(self._promised_over)
        self._events = {event: wider(clock) for event, clock in self._events.items()}
        unused = [np.full(width, NEVER, np.int32)] * len(padding)
        self._streams = [*map(wider, self._streams), *unused]
        self._occupied = [*map(wider, self._occupied), *unused]
