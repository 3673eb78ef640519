"""The worker process, which takes jobs from its standard input and answers on its output."""

import contextlib
import faulthandler
import gc
import inspect
import io
import linecache
import pickle
import sys
import threading
from typing import IO, Any, NamedTuple

from lablib import progress
from lablib.errors import LabError
from lablib.jobs import Job
from lablib.jobs.child import connect
from lablib.live.failures import cannot_launch, explain
from lablib.plain import plain

_RETURNED = "What an experiment returns"


class Outcome(NamedTuple):
    value: Any = None
    crash: str | None = None
    shared: bool = False
    """Whether other work was on the GPU."""
    reusable: bool = True
    """Whether the CUDA context survived."""


class _Channel(io.TextIOBase):
    """Messages to the client. As a text file, it carries what a job prints."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def send(self, sort: str, payload: Any) -> None:
        with self._lock:
            self._pipe.write(pickle.dumps((sort, payload)))
            self._pipe.flush()

    def write(self, text: str) -> int:
        self.send("print", text)
        return len(text)


def serve() -> None:
    jobs, replies = connect()
    channel = _Channel(replies)
    faulthandler.disable()
    with contextlib.suppress(ImportError):
        import resource

        if sys.platform != "win32":  # Crashes are expected here, and must leave no core file.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    progress.listeners.append(lambda fraction: channel.send("progress", fraction))
    while True:
        packed = jobs.get()
        try:
            with contextlib.redirect_stdout(channel):
                channel.send("done", _perform(pickle.loads(packed)))
        except LabError as error:
            channel.send("failed", error)
        except BaseException as error:
            channel.send("failed", explain(error, __file__))


def _perform(job: Job) -> Outcome:
    for name, lines in job.lines.items():
        linecache.cache[name] = (0, None, lines, name)
    function = pickle.loads(job.function)
    call = inspect.signature(function, follow_wrapped=False).bind_partial()
    call.arguments.update(job.arguments)  # By parameter, so *args and **kwargs are one item each.
    if not job.on_gpu:
        return Outcome(plain(function(*call.args, **call.kwargs), _RETURNED))
    try:
        import cupy

        from lablib.gpu.timing import others_are_running

        shared = others_are_running()
    except Exception as error:  # The GPU may have been taken since it was probed.
        raise cannot_launch(error) from None
    value = plain(function(*call.args, **call.kwargs), _RETURNED)
    gc.collect()
    try:
        shared |= others_are_running()
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
    except Exception:  # After a fault, every CUDA call fails.
        return Outcome(value, shared=shared, reusable=False)
    return Outcome(value, shared=shared)
