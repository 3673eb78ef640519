"""Which thread knows of which other's waits. It learns of them only when it is handed something.

A vector clock says, for each thread, how many calls the log had when that thread last handed over.
"""

import asyncio
import queue
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures.thread import _threads_queues, _WorkItem
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from itertools import count
from traceback import extract_tb, walk_stack
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from streamsan.program.model import Gap, Region, Site
from streamsan.program.packages import TRACER
from streamsan.trace import hooks
from streamsan.trace.completion import Completion
from streamsan.trace.device import Gpu
from streamsan.trace.gaps import NotFollowed
from streamsan.trace.host_functions import HostFunctions
from streamsan.trace.log import Log
from streamsan.trace.memory import AddressSpace
from streamsan.trace.pools import Pool
from streamsan.trace.syntax import tree_of

Clock = dict[int, int]
Hook = Callable[..., object] | None
Patch = Callable[[Any, str, Any], None]

following_torch: Callable[[], AbstractContextManager[None]] | None = None
"""Follows the current thread's operators. It is set once PyTorch has been patched."""
_SAME_WORKER = (
    "This follows an earlier task's work only because one worker took both. Another worker has "
    "another per-thread default stream."
)
_SHARED_BY_THREADS = (*Log.__mro__, Gpu, Pool, AddressSpace, Completion, HostFunctions)
_followed: WeakSet[threading.Thread] = WeakSet()
"""The threads in which PyTorch's operators are seen."""
_submitted: WeakSet[futures.Future[Any]] = WeakSet()


def _has_limit(timeout: float | None = None) -> bool:
    return timeout is not None


def _may_give_up(block: bool = True, timeout: float | None = None) -> bool:
    return timeout is not None or not block


_POLLING_METHODS: list[tuple[Any, str, Callable[..., bool], Any]] = [
    (threading.Thread, "join", _has_limit, None),
    (threading.Thread, "is_alive", lambda: True, True),
    (threading.Event, "wait", _has_limit, False),
    (futures.Future, "done", lambda: True, False),
    (futures.Future, "result", _has_limit, TimeoutError),
    (queue.Queue, "get", _may_give_up, queue.Empty),
    (queue.Queue, "get_nowait", lambda: True, queue.Empty),
]
"""What asks another thread without waiting for ever: when it does, and what it gives if late."""


@contextmanager
def finishing() -> Iterator[None]:
    """Waits for the threads and the futures that Python would wait for before it exits."""
    before = set(threading.enumerate())
    _submitted.clear()
    yield
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon and thread not in _threads_queues:
            thread.join()
    futures.wait([future for future in list(_submitted) if not future.done()])


class Isolated(threading.Thread):
    """A thread of lablib's own, which runs the user's code but is never handed anything."""


def untraced_threads(is_user: Callable[[str], bool]) -> list[str]:
    """The other threads that are running the user's code, and whose operators are not seen."""
    frames = sys._current_frames()
    return [
        thread.name
        for thread in set(threading.enumerate()) - {threading.current_thread(), *_followed}
        if thread is not threading.main_thread() and not isinstance(thread, Isolated)
        if (top := frames.get(thread.ident or 0))
        if any(is_user(frame.f_code.co_filename) for frame, _ in walk_stack(top))
    ]


class _ThreadState(threading.local):
    def __init__(self, numbers: "count[int]") -> None:
        self.number, self.known = next(numbers), Clock()
        self.unreported = Clock()
        """What the thread has come to know since its last call."""
        self.locks: list[object] = []
        """The locks that the thread holds."""
        self.is_followed = not self.number
        self.offers_choice = False
        """Whether the executor that the thread last gave a task has several workers."""
        self.first_call: int | None = None
        """Where the current task began, if another worker could have taken it."""
        self.pending: dict[int, set[tuple[Region, bool]]] = defaultdict(set)
        """By block, what such tasks have left in its default stream, and whether that writes."""


