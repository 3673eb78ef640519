"""Runs a function or a script against the stand-ins, and gives its `Program`."""

import builtins
import errno
import io
import linecache
import logging
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path
from time import monotonic
from types import MethodType, ModuleType, TracebackType
from typing import Any, NamedTuple

from lablib.checker.report import Report
from lablib.installation import NO_TORCH
from lablib.programs.model import Gap, Program, Site
from lablib.programs.origin import Edited, Retrace, remember
from lablib.tracing import hooks, host, sources, threads
from lablib.tracing.limits import enforced, limits
from lablib.tracing.log import Log, NotFollowed
from lablib.tracing.session import Session

_NOT_YET_FOR_ONE_WAIT = 3
_NOT_YET_IN_A_ROW = 50
_POLLS_TRIED_ALONE = 4

Body = Callable[[Session, bool], Any]
"""Runs the user's code. It is told whether this is a repeat, made to answer the polls otherwise."""


class Outcome(NamedTuple):
    """`error` is what the user's code raised, with a traceback of the user's lines alone.

    The program's last gap then tells of it, so a run that failed is never `safe`.
    """

    program: Program
    error: BaseException | None = None
    polled: tuple[Site, ...] = ()

    @property
    def own_error(self) -> BaseException | None:
        """The error, unless it may come from values that a gap has made wrong."""
        return self.error if len(self.program.gaps) == 1 else None


def trace_function(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], read_result: bool = False
) -> Outcome:
    """With `read_result`, the program ends with the caller's read of what the function returns."""
    if isinstance(function, MethodType):
        function, args = function.__func__, (function.__self__, *args)
    origin = remember(function, args, kwargs)

    def body(session: Session, is_repeat: bool) -> Any:
        given, named = args, kwargs
        if is_repeat and origin:
            given, named = session.enter_context(origin.restored())
        given, named = tuple(map(session.stand_in, given)), dict(named)
        session.adopt((function, given, named))
        value = hooks.watching(function)(*given, **named)
        if read_result:
            host.log.sites.last = None
        return hooks.read_all(_on_host(value)) if read_result else value

    code = getattr(function, "__code__", None)
    start = sources.start_of(code) if code else Site("", 0, "")
    name = getattr(function, "__name__", type(function).__name__)
    return _retraceable(name, start, body, {}) if origin else _worst_run(name, start, body)


def trace_script(path: Path, arguments: list[str], source: str | bytes | None = None) -> Outcome:
    """`source` is an edited text to run in place of the file's."""
    file, text = str(path.absolute()), path.read_bytes() if source is None else source

    def body(session: Session, is_repeat: bool) -> None:
        main = ModuleType("__main__")
        vars(main).update(__file__=file, __builtins__=builtins, __cached__=None)
        session.set(sys.modules, "__main__", main)
        session.set(sys, "argv", [str(path), *arguments])
        session.callback(os.chdir, Path.cwd())
        sys.path.insert(0, str(path.resolve().parent))
        try:
            exec(sources.compiled(text, file), vars(main))
        except SystemExit as end:
            if end.code not in (None, 0):
                raise

    linecache.checkcache()
    texts = {}
    with suppress(SyntaxError, ValueError):  # The run will tell of a text that cannot be decoded.
        texts[file] = text if isinstance(text, str) else decode_source(text)
    return _retraceable(path.name, Site(file, 1, ""), body, texts)


def _retraceable(name: str, start: Site, body: Body, texts: Mapping[str, str]) -> Outcome:
    """The first trace, with a program that carries the means to trace edited code."""

    def again(edited: Mapping[str, Edited]) -> Program:
        with (
            _unheard(),
            chdir(folder),
            _showing({**texts, **{f: e.new for f, e in edited.items()}}),
        ):
            sources.edited.update(edited)
            try:
                return _worst_run(name, start, lambda session, _: body(session, True)).program
            finally:
                sources.edited.clear()

    began, folder = monotonic() - limits.seconds_paused, Path.cwd()
    with _showing(texts):
        outcome = _worst_run(name, start, body)
    retrace = Retrace(again, monotonic() - limits.seconds_paused - began, texts)
    return outcome._replace(program=replace(outcome.program, retrace=retrace))


@contextmanager
def _showing(texts: Mapping[str, str]) -> Iterator[None]:
    """Makes these the texts that lines are quoted from."""
    with Session(set()) as undo:
        for file, text in texts.items():
            undo.set(linecache.cache, file, (0, None, io.StringIO(text, None).readlines(), file))
        yield


