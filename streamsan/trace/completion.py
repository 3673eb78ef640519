"""Which work the CPU knows to be complete while a trace runs, by the checker's own clocks.

It decides what a poll may answer and what a pool may free. Only promised waits count.
"""

from bisect import bisect_right
from collections import defaultdict
from threading import RLock

from streamsan.check.accesses import wait_situation
from streamsan.check.clocks import NEVER, Clocks, is_ordered_after
from streamsan.check.collector import collector_paused
from streamsan.check.rules import Basis
from streamsan.program.calls import HOST_WAITS, QUEUED, WORK
from streamsan.program.model import Call


class Completion:
    """Reads the log only when it is asked, so a program that never polls pays nothing."""

    def __init__(self, calls: list[Call], is_blocking: list[bool]) -> None:
        self._calls, self._calls_read = calls, 0
        self._clocks = Clocks(is_blocking, Basis.PROMISED)
        self._over = self._clocks.promised_over
        self._work: dict[int, list[int]] = defaultdict(lambda: [NEVER])
        """The numbers of each stream's calls that take time. Events and waits take none."""
        self._lock = RLock()

    def pending(self, stream: int | None = None, event: int | None = None) -> dict[int, int]:
        """The work that a stream, an event or else the whole device may still be waiting for.

        It gives the number of the last such call in each stream.
        """
        with self._lock:
            self._read_new_calls()
            queued, over = self._clocks.queued(stream, event), self._over
            pending = {}
            for other in (queued > over).nonzero()[0].tolist():
                work = self._work[other]
                last = work[bisect_right(work, queued.item(other)) - 1]
                if not is_ordered_after(over, other, last):
                    pending[other] = last
            return pending

    def is_pending(self, stream: int, index: int) -> bool:
        """Whether a stream's work up to the call with this number may still be under way."""
        with self._lock:
            self._read_new_calls()
            last = min(index, self._work[stream][-1])
            return last != NEVER and not is_ordered_after(self._over, stream, last)

    def _read_new_calls(self) -> None:
        if self._calls_read == len(self._calls):
            return
        with collector_paused():  # A collection could drop an array, whose pool would ask again.
            for call in self._calls[self._calls_read :]:
                if call.op in WORK:
                    self._work[call.stream].append(self._calls_read)
                if call.op in QUEUED or call.op in HOST_WAITS:
                    # What one thread has waited for is complete, whichever thread asks.
                    shared = call if call.thread is None else call._replace(thread=None)
                    self._clocks.add(self._calls_read, shared, _situation(call))
                self._calls_read += 1
            self._over = self._clocks.promised_over


def _situation(call: Call) -> str:
    """The rule by which a call holds the CPU, where the call alone tells that it does."""
    if call.op in HOST_WAITS:
        return wait_situation(call)
    if call.op == "memcpy" and call.kind.endswith("host"):
        return "cudaMemcpy, device to pageable"  # Every copy to the host waits alike.
    return ""
