"""Traces a function, a script or a module, and runs it again where that tells more."""

import io
import linecache
import logging
import os
import runpy
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import (
    chdir,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from dataclasses import replace
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from types import MethodType
from typing import Any

from streamsan.check.report import Report
from streamsan.program.model import Gap, Program, Site
from streamsan.program.origin import Edited, Moment, NotAudited, NotCopied, Retrace, remember
from streamsan.trace import hooks, host, interrupts, sources
from streamsan.trace.current import DEFAULTS, Options, only_trace
from streamsan.trace.limits import Limits, unpaused_clock
from streamsan.trace.main import as_main
from streamsan.trace.one_run import NOWHERE, Code, Outcome, on_host, run_once
from streamsan.trace.polls import Polls
from streamsan.trace.session import Session
from streamsan.trace.snapshots import Journal, Snapshots
from streamsan.trace.undo import Undo

_POLLS_TRIED_ALONE = 4
LONGEST_RUN_S = 60.0
"""Code that took longer than this is not run again for its values."""


@only_trace()
def trace_function(
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    read_result: bool = False,
    options: Options = DEFAULTS,
) -> Outcome:
    """With `read_result`, the program ends with the caller's read of what the function returns."""
    if isinstance(function, MethodType):
        function, args = function.__func__, (function.__self__, *args)

    def body(session: Session, call: Any) -> Any:
        function, args, kwargs = call
        args, kwargs = tuple(map(session.instrumenter.stand_in, args)), dict(kwargs)
        session.instrumenter.instrument((function, args, kwargs))
        value = hooks.watching(function)(*args, **kwargs)
        if read_result:
            host.log.sites.last = None
        return hooks.read_all(on_host(value)) if read_result else value

    call = function, args, kwargs
    again: Any = partial(nullcontext, call)
    shares = unaudited = ""
    try:
        again = remember(*call).restored
    except NotAudited as reason:
        unaudited = str(reason)
    except NotCopied as reason:
        shares = str(reason)
    start = sources.start_of(function.__code__) if hasattr(function, "__code__") else NOWHERE
    name = getattr(function, "__name__", type(function).__name__)
    code = Code(name, start, body, options, options.limits.repeat, call, again, shares, unaudited)
    return traced(code, {})


@only_trace()
def trace_script(
    path: Path, arguments: list[str], source: str | bytes | None = None, options: Options = DEFAULTS
) -> Outcome:
    """`source` is an edited text to run in place of the file's."""
    file, text = str(path.absolute()), path.read_bytes() if source is None else source

    def body(session: Session, _: None) -> None:
        with as_main(session, path.resolve().parent, [str(path), *arguments]) as main:
            vars(main).update(__file__=file, __cached__=None)
            exec(session.user.compiled(text, file), vars(main))

    linecache.checkcache()
    texts = {}
    with suppress(SyntaxError, ValueError):  # The run will tell of a text that cannot be decoded.
        texts[file] = text if isinstance(text, str) else decode_source(text)
    code = Code(path.name, Site(file, 1, ""), body, options, options.limits.repeat)
    return traced(code, texts)


@only_trace()
def trace_module(name: str, arguments: list[str], options: Options = DEFAULTS) -> Outcome:
    """Runs a module as `python -m` does."""

    def body(session: Session, _: None) -> None:
        with as_main(session, Path.cwd(), [name, *arguments]):
            runpy._run_module_as_main(name)  # type: ignore[attr-defined]

    linecache.checkcache()
    code = Code(name, Site(name, 0, ""), body, options, options.limits.repeat, keeps_values=True)
    return traced(code, {})


def traced(code: Code, texts: Mapping[str, str]) -> Outcome:
    """The first trace, with a program that carries the means to trace edited code."""

    @only_trace()
    def again(edited: Mapping[str, Edited]) -> Program:
        fixed = code._replace(options=Options(code.options.limits, edited))
        shown = {**texts, **{file: edit.new for file, edit in edited.items()}}
        with interrupts.held_back(), chdir(folder), _showing(shown):
            return _worst_run(fixed, _repeat(fixed, Polls()))[0].program

    @only_trace()
    def values(program: Program, wanted: Iterable[Moment]) -> Mapping[Moment, Any]:
        """None are given if a repeat goes another way before the last of them."""
        if journal and program.calls is first_calls:
            return journal.values(wanted)
        if program.runs_once or seconds > LONGEST_RUN_S:
            return {}
        wanted = list(wanted)
        snapshots, same = Snapshots(wanted), Polls(polls.slow, polls.stubborn)
        untampered = code._replace(options=code.options._replace(tamper=None))
        with interrupts.held_back(), chdir(folder), _showing(texts):
            repeated = _repeat(untampered, same, snapshots).program
        end = max((moment.call for moment in wanted), default=0) + 1
        return snapshots.taken if _accesses(repeated, end) == _accesses(program, end) else {}

    code = code._replace(environment=dict(os.environ))
    began, folder = unpaused_clock(), Path.cwd()
    journal = Journal() if code.keeps_values else None
    with interrupts.held_back(), _showing(texts):
        first = run_once(code, code.first, Polls(), may_act=True, snapshots=journal)
        outcome, polls = _worst_run(code, first)
    first_calls, seconds = first.program.calls, unpaused_clock() - began
    retrace = Retrace(again, values, seconds, texts)
    return outcome._replace(program=replace(outcome.program, retrace=retrace))


def _accesses(program: Program, end: int) -> list[object]:
    return [(call.op, call.site.line, call.reads, call.writes) for call in program.calls[:end]]


@contextmanager
def _showing(texts: Mapping[str, str]) -> Iterator[None]:
    """Makes these the texts that lines are quoted from."""
    with Undo() as undo:
        for file, text in texts.items():
            undo.set(linecache.cache, file, (0, None, io.StringIO(text, None).readlines(), file))
        yield


class _NoInput(io.TextIOBase):
    """The first run has used the input up, so reading it counts as an effect."""

    def read(self, *size: Any) -> Any:
        sys.audit("builtins.input", "")
        return ""

    readline = read
    buffer = property(read)


@contextmanager
def _silenced() -> Iterator[None]:
    """For a run that repeats the first: it prints nothing, and gets no input."""
    with Path(os.devnull).open("r+", encoding="utf-8") as nowhere, Undo() as quiet:
        quiet.enter_context(redirect_stdout(nowhere))
        quiet.enter_context(redirect_stderr(nowhere))
        quiet.set(sys, "stdin", _NoInput())
        for number, stream in enumerate((None, sys.__stdout__, sys.__stderr__)):
            with suppress(OSError, ValueError):  # It may have been closed.
                flush = stream.flush if stream else lambda: None
                flush()
                quiet.callback(os.close, kept := os.dup(number))
                quiet.callback(os.dup2, kept, number)
                quiet.callback(flush)
                os.dup2(nowhere.fileno(), number)
        quiet.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield


def _worst_run(code: Code, first: Outcome) -> tuple[Outcome, Polls]:
    """The first outcome, with the program of the answers to its polls that go worst, and those."""
    if not first.polled:
        return first, Polls()
    programs, untried, slowest = {Polls(): first.program}, list(first.polled), None
    if not first.program.runs_once:
        for polls, outcome in _slow_runs(code, first.polled):
            programs[polls] = outcome.program
            untried = [site for site in untried if site not in polls.refused]
            if polls.slow is None and not outcome.error:
                slowest = outcome.program
    answers, worst = min(programs.items(), key=lambda pair: _rank(pair[1]))
    runs_once = next((each.runs_once for each in programs.values() if each.runs_once), "")
    gaps = tuple(Gap(untried_poll(runs_once, code.options.limits), site) for site in untried)
    gaps += first.program.gaps if first.error else worst.gaps
    value = first.program.value
    worst = replace(worst, gaps=gaps, value=value, runs_once=runs_once, slowest=slowest)
    return first._replace(program=worst), answers


def _slow_runs(code: Code, polled: tuple[Site, ...]) -> Iterator[tuple[Polls, Outcome]]:
    """Repeats a run with "not yet" at all of these lines, and then at each alone.

    A line after the first few is tried alone only if no run has said "not yet" there. A run whose
    polls said "done" in the end is followed by a stubborn one.
    """
    alone = [(site,) for site in polled if len(polled) > 1]
    pending, tried = [Polls(slow) for slow in (None, *alone)], set[Site]()
    while pending:
        polls = pending.pop(0)
        is_optional = polls.slow in alone[_POLLS_TRIED_ALONE:] and not polls.stubborn
        if is_optional and tried.issuperset(polls.slow or ()):
            continue
        yield polls, _repeat(code, polls)
        tried.update(polls.refused)
        if polls.has_given_in and not polls.stubborn:
            pending.append(Polls(polls.slow, stubborn=True))


def untried_poll(runs_once: str, limits: Limits) -> str:
    what = 'This poll was told "done". What follows "not yet" was not tried'
    if not runs_once:
        return f"{what}, because a second run did not get here."
    return f"{what}, because the code {runs_once}. To allow more runs, {limits.how_to_repeat}."


def _repeat(code: Code, polls: Polls, snapshots: Snapshots | None = None) -> Outcome:
    """Runs the code again, from the environment variables that its first run began with."""
    environment = dict(os.environ)
    try:
        _set_environment(code.environment)
        with _silenced(), code.again() as given:
            return run_once(code, given, polls, code.may_always_repeat, snapshots)
    finally:
        _set_environment(environment)


def _set_environment(variables: Mapping[str, str]) -> None:
    if os.environ != variables:
        os.environ.clear()
        os.environ.update(variables)


def _rank(program: Program) -> tuple[int, bool]:
    """A key that sorts the worst program first."""
    report = Report(program)
    return list(type(report.verdict)).index(report.verdict), not program.gaps
