"""Exercises that are answered in real CuPy, cuda-bindings or PyTorch, and marked from a trace."""

import inspect
import io
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from lablib.api import Player, play
from lablib.classroom.exercises import Exercise, Hinter, Mark
from lablib.classroom.marking.caller import last_line, own_part, unsafe_for_caller
from lablib.classroom.marking.child import describe
from lablib.classroom.marking.computed import Disguise, Idle, without_checks
from lablib.classroom.marking.guard import plain_exit
from lablib.classroom.marking.overlap import Allowed, Overlap, Schedule
from lablib.classroom.marking.rubric import OVERLAP, RULES, SAFE, VALUES
from lablib.classroom.marking.rules import too_much_pinned
from lablib.classroom.marking.trials import (
    Inputs,
    as_arrays,
    as_tensors,
    described,
    for_each_array,
    request_for,
    right_parts,
)
from lablib.classroom.marking.witness import Witness
from lablib.errors import BadValue, LabError, NotRecorded
from lablib.installation import has_torch
from lablib.recordings.backend import obtain
from lablib.recordings.result import Result
from lablib.views.picture import Picture
from streamsan.check.report import Report
from streamsan.program.elements import STAGING
from streamsan.program.model import Gap, Program, Site
from streamsan.program.origin import Edited
from streamsan.program.packages import is_own
from streamsan.torch_versions import NO_TORCH
from streamsan.trace.current import Options, log_cpu_work
from streamsan.trace.device import Tamper
from streamsan.trace.gaps import CallLimit, MemoryLimit, NoCudaCall, NoTorch, TimeLimit
from streamsan.trace.limits import limits
from streamsan.trace.run import trace_function
from streamsan.units import counted, format_ms
from streamsan.wording import shortened

CASES = 3
_NOWHERE = Site("", 0, "")
LIMITS: dict[str, Any] = {"seconds": 5, "calls": 2000}
_OVERRUNS: dict[type[Gap], str] = {
    TimeLimit: "does not return",
    CallLimit: f"does not return within {LIMITS['calls']:,} CUDA calls",
    MemoryLimit: "takes too much memory",
}
_ONLY_IN_PROGRAM_ORDER = (
    '"Right values" means right in program order: as if each line waited for the one before.'
)


def sample(case: int, *shape: int) -> Any:
    """Whole numbers from 1 to 999 as float32, which differ from case to case."""
    return _sample(case, shape).copy()


@lru_cache(maxsize=4 * CASES)
def _sample(case: int, shape: tuple[int, ...]) -> Any:
    return np.random.default_rng([case, *shape]).integers(1, 1000, shape).astype(np.float32)


def cpu_work() -> None:
    """An input for an answer to call. It stands for a millisecond of other work on the CPU."""
    if not log_cpu_work(ms=1):
        time.sleep(0.001)


class _Unfinished(Exception):
    """The answer did not return, and this is the hint. `files` are those that it raised in."""

    def __init__(self, hint: str, files: Sequence[str] = ()) -> None:
        super().__init__(hint)
        self.files = files


class _Trace(NamedTuple):
    """`worst` is the least safe run, and ends with the caller's read of the result.

    `own` holds the learner's calls on a slow GPU, where only a poll that loops is a wait.
    """

    worst: Program
    own: Program