class Threads:
    """The clocks of a run's threads, and of the carriers by which they hand things over."""

    def __init__(self, gpu: Gpu, patch: Patch) -> None:
        self._gpu, self._patch = gpu, patch
        self._log, self._own = gpu.log, _ThreadState(count())
        self._clocks: WeakKeyDictionary[object, Clock] = WeakKeyDictionary()
        self._fifos: WeakKeyDictionary[object, dict[object, deque[Clock]]] = WeakKeyDictionary()
        self._are_several = False
        self._signals: WeakSet[object] = WeakSet()
        self._looks: dict[tuple[str, int], bool] = {}
        self._joined: WeakSet[object] = WeakSet()
        self._for_any_worker: WeakSet[object] = WeakSet()
        self._started_at: WeakKeyDictionary[object, Site] = WeakKeyDictionary()

    def fields(self) -> dict[str, Any]:
        """`Call.thread` and `Call.after` for the current thread's next call."""
        own = self._own
        if not (self._are_several or own.number):
            return {}
        if not own.is_followed:
            self._log.not_followed("This runs in a thread that was started before the trace.")
        for lock in own.locks:
            self.receive(lock)
        self._note_several()
        unreported, own.unreported = own.unreported, {}
        return {"thread": own.number, "after": tuple(unreported.items())}

    def _note_several(self) -> None:
        """From now on, each public method of what the threads share takes the run's lock."""
        if self._are_several or self._log.finished:
            return
        self._are_several = True
        for kind in _SHARED_BY_THREADS:
            for name, method in list(vars(kind).items()):
                if isinstance(method, FunctionType) and not name.startswith("_"):
                    self._patch(kind, name, _holding(self._gpu.lock, method))

    def _clock(self) -> Clock:
        return self._own.known | {self._own.number: len(self._log.calls)}

    def is_ordered_after(self, thread: int, call: int) -> bool:
        return thread == self._own.number or self._own.known.get(thread, 0) > call

    def may_be_late(self, carrier: Any) -> bool:
        """Whether a wait with a time limit gives up. It may if another thread has news for it."""
        clocks = [self._clocks.get(carrier)]
        if isinstance(carrier, queue.Queue):
            clocks = [
                fifo[0]
                for key, fifo in self._fifos.get(carrier, {}).items()
                if fifo and key != "room"
            ]
        is_known = any(
            clock is not None and all(self.is_ordered_after(t, n - 1) for t, n in clock.items())
            for clock in clocks
        )
        is_over = not isinstance(carrier, threading.Thread) or carrier in self._joined
        return not (is_known and is_over) and not self._log.answer(self._log, id(carrier))

    def _merge_clock(self, clock: Clock) -> None:
        own = self._own
        unreported = {t: n for t, n in clock.items() if t != own.number and n > own.known.get(t, 0)}
        own.known |= unreported
        own.unreported |= unreported

    def start(self, thread: object) -> None:
        self._note_several()
        self._started_at[thread] = self._log.site()
        self.send(thread)

    def followed(self, method: Any) -> Any:
        """A method that runs a whole thread, or a task of an executor, as a part of the trace."""

        def run(task: object, *args: Any) -> None:
            self.receive(task)
            self._own.is_followed = True
            if task in self._for_any_worker:
                self._begin_task()
            if following_torch and isinstance(task, threading.Thread):
                _followed.add(task)
            self._log.sites.called.site = self._started_at.get(task)
            try:
                with following_torch() if following_torch else nullcontext():
                    method(task, *args)
            finally:
                self.send(task)

        return run

    def _begin_task(self) -> None:
        own, log = self._own, self._log
        own.first_call = len(log.calls)
        if own.pending and not log.completion.is_pending(
            self._gpu.thread.own_stream, len(log.calls)
        ):
            own.pending.clear()

    def end_task(self, *_: object) -> None:
        """Leaves a gap if only its worker's default stream orders a task after an earlier one."""
        own, stream = self._own, getattr(self._gpu.thread, "own_stream", None)
        first, own.first_call = own.first_call, None
        if first is None or stream is None:
            return
        calls = [call for call in self._log.calls[first:] if call.stream == stream]
        uses = [(c.site, r, r in c.writes) for c in calls for r in (*c.reads, *c.writes)]
        for site, region, writes in uses:
            earlier = own.pending[region.allocation]
            if any(region.overlaps(other) for other, wrote in earlier if writes or wrote):
                self._log.gaps[Gap(_SAME_WORKER, site)] = None
        for _site, region, writes in uses:
            own.pending[region.allocation].add((region, writes))

    def choose(self, executor: Any, *_: object) -> None:
        self._own.offers_choice = executor._max_workers > 1

    def submit(self, item: object, future: futures.Future[Any]) -> None:
        _submitted.add(future)
        if self._own.offers_choice:
            self._for_any_worker.add(item)
        self.start(item)

    def send(self, carrier: object, *_: object) -> None:
        old, new = self._clocks.get(carrier, {}), self._clock()
        self._clocks[carrier] = old | {t: n for t, n in new.items() if n > old.get(t, 0)}

    def receive(self, carrier: object, *_: object) -> None:
        self._merge_clock(self._clocks.get(carrier, {}))

    def join(self, thread: Any, *_: object) -> None:
        self.receive(thread)
        if thread not in threading.enumerate():
            self._joined.add(thread)

    def locked(self, lock: object, success: bool) -> None:
        """A thread has tried to take a lock.

        Who gets it first is chance. So it hands over only to the calls that it guards, to code that
        looks at what it guards, and from a thread that opens it as a signal.
        """
        if not success:
            return
        self._own.locks.append(lock)
        frames = self._log.sites.frames()
        if lock in self._signals or not frames:
            self.receive(lock)
            return
        line = frames[0].f_code.co_filename, frames[0].f_lineno
        if line not in self._looks:
            self._looks[line] = tree_of(frames[0]).looks_under_lock(frames[0].f_lineno)
        if self._looks[line]:
            self.receive(lock)

    def unlocking(self, lock: object) -> None:
        if lock in self._own.locks:
            self._own.locks.remove(lock)
        else:
            self._signals.add(lock)
        self.send(lock)

    def _fifo(self, carrier: object, key: object) -> deque[Clock]:
        return self._fifos.setdefault(carrier, defaultdict(deque))[key]

    def put(self, carrier: Any, item: object) -> None:
        """Each item has its own clock. A bounded put also follows the get that made room."""
        if (size := getattr(carrier, "maxsize", 0)) > 0:
            room = self._fifo(carrier, "room")
            if len(room) + carrier._qsize() >= size and room:
                self._merge_clock(room.popleft())
        self._fifo(carrier, id(item)).append(self._clock())

    def got(self, carrier: object, item: object) -> None:
        if clocks := self._fifo(carrier, id(item)):
            self._merge_clock(clocks.popleft())
        if not clocks:
            del self._fifos[carrier][id(item)]
        if getattr(carrier, "maxsize", 0) > 0:
            self._fifo(carrier, "room").append(self._clock())

    def released(self, semaphore: Any, n: int = 1) -> None:
        self._fifo(semaphore, "permits").extend([self._clock()] * n)

    def acquired(self, semaphore: Any, success: bool) -> None:
        """The permits that the semaphore began with are used up first."""
        clocks = self._fifo(semaphore, "permits")
        if success and len(clocks) > semaphore._value:
            self._merge_clock(clocks.popleft())


