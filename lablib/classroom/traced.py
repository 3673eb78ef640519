"""Exercises that are answered in real CuPy, cuda-bindings or PyTorch, and marked from a trace."""

import inspect
import io
import linecache
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import median
from typing import Any

import numpy as np

from lablib.classroom.exercises import Exercise, Hinter, Mark
from lablib.classroom.marking.child import describe
from lablib.classroom.marking.computed import Disguise, Idle, without_checks
from lablib.classroom.marking.guard import plain_exit
from lablib.classroom.marking.overlap import Overlap, Schedule
from lablib.classroom.marking.rubric import OVERLAP, RULES, SAFE, VALUES, too_much_pinned, unsafe
from lablib.classroom.marking.trials import (
    Inputs,
    as_arrays,
    as_tensors,
    described,
    for_each_array,
    request_for,
    right_parts,
)
from lablib.errors import LabError, NotRecorded
from lablib.installation import NO_TORCH, has_torch
from lablib.programs.model import Call, Program, Site
from lablib.programs.packages import is_own
from lablib.recordings.backend import obtain
from lablib.recordings.result import Result
from lablib.tracing import host, sources
from lablib.tracing.device import Device, Tamper
from lablib.tracing.limits import limits
from lablib.tracing.run import trace_function
from lablib.units import counted, format_ms

CASES = 3
LIMITS = {"seconds": 5, "calls": 2000}
_OVERRUNS = {
    "seconds": "does not return",
    "calls": f"does not return within {LIMITS['calls']:,} CUDA calls",
    "memory": "takes too much memory",
}


def sample(case: int, *shape: int) -> Any:
    """Whole numbers from 1 to 999 as float32, which differ from case to case."""
    return _sample(case, shape).copy()


@lru_cache(maxsize=4 * CASES)
def _sample(case: int, shape: tuple[int, ...]) -> Any:
    return np.random.default_rng([case, *shape]).integers(1, 1000, shape).astype(np.float32)


def cpu_work() -> None:
    """An input for an answer to call. It stands for a millisecond of other work on the CPU."""
    if host.log.sites.top:
        host.log.add("host_work", ms=1)
    else:
        time.sleep(0.001)


class _Unfinished(Exception):
    """The answer did not return, and this is the hint. `files` are those that it raised in."""

    def __init__(self, hint: str, files: Sequence[str] = ()) -> None:
        super().__init__(hint)
        self.files = files


@dataclass(frozen=True, repr=False)
class TracedMark(Mark):
    """`criteria` tells which demands are met. Neither it nor the hint depends on `real_run`."""

    criteria: dict[str, bool] = field(default_factory=dict)
    real_run: Result | None = None
    real_failure: str = ""

    def __repr__(self) -> str:
        if self.hint == NO_TORCH:
            return f"Not marked. {NO_TORCH}\n\n{self._on_a_gpu()}".rstrip()
        met = (f"{name}: {'yes' if is_met else 'no'}" for name, is_met in self.criteria.items())
        parts = [super().__repr__(), "; ".join(met).capitalize() + ".", self._on_a_gpu()]
        return "\n\n".join(filter(None, parts))

    def _on_a_gpu(self) -> str:
        if not (run := self.real_run):
            return self.real_failure and f"It could not be run on the GPU. {self.real_failure}"
        if run.crash:
            return f"On a real GPU, its process died of {run.crash}.\n[{run.source}]"
        is_lucky = self.program is not None and not (run["wrong"] or self.criteria[SAFE])
        luck = " That does not make it safe." * is_lucky
        return (
            f"On a real GPU, {run['wrong']} of {run['trials']} calls gave a wrong result.{luck} "
            f"The median call took {format_ms(median(run['total_ms']))}.\n[{run.source}]"
        )


