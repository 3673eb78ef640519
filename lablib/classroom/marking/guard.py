"""Tries a learner's function where it cannot hang the notebook's kernel, or end it."""

import contextlib
import inspect
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from types import FrameType
from typing import IO, Any, NamedTuple

import cloudpickle
from IPython.core.autocall import ExitAutocall

from lablib import jobs
from lablib.classroom.marking import child
from lablib.classroom.marking.family import Family
from lablib.tracing.stopwatch import Stopwatch
from lablib.tracing.threads import Isolated
from lablib.units import MiB

CPU_SECONDS = 2.0
"""The limit on one call is in processor time, so that a busy machine marks as an idle one does."""
WAIT_SECONDS = 3.0
"""The limit on a call that sleeps or blocks. Waiting for a core is neither."""
MEMORY = 512 * MiB
_POLL_SECONDS = 0.02
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
"""A library's idle threads would use processor time, and more of it on a busy machine."""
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
    """What one call may take. Setting `cancelled`, from another thread, ends the call at once.

    `confined` tells grading to give each answer a `Sandbox`.
    """

    cpu_seconds: float
    wait_seconds: float
    memory: int
    cancelled: threading.Event | None = None
    confined: bool = False


class Sandbox(NamedTuple):
    """`command` goes before Python's. A reply may hold plain data and `classes`, and no more."""

    command: Sequence[str]
    environment: dict[str, str]
    classes: Sequence[type]


_TO_START = Limits(cpu_seconds=60, wait_seconds=60, memory=sys.maxsize)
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
def apart(function: Function, limits: Limits, sandbox: Sandbox | None = None) -> Iterator[Caller]:
    """Gives a way to call `function` in a process, which is ended with all that it has started."""
    dumps = jobs.pickled if inspect.isfunction(function) else cloudpickle.dumps
    request = pickle.dumps(list(map(os.path.abspath, sys.path))) + dumps(function)
    command, environment = (sandbox.command, sandbox.environment) if sandbox else ([], os.environ)
    with subprocess.Popen(
        [*command, sys.executable, "-P", child.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment | _ONE_THREAD,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        load = partial(pickle.load, process.stdout)
        if sandbox:
            load = partial(_load_only, sandbox.classes, process.stdout)
        family = Family(process.pid)
        running = _Child(family, process.stdin, load, limits)
        try:
            running.start(request)
            yield running.call
        finally:
            family.kill()


def _load_only(classes: Sequence[type], replies: IO[bytes]) -> Any:
    """An ordinary pickle could call any function, and would do so outside the sandbox."""
    allowed = {(each.__module__, each.__name__): each for each in classes}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Function:
            return partial(allowed[module, name])  # Given the class, a pickle could change it.

    return Unpickler(replies).load()


class _Child:
    def __init__(
        self, family: Family, requests: IO[bytes], load_reply: Callable[[], Any], limits: Limits
    ) -> None:
        self._family, self._requests, self._limits = family, requests, limits
        self._replies: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(load_reply,), daemon=True).start()

    def start(self, request: bytes) -> None:
        if self._ask(request, _TO_START).failure:
            raise ChildProcessError("The function could not be loaded.")
        self._family.count()

    def call(self, arguments: tuple[Any, ...]) -> Outcome:
        return self._ask(pickle.dumps(arguments), self._limits)

    def _ask(self, request: bytes, limits: Limits) -> Outcome:
        before, cancelled = self._family.usage(), self._limits.cancelled
        self._requests.write(request)
        self._requests.flush()
        while True:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=_POLL_SECONDS)
            if cancelled and cancelled.is_set():
                raise CancelledError
            now = self._family.usage()
            if now.memory - before.memory > limits.memory:
                return Outcome(None, "takes too much memory")
            if now.cpu_seconds - before.cpu_seconds > limits.cpu_seconds:
                return Outcome(None, ENDLESS)
            if now.wait_seconds - before.wait_seconds > limits.wait_seconds:
                return Outcome(None, ENDLESS)

    def _listen(self, load_reply: Callable[[], Any]) -> None:
        with contextlib.suppress(Exception):
            while True:
                self._replies.put(Outcome(*load_reply()))
        self._replies.put(Outcome(None, "ends Python, where it should return its answer"))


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

    stopwatch = Stopwatch()
    Isolated(target=run, daemon=True).start()
    while (left := WAIT_SECONDS + CPU_SECONDS - stopwatch.read()) > 0:
        with contextlib.suppress(queue.Empty):
            return outcomes.get(timeout=left)
    return Outcome(None, ENDLESS)