class _Lock:
    """Takes the place of a `Lock` or an `RLock` that the user makes."""

    def __init__(self, inner: Any, threads: Threads) -> None:
        self._inner, self._threads = inner, threads

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def acquire(self, *args: Any, **kwargs: Any) -> bool:
        success: bool = self._inner.acquire(*args, **kwargs)
        self._threads.locked(self, success)
        return success

    def release(self, *error: object) -> None:
        self._threads.unlocking(self)
        self._inner.release()

    __enter__, __exit__ = acquire, release


def install(gpu: Gpu, patch: Patch) -> None:
    """Has a run follow threads, whichever library they use."""
    log, threads = gpu.log, Threads(gpu, patch)
    log.thread_fields, log.is_ordered_after = threads.fields, threads.is_ordered_after
    for kind, names, before, after in _hand_overs(threads):
        for name in names.split():
            patch(kind, name, _with_hooks(kind, name, before, after))
    for kind, name in ((threading.Thread, "_bootstrap_inner"), (_WorkItem, "run")):
        patch(kind, name, threads.followed(vars(kind)[name]))
    for kind, name, is_limited, late in _POLLING_METHODS:
        patch(kind, name, _as_poll(threads, getattr(kind, name), is_limited, late))
    patch(threading, "excepthook", partial(_note_crash, log, threading.excepthook))
    for function, stand_in in (_thread_stand_ins(threads) | _asyncio_stand_ins(log)).items():
        hooks.known[id(function)] = stand_in