@contextmanager
def _unheard() -> Iterator[None]:
    """For a run that repeats the first: it prints nothing, and gets no input."""
    with Path(os.devnull).open("r+", encoding="utf-8") as nowhere, Session(set()) as quiet:
        quiet.enter_context(redirect_stdout(nowhere))
        quiet.enter_context(redirect_stderr(nowhere))
        quiet.set(sys, "stdin", nowhere)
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


def _worst_run(name: str, start: Site, body: Body) -> Outcome:
    """Every poll first says done. Then all say not yet, and then each of the first few alone."""
    first = _run(name, start, body, ())
    if not first.polled:
        return first
    alone = [(site,) for site in first.polled[:_POLLS_TRIED_ALONE] if len(first.polled) > 1]
    programs = [first.program]
    for slow in (None, *alone):
        with _unheard():
            programs.append(_run(name, start, body, slow).program)
    worst = min(programs, key=_rank)
    if first.error:
        worst = replace(worst, gaps=first.program.gaps)
    return first._replace(program=replace(worst, value=first.program.value))


def _rank(program: Program) -> tuple[int, bool]:
    report = Report(program)
    return list(type(report.verdict)).index(report.verdict), not program.gaps


def _run(name: str, start: Site, body: Body, slow: tuple[Site, ...] | None) -> Outcome:
    """One run, in which the polls at the `slow` sites, or at all for None, first say not yet."""
    refused = Counter[Site]()

    def answer(site: Site, asked: int) -> bool:
        refused[site] += 1
        is_slow = slow is None or site in slow
        return (
            not is_slow or asked >= _NOT_YET_FOR_ONE_WAIT or not refused[site] % _NOT_YET_IN_A_ROW
        )

    value = error = None
    with Session({start.file}) as session:
        log = Log(name, session.is_user, answer, sys._getframe())
        log.max_calls, log.max_bytes = limits.calls, limits.memory
        log.too_many, log.too_large = limits.passed("calls"), limits.passed("memory")
        session.install(log)
        try:
            with enforced(), threads.finishing():
                value = body(session, slow != ())
        except NotFollowed:
            pass
        except KeyboardInterrupt:
            raise
        except BaseException as raised:
            error = _own_lines(raised, session.is_user, set())
        program = log.finish()
        gaps = [*program.gaps, *session.gaps(program, start)]
        if error and _is_out_of_memory(error):
            gaps.append(Gap(limits.passed("memory"), last_site(error)))
            error = None
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            gaps.append(Gap(NO_TORCH, last_site(error)))
            error = None
        if error:
            who = "The code" if slow == () else "When a poll said not yet, the code"
            gaps.append(_failure(error, who))
        if not (gaps or _uses_cuda(program)):
            gaps.append(
                Gap(
                    "This run made no CUDA call through CuPy or PyTorch, so nothing was checked.",
                    start,
                )
            )
        program = replace(program, gaps=tuple(gaps), value=_on_host(value))
    return Outcome(program, error, tuple(log.polled))


def _is_out_of_memory(error: BaseException) -> bool:
    """CuPy's own OutOfMemoryError comes from a limit that the user has set."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) and not hooks.is_stand_in(error)


def _uses_cuda(program: Program) -> bool:
    return any(allocation.memory != "pageable" for allocation in program.allocations) or any(
        call.op not in ("host_read", "host_write") for call in program.calls
    )


def _failure(error: BaseException, who: str) -> Gap:
    what = f"raised {type(error).__name__}"
    if isinstance(error, SystemExit):
        what = f"exited with {error.code!r}"
    elif message := str(error).partition("\n")[0].rstrip("."):
        what += f" ({message})"
    hint = " A trace measures no time, so its times are NaN." * ("float NaN" in what)
    return Gap(f"{who} {what}, so the rest was not checked.{hint}", last_site(error))


def last_site(error: BaseException) -> Site:
    if isinstance(error, SyntaxError) and error.filename:
        return Site(error.filename, error.lineno or 1, (error.text or "").strip())
    frames = traceback.extract_tb(error.__traceback__)
    return (
        Site(frames[-1].filename, frames[-1].lineno or 0, frames[-1].line or "")
        if frames
        else Site("", 0, "")
    )


def _own_lines(
    error: BaseException, is_user: Callable[[str], bool], met: set[int]
) -> BaseException:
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
