"""Time as an idle machine would have taken it, so that no limit depends on the load."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class Stopwatch:
    """Leaves out the time that Python's threads wait for a core, which only Linux tells."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._before = _thread_times()
        self._latest = dict(self._before)

    def read(self) -> float:
        """The seconds so far. A thread that has ended counts as it was last read."""
        self._latest = self._latest | _thread_times()
        longest_run = all_waits = 0.0
        for thread, (ran, waited) in self._latest.items():
            ran_before, waited_before = self._before.get(thread, (0, 0))
            longest_run = max(longest_run, ran - ran_before)
            all_waits += waited - waited_before
        elapsed = self._clock() - self._began
        # Threads that wait at the same time can together wait for longer than has elapsed.
        return max(elapsed - all_waits, min(longest_run, elapsed))


def _thread_times() -> dict[int | None, tuple[float, float]]:
    """For each thread, the seconds that it has run, and that it has waited for a core."""
    times = {}
    for thread in threading.enumerate():
        with suppress(OSError):
            schedstat = Path(f"/proc/self/task/{thread.native_id}/schedstat").read_bytes()
            ran, waited, _ = map(int, schedstat.split())
            times[thread.native_id] = ran / 1e9, waited / 1e9
    return times
