"""Tries a learner's function where it cannot hang the notebook's kernel, or end it."""

import contextlib
import inspect
import os
import pickle
import queue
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
from lablib.classroom.marking.child import (
    ENDLESS,
    TOO_MUCH_MEMORY,
    Failure,
    attempt,
    describe,
    serve,
)
from lablib.classroom.marking.family import Family
from lablib.jobs import child as script
from lablib.jobs.process import Child
from streamsan.trace.stopwatch import Stopwatch
from streamsan.trace.threads import Isolated
from streamsan.units import MiB

CPU_SECONDS = 2.0
"""The limit on one call is in processor time, so that a busy machine marks as an idle one does."""
WAIT_SECONDS = 3.0
"""The limit on a call that sleeps or blocks. Waiting for a core is neither."""
MEMORY = 512 * MiB
_POLL_SECONDS = 0.02
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
"""A library's idle threads would use processor time, and more of it on a busy machine."""
_ENDS_PYTHON = Failure("exits", "ends Python, where it should return its answer")

Function = Callable[..., Any]


class Outcome(NamedTuple):
    """`failure` is None if the function returned `value`."""

    value: Any
    failure: Failure | None = None
    printed: str = ""

    def told(self, hint: str = "") -> str:
        """What the function did, then the hint, then what it printed."""
        did = self.failure or f"gives {describe(self.value)}"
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
    """Puts `sys.exit` in place of a notebook's `exit` and `quit`, which end its kernel."""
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
    pickled = dumps(function)
    command, environment = (sandbox.command, sandbox.environment) if sandbox else ([], os.environ)
    child = Child(
        [*command, sys.executable, "-P", script.__file__],
        environment | _ONE_THREAD,
        partial(_load_outcome, sandbox),
    )
    with contextlib.ExitStack() as ending:
        ending.callback(child.kill)
        family = Family(child.process.pid)
        ending.callback(family.kill)
        child.send(pickle.dumps(list(map(os.path.abspath, sys.path))))
        child.send(jobs.pickled(serve))
        if _ask(child, family, pickled, _TO_START._replace(cancelled=limits.cancelled)).failure:
            raise ChildProcessError("The function could not be loaded.")
        family.find_members()
        yield lambda arguments: _ask(child, family, pickle.dumps(arguments), limits)


def _ask(child: Child, family: Family, request: bytes, limits: Limits) -> Outcome:
    """Sends a request, and waits for its outcome for as long as the limits allow."""
    before = family.usage()
    child.send(request)
    while True:
        try:
            outcome: Outcome | None = child.receive(_POLL_SECONDS)
        except EOFError:
            return Outcome(None, _ENDS_PYTHON)
        if outcome:
            return outcome
        if limits.cancelled and limits.cancelled.is_set():
            raise CancelledError
        now = family.usage()
        if now.memory - before.memory > limits.memory:
            return Outcome(None, TOO_MUCH_MEMORY)
        if now.cpu_seconds - before.cpu_seconds > limits.cpu_seconds:
            return Outcome(None, ENDLESS)
        if now.wait_seconds - before.wait_seconds > limits.wait_seconds:
            return Outcome(None, ENDLESS)


def _load_outcome(sandbox: Sandbox | None, replies: IO[bytes]) -> Outcome:
    reply = _load_only(sandbox.classes, replies) if sandbox else pickle.load(replies)
    value, failure, printed = reply
    return Outcome(value, Failure(*failure) if failure else None, printed)


def _load_only(classes: Sequence[type], replies: IO[bytes]) -> Any:
    """Unpickles plain data and `classes`. Any other pickle could run code outside the sandbox."""
    allowed = {(each.__module__, each.__name__): each for each in classes}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Function:
            return partial(allowed[module, name])  # Given the class, a pickle could change it.

    return Unpickler(replies).load()


def _call_in_thread(function: Function, arguments: tuple[Any, ...]) -> Outcome:
    """Calls it in a thread. One that overruns sleeps for good, as it could catch an exception."""
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def watch(frame: FrameType, *_: Any) -> Any:
        frame.f_trace_opcodes = True
        if time.thread_time() > CPU_SECONDS:
            outcomes.put(Outcome(None, ENDLESS))
            threading.Event().wait()
        return watch

    def run() -> None:
        sys.settrace(watch)
        outcomes.put(Outcome(*attempt(function, arguments)))

    stopwatch = Stopwatch()
    Isolated(target=run, daemon=True).start()
    while (left := WAIT_SECONDS + CPU_SECONDS - stopwatch.read()) > 0:
        with contextlib.suppress(queue.Empty):
            return outcomes.get(timeout=left)
    return Outcome(None, ENDLESS)
