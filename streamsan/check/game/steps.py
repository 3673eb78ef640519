"""The steps of a game, and what each must follow. All order comes from the checker's clocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from streamsan.check.clocks import Clock, is_ordered_after
from streamsan.check.game.blocks import Landing
from streamsan.check.game.window import Window
from streamsan.check.labels import short_noun, wait_label, work_label
from streamsan.check.ordering import Ordering
from streamsan.check.rules import HostWait
from streamsan.program.calls import HOST_WAITS, Action
from streamsan.program.elements import array_name, is_unnamed
from streamsan.program.listing import stream_name
from streamsan.program.model import DEFAULT_STREAM, Call, Region, Site

_QUEUED_AS = {
    Action.RECORD: "record",
    Action.WAIT: "wait",
    Action.ALLOCATE: "allocation",
    Action.FREE: "free",
}


class Kind(StrEnum):
    CALL = "call"
    """The CPU makes a call, or returns from one."""
    DROP = "drop"
    TAKE = "take"
    """A block goes back to its pool, or a new array lands on it."""
    WORK = "work"
    EARLY = "early"
    """A copy reads its source ahead of its place in the stream."""
    MARKER = "marker"
    """A record or a wait in a stream. It is there to be seen: the work carries the order."""
    END = "end"


@dataclass(eq=False)
class Step:
    """One thing that the CPU or a stream does. `after` says why it follows each earlier step.

    A stream's number is its `lane`, and the CPU's threads count down from -1. An automatic step
    is no move of the player's: it happens as soon as it may, which rules out no order of the rest.
    """

    number: int
    kind: Kind
    call: int
    lane: int
    site: Site
    does: str
    after: dict["Step", str] = field(default_factory=dict, repr=False)
    reads: tuple[Region, ...] = ()
    writes: tuple[Region, ...] = ()
    subject: int | None = None
    """The allocation that it makes, frees, registers, unregisters, drops or takes."""
    queued_by: "Step | None" = field(default=None, repr=False)
    is_automatic: bool = False
    where: str = ""
    """Such as "line 9", or "line 9 (2nd time)"."""
    who: str = ""
    """Such as "the upload on line 9"."""
    past: int = 0
    """A bit for every step that must come before it."""

    def follow(self, other: "Step", why: str = "") -> None:
        if not self.follows(other):
            self.after[other] = why
            self.past |= other.past | 1 << other.number

    def follows(self, other: "Step") -> bool:
        return bool(self.past >> other.number & 1)


def steps_of(
    window: Window, ordering: Ordering, landed: dict[int, Landing], read_early: set[int]
) -> list[Step]:
    """The steps in program order. The copies in `read_early` get a step of their own to read in."""
    builder = _Builder(window, ordering, landed, read_early)
    for index in window.calls:
        builder.add(index)
    if window.reaches_end and builder.steps:
        builder.end()
    return builder.steps


class _Builder:
    def __init__(
        self, window: Window, ordering: Ordering, landed: dict[int, Landing], read_early: set[int]
    ) -> None:
        self.steps: list[Step] = []
        self._program, self._ordering, self._read_early = window.program, ordering, read_early
        self._lanes: dict[int, list[Step]] = defaultdict(list)
        self._to_take = dict(landed)
        self._to_drop = sorted(_drops(window, landed))
        self._times = list(_times_on_line(window))
        self._has_threads = any(call.thread for call in self._program.calls)

    def add(self, index: int) -> None:
        call = self._program.calls[index]
        self._pool_steps(index, call)
        if call.row.queued:
            self._queued_steps(index, call)
            return
        waits = call.op in HOST_WAITS
        label = wait_label if waits else work_label
        step = self._on_cpu(Kind.CALL, index, call.site, label(self._program, call))
        self._follow_waits(step, self._ordering.started[index], waits)
        self._act(step, call.reads, call.writes, call.target)

    def end(self) -> None:
        """A last step looks at the memory, where a write that landed too late may show."""
        end = self._new(Kind.END, len(self._program), -1, Site("", 0, ""), "looks at the memory")
        end.where = end.who = "the end"
        for step in reversed(self.steps[:-1]):
            if step.kind is not Kind.MARKER:
                end.follow(step, "The program ends when all its work is over.")

    def _pool_steps(self, index: int, call: Call) -> None:
        """The drops that come before a call, and the landings of the arrays that it first uses."""
        program = self._program
        while self._to_drop and self._to_drop[0][0] <= index:
            *_, number, site = self._to_drop.pop(0)
            does = f"drops {array_name(program, number)}"
            self._on_cpu(Kind.DROP, index, site, does).subject = number
        for number in dict.fromkeys(b.allocation for b in call.buffers + call.workspace):
            if landing := self._to_take.pop(number, None):
                new, old = array_name(program, number), array_name(program, landing.on)
                does = f"gives {new} the block that {'an earlier ' if old == new else ''}{old} had"
                site = program.allocations[number].site or call.site
                self._on_cpu(Kind.TAKE, index, site, does).subject = number

    def _queued_steps(self, index: int, call: Call) -> None:
        program, ordering = self._program, self._ordering
        wait, reads = ordering.host_wait(index), call.reads
        label = _marker_label(program.events, call) or work_label(program, call)
        if call.captured and call.row.is_work:
            label += f", as captured on {call.captured.place}"
        noun = _QUEUED_AS.get(call.row.action) or short_noun(program, call)
        queues = f"queues the {noun} in {stream_name(program, call.stream)}"
        issue = self._on_cpu(Kind.CALL, index, call.site, queues)
        self._follow_waits(issue, ordering.entered[index], False)
        if wait is HostWait.STAGED:
            self._follow_waits(issue, ordering.issued[index + 1], True)
            self._act(issue, reads, ())
            reads = ()

        early = None
        if index in self._read_early and reads:
            does = f"the driver reads the source early, for: {label}"
            early = self._in_stream(Kind.EARLY, index, issue, does, ordering.source_clocks[index])
            self._act(early, reads, ())
            reads = ()
        kind = Kind.MARKER if call.row.action in (Action.RECORD, Action.WAIT) else Kind.WORK
        work = self._in_stream(kind, index, issue, label, ordering.started[index])
        if early:
            work.follow(early, "It has not read its source yet.")
        self._act(work, reads, call.writes + call.workspace, call.target)
        work.is_automatic = kind is Kind.MARKER

        if wait is HostWait.COMPLETE:
            returns = self._on_cpu(Kind.CALL, index, call.site, wait_label(program, call))
            self._follow_waits(returns, ordering.issued[index + 1], True)

    def _new(self, kind: Kind, index: int, lane: int, site: Site, does: str) -> Step:
        step = Step(len(self.steps), kind, index, lane, site, does)
        self.steps.append(step)
        self._lanes[lane].append(step)
        step.where = site.place if site.line else "the return"
        if index < len(self._program):
            call = self._program.calls[index]
            if site == call.site and (time := self._times[index]) > 1:
                step.where += f" ({_ordinal(time)} time)"
            noun = "CPU" if lane < 0 else short_noun(self._program, call)
            step.who = f"the {noun} on {step.where}" if site.line else "the caller"
        return step

    def _on_cpu(self, kind: Kind, index: int, site: Site, does: str) -> Step:
        """The next step of a call's thread. One that goes on with the same line is automatic."""
        call = self._program.calls[index]
        lane = -1 - (call.thread or 0)
        previous = self._lanes[lane][-1:]
        step = self._new(kind, index, lane, site, does)
        for earlier in previous:
            step.follow(earlier)
            step.is_automatic = (earlier.site, earlier.where) == (site, step.where)
        if self._has_threads:
            for other in reversed(self.steps[:-1]):
                if other.lane < 0 and self._has_heard_of(index, other):
                    step.follow(other, f"It waits for another thread to pass {other.where}.")
        return step

    def _has_heard_of(self, index: int, other: Step) -> bool:
        """Whether a call's thread has waited for an earlier step of another thread."""
        calls = self._program.calls
        if calls[other.call].thread is None:
            return True
        own = (call for call in calls[other.call : index + 1] if call.thread == calls[index].thread)
        heard = (made for call in own for thread, made in call.after if -1 - thread == other.lane)
        return any(other.call < made for made in heard)

    def _act(
        self,
        step: Step,
        reads: tuple[Region, ...],
        writes: tuple[Region, ...],
        target: Region | None = None,
    ) -> None:
        """Give a step its accesses. Like the checker, take the threads' own as they were traced."""
        step.reads, step.writes = reads, writes
        step.subject = target.allocation if target else None
        if reads or writes or target:
            step.is_automatic = False
        for other in self.steps[:-1] if self._has_threads else ():
            if other.lane < 0 and _conflict(step, other):
                step.follow(other, f"It waits for another thread to pass {other.where}.")

    def _in_stream(self, kind: Kind, index: int, issue: Step, does: str, clock: Clock) -> Step:
        call = self._program.calls[index]
        step = self._new(kind, index, call.stream, call.site, does)
        step.queued_by = issue
        step.follow(issue)
        before = self._work_before(clock, step)
        for other in sorted(before, key=lambda other: other.lane != step.lane):
            if not step.follows(other) and (why := self._why_after(step, other)):
                step.follow(other, why)
        return step

    def _why_after(self, step: Step, other: Step) -> str:
        """Why a stream's step follows other work. Empty for an order that drivers do not keep."""
        program = self._program
        if other.lane == step.lane:
            return f"A stream runs its work in order, and {other.who} comes first."
        awaited = f"{other.who} in {stream_name(program, other.lane)}"
        if (wait := self._ordering.event_wait(other.call, step.call)) is not None:
            stream = stream_name(program, step.lane)
            return (
                f"{program.calls[wait].site.place.capitalize()} makes {stream} wait for {awaited}."
            )
        if program.calls[step.call].op == "malloc_async":
            return ""
        if not program.streams[step.lane].non_blocking or step.lane == DEFAULT_STREAM:
            return f"The default stream and blocking streams take turns, and {awaited} is first."
        return f"An earlier wait holds it behind {awaited}."

    def _follow_waits(self, step: Step, clock: Clock, waits_here: bool) -> None:
        """Put a step of the CPU after the work that is over by the time of `clock`."""
        wait = step.where.capitalize() if waits_here else "An earlier line"
        for other in self._work_before(clock, step):
            stream = stream_name(self._program, other.lane)
            step.follow(other, f"{wait} waits for {other.who} in {stream}.")

    def _work_before(self, clock: Clock, step: Step) -> Iterator[Step]:
        """The work that is over by the time of `clock`, latest first.

        A stream looks idle while only a free waits in it for other streams, so that is left out.
        """
        calls, started = self._program.calls, self._ordering.started
        is_allocation = step.lane >= 0 and calls[step.call].op == "malloc_async"
        for other in reversed(self.steps[: step.number]):
            if other.kind is Kind.WORK and is_ordered_after(clock, other.lane, other.call):
                is_idle = is_allocation or (started[other.call] > clock).any()
                if not (calls[other.call].op == "free_async" and is_idle):
                    yield other