def _holding(lock: AbstractContextManager[Any], method: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return method(*args, **kwargs)

    return call


def _hand_overs(threads: Threads) -> list[tuple[Any, str, Hook, Hook]]:
    """The methods by which threads hand over, with the hooks that come before and after them."""

    def unless_timed(hook: Callable[..., object]) -> Hook:
        """Only the loop's own thread sets timers."""
        return lambda handle, *_: type(handle) is asyncio.Handle and hook(handle)

    send, receive = threads.send, threads.receive
    queues = queue.Queue, queue.LifoQueue, queue.PriorityQueue
    return [
        (threading.Thread, "start", threads.start, None),
        (threading.Thread, "join is_alive", None, threads.join),
        (threading.Event, "set", send, None),
        (threading.Event, "wait is_set", None, receive),
        (threading.Barrier, "wait", send, receive),
        (threading.Semaphore, "release", threads.released, None),
        (threading.Semaphore, "__exit__", lambda semaphore, _: threads.released(semaphore), None),
        (threading.BoundedSemaphore, "release", threads.released, None),
        (threading.Semaphore, "acquire __enter__", None, threads.acquired),
        (threading.Condition, "__exit__ notify notify_all", send, None),
        (threading.Condition, "__enter__", None, receive),
        (threading.Condition, "wait wait_for", send, receive),
        *((kind, "_put", threads.put, None) for kind in queues),
        *((kind, "_get", None, threads.got) for kind in queues),
        (queue.Queue, "task_done", send, None),
        (queue.Queue, "join", None, receive),
        (futures.Future, "set_result set_exception", send, None),
        (futures.Future, "set_result set_exception", threads.end_task, None),
        (futures.ThreadPoolExecutor, "submit", threads.choose, None),
        (futures.Future, "result exception done", None, receive),
        (_WorkItem, "__init__", threads.submit, None),
        (asyncio.Handle, "__init__", unless_timed(send), None),
        (asyncio.Handle, "_run", unless_timed(receive), None),
    ]


def _with_hooks(kind: type, name: str, before: Hook, after: Hook) -> Any:
    """A method that calls `before` with its first argument, and `after` with its result."""
    method, is_lock = vars(kind)[name], issubclass(kind, threading.Semaphore | threading.Condition)

    @wraps(method)
    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if is_lock and caller in sys.stdlib_module_names:  # It takes its locks in a chance order.
            return method(self, *args, **kwargs)
        if before:
            before(self, *args[:1])
        result = None
        try:
            result = method(self, *args, **kwargs)
            return result
        finally:
            if after:
                after(self, result)

    return call


def _as_poll(threads: Threads, method: Any, is_limited: Callable[..., bool], late: Any) -> Any:
    """A method that may give or raise `late`, if the user's code calls it with a time limit."""

    @wraps(method)
    def call(self: object, *args: Any, **kwargs: Any) -> Any:
        caller: Any = sys._getframe(1)
        while caller.f_globals.get("__name__", "").startswith(TRACER):
            caller = caller.f_back
        is_poll = hooks.is_rewritten(caller.f_code) and is_limited(*args, **kwargs)
        if is_poll and threads.may_be_late(self):
            if isinstance(late, type):
                raise late
            return late
        return method(self, *args, **kwargs)

    return call


def _note_crash(log: Log, excepthook: Callable[[Any], object], failure: Any) -> None:
    if not isinstance(failure.exc_value, NotFollowed | SystemExit):
        frames = extract_tb(failure.exc_traceback)
        sites = [Site(f.filename, f.lineno or 0, f.line or "") for f in reversed(frames)]
        site = next((site for site in sites if log.sites.is_user(site.file)), log.site())
        reason = f"A thread raised {failure.exc_type.__name__}, and its work was cut short."
        log.gaps[Gap(reason, site)] = None
        excepthook(failure)


def _thread_stand_ins(threads: Threads) -> dict[Any, Any]:
    """For what is written in C, or called by name, so that only the user's calls are replaced."""

    def wait(fs: Any, timeout: float | None = None, *args: Any, **kwargs: Any) -> Any:
        jobs = set(fs)
        late = set(filter(threads.may_be_late, jobs)) if timeout is not None else set()
        result = futures.wait(jobs - late, timeout, *args, **kwargs)
        result.not_done.update(late)
        for future in result.done:
            threads.receive(future)
        return result

    def as_completed(*args: Any, **kwargs: Any) -> Iterator[futures.Future[Any]]:
        for future in futures.as_completed(*args, **kwargs):
            threads.receive(future)
            yield future

    return {
        threading.Lock: lambda: _Lock(threading.Lock(), threads),
        threading.RLock: lambda: _Lock(threading.RLock(), threads),
        queue.SimpleQueue: queue.Queue,
        futures.wait: wait,
        futures.as_completed: as_completed,
    }


def _asyncio_stand_ins(log: Log) -> dict[Any, Any]:
    """A wait with a time limit is a poll of the GPU. If that says "not yet", the limit is 0."""
    timeout, wait, wait_for = asyncio.timeout, asyncio.wait, asyncio.wait_for

    def limit(seconds: float | None) -> float | None:
        work = log.completion.pending()
        return 0 if seconds and work and not log.answer(log, tuple(work.items())) else seconds

    return {
        wait_for: lambda fut, timeout: wait_for(fut, limit(timeout)),
        timeout: lambda delay: timeout(limit(delay)),
        wait: lambda fs, *, timeout=None, **options: wait(fs, timeout=limit(timeout), **options),
    }