@dataclass(frozen=True, repr=False)
class TracedMark(Mark):
    """`criteria` tells which demands are met. Neither it nor the hint depends on `real_run`.

    `runs` has the answer's own calls in each case, if all of them could be followed.
    """

    exercise: "TracedExercise"
    criteria: dict[str, bool] = field(default_factory=dict)
    real_run: Result | None = None
    real_failure: str = ""
    lacks_torch: bool = False
    runs: Sequence[Program] = ()
    broken_rule: str | None = None

    @property
    def picture(self) -> Picture | None:
        """The picture of case 0, unless it would say "safe" under a hint about a fault."""
        if self.program and not self.criteria[SAFE] and Report(self.program).verdict == "safe":
            return None
        return super().picture

    def _allowed(self) -> list[Allowed]:
        """For each overlap, the first case that falls short of it, or else case 0."""
        if not self.criteria[VALUES]:  # Then there is no telling which steps the result needs.
            return []
        allowed: dict[int, Allowed] = {}
        for _, number, schedule, arguments in self.exercise._demands(self.runs):
            found = schedule.allowed(self.exercise.overlaps[number], arguments)
            if allowed.setdefault(number, found).is_enough and not found.is_enough:
                allowed[number] = found
        return list(allowed.values())

    def __repr__(self) -> str:
        if self.lacks_torch:
            return f"Not marked. {NO_TORCH}\n\n{self._on_a_gpu()}".rstrip()
        met = (f"{name}: {'yes' if is_met else 'no'}" for name, is_met in self.criteria.items())
        summary = ["; ".join(met).capitalize() + "."]
        if self.criteria[VALUES] and not self.criteria[SAFE]:
            summary.append(_ONLY_IN_PROGRAM_ORDER)
        if self.broken_rule and self.broken_rule != self.hint:
            summary.append(f"The exercise's rules: {self.broken_rule}")
        elif self.broken_rule and not self.criteria[VALUES]:
            summary.append("The exercise's rules count as unmet until the values are right.")
        parts = [super().__repr__(), "\n".join(summary), self._on_a_gpu()]
        return "\n\n".join(filter(None, parts))

    def _on_a_gpu(self) -> str:
        if not (run := self.real_run):
            return self.real_failure and f"It could not be run on the GPU. {self.real_failure}"
        if run.crash:
            return f"On a real GPU, its process died of {run.crash}.\n[{run.source}]"
        is_right_but_unsafe = self.program is not None and not (run["wrong"] or self.criteria[SAFE])
        warning = " That does not make it safe." if is_right_but_unsafe else ""
        counts = f"On a real GPU, {run['wrong']} of {run['trials']} calls gave a wrong result."
        if run["wrong"]:  # A call that returns too soon is quick, so its time would mislead.
            return f"{counts}\n[{run.source}]"
        time = f"A whole call took {format_ms(median(run['total_ms']))} (the median)."
        return f"{counts}{warning} {time}\n[{run.source}]"


