"""Exercises that are answered in real CuPy or cuda-bindings, and marked from a trace."""

import inspect
import io
import linecache
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

import numpy as np

from lablib.classroom.exercises import Exercise, Hinter, Mark
from lablib.classroom.marking.child import describe
from lablib.classroom.marking.guard import plain_exit
from lablib.classroom.marking.overlap import Overlap, Schedule
from lablib.classroom.marking.rubric import OVERLAP, RULES, SAFE, VALUES, too_much_pinned, unsafe
from lablib.classroom.marking.trials import Inputs, described, request_for, right_parts
from lablib.errors import LabError, NotRecorded
from lablib.programs.model import Program, Site
from lablib.recordings.backend import obtain
from lablib.recordings.result import Result
from lablib.tracing import host
from lablib.tracing.device import idle_kernels
from lablib.tracing.limits import limits
from lablib.tracing.run import trace_function
from lablib.units import format_ms

CASES = 3
LIMITS = {"seconds": 5, "calls": 2000}
_OVERRUNS = {
    "seconds": "does not return",
    "calls": f"does not return within {LIMITS['calls']:,} CUDA calls",
    "memory": "takes too much memory",
}


def sample(case: int, *shape: int) -> Any:
    """Whole numbers from 1 to 999 as float32, which differ from case to case."""
    return np.random.default_rng([case, *shape]).integers(1, 1000, shape).astype(np.float32)


def cpu_work() -> None:
    """An input for an answer to call. It stands for a millisecond of other work on the CPU."""
    if host.log.sites.top:
        host.log.add("host_work", ms=1)
    else:
        time.sleep(0.001)


class _Unfinished(Exception):
    """The answer did not return, and this is the hint."""


@dataclass(frozen=True, repr=False)
class TracedMark(Mark):
    """`criteria` tells which demands are met. Neither it nor the hint depends on `real_run`."""

    criteria: dict[str, bool] = field(default_factory=dict)
    real_run: Result | None = None
    real_failure: str = ""

    def __repr__(self) -> str:
        met = (f"{name}: {'yes' if is_met else 'no'}" for name, is_met in self.criteria.items())
        parts = [super().__repr__(), "; ".join(met).capitalize() + ".", self._on_a_gpu()]
        return "\n\n".join(filter(None, parts))

    def _on_a_gpu(self) -> str:
        if not (run := self.real_run):
            return self.real_failure and f"It could not be run on the GPU. {self.real_failure}"
        if run.crash:
            return f"On a real GPU, its process died of {run.crash}.\n[{run.source}]"
        luck = "" if run["wrong"] or self.criteria[SAFE] else " That does not make it safe."
        return (
            f"On a real GPU, {run['wrong']} of {run['trials']} calls gave a wrong result.{luck} "
            f"The median call took {format_ms(median(run['total_ms']))}.\n[{run.source}]"
        )


