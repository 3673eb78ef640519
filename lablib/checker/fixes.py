"""The cheapest repair for a finding: made on a copy of the program, and checked there."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from lablib.checker.conflicts import Conflict, conflicts
from lablib.checker.ordering import Ordering
from lablib.checker.rules import Basis
from lablib.checker.survey import Fault, Survey, Verdict
from lablib.programs.listing import buffer_name
from lablib.programs.model import QUEUED, Call, Program, Site

_ADDED = Site("", 0, "added by the fix")


class Fix(NamedTuple):
    """`program` is the repaired program, which was checked; None where there is only advice."""

    text: str
    program: Program | None = None


def fix_conflict(promised: Ordering, conflict: Conflict) -> Fix:
    """Order every meeting of the conflict's two lines, as an edit inside a loop would."""
    lines = {promised.calls[touch.call].site for touch in (conflict.first, conflict.second)}

    def between_the_lines(ordering: Ordering) -> list[Conflict]:
        return [
            found
            for site in sorted(lines)
            for found in _conflicts_from(ordering, site.__eq__)
            if {site, ordering.calls[found.second.call].site} == lines
        ]

    waits = _Waits(promised, [conflict, *between_the_lines(promised)])
    if between_the_lines(_promised(waits.program)):
        return Fix("Make the second access wait for the first.")
    return Fix(waits.text, waits.program)


def fix_fault(program: Program, fault: Fault) -> Fix:
    """Move a free behind the last use, or unregister before a release. Errors get advice."""
    if fault.verdict is Verdict.ERROR or fault.earlier is None:
        return Fix(fault.remedy)
    edit = _free_later if fault.situation == "use after free" else _unregister_first
    site = program.calls[fault.earlier.call].site
    faults = [
        other
        for other in Survey(program).faults
        if (other.verdict, other.situation) == (fault.verdict, fault.situation)
        and other.earlier is not None
        and program.calls[other.earlier.call].site == site
    ]
    edited, moved, text = edit(program, fault, faults)

    def unfinished(ordering: Ordering) -> list[Conflict]:
        return [c for c in conflicts(ordering) if ordering.calls[c.second.call].site == moved]

    ordering = _promised(edited)
    if pending := unfinished(ordering):
        waits = _Waits(ordering, pending)
        ordering, text = _promised(waits.program), f"{text} Then: {waits.text}"
    fixed = ordering.survey
    remains = any(
        other.earlier is not None
        and other.verdict is Verdict.LIFETIME
        and other.situation == fault.situation
        and ordering.calls[other.earlier.call].site == site
        for other in fixed.faults
    )
    return Fix(fault.remedy) if remains or unfinished(ordering) else Fix(text, fixed.program)


def _free_later(program: Program, fault: Fault, faults: list[Fault]) -> tuple[Program, Site, str]:
    last_use = {f.earlier.call: f.touch.call for f in faults if f.earlier is not None}
    order = sorted(range(len(program)), key=lambda i: (last_use[i], 1) if i in last_use else (i, 0))
    assert fault.earlier is not None
    free, last = program.calls[fault.earlier.call], program.calls[last_use[fault.earlier.call]]
    text = (
        f"If line {last.site.line} should use another buffer, change it. If not, move "
        f"cuda.{free.op}({buffer_name(program, free.subject)}) from line {free.site.line} "
        f"to after line {last.site.line}."
    )
    return replace(program, calls=tuple(program.calls[i] for i in order)), free.site, text


def _unregister_first(
    program: Program, fault: Fault, faults: list[Fault]
) -> tuple[Program, Site, str]:
    site = program.calls[fault.touch.call].site._replace(text=_ADDED.text)
    added: dict[int, list[Call]] = defaultdict(list)
    released = {f.touch.buffer.allocation for f in faults}
    for other in faults:
        assert other.earlier is not None
        added[other.touch.call].append(Call("host_unregister", site, target=other.earlier.buffer))
    too_late = {
        index
        for index, call in enumerate(program.calls)
        if call.op == "host_unregister"
        and call.subject.allocation in released
        and any(
            f.touch.call < index and f.earlier and f.earlier.buffer.overlaps(call.subject[:1])
            for f in faults
        )
    }
    calls = [
        call
        for index, original in enumerate(program.calls)
        for call in (*added[index], *[original] * (index not in too_late))
    ]
    assert fault.earlier is not None
    unregister = f"cuda.host_unregister({buffer_name(program, fault.earlier.buffer)})"
    text = f"{'Move' if too_late else 'Add'} {unregister} before line {site.line}."
    return replace(program, calls=tuple(calls)), site, text