@dataclass(frozen=True)
class TracedExercise(Exercise):
    """The answer is a function, and its caller reads the result as soon as it returns.

    `inputs` gives the arguments of cases 0, 1 and 2, and `expected` the right result for them.
    Every case must be right and safe, and keep the overlaps. The rules are held against case 0,
    and `also` is asked only if the values are right. With `on_gpu`, the CPU may move the inputs but
    not compute with them, and every item or row of the result must depend on a kernel. With
    `all_on_gpu`, the CPU may not compute with what the kernels give either. With `tensors`, the
    answer is in PyTorch, and gets each input array as a CPU tensor. With `also_if_fast`, `also`
    gets the run in which every poll says "done".
    """

    hint_for: Hinter = field(init=False, repr=False, compare=False)
    inputs: Inputs
    expected: Callable[..., Any]
    overlaps: Sequence[Overlap] = ()
    pinned_limit: int | None = None
    also: Callable[[Program], str | None] | None = None
    on_gpu: bool = True
    tensors: bool = False
    all_on_gpu: bool = False
    also_if_fast: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "hint_for", lambda answer: self.judge(answer).hint)

    def mark(self, answer: Any) -> TracedMark:
        mark = self.judge(answer)
        if mark.program is None and not (mark.lacks_torch and inspect.isfunction(answer)):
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

    def play(self, answer: Any) -> Player:
        """The player for the first case in which the answer is not safe, or else for case 0."""
        if self.tensors and not has_torch():
            return play(Program(self.title, (), (), (), (), gaps=(NoTorch(NO_TORCH, _NOWHERE),)))
        try:
            runs = [self._trace(answer, self.inputs(n), Tamper(), True).worst for n in range(CASES)]
        except _Unfinished as unfinished:
            raise BadValue(str(unfinished), "Mend that, and then play it.") from None
        end = last_line(answer)
        programs = [program for run in runs for program in (own_part(run, end), run)]
        return play(next((each for each in programs if Report(each).findings), programs[0]))

    def judge(self, answer: Any) -> TracedMark:
        """The mark without the real run."""
        unmet = dict.fromkeys(self._criteria(), False)
        if self.tensors and not has_torch():
            return TracedMark(self, NO_TORCH, None, None, unmet, lacks_torch=True)
        wanted = [as_arrays(self.expected(*self.inputs(case))) for case in range(CASES)]
        cases = [self.inputs(case) for case in range(CASES)]
        witnesses = [Witness(cases[0], wanted[0] if self.all_on_gpu else ())]
        witnesses += map(Witness, cases[1:])
        try:
            traces = [self._trace(answer, cases[n], witnesses[n], n > 0) for n in range(CASES)]
        except _Unfinished as unfinished:
            return TracedMark(self, str(unfinished), None, None, unmet)
        end = last_line(answer)
        slow, worst = traces[0].own, own_part(traces[0].worst, end)
        faults = (unsafe_for_caller(trace.worst, end) for trace in traces)
        runs = [trace.own for trace in traces]
        hints = {
            VALUES: self._wrong_values(traces, wanted)
            or self._work_of_the_cpu(answer, wanted, witnesses[0]),
            SAFE: next(filter(None, faults), None),
            RULES: too_much_pinned(slow, self.pinned_limit),
            OVERLAP: self._lost_overlap(runs),
        }
        if self.also and not hints[RULES]:
            hints[RULES] = hints[VALUES] or self.also(worst if self.also_if_fast else slow)
        hint = next(filter(None, hints.values()), None)
        if any(map(_has_gaps, traces)):  # What was not followed leaves the values unknown.
            hint, runs = hints[SAFE], []
        shown = worst if hints[SAFE] else slow
        if self._overlaps_a("pinned write"):
            shown = _with_staging_drawn(shown)
        criteria = {name: hints[name] is None for name in unmet}
        return TracedMark(self, hint, None, shown, criteria, runs=runs, broken_rule=hints[RULES])

    def _wanted_overlaps(self) -> list[Overlap]:
        return list(self.overlaps)

    def _criteria(self) -> list[str]:
        names = [VALUES, SAFE]
        if self.pinned_limit is not None or self.also:
            names.append(RULES)
        if self.overlaps:
            names.append(OVERLAP)
        return names

    def _overlaps_a(self, step: str) -> bool:
        return any(step in (overlap.one, overlap.other) for overlap in self.overlaps)

    def _wrong_values(self, traces: list[_Trace], wanted: list[Any]) -> str | None:
        for case, trace in enumerate(traces):
            if not all(right_parts(trace.own.value, wanted[case])):
                given = described(self.inputs(case))
                return f"For the arguments {given}, {_difference(trace.own.value, wanted[case])}"
        return None

    def _work_of_the_cpu(self, answer: Any, wanted: list[Any], witness: Witness) -> str | None:
        """A hint if the CPU computes any part of the result."""
        if not self.on_gpu:
            return None
        rule = "The GPU must compute the whole result."
        with suppress(_Unfinished):  # An answer that checks its result may well stop here.
            if any(right_parts(self._trace(answer, self.inputs(0), Idle()).own.value, wanted[0])):
                return f"{rule} Yours, or a part of it, is the same if the kernels do nothing."
        try:
            if any(self._computes_on_the_cpu(answer, n, wanted[n], {}) for n in range(CASES)):
                return (
                    f"{rule} The CPU may move the inputs, but for your result, or a part of it, "
                    "the CPU computes with their values."
                )
        except _Unfinished as limit:
            return f"{rule} To check that, the CPU is shown other values than the kernels. {limit}"
        if witness.unwritten.size:
            return (
                f"{rule} No kernel of yours writes its value {witness.unwritten[-1]:g}, so the CPU "
                "does the last step."
            )
        return None

    def _computes_on_the_cpu(
        self, answer: Any, case: int, wanted: Any, edited: dict[str, Edited]
    ) -> bool:
        """Whether disguised inputs spoil the result. Raises `_Unfinished` if it meets a limit."""
        disguise = Disguise(self.inputs(case))
        try:
            got = self._trace(answer, disguise.arguments, disguise, edited=edited).own.value
        except _Unfinished as unfinished:
            if not unfinished.files:
                raise
            files = set(filter(is_own, unfinished.files)) - edited.keys()
            if not files:
                return True
            unchecked = {file: without_checks(file) for file in files}
            return self._computes_on_the_cpu(answer, case, wanted, edited | unchecked)
        return not all(right_parts(for_each_array(disguise.decoded, got), wanted))

    def _demands(
        self, runs: Sequence[Program]
    ) -> Iterator[tuple[int, int, Schedule, tuple[Any, ...]]]:
        """Each case and the number of each overlap asked of it, with its schedule and arguments."""
        cases = [self.inputs(case) for case in range(CASES)]
        for case, run in enumerate(runs if self.overlaps else ()):
            schedule, arguments = Schedule(run), cases[case]
            is_shorter = _rows(arguments) < _rows(cases[0])
            for number, overlap in enumerate(self.overlaps):
                # A fixed number is for case 0, and fewer rows may not reach it.
                if callable(overlap.times) or not is_shorter:
                    yield case, number, schedule, arguments

    def _lost_overlap(self, runs: Sequence[Program]) -> str | None:
        for case, number, schedule, arguments in self._demands(runs):
            if hint := schedule.hint(self.overlaps[number], arguments):
                return f"With the arguments {described(arguments)}: {hint}" if case else hint
        return None

    def _trace(
        self,
        answer: Any,
        arguments: tuple[Any, ...],
        tamper: Tamper,
        quiet: bool = True,
        edited: dict[str, Edited] | None = None,
    ) -> _Trace:
        if not inspect.isfunction(answer):
            raise _Unfinished("Pass a plain function, without a decorator and without calling it.")
        try:
            inspect.signature(answer).bind(*arguments)
        except TypeError:
            raise _Unfinished(f"It is called with the arguments {described(arguments)}.") from None
        options = Options(
            replace(limits, **LIMITS, repeat=True),  # Marking calls an answer many times anyway.
            edited or {},
            tamper,
            watches_results=self._overlaps_a("CPU read"),
        )
        return _traced(answer, as_tensors(arguments) if self.tensors else arguments, quiet, options)


