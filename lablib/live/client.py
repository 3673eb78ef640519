"""Starts the worker, gives it jobs under a time limit, and replaces it after any trouble."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import threading
import time
from collections.abc import Callable

from lablib import settings
from lablib.errors import ExperimentFailed, Unusable
from lablib.jobs import Job
from lablib.jobs.process import Child, start_server
from lablib.live.server import Outcome
from streamsan.wording import brief

# Each of these would change the very behaviour under study.
_UNSET = (
    "CUDA_LAUNCH_BLOCKING",
    "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM",
    "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM",
)
_WINDOWS_ACCESS_VIOLATION = 0xC0000005
_POLL_SECONDS = 0.1


class Worker:
    """Ending the process is what frees everything: GPU memory, pinned memory and files."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._one_at_a_time = threading.Lock()
        atexit.register(self.stop)

    @property
    def pid(self) -> int | None:
        return self._child.process.pid if self._child else None

    def perform(self, job: Job, seconds: float, tick: Callable[[float | None], None]) -> Outcome:
        """Run a job. It may be silent for `seconds`; `tick` is called while it runs."""
        with self._one_at_a_time:
            try:
                request = pickle.dumps(job)
                child = self._running()
                child.send(request)
                outcome = _await(child, seconds, tick)
            except BaseException:
                self.stop()
                raise
            if not outcome.reusable:
                self.stop()
            return outcome

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def _running(self) -> Child:
        """The worker's process, which is started if there is none or it has died."""
        if self._child and self._child.process.poll() is None:
            return self._child
        self.stop()
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        stderr = None if settings.text("LABLIB_DEBUG") else subprocess.DEVNULL
        try:
            self._child = start_server("lablib.live.server", environment, stderr)
        except (OSError, RuntimeError) as error:  # RuntimeError is for want of threads.
            raise Unusable(
                f"No worker process can be started ({brief(error)}).",
                "Use a Python that may start processes and threads.",
            ) from None
        return self._child


def _await(child: Child, seconds: float, tick: Callable[[float | None], None]) -> Outcome:
    fraction, deadline = None, time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            message = child.receive(_POLL_SECONDS)
        except EOFError:
            message = None
            with contextlib.suppress(subprocess.TimeoutExpired):
                return Outcome(crash=cause_of_death(child.process.wait(1)), reusable=False)
        match message:
            case "done", outcome:
                return Outcome(*outcome)
            case "failed", error:
                raise error
            case "print", text:
                print(text, end="")
            case "progress", fraction:
                deadline = time.monotonic() + seconds
        tick(fraction)
    raise ExperimentFailed(
        f"The measurement made no progress for {seconds:g} s, and was stopped.",
        "Look for a loop that never ends, or allow more: @lablib.experiment(seconds=300).",
    )


def cause_of_death(code: int) -> str:
    if code == _WINDOWS_ACCESS_VIOLATION:
        return "an access violation"
    if code >= 0:
        return f"exit status {code}"
    return next((known.name for known in signal.Signals if known == -code), f"signal {-code}")


WORKER = Worker()