def _promised(program: Program) -> Ordering:
    return Ordering(Survey(program), Basis.PROMISED)


def _conflicts_from(ordering: Ordering, wanted: Callable[[Site], bool]) -> list[Conflict]:
    return list(conflicts(ordering, lambda touch: wanted(ordering.calls[touch.call].site)))


class _Waits:
    """A program with the narrowest wait added for each conflict; `text` tells of the first."""

    def __init__(self, ordering: Ordering, found: list[Conflict]) -> None:
        self._ordering = ordering
        self._original = original = ordering.survey.program
        self._events = list(original.events)
        self._before: dict[int, list[Call]] = defaultdict(list)
        self._recorded_after: dict[int, Call] = {}
        self._next_in_stream = _successors(original, lambda c: c.stream, QUEUED)
        self._next_record = _successors(original, lambda c: c.event, {"event_record"})

        meetings = {
            (c.first.call, c.second.call, ordering.starts_on_cpu(c.second)): c for c in found
        }
        self.text, *others = [self._add(*meeting) for meeting in meetings]
        if others:
            self.text += f" These lines meet {len(meetings):,} times, and each needs its own wait."

        calls = [
            Call("event", _ADDED, event=e) for e in range(len(original.events), len(self._events))
        ]
        for index, call in enumerate(original.calls):
            calls += [*self._before.get(index, ()), call]
            if index in self._recorded_after:
                calls.append(self._recorded_after[index])
        self.program = replace(original, calls=tuple(calls), events=tuple(self._events))

    def _add(self, first: int, second: int, on_cpu: bool) -> str:
        calls = self._original.calls
        stream, line = calls[first].stream, calls[second].site.line
        following = self._next_in_stream[first]
        recorded = (
            following < second <= self._next_record[following] if following < len(calls) else False
        )
        if recorded and calls[following].op == "event_record":
            event, opening = calls[following].event, f"Before line {line}"
        elif on_cpu and following >= second:
            self._before[second].append(Call("stream_synchronize", _ADDED, stream=stream))
            return f"Before line {line} add cuda.stream_synchronize({self._stream(stream)})."
        else:
            event = self._record_after(first)
            opening = (
                f"Make {self._events[event]} = cuda.event(). After line {calls[first].site.line} "
                f"add cuda.event_record({self._events[event]}, stream={self._stream(stream)}), "
                f"and before line {line}"
            )
        if on_cpu:
            self._before[second].append(Call("event_synchronize", _ADDED, event=event))
            return f"{opening} add cuda.event_synchronize({self._events[event]})."
        waiter = calls[second].stream
        self._before[second].append(Call("stream_wait_event", _ADDED, stream=waiter, event=event))
        return (
            f"{opening} add cuda.stream_wait_event({self._stream(waiter)}, {self._events[event]})."
        )

    def _record_after(self, index: int) -> int:
        if index not in self._recorded_after:
            number, stream = len(self._events), self._original.calls[index].stream
            self._events.append(f"done{number}" if self._events else "done")
            self._recorded_after[index] = Call("event_record", _ADDED, stream=stream, event=number)
        return self._recorded_after[index].event

    def _stream(self, number: int) -> str:
        return self._original.streams[number].name if number else "None"


def _successors(
    program: Program, group: Callable[[Call], int], ops: frozenset[str] | set[str]
) -> list[int]:
    """For each call, the next call among `ops` in the same group, or `len(program)`."""
    upcoming: dict[int, int] = {}
    successors = []
    for index in reversed(range(len(program))):
        call = program.calls[index]
        successors.append(upcoming.get(group(call), len(program)))
        if call.op in ops:
            upcoming[group(call)] = index
    return successors[::-1]
