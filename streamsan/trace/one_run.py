"""One run of the user's code against the stand-ins, and the `Program` that it gives."""

import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from types import MappingProxyType, TracebackType
from typing import Any, NamedTuple

from streamsan.program.model import Failure, Gap, Program, Site, Stop
from streamsan.torch_versions import NO_TORCH
from streamsan.trace import hooks, host, threads, unfreed, unknowns
from streamsan.trace.current import Options
from streamsan.trace.gaps import MemoryLimit, NoCudaCall, NotFollowed, NoTorch
from streamsan.trace.limits import Limits, enforced, is_refused_memory
from streamsan.trace.log import Log
from streamsan.trace.outside import Outside
from streamsan.trace.polls import Polls
from streamsan.trace.session import Session
from streamsan.trace.snapshots import Snapshots
from streamsan.trace.user_code import UserCode

_NO_CUDA_CALL = "This run made no CUDA call through CuPy or PyTorch, so nothing was checked."
_A_TEST_FAILED = "A test failed, so the rest of that test was not checked."
NOWHERE = Site("", 0, "")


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
    keeps_values: bool = False
    """Whether the first run keeps the values for the examples, so that they need no repeat."""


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


def run_once(
    code: Code, given: Any, polls: Polls, may_act: bool, snapshots: Snapshots | None = None
) -> Outcome:
    value = error = None
    limits = code.options.limits
    user = UserCode({code.start.file}, code.options.edited)
    log = Log(code.name, user.has_file, polls.answer, sys._getframe())
    outside = Outside(log, may_act, code.shares, code.unaudited)
    with Session(log, user) as session:
        session.install(outside, code.options, snapshots)
        if polls.stubborn:
            hooks.known.update(polls.clocks())
        with outside.guard:
            try:
                with enforced(limits), threads.finishing():
                    value = code.body(session, given)
            except NotFollowed:
                pass
            except KeyboardInterrupt:
                raise
            except BaseException as raised:
                error = own_lines(raised, user.has_file, set())
            unfreed.hand_over(log, (given, value))
            program = log.finish()
            value, _ = unknowns.looked_at(on_host, value)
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
        is_misled = outside.has_made_up or any(isinstance(gap, Stop) for gap in gaps)
        kind = Stop if is_misled or polls.refused else Failure
        is_suite = session.tests and isinstance(error, SystemExit)
        gaps.append(
            kind(_A_TEST_FAILED if is_suite else _what_failed(error, polls), last_site(error))
        )
    program = replace(
        program,
        gaps=tuple(gaps),
        value=value,
        runs_once="" if code.may_always_repeat else outside.runs_once,
        cells=tuple(user.cells),
        tests=tuple(session.tests),
    )
    return Outcome(program, error, tuple(polls.open))


def _shortage(error: BaseException, limits: Limits) -> Gap | None:
    """The gap for a lack of PyTorch or of memory, which is not the code's own error."""
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return NoTorch(NO_TORCH, last_site(error))
    # CuPy's own OutOfMemoryError comes from a limit that the user has set.
    is_python_short = isinstance(error, MemoryError) and not hooks.is_stand_in(error)
    if is_python_short or is_refused_memory(error):
        return MemoryLimit(limits.passed("memory"), last_site(error))
    return None


def _is_deliberate(error: BaseException) -> bool:
    return isinstance(error, SystemExit) or last_site(error).text.startswith("raise ")


def _uses_cuda(program: Program) -> bool:
    return any(allocation.memory != "pageable" for allocation in program.allocations) or any(
        call.op not in ("host_read", "host_write") for call in program.calls
    )


def _what_failed(error: BaseException, polls: Polls) -> str:
    who = "When a poll said not yet, the code" if polls.refused else "The code"
    what = f"raised {type(error).__name__}"
    if isinstance(error, SystemExit):
        what = f"exited with {error.code!r}"
    elif message := str(error).partition("\n")[0].rstrip("."):
        what += f" ({message})"
    hint = " A trace measures no time, so its times are NaN." if "float NaN" in what else ""
    return f"{who} {what}, so the rest was not checked.{hint}"


def last_site(error: BaseException) -> Site:
    if isinstance(error, SyntaxError) and error.filename:
        return Site(error.filename, error.lineno or 1, (error.text or "").strip())
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return NOWHERE
    return Site(frames[-1].filename, frames[-1].lineno or 0, frames[-1].line or "")


def own_lines(error: BaseException, is_user: Callable[[str], bool], met: set[int]) -> BaseException:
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
            own_lines(other, is_user, met)
    return error.with_traceback(own)


def on_host(value: Any) -> Any:
    """A return value with its device arrays as NumPy arrays."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(on_host, value))
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    if type(value) is dict:
        return {key: on_host(item) for key, item in value.items()}
    if unknowns.is_wrapped(value):
        return unknowns.plain(value)
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if issubclass(type(value), tensor) and not host.log.finished:
        return value.detach().cpu().clone()
    is_array = hooks.is_stand_in(value) and hasattr(type(value), "__cuda_array_interface__")
    return value.get() if is_array else value
