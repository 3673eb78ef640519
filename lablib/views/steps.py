"""A program's order, as the checker knows it, laid out in lanes and rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby

from streamsan.check.clocks import Clock, is_ordered_after
from streamsan.check.ordering import Ordering
from streamsan.check.rules import OBSERVED_RULES, HostWait
from streamsan.program.calls import HOST_WAITS, QUEUED, Action
from streamsan.program.elements import is_unnamed
from streamsan.program.listing import folded, kernel_line
from streamsan.program.model import Call, Program

CPU = -1
"""The CPU's lane. Every other lane is a stream's number."""
MAX_CALLS, MAX_STREAMS = 44, 5
"""The most that one picture shows."""

_COPY_WAIT_COPY = ["memcpy_async", "stream_synchronize", "memcpy_async"]


@dataclass(eq=False)
class Step:
    """One box, from row `top` to row `bottom`. `clock` tells which queued work is over before it.

    A step that `waits` is the CPU standing still, so that work is over only before its bottom.
    A step that only `may_wait` is a call that drivers are seen to wait in, with no promise.
    `after` holds the steps that it directly follows.
    """

    call: int
    lane: int
    clock: Clock
    waits: bool = False
    may_wait: bool = False
    top: int = 0
    bottom: int = 0
    after: list["Step"] = field(default_factory=list)

    @property
    def works(self) -> bool:
        return not (self.waits or self.may_wait)


def _is_shown(call: Call) -> bool:
    """Whether a call gets a box. Set-up and device pointers get none, and events are arrows."""
    row = call.row
    is_an_arrow = row.queued and row.action in (Action.RECORD, Action.WAIT)
    is_after_the_end = bool(call.api) and not call.site.line
    return not (row.is_set_up or row.action is Action.MAP or is_an_arrow or is_after_the_end)


def _simplified(program: Program) -> dict[int, Call]:
    """The calls by their index. A traced line's kernels are one, and CuPy's own staging is none.

    Of a line's many blocking copies, as in `model.cuda()`, only the last is kept, without names.
    """
    if not program.traced:
        return dict(enumerate(program.calls))
    calls: dict[int, Call] = {}
    for line, group in groupby(enumerate(program.calls), lambda p: kernel_line(program, p[1])):
        run = dict(group)
        if line:
            run = {max(run): folded(program, list(run.values()))}
        calls |= run
    for index, call in list(calls.items()):
        before = program.calls[max(index - 3, 0) : index]
        is_repeat = program.uses_torch and [each.op for each in before] == _COPY_WAIT_COPY
        if is_repeat and before[1] == call:
            del calls[index - 3], calls[index - 2]
            calls[index - 1] = before[2]._replace(reads=(), writes=())
        elif call.op == "host_write" and is_unnamed(program, call.writes[0]):
            del calls[index]
    return calls


class Layout:
    """Places a program's steps in lanes and rows.

    Each step starts as early as CUDA allows, and lasts until the first step that must follow. So
    two steps that share a row may overlap. Of a long program, it holds the first calls.
    """

    def __init__(self, program: Program, most_streams: int = MAX_STREAMS) -> None:
        self.program = program
        self.labelled = _simplified(program)
        """Each call as its box tells it."""
        wanted = [index for index, call in self.labelled.items() if _is_shown(call)]
        chosen = self._in_first_streams(wanted[:MAX_CALLS], most_streams)
        self.left_out = len(wanted) - len(chosen)
        so_far = replace(program, calls=program.calls[: max(chosen, default=-1) + 1])
        self._ordering = Ordering(so_far)
        self.steps = [step for index in chosen for step in self._steps_of(index)]
        self.lanes = sorted({CPU} | {step.lane for step in self.steps})
        self._place()
        self.rows = max((step.bottom for step in self.steps), default=0)
        self._stretch()

    def overlapping_rows(self) -> list[int]:
        working = [step for step in self.steps if step.works]
        return [r for r in range(self.rows) if sum(s.top <= r < s.bottom for s in working) > 1]

    def overlaps(self) -> Iterator[tuple[Step, Step]]:
        """Every pair of steps that may be under way together, whether or not they share a row."""
        pairs = combinations((step for step in self.steps if step.works), 2)
        return (pair for pair in pairs if not _precedes(*pair))

    def waits_for_nothing(self, step: Step) -> bool:
        return not self.left_out and all(source.lane == CPU for source in step.after)

    def event_wait(self, source: Step, step: Step) -> int | None:
        """The `stream_wait_event` call that puts a stream's step after another stream's, if any."""
        return self._ordering.event_wait(source.call, step.call)

    def _lane(self, index: int) -> int:
        call = self.program.calls[index]
        return call.stream if call.op in QUEUED else CPU

    def _in_first_streams(self, indices: list[int], most: int) -> list[int]:
        """Those of the calls that are the CPU's, or in the first few streams."""
        lanes = list(dict.fromkeys([CPU, *map(self._lane, indices)]))[: most + 1]
        return [index for index in indices if self._lane(index) in lanes]

    def _steps_of(self, index: int) -> Iterator[Step]:
        ordering, lane = self._ordering, self._lane(index)
        yield Step(index, lane, ordering.started[index], ordering.calls[index].op in HOST_WAITS)
        if lane == CPU:
            return
        seen = OBSERVED_RULES.get(ordering.situations[index])
        call, *following = self.program.calls[index : index + 2]
        if call.api and any(c.op in HOST_WAITS and c.site == call.site for c in following):
            seen = None  # The library's own wait gets a box, which says more.
        if ordering.host_wait(index) in (HostWait.COMPLETE, HostWait.STAGED):
            yield Step(index, CPU, ordering.issued[index + 1], waits=True)
        elif seen and seen.host_wait in (HostWait.COMPLETE, HostWait.STAGED, HostWait.SOURCE):
            yield Step(index, CPU, ordering.issued[index + 1], may_wait=True)

    def _place(self) -> None:
        for place, step in enumerate(self.steps):
            latest = {s.lane: s for s in self.steps[:place] if _precedes(s, step)}.values()
            step.after = [s for s in latest if not any(_precedes(s, other) for other in latest)]
            ready = max((s.bottom for s in latest), default=0)
            arrives = max((s.bottom for s in latest if s.lane == CPU), default=0)
            step.top = arrives if step.waits else ready
            step.bottom = max(step.top + 1, ready)

    def _stretch(self) -> None:
        for step in filter(lambda step: step.works, self.steps):
            later = [s for s in self.steps if _precedes(step, s)]
            ends = (s.bottom if s.waits and step.lane != CPU else s.top for s in later)
            step.bottom = min(ends, default=self.rows)


def _precedes(first: Step, second: Step) -> bool:
    if first.lane == CPU:
        return first.call < second.call
    return first is not second and is_ordered_after(second.clock, first.lane, first.call)
