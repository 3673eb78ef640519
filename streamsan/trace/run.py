"""Runs a function or a script against the stand-ins, and gives its `Program`."""

import atexit
import builtins
import errno
import io
import linecache
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    ExitStack,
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
from types import MappingProxyType, MethodType, ModuleType, TracebackType
from typing import Any, NamedTuple

import numpy as np

from streamsan.check.report import Report
from streamsan.program.model import Gap, Program, Site
from streamsan.program.origin import Edited, Moment, NotAudited, NotCopied, Retrace, remember
from streamsan.torch_versions import NO_TORCH
from streamsan.trace import hooks, host, interrupts, sources, threads, unfreed
from streamsan.trace.current import DEFAULTS, Options, only_trace
from streamsan.trace.gaps import MemoryLimit, NoCudaCall, NotFollowed, NoTorch
from streamsan.trace.limits import Limits, enforced, unpaused_clock
from streamsan.trace.log import Log
from streamsan.trace.outside import Outside
from streamsan.trace.polls import Polls
from streamsan.trace.session import Session
from streamsan.trace.snapshots import Snapshots, unwritten
from streamsan.trace.undo import Undo
from streamsan.trace.user_code import UserCode

_NO_CUDA_CALL = "This run made no CUDA call through CuPy or PyTorch, so nothing was checked."
_NOWHERE = Site("", 0, "")
_POLLS_TRIED_ALONE = 4


class Code(NamedTuple):
    """What is traced. `body` runs it, with the value that `first` or, for a repeat, `again` gives.

    `shares` and `unaudited` are as for `Outside`. With either, a repeat would not start afresh.
    """

    name: str
    start: Site
    body: Callable[[Session, Any], Any]
    options: Options
    may_always_repeat: bool
    first: Any = None
    again: Callable[[], AbstractContextManager[Any]] = nullcontext
    shares: str = ""
    unaudited: str = ""
    environment: Mapping[str, str] = MappingProxyType({})


class Outcome(NamedTuple):
    """`error` is what the user's code raised, with a traceback of the user's lines alone.

    The program's last gap then tells of it, so a run that failed is never `safe`.
    """

    program: Program
    error: BaseException | None = None
    polled: tuple[Site, ...] = ()
    """The lines whose polls could have got either answer."""

    @property
    def own_error(self) -> BaseException | None:
        """The error, unless it may come from values that a gap has made wrong."""
        return self.error if len(self.program.gaps) == 1 else None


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
        return hooks.read_all(_on_host(value)) if read_result else value

    call = function, args, kwargs
    again: Any = partial(nullcontext, call)
    shares = unaudited = ""
    try:
        again = remember(*call).restored
    except NotAudited as reason:
        unaudited = str(reason)
    except NotCopied as reason:
        shares = str(reason)
    start = sources.start_of(function.__code__) if hasattr(function, "__code__") else _NOWHERE
    name = getattr(function, "__name__", type(function).__name__)
    code = Code(name, start, body, options, options.limits.repeat, call, again, shares, unaudited)
    return _retraceable(code, {})


@only_trace()
def trace_script(
    path: Path, arguments: list[str], source: str | bytes | None = None, options: Options = DEFAULTS
) -> Outcome:
    """`source` is an edited text to run in place of the file's."""
    file, text = str(path.absolute()), path.read_bytes() if source is None else source

    def body(session: Session, _: None) -> None:
        main = ModuleType("__main__")
        vars(main).update(__file__=file, __builtins__=builtins, __cached__=None)
        session.set(sys.modules, "__main__", main)
        session.set(sys, "argv", [str(path), *arguments])
        session.callback(os.chdir, Path.cwd())
        sys.path.insert(0, str(path.resolve().parent))
        session.globals_to_drop, host.log.is_whole_process = vars(main), True
        try:
            with _exit_handlers(session):
                exec(session.user.compiled(text, file), vars(main))
        except SystemExit as end:
            if end.code not in (None, 0):
                raise

    linecache.checkcache()
    texts = {}
    with suppress(SyntaxError, ValueError):  # The run will tell of a text that cannot be decoded.
        texts[file] = text if isinstance(text, str) else decode_source(text)
    code = Code(path.name, Site(file, 1, ""), body, options, options.limits.repeat)
    return _retraceable(code, texts)