def _drops(window: Window, landed: dict[int, Landing]) -> Iterator[tuple[int, int, int, Site]]:
    """The drops that are shown, each with the call and the allocation that come next."""
    program, taken_over = window.program, {landing.on for landing in landed.values()}
    used = {b.allocation for index in window.calls for b in program.calls[index].buffers}
    for number in used | taken_over:
        lease = program.allocations[number].lease
        if lease and (drop := lease.drop) and drop.next_call >= window.first:
            is_named = drop.site.line and not is_unnamed(program, Region(number, 0, 0))
            if is_named or number in taken_over:
                yield drop.next_call, drop.next_allocation, number, drop.site


def _times_on_line(window: Window) -> Iterator[int]:
    """For each call, how often the CPU has come to its line.

    A line that is a whole loop begins again where it repeats its first call.
    """
    program, times = window.program, Counter[tuple[str, int]]()
    line, opening = ("", 0), None
    for call in program.calls[: window.last + 1]:
        used = [(program.allocations[b.allocation].name, b.lo) for b in call.buffers]
        action = call.op, call.api, used
        if not call.row.is_set_up and (call.site[:2] != line or action == opening):
            line, opening = call.site[:2], action
            times[line] += 1
        yield times[line]


def _marker_label(events: tuple[str, ...], call: Call) -> str:
    if call.row.action is Action.RECORD:
        return f"record {events[call.event]}"
    return f"wait for {events[call.event]}" if call.row.action is Action.WAIT else ""


def _conflict(one: Step, other: Step) -> bool:
    pairs = (one.writes, other.reads + other.writes), (one.reads, other.writes)
    return any(a.overlaps(b) for mine, theirs in pairs for a in mine for b in theirs)


def _ordinal(number: int) -> str:
    is_teen = number % 100 in (11, 12, 13)
    return f"{number}{'th' if is_teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