@dataclass(frozen=True)
class TracedExercise(Exercise):
    """The answer is a function, and its caller reads the result as soon as it returns.

    `inputs` gives the arguments of cases 0, 1 and 2, and `expected` the right result for them.
    Every case must be right and safe, and keep the overlaps. The rules are held against case 0,
    and `also` is asked only if the values are right. With `on_gpu`, the CPU may move the inputs but
    not compute with them, and every item or row of the result must depend on a kernel. With
    `tensors`, the answer is in PyTorch, and gets each input array as a CPU tensor.
    """

    hint_for: Hinter = field(init=False, repr=False, compare=False)
    inputs: Inputs
    expected: Callable[..., Any]
    overlaps: Sequence[Overlap] = ()
    pinned_limit: int | None = None
    also: Callable[[Program], str | None] | None = None
    on_gpu: bool = True
    tensors: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "hint_for", lambda answer: self.judge(answer).hint)

    def mark(self, answer: Any) -> TracedMark:
        mark = self.judge(answer)
        if mark.program is None and not (mark.hint == NO_TORCH and inspect.isfunction(answer)):
            return mark
        try:
            request = request_for(answer, self.title, self.inputs, self.expected, self.tensors)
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
            programs = [self._trace(answer, self.inputs(case), case > 0) for case in range(CASES)]
        except _Unfinished as unfinished:
            return TracedMark(self, str(unfinished), None, None, dict.fromkeys(names, False))
        first = programs[0]
        hints = {
            VALUES: next(self._wrong_values(answer, programs), None),
            SAFE: next(filter(None, map(unsafe, programs)), None),
            RULES: too_much_pinned(first, self.pinned_limit),
            OVERLAP: next(self._lost_overlaps(programs), None),
        }
        if self.also and not hints[RULES]:
            hints[RULES] = hints[VALUES] or self.also(first)
        # What was not followed leaves the values unknown, so that hint comes first.
        is_followed = not any(program.calls and program.gaps for program in programs)
        hint = next(filter(None, hints.values()), None)
        criteria = {name: hints[name] is None for name in names}
        return TracedMark(self, hint if is_followed else hints[SAFE], None, first, criteria)

    def _wrong_values(self, answer: Any, programs: list[Program]) -> Iterator[str]:
        wanted = [as_arrays(self.expected(*self.inputs(case))) for case in range(CASES)]
        for case, program in enumerate(programs):
            if not all(right_parts(program.value, wanted[case])):
                given = described(self.inputs(case))
                yield f"For the arguments {given}, {_difference(program.value, wanted[case])}"
        if not self.on_gpu:
            return
        with suppress(_Unfinished):
            if any(right_parts(self._trace(answer, self.inputs(0), True, Idle()).value, wanted[0])):
                yield (
                    "The GPU must compute the whole result. Yours, or a part of it, comes out the "
                    "same if the kernels do nothing."
                )
        for case in range(CASES):
            if self._computes_on_the_cpu(answer, case, wanted[case]):
                yield (
                    "The GPU must compute the whole result. The CPU may move the inputs, but "
                    "for your result, or a part of it, the CPU computes with their values."
                )

    def _computes_on_the_cpu(self, answer: Any, case: int, wanted: Any) -> bool:
        disguise = Disguise(self.inputs(case))
        try:
            got = self._trace(answer, disguise.arguments, True, disguise).value
        except _Unfinished as unfinished:
            files = set(filter(is_own, unfinished.files)) - sources.edited.keys()
            if not files:
                return bool(unfinished.files)  # A busy machine alone can make it pass a limit.
            try:
                sources.edited.update({file: without_checks(file) for file in files})
                return self._computes_on_the_cpu(answer, case, wanted)
            finally:
                sources.edited.clear()
        return not all(right_parts(for_each_array(disguise.decoded, got), wanted))

    def _lost_overlaps(self, programs: list[Program]) -> Iterator[str]:
        """A fixed `times` is for case 0, and may be more than a case with fewer rows can reach."""
        cases = [self.inputs(case) for case in range(CASES)]
        for case, arguments in enumerate(cases if self.overlaps else ()):
            schedule, is_shorter = Schedule(programs[case]), _rows(arguments) < _rows(cases[0])
            for overlap in (o for o in self.overlaps if callable(o.times) or not is_shorter):
                if hint := schedule.hint(overlap, arguments):
                    yield f"With the arguments {described(arguments)}: {hint}" if case else hint

    def _trace(
        self, answer: Any, arguments: tuple[Any, ...], quiet: bool, tamper: Tamper | None = None
    ) -> Program:
        if self.tensors and not has_torch():
            raise _Unfinished(NO_TORCH)
        if not inspect.isfunction(answer):
            raise _Unfinished("Pass a plain function, without a decorator and without calling it.")
        try:
            inspect.signature(answer).bind(*arguments)
        except TypeError:
            raise _Unfinished(f"It is called with the arguments {described(arguments)}.") from None
        Device.tamper = tamper
        Device.watches_results = any("CPU read" in overlap[:2] for overlap in self.overlaps)
        try:
            return _traced(answer, as_tensors(arguments) if self.tensors else arguments, quiet)
        finally:
            Device.tamper, Device.watches_results = None, False


def _rows(arguments: tuple[Any, ...]) -> int:
    return next((len(v) for v in arguments if isinstance(v, list) or getattr(v, "ndim", 0) > 0), 0)


def _difference(got: Any, wanted: Any) -> str:
    if got is None:
        return "your function gives None. Does it return its result?"
    parts = right_parts(got, wanted)
    if len(parts) > 1:
        unit = "elements" if getattr(wanted, "ndim", 0) == 1 else "parts"
        first = parts.index(False)
        told = f"{parts.count(False):,} of the result's {len(parts):,} {unit} came out wrong."
        if isinstance(wanted, list) and isinstance(wanted[first], float):
            with suppress(TypeError, ValueError):
                return f"{told} result[{first}] is {got[first]:g}, and should be {wanted[first]:g}."
        return f"{told} Follow the data of result[{first}] from buffer to buffer."
    got, wanted = _in_brief(got), _in_brief(wanted)
    if got == wanted:
        return "the result has the right shape, but wrong values."
    return f"your function gives {got}, and should give {wanted}."


def _in_brief(value: Any) -> str:
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
        return f"{counted(len(value), 'array')} of {described(value[0])}"
    return described(value) if getattr(value, "ndim", 0) else describe(value)


def _traced(answer: Any, arguments: tuple[Any, ...], quiet: bool) -> Program:
    with ExitStack() as stack:
        stack.enter_context(plain_exit(answer))
        stack.callback(vars(limits).update, dict(vars(limits)))
        vars(limits).update(LIMITS, repeat=True)  # Marking calls an answer many times anyway.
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
        hint = f"Your function {did}, on {_line((places or [_end(answer)])[-1])}"
        raise _Unfinished(hint, [frame.filename for frame in frames])
    end = _end(answer)
    calls = (call if call.site.line else _by_the_caller(call, end) for call in program.calls)
    return replace(program, calls=tuple(calls), value=as_arrays(program.value))


def _by_the_caller(call: Call, end: Site) -> Call:
    """The learner did not write the function with which the result is read, so it is not named."""
    return call._replace(site=end, api="" if call.op == "host_read" else call.api)


def _end(answer: Any) -> Site:
    """The function's last line, to which the caller's read of the result is put down."""
    code = answer.__code__
    line = max(number or 0 for *_, number in code.co_lines())
    return Site(code.co_filename, line, linecache.getline(code.co_filename, line).strip())


def _line(site: Site) -> str:
    return f"line {site.line}:\n  {site.text}"
