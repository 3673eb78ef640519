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
from lablib.jobs.process import Child, start_server
from streamsan.check.report import Report
from streamsan.program.model import Gap, Program
from streamsan.units import format_size

SECONDS, CALLS = 4, 12_000
_PATIENCE = 20


class Preview(NamedTuple):
    """`program` is None where there is no order to draw."""

    text: str
    program: Program | None = None


def preview(job: Job) -> Preview:
    """What the code prints and returns is dropped: a stand-in's values are no measurement."""
    cells = {file: entry for file, entry in linecache.cache.items() if entry[1:2] == (None,)}
    try:
        child = start_server(__name__, os.environ)
    except (OSError, RuntimeError) as error:  # RuntimeError is for want of threads.
        return Preview(f"There is no verdict: no process can be started to trace it ({error}).")
    try:
        child.send(pickle.dumps((job, cells, SECONDS)))
        return _await(child)
    except EOFError:
        return Preview("There is no verdict: the process that traced it crashed or exited.")
    finally:
        child.kill()


def _await(child: Child) -> Preview:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        if reply := child.receive(seconds=0.1):
            return Preview(*reply)
    return Preview(f"There is no verdict: tracing it took more than {_PATIENCE} s.")


def serve() -> None:
    """Runs in the child, until the parent ends it."""
    requests, replies = connect()
    while True:
        job, cells, seconds = pickle.loads(requests.get())
        linecache.cache.update(cells)
        try:
            answer = _trace(job, seconds)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            answer = Preview(f"There is no verdict: tracing failed ({problem}).")
        replies.write(pickle.dumps(answer))
        replies.flush()


def _trace(job: Job, seconds: float) -> Preview:
    from streamsan.trace.limits import limits
    from streamsan.trace.run import last_site, trace_function

    limits.seconds, limits.calls = seconds, CALLS
    outcome = trace_function(pickle.loads(job.function), (), job.arguments)
    program, error = outcome.program, outcome.error
    own = ""
    if isinstance(error, NoRoom):  # The room is the tracer's, and a GPU may have more.
        gap = Gap(limits.passed("memory"), last_site(error))
        program = replace(program, gaps=(*program.gaps[:-1], gap))
    elif error := outcome.own_error:
        site = last_site(error)
        own = f"Your code raised {type(error).__name__}: {error}".rstrip(": ")
        own += f"\n  line {site.line}: {site.text}"
        if isinstance(error, AssertionError) or "NaN" in str(error):
            own += "\n  If that depends on a time, ignore it: without a GPU, gpu.clock() is NaN."
    amounts = {
        "seconds": f"{seconds:g} s",
        "calls": f"{CALLS:,} CUDA calls",
        "memory": f"{format_size(limits.memory)} of memory",
    }
    stops = {
        limits.passed(name): f"Tracing stopped at its limit of {amount}. For a verdict on all of "
        "the code, use a smaller size or count."
        for name, amount in amounts.items()
    }
    gaps = tuple(gap._replace(reason=stops.get(gap.reason, gap.reason)) for gap in program.gaps)
    if gaps != program.gaps:  # To check a fix would be to run up to the limit again.
        program = replace(program, gaps=gaps, retrace=None)
    report = Report(replace(program, value=None))
    if own and not report.findings:
        return Preview(own)
    report.advice = []  # A wait that the order does not need is there for the clock.
    return Preview(
        f"{own}\n\n{report!r}".lstrip(), report.program if report.program.calls else None
    )
