"""Tries a learner's function where it cannot hang the notebook's kernel, or end it."""

import contextlib
import inspect
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from types import FrameType
from typing import IO, Any, NamedTuple

import cloudpickle
import psutil
from IPython.core.autocall import ExitAutocall

from lablib import jobs
from lablib.classroom.marking import child
from lablib.tracing.threads import Isolated
from lablib.units import MiB

CPU_SECONDS = 2.0
"""The limit on one call is in processor time, so that a busy machine marks as an idle one does."""
WAIT_SECONDS = 3.0
"""The limit on a call that sleeps or blocks."""
START_SECONDS = 60.0
MEMORY = 512 * MiB
_POLL_SECONDS = 0.02
_SECONDS_BETWEEN_COUNTS = 0.5
ENDLESS = "does not return. Look for a loop that never ends with these values"

Function = Callable[..., Any]


class Outcome(NamedTuple):
    """`failure` completes "Your function ...", and is None if it returned `value`."""

    value: Any
    failure: str | None = None
    printed: str = ""

    def told(self, hint: str = "") -> str:
        """What the function did, then the hint, then what it printed."""
        did = self.failure or f"gives {child.describe(self.value)}"
        printed = f"\nIt printed:\n{self.printed.rstrip()}" if self.printed else ""
        return f"your function {did}. {hint}".rstrip() + printed


class Limits(NamedTuple):
    """What one call may take. Setting `cancelled`, from another thread, ends the call at once."""

    cpu_seconds: float
    wait_seconds: float
    memory: int
    cancelled: threading.Event | None = None


Caller = Callable[[tuple[Any, ...]], Outcome]


@contextlib.contextmanager
def guarded(function: Function) -> Iterator[Caller]:
    """Gives a way to call `function` in a process of its own, or failing that in a thread."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(plain_exit(function))
        call: Caller
        try:
            call = stack.enter_context(apart(function, Limits(CPU_SECONDS, WAIT_SECONDS, MEMORY)))
        except Exception:  # Pickling runs the learner's code, and some hosts start no process.
            call = partial(_call_in_thread, function)
        yield call


def naming(function: Function, arguments: tuple[Any, ...]) -> str:
    """The arguments by the function's own names for them: `size=8, mapped=True`."""
    try:
        named = inspect.signature(function).bind(*arguments).arguments
    except (TypeError, ValueError):
        return f"the arguments {arguments!r}"
    return ", ".join(f"{name}={value!r}" for name, value in named.items())


@contextlib.contextmanager
def plain_exit(function: Function) -> Iterator[None]:
    """A notebook's `exit` and `quit` shut its kernel down, so `sys.exit` stands in for them."""
    names = getattr(function, "__globals__", {})
    exits = {name: value for name, value in names.items() if isinstance(value, ExitAutocall)}
    names.update(dict.fromkeys(exits, sys.exit))
    try:
        yield
    finally:
        names.update(exits)


@contextlib.contextmanager
def apart(function: Function, limits: Limits) -> Iterator[Caller]:
    """Gives a way to call `function` in a process, which is ended with all that it has started."""
    dumps = jobs.pickled if inspect.isfunction(function) else cloudpickle.dumps
    request = pickle.dumps(sys.path) + dumps(function)
    with subprocess.Popen(
        [sys.executable, "-P", child.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Idle threads would use processor time.
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        running = _Child(psutil.Process(process.pid), process.stdin, process.stdout, limits)
        try:
            running.start(request)
            yield running.call
        finally:
            running.stop()


class _Child:
    def __init__(
        self, process: psutil.Process, requests: IO[bytes], replies: IO[bytes], limits: Limits
    ) -> None:
        self._process, self._requests, self._limits = process, requests, limits
        self._family = {process}
        self._replies: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(replies,), daemon=True).start()

    def start(self, request: bytes) -> None:
        self._send(request)
        if self._replies.get(timeout=START_SECONDS).failure:
            raise ChildProcessError("The function could not be loaded.")
        self._count_family()

    def call(self, arguments: tuple[Any, ...]) -> Outcome:
        cpu_before, memory_before = self._usage()
        limits, counted = self._limits, time.monotonic()
        deadline = counted + limits.wait_seconds
        self._send(pickle.dumps(arguments))
        while True:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=_POLL_SECONDS)
            if limits.cancelled and limits.cancelled.is_set():
                raise CancelledError
            if time.monotonic() > counted + _SECONDS_BETWEEN_COUNTS:
                self._count_family()
                counted = time.monotonic()
            cpu, memory = self._usage()
            if memory > memory_before + limits.memory:
                return Outcome(None, "takes too much memory")
            used = cpu - cpu_before
            if used > limits.cpu_seconds or time.monotonic() > deadline + used:
                return Outcome(None, ENDLESS)

    def stop(self) -> None:
        self._count_family()
        for process in self._family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        if sys.platform != "win32":  # A process whose parent has ended is still in the group.
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _count_family(self) -> None:
        """In a virtual environment on Windows, even the interpreter is a child of the process."""
        with contextlib.suppress(psutil.Error):
            self._family.update(self._process.children(recursive=True))

    def _send(self, request: bytes) -> None:
        self._requests.write(request)
        self._requests.flush()

    def _listen(self, replies: IO[bytes]) -> None:
        with contextlib.suppress(Exception):
            while True:
                self._replies.put(Outcome(*pickle.load(replies)))
        self._replies.put(Outcome(None, "ends Python, where it should return its answer"))

    def _usage(self) -> tuple[float, int]:
        """Processor seconds and resident bytes."""
        cpu, memory = 0.0, 0
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        return cpu, memory


def _call_in_thread(function: Function, arguments: tuple[Any, ...]) -> Outcome:
    """A thread that overruns is put to sleep for good, since it could catch an exception."""
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def watch(frame: FrameType, *_: Any) -> Any:
        frame.f_trace_opcodes = True
        if time.thread_time() > CPU_SECONDS:
            outcomes.put(Outcome(None, ENDLESS))
            threading.Event().wait()
        return watch

    def run() -> None:
        sys.settrace(watch)
        outcomes.put(Outcome(*child.attempt(function, arguments)))

    Isolated(target=run, daemon=True).start()
    try:
        return outcomes.get(timeout=WAIT_SECONDS + CPU_SECONDS)
    except queue.Empty:
        return Outcome(None, ENDLESS)
