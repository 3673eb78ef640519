"""What an exercise demands of a program: safety, the same data flow, and room to overlap."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from lablib.checker.ordering import Ordering
from lablib.checker.report import Report
from lablib.checker.rules import Basis
from lablib.checker.survey import Survey, Verdict
from lablib.programs.flow import trace
from lablib.programs.listing import CUDA_NAMES
from lablib.programs.model import COPIES, Call, Memory, Program, require_program
from lablib.units import counted, format_size

Step = tuple[str, int]
"""The n-th call of a sort, counted from 0: ("launch", 1) is the second kernel."""

_WORDS = {
    "host_write": "CPU write",
    "host_read": "CPU read",
    "host_work": "CPU work",
    "launch": "kernel",
    "busy": "busy kernel",
}


class Flow(NamedTuple):
    """`reader` must see `size` bytes that `writer` wrote, through any copies.

    `at` is where in their buffer they must begin, if that matters.
    """

    writer: Step
    reader: Step
    size: int
    at: int | None = None


@dataclass(frozen=True)
class Demands:
    """Call it with a program to get the first hint, or None.

    `counts` and `spent_ms` are the work that must remain. No pair in `overlaps` may be ordered,
    not even by a wait that drivers are only seen to make.
    With `long_kernels`, each busy call stands for the length of the launch behind it.
    `also` is a last check of the exercise's own.
    """

    counts: Mapping[str, int]
    flows: Sequence[Flow] = ()
    overlaps: Sequence[tuple[Step, Step]] = ()
    spent_ms: Mapping[str, float] = field(default_factory=dict)
    kernels_use: Memory | None = Memory.DEVICE
    pinned_limit: int | None = None
    long_kernels: bool = False
    also: Callable[[Program], str | None] = lambda _: None

    def __call__(self, program: Program) -> str | None:
        steps = _steps(require_program(program))
        stages = (
            self._dropped_work,
            self._unsafe,
            self._broken_flow,
            self._wrong_memory,
            self._lost_overlap,
        )
        hints = (hint for stage in stages for hint in stage(program, steps))
        return next(hints, None) or self.also(program)

    def _dropped_work(self, program: Program, steps: dict[Step, int]) -> Iterator[str]:
        for sort, wanted in self.counts.items():
            found = sum(other == sort for other, _ in steps)
            if found != wanted:
                work = counted(wanted, f"cuda.{sort} call" if sort in CUDA_NAMES else sort)
                yield f"The work must stay as it was: {work}, and you have {found}."
        for op, ms in self.spent_ms.items():
            if sum(call.ms for call in program.calls if call.op == op) < ms - 1e-9:
                yield f"The work must stay as it was: {ms:g} ms of {_WORDS[op]} in all."
        for call, behind in pairwise((*program.calls, None)):
            together = call and behind and (behind.op, behind.stream) == ("launch", call.stream)
            if self.long_kernels and call and call.op == "busy" and not together:
                yield (
                    f"The busy call on line {call.site.line} and the launch behind it stand for "
                    "one long kernel. Keep them together, in one stream."
                )

    def _unsafe(self, program: Program, _: dict[Step, int]) -> Iterator[str]:
        report = Report(program)
        if report.findings:
            lucky = report.verdict is Verdict.UNPROMISED
            opening = "It is right only by luck." if lucky else "The checker objects."
            others = len(report.findings) - 1
            more = f"\n({counted(others, 'more finding')} after this one.)" if others else ""
            yield f"{opening}\n{report.findings[0].describe(with_fix=False)}{more}"

    def _broken_flow(self, program: Program, steps: dict[Step, int]) -> Iterator[str]:
        seen: dict[tuple[int, int], list[range]] = defaultdict(list)
        for read in trace(program):
            for lo, hi, origin in read.runs:
                seen[origin, read.call].append(range(lo, hi))
        for writer, reader, size, at in self.flows:
            parts = seen[steps[writer], steps[reader]]
            if sum(map(len, parts)) < size or at not in (None, parts[0].start):
                yield (
                    f"{_name(program, steps, reader, capital=True)} no longer gets the "
                    f"{format_size(size)} that {_name(program, steps, writer)} wrote, "
                    "in their place. "
                    "Follow those bytes from buffer to buffer."
                )

    def _wrong_memory(self, program: Program, _: dict[Step, int]) -> Iterator[str]:
        survey = Survey(program)
        for call, situation in zip(program.calls, survey.situations, strict=True):
            kinds = {program.memory_of(buffer) for buffer in call.buffers}
            if call.op == "launch" and self.kernels_use and kinds - {self.kernels_use}:
                yield f"The kernel on line {call.site.line} must keep to {self.kernels_use} memory."
            if self.overlaps and call.op in COPIES and "pageable" in situation:
                yield (
                    f"The copy on line {call.site.line} can hold the CPU up, whatever its name. "
                    "Which kind of memory is at its host end?"
                )
        pinned = sum(
            len(c.subject) for c in program.calls if c.op in ("host_alloc", "host_register")
        )
        if self.pinned_limit is not None and pinned > self.pinned_limit:
            yield f"You pin {format_size(pinned)}, and may pin {format_size(self.pinned_limit)}."

    def _lost_overlap(self, program: Program, steps: dict[Step, int]) -> Iterator[str]:
        seen = Ordering(Survey(program), Basis.SEEN)
        for one, other in self.overlaps:
            if not seen.may_overlap(steps[one], steps[other]):
                pair = " and ".join(_name(program, steps, step) for step in (one, other))
                yield (
                    f"It is safe, but {pair} cannot overlap. "
                    "Which wait, blocking call or shared stream keeps them apart?"
                )


def _steps(program: Program) -> dict[Step, int]:
    steps: dict[Step, int] = {}
    so_far: dict[str, int] = defaultdict(int)
    for index, call in enumerate(program.calls):
        sort = _sort(program, call)
        steps[sort, so_far[sort]] = index
        so_far[sort] += 1
    return steps


def _sort(program: Program, call: Call) -> str:
    """The call's name, except that a copy is an upload, a download or a plain copy."""
    if call.op not in COPIES:
        return call.op
    from_device, to_device = (program.memory_of(b) is Memory.DEVICE for b in call.buffers)
    return "copy" if from_device == to_device else "upload" if to_device else "download"


def _name(program: Program, steps: dict[Step, int], step: Step, capital: bool = False) -> str:
    sort, number = step
    word = _WORDS.get(sort, sort)
    name = f"{word} {number + 1}" if (sort, 1) in steps else f"the {word}"
    name = name[0].upper() + name[1:] if capital else name
    return f"{name} (line {program.calls[steps[step]].site.line})"