def _has_gaps(trace: _Trace) -> bool:
    """Whether something was not followed. The gap that says "no CUDA call" does not count."""
    return any(not isinstance(gap, NoCudaCall) for gap in trace.worst.gaps)


def _with_staging_drawn(program: Program) -> Program:
    """Names CuPy's own pinned buffers, so that a picture shows the CPU's writes into them."""
    blocks = (
        block._replace(name="pinned by CuPy") if block.name == STAGING else block
        for block in program.allocations
    )
    return replace(program, allocations=tuple(blocks))


def _rows(arguments: tuple[Any, ...]) -> int:
    return next((len(v) for v in arguments if isinstance(v, list) or getattr(v, "ndim", 0) > 0), 0)


def _difference(got: Any, wanted: Any) -> str:
    if got is None:
        return "your function gives None. Does it return its result?"
    parts = right_parts(got, wanted)
    if len(parts) > 1:
        unit = "elements" if getattr(wanted, "ndim", 0) == 1 else "parts"
        first = parts.index(False)
        summary = f"{parts.count(False):,} of the result's {len(parts):,} {unit} came out wrong."
        if isinstance(wanted, list) and isinstance(wanted[first], float):
            with suppress(TypeError, ValueError):
                return (
                    f"{summary} result[{first}] is {got[first]:g}, and should be {wanted[first]:g}."
                )
        return f"{summary} Follow the data of result[{first}] from buffer to buffer."
    got, wanted = _in_brief(got), _in_brief(wanted)
    if got == wanted:
        return "the result has the right shape, but wrong values."
    return f"your function gives {got}, and should give {wanted}."


def _in_brief(value: Any) -> str:
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
        return f"{counted(len(value), 'array')} of {described(value[0])}"
    return described(value) if getattr(value, "ndim", 0) else describe(value)


def _traced(answer: Any, arguments: tuple[Any, ...], quiet: bool, options: Options) -> _Trace:
    with plain_exit(answer), redirect_stdout(io.StringIO()) if quiet else nullcontext():
        outcome = trace_function(answer, arguments, {}, read_result=True, options=options)
    program, error = outcome.program, outcome.own_error
    for gap in program.gaps:
        if overrun := _OVERRUNS.get(type(gap)):
            raise _Unfinished(f"Your function {overrun}. It was stopped on {_line(gap.site)}")
    if error:
        did = f"raises {type(error).__name__}: {shortened(str(error), 200)}".rstrip(":. ")
        frames = traceback.extract_tb(error.__traceback__)
        places = [Site(frame.filename, frame.lineno or 0, frame.line or "") for frame in frames]
        hint = f"Your function {did}, on {_line((places or [last_line(answer)])[-1])}"
        raise _Unfinished(hint, [frame.filename for frame in frames])
    value = as_arrays(program.value)
    own = own_part(replace(program.slowest or program, value=value), last_line(answer))
    return _Trace(replace(program, value=value), own)


def _line(site: Site) -> str:
    return f"line {site.line}:\n  {site.text}"
