"""A process and all that it starts: what they use, and how they are ended."""

import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_SECONDS_BETWEEN_SEARCHES = 0.5
_LONGEST_STEP = 0.5
"""What happened between two looks that are further apart is not known."""


class Usage(NamedTuple):
    """The seconds are totals so far, and `memory` is the bytes that are resident now."""

    cpu_seconds: float
    wait_seconds: float
    memory: int


class Family:
    """A process and its descendants, including those that have left its process group."""

    def __init__(self, pid: int) -> None:
        self._leader = psutil.Process(pid)
        self._cpu_seconds = {self._leader: 0.0}
        self._wait_seconds = 0.0
        self._searched = self._looked = time.monotonic()

    def find_members(self) -> None:
        """Adds the new descendants. In a venv on Windows, even the interpreter is one."""
        with suppress(psutil.Error):
            for process in self._leader.children(recursive=True):
                self._cpu_seconds.setdefault(process, 0.0)
        self._searched = time.monotonic()

    def usage(self) -> Usage:
        """What all members have used. Call it often, since waiting is measured by sampling."""
        now = time.monotonic()
        step, self._looked = min(now - self._looked, _LONGEST_STEP), now
        if now > self._searched + _SECONDS_BETWEEN_SEARCHES:
            self.find_members()
        cpu_before, memory = sum(self._cpu_seconds.values()), 0
        for process in self._cpu_seconds:
            with suppress(psutil.Error):
                self._cpu_seconds[process] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        cpu = sum(self._cpu_seconds.values())
        if sys.platform == "linux":
            self._wait_seconds += step if self._is_asleep() else 0
        else:  # Other systems do not tell waiting for a core from sleeping.
            self._wait_seconds += step - (cpu - cpu_before)
        return Usage(cpu, self._wait_seconds, memory)

    def _is_asleep(self) -> bool:
        """Whether no thread has a core or waits for one, even in a process that is new."""
        if any(map(_wants_a_core, self._cpu_seconds)):
            return False
        self.find_members()
        return not any(map(_wants_a_core, self._cpu_seconds))

    def kill(self) -> None:
        self.find_members()
        for process in self._cpu_seconds:
            with suppress(psutil.Error):
                process.kill()


def _wants_a_core(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        threads = (psutil.Process(thread.id) for thread in process.threads())
        return any(thread.status() == psutil.STATUS_RUNNING for thread in threads)
    return False
