"""Traces an experiment for its verdict, in another process, since it may crash or never end."""

import linecache
import os
import pickle
import time
from dataclasses import replace
from typing import NamedTuple

from lablib.errors import NoRoom
from lablib.jobs import Job
from lablib.jobs.child import connect
from lablib.jobs.process import start_server
from streamsan.check.report import Report
from streamsan.program.model import Gap, Program, Site
from streamsan.trace.gaps import CallLimit, MemoryLimit, TimeLimit
from streamsan.units import format_size

SECONDS, CALLS = 4, 12_000
_PATIENCE = 20
_STOPPED = (
    "Tracing stopped at its limit of {}. For a verdict on all of the code, use a smaller size or "
    "count."
)


class Preview(NamedTuple):
    """`program` is None where there is no order to draw."""

    text: str
    program: Program | None = None


def preview(job: Job) -> Preview:
    """The verdict on a job. What it prints and returns is dropped, since that is no measurement."""
    # A notebook's cells are in no file. Their entries in the cache have no modification time.
    cells = {file: entry for file, entry in linecache.cache.items() if entry[1:2] == (None,)}
    try:
        child = start_server(__name__, os.environ)
    except (OSError, RuntimeError) as error:  # RuntimeError is for want of threads.
        return Preview(f"There is no verdict: no process can be started to trace it ({error}).")
    try:
        child.send(pickle.dumps((job, cells, SECONDS)))
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            if reply := child.receive(seconds=0.1):
                return Preview(*reply)
        return Preview(f"There is no verdict: tracing it took more than {_PATIENCE} s.")
    except EOFError:
        return Preview("There is no verdict: the process that traced it crashed or exited.")
    finally:
        child.kill()


def serve() -> None:
    """Runs in the child, and answers one request."""
    requests, replies = connect()
    job, cells, seconds = pickle.loads(requests.get())
    linecache.cache.update(cells)
    try:
        answer = _trace(job, seconds)
    except Exception as error:
        answer = Preview(f"There is no verdict: tracing failed ({type(error).__name__}: {error}).")
    replies.write(pickle.dumps(answer))
    replies.flush()
    requests.get()  # The parent ends this process, with all that the experiment has started.


def _trace(job: Job, seconds: float) -> Preview:
    from streamsan.trace.current import Options
    from streamsan.trace.limits import Limits
    from streamsan.trace.run import trace_function

    limits = Limits(seconds=seconds, calls=CALLS)
    outcome = trace_function(pickle.loads(job.function), (), job.arguments, options=Options(limits))
    program, gaps, own = outcome.program, list(outcome.program.gaps), ""
    if isinstance(outcome.error, NoRoom):  # The room is the tracer's, and a GPU may have more.
        gaps[-1] = MemoryLimit("", gaps[-1].site)
    elif outcome.own_error:
        own = _describe(outcome.own_error, gaps[-1].site)
    amounts: dict[type[Gap], str] = {
        TimeLimit: f"{seconds:g} s",
        CallLimit: f"{CALLS:,} CUDA calls",
        MemoryLimit: f"{format_size(limits.memory)} of memory",
    }
    for index, gap in enumerate(gaps):
        if type(gap) in amounts:
            gaps[index] = gap._replace(reason=_STOPPED.format(amounts[type(gap)]))
            program = replace(program, retrace=None)  # To check a fix would reach the limit again.
    report = Report(replace(program, gaps=tuple(gaps), value=None))
    if own and not report.findings:
        return Preview(own)
    return Preview(f"{own}\n\n{report!r}".lstrip(), report.program if program.calls else None)


def _describe(error: BaseException, site: Site) -> str:
    text = f"Your code raised {type(error).__name__}: {error}".rstrip(": ")
    text += f"\n  line {site.line}: {site.text}"
    if isinstance(error, AssertionError) or "NaN" in str(error):
        text += "\n  If that depends on a time, ignore it: without a GPU, gpu.clock() is NaN."
    return text