@contextmanager
def _exit_handlers(session: Session) -> Iterator[None]:
    """A script's own exit handlers are a part of its run, and so end with it if it is stopped."""
    handlers: list[tuple[Any, Any, Any]] = []
    plain_register, plain_unregister = atexit.register, atexit.unregister

    def register(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not hooks.is_rewritten(sys._getframe(1).f_code):
            return plain_register(function, *args, **kwargs)
        handlers.append((function, args, kwargs))
        return function

    def unregister(function: Any) -> None:
        handlers[:] = [handler for handler in handlers if handler[0] != function]
        plain_unregister(function)

    session.set(atexit, "register", register)
    session.set(atexit, "unregister", unregister)
    try:
        with threads.finishing():
            yield
    except (NotFollowed, KeyboardInterrupt):
        handlers.clear()
        raise
    finally:
        with ExitStack() as stack:
            for function, args, kwargs in handlers:
                stack.callback(hooks.watching(function), *args, **kwargs)


def _retraceable(code: Code, texts: Mapping[str, str]) -> Outcome:
    """The first trace, with a program that carries the means to trace edited code."""

    @only_trace()
    def again(edited: Mapping[str, Edited]) -> Program:
        fixed = code._replace(options=Options(code.options.limits, edited))
        shown = {**texts, **{file: edit.new for file, edit in edited.items()}}
        with interrupts.held_back(), chdir(folder), _showing(shown):
            return _worst_run(fixed, _repeat(fixed, Polls()))[0].program

    @only_trace()
    def values(program: Program, wanted: Iterable[Moment]) -> Mapping[Moment, Any]:
        """None are given if the run goes another way before the last of them."""
        wanted = list(wanted)
        snapshots, same = Snapshots(wanted), Polls(polls.slow, polls.stubborn)
        untampered = code._replace(options=code.options._replace(tamper=None))
        with interrupts.held_back(), chdir(folder), _showing(texts):
            repeated = _repeat(untampered, same, snapshots).program
        end = max((moment.call for moment in wanted), default=0) + 1
        return snapshots.taken if _accesses(repeated, end) == _accesses(program, end) else {}

    code = code._replace(environment=dict(os.environ))
    began, folder = unpaused_clock(), Path.cwd()
    with interrupts.held_back(), _showing(texts):
        outcome, polls = _worst_run(code, _run(code, code.first, Polls(), may_act=True))
    retrace = Retrace(again, values, unpaused_clock() - began, texts)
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
    gaps = tuple(Gap(_untried(runs_once, code.options.limits), site) for site in untried)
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


def _untried(runs_once: str, limits: Limits) -> str:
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
            return _run(code, given, polls, code.may_always_repeat, snapshots)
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


def _run(
    code: Code, given: Any, polls: Polls, may_act: bool, snapshots: Snapshots | None = None
) -> Outcome:
    value = error = None
    limits = code.options.limits
    user = UserCode({code.start.file}, code.options.edited)
    log = Log(code.name, user.has_file, polls.answer, sys._getframe())
    log.max_calls, log.max_bytes = limits.calls, limits.memory
    log.too_many, log.too_large = limits.passed("calls"), limits.passed("memory")
    outside = Outside(log, may_act, code.shares, code.unaudited)
    with Session(log, user) as session:
        session.install(outside, code.options)
        if polls.stubborn:
            hooks.known.update(polls.clocks())
        if snapshots:
            log.snapshots = snapshots
            for make in (np.empty, np.empty_like):
                hooks.known[id(make)] = unwritten(make)
        with outside.guard:
            try:
                with enforced(limits), threads.finishing():
                    value = code.body(session, given)
            except NotFollowed:
                pass
            except KeyboardInterrupt:
                raise
            except BaseException as raised:
                error = _own_lines(raised, user.has_file, set())
            unfreed.hand_over(log, (given, value))
            program = log.finish()
            value = _on_host(value)
            if not (may_act and outside.runs_once) or outside.has_made_up:
                session.drop_globals()
        gaps = [*program.gaps, *session.gaps(program, code.start)]
    if undone := outside.finish():
        gaps.append(Gap(undone, gaps[-1].site))
    if not error:
        if not (gaps or _uses_cuda(program)):
            gaps.append(NoCudaCall(_NO_CUDA_CALL, code.start))
    elif shortage := _shortage(error, limits):
        gaps.append(shortage)
        error = None
    elif not (polls.stubborn and _is_deliberate(error)):  # Giving up on a poll is no failure.
        gaps.append(_failure(error, polls))
    runs_once = "" if code.may_always_repeat else outside.runs_once
    program = replace(program, gaps=tuple(gaps), value=value, runs_once=runs_once)
    return Outcome(program, error, tuple(polls.open))


def _shortage(error: BaseException, limits: Limits) -> Gap | None:
    """The gap for a lack of PyTorch or of memory, which is not the code's own error."""
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return NoTorch(NO_TORCH, last_site(error))
    # CuPy's own OutOfMemoryError comes from a limit that the user has set.
    is_python_short = isinstance(error, MemoryError) and not hooks.is_stand_in(error)
    if is_python_short or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return MemoryLimit(limits.passed("memory"), last_site(error))
    return None


def _is_deliberate(error: BaseException) -> bool:
    return isinstance(error, SystemExit) or last_site(error).text.startswith("raise ")


def _uses_cuda(program: Program) -> bool:
    return any(allocation.memory != "pageable" for allocation in program.allocations) or any(
        call.op not in ("host_read", "host_write") for call in program.calls
    )


def _failure(error: BaseException, polls: Polls) -> Gap:
    who = "When a poll said not yet, the code" if polls.refused else "The code"
    what = f"raised {type(error).__name__}"
    if isinstance(error, SystemExit):
        what = f"exited with {error.code!r}"
    elif message := str(error).partition("\n")[0].rstrip("."):
        what += f" ({message})"
    hint = " A trace measures no time, so its times are NaN." if "float NaN" in what else ""
    return Gap(f"{who} {what}, so the rest was not checked.{hint}", last_site(error))


def last_site(error: BaseException) -> Site:
    if isinstance(error, SyntaxError) and error.filename:
        return Site(error.filename, error.lineno or 1, (error.text or "").strip())
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return _NOWHERE
    return Site(frames[-1].filename, frames[-1].lineno or 0, frames[-1].line or "")


def _own_lines(
    error: BaseException, is_user: Callable[[str], bool], met: set[int]
) -> BaseException:
    """Leaves only the user's lines in the tracebacks of an error and of its causes."""
    met.add(id(error))
    entries, entry, own = [], error.__traceback__, None
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        if is_user(entry.tb_frame.f_code.co_filename):
            own = TracebackType(own, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for other in (error.__cause__, error.__context__, *members):
        if other and id(other) not in met:
            _own_lines(other, is_user, met)
    return error.with_traceback(own)


def _on_host(value: Any) -> Any:
    """A return value with its device arrays as NumPy arrays."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_on_host, value))
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    if type(value) is dict:
        return {key: _on_host(item) for key, item in value.items()}
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if issubclass(type(value), tensor) and not host.log.finished:
        return value.detach().cpu().clone()
    is_array = hooks.is_stand_in(value) and hasattr(type(value), "__cuda_array_interface__")
    return value.get() if is_array else value