@dataclass(frozen=True)
class TracedExercise(Exercise):
    """The answer is a function, and its caller reads the result as soon as it returns.

    `inputs` gives the arguments of cases 0, 1 and 2, and `expected` the right result for them.
    Every case must be right and safe. The other demands are held against case 0, and `also` is
    asked only if the values are right. With `on_gpu`, every item or row of the result must depend
    on a kernel.
    """

    hint_for: Hinter = field(init=False, repr=False, compare=False)
    inputs: Inputs
    expected: Callable[..., Any]
    overlaps: Sequence[Overlap] = ()
    pinned_limit: int | None = None
    also: Callable[[Program], str | None] | None = None
    on_gpu: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "hint_for", lambda answer: self.judge(answer).hint)

    def mark(self, answer: Any) -> TracedMark:
        mark = self.judge(answer)
        if mark.program is None:
            return mark
        try:
            request = request_for(answer, self.title, self.inputs, self.expected)
        except LabError:  # It uses something that cannot be sent to the worker.
            return mark
        try:
            return replace(mark, real_run=obtain(request))
        except NotRecorded:
            return mark
        except LabError as error:
            return replace(mark, real_failure=error.cause)

    def judge(self, answer: Any) -> TracedMark:
        """The mark without the real run."""
        has_rules = self.pinned_limit is not None or self.also
        names = [VALUES, SAFE, *[RULES] * bool(has_rules), *[OVERLAP] * bool(self.overlaps)]
        try:
            programs = [_trace(answer, self.inputs(case), case > 0) for case in range(CASES)]
        except _Unfinished as unfinished:
            return TracedMark(self, str(unfinished), None, None, dict.fromkeys(names, False))
        first, schedule = programs[0], Schedule(programs[0])
        hints = {
            VALUES: next(self._wrong_values(answer, programs), None),
            SAFE: next(filter(None, map(unsafe, programs)), None),
            RULES: too_much_pinned(first, self.pinned_limit),
            OVERLAP: next(filter(None, map(schedule.hint, self.overlaps)), None),
        }
        if self.also and not hints[RULES]:
            hints[RULES] = hints[VALUES] or self.also(first)
        # What was not followed leaves the values unknown, so that hint comes first.
        is_followed = not any(program.calls and program.gaps for program in programs)
        hint = next(filter(None, hints.values()), None)
        criteria = {name: hints[name] is None for name in names}
        return TracedMark(self, hint if is_followed else hints[SAFE], None, first, criteria)

    def _wrong_values(self, answer: Any, programs: list[Program]) -> Iterator[str]:
        wanted = [self.expected(*self.inputs(case)) for case in range(CASES)]
        for case, program in enumerate(programs):
            if not all(right_parts(program.value, wanted[case])):
                given = described(self.inputs(case))
                yield f"For the arguments {given}, {_difference(program.value, wanted[case])}"
        if self.on_gpu:
            token = idle_kernels.set(True)
            try:
                regardless = any(right_parts(_trace(answer, self.inputs(0), True).value, wanted[0]))
            except _Unfinished:
                regardless = False
            finally:
                idle_kernels.reset(token)
            if regardless:
                yield (
                    "The GPU must compute the whole result. Yours, or a part of it, comes out the "
                    "same if the kernels do nothing."
                )


def _difference(got: Any, wanted: Any) -> str:
    if got is None:
        return "your function gives None. Does it return its result?"
    parts = right_parts(got, wanted)
    if len(parts) > 1:
        unit = "elements" if getattr(wanted, "ndim", 0) == 1 else "parts"
        return (
            f"{parts.count(False):,} of the result's {len(parts):,} {unit} came out wrong. "
            f"Follow the data of result[{parts.index(False)}] from buffer to buffer."
        )
    got, wanted = (described(v) if getattr(v, "ndim", 0) else describe(v) for v in (got, wanted))
    if got == wanted:
        return "the result has the right shape, but wrong values."
    return f"your function gives {got}, and should give {wanted}."


def _trace(answer: Any, arguments: tuple[Any, ...], quiet: bool) -> Program:
    if not inspect.isfunction(answer):
        raise _Unfinished("Pass a plain function, without a decorator and without calling it.")
    try:
        inspect.signature(answer).bind(*arguments)
    except TypeError:
        raise _Unfinished(f"It is called with the arguments {described(arguments)}.") from None
    with ExitStack() as stack:
        stack.enter_context(plain_exit(answer))
        stack.callback(vars(limits).update, dict(vars(limits)))
        vars(limits).update(LIMITS)
        if quiet:
            stack.enter_context(redirect_stdout(io.StringIO()))
        outcome = trace_function(answer, arguments, {}, read_result=True)
        stopped = {limits.passed(name): did for name, did in _OVERRUNS.items()}
    program, error = outcome.program, outcome.own_error
    for reason, site in program.gaps:
        if reason in stopped:
            raise _Unfinished(f"Your function {stopped[reason]}. It was stopped on {_line(site)}")
    if error:
        did = f"raises {type(error).__name__}: {str(error)[:200]}".rstrip(":. ")
        frames = traceback.extract_tb(error.__traceback__)
        places = [Site(frame.filename, frame.lineno or 0, frame.line or "") for frame in frames]
        raise _Unfinished(f"Your function {did}, on {_line((places or [_end(answer)])[-1])}")
    end = _end(answer)
    calls = (call if call.site.line else call._replace(site=end) for call in program.calls)
    return replace(program, calls=tuple(calls))


def _end(answer: Any) -> Site:
    """The function's last line, to which the caller's read of the result is put down."""
    code = answer.__code__
    line = max(number or 0 for *_, number in code.co_lines())
    return Site(code.co_filename, line, linecache.getline(code.co_filename, line).strip())


def _line(site: Site) -> str:
    return f"line {site.line}:\n  {site.text}"
