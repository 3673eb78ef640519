"""Adds to a program the narrowest wait that orders each conflict, and says what was added."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from itertools import count

from lablib.checker.conflicts import Conflict
from lablib.checker.ordering import NEVER, Ordering
from lablib.programs.model import QUEUED, Call, Program, Site

ADDED = Site("", 0, "added by the fix")
_CPU = -1


class Waits:
    """`program` has the waits in it, and `text` tells of the first for each pair of lines.

    `place` is what the text calls the waiting access, where its line number would mislead.
    """

    def __init__(self, ordering: Ordering, found: Iterable[Conflict], place: str = "") -> None:
        self._original = original = ordering.survey.program
        self._place = place
        self._events = list(original.events)
        self._new_names = _unused_names(original)
        self._before: dict[int, list[Call]] = defaultdict(list)
        self._after: dict[int, Call] = {}
        self._next_in_stream = _successors(original, lambda c: c.stream, QUEUED)
        self._next_record = _successors(original, lambda c: c.event, {"event_record"})

        steps: dict[tuple[Site, Site], str] = {}
        meetings = list(_meetings(ordering, found))
        for first, second, waiter in meetings:
            lines = original.calls[first].site, original.calls[second].site
            steps.setdefault(lines, self._add(first, second, waiter))
        self.text = " ".join(dict.fromkeys(steps.values()))
        if len(meetings) > len(steps):
            self.text += f" These lines meet {len(meetings):,} times, and each needs its own wait."
        self.program = self._edited()

    def _edited(self) -> Program:
        made = range(len(self._original.events), len(self._events))
        calls = [Call("event", ADDED, event=event) for event in made]
        for index, call in enumerate(self._original.calls):
            calls += [*self._before.get(index, ()), call]
            if index in self._after:
                calls.append(self._after[index])
        return replace(self._original, calls=tuple(calls), events=tuple(self._events))

    def _add(self, first: int, second: int, waiter: int) -> str:
        """Make `waiter` wait for call `first`, just ahead of call `second`."""
        calls = self._original.calls
        stream, following = calls[first].stream, self._next_in_stream[first]
        place = self._place or f"line {calls[second].site.line}"
        if waiter == _CPU and following >= second:
            self._before[second].append(Call("stream_synchronize", ADDED, stream=stream))
            return f"Before {place} add cuda.stream_synchronize({self._stream(stream)})."

        if self._holds_capture(following, until=second):
            event, opening = calls[following].event, f"Before {place}"
        else:
            event = self._record_after(first)
            opening = (
                f"Make {self._events[event]} = cuda.event(). After line {calls[first].site.line} "
                f"add cuda.event_record({self._events[event]}, stream={self._stream(stream)}), "
                f"and before {place}"
            )
        name = self._events[event]
        if waiter == _CPU:
            self._before[second].append(Call("event_synchronize", ADDED, event=event))
            return f"{opening} add cuda.event_synchronize({name})."
        self._before[second].append(Call("stream_wait_event", ADDED, stream=waiter, event=event))
        return f"{opening} add cuda.stream_wait_event({self._stream(waiter)}, {name})."

    def _holds_capture(self, index: int, until: int) -> bool:
        """Whether call `index` records an event that is not recorded again before `until`."""
        return (
            index < until <= self._next_record[index]
            and self._original.calls[index].op == "event_record"
        )

    def _record_after(self, index: int) -> int:
        if index not in self._after:
            stream = self._original.calls[index].stream
            self._after[index] = Call("event_record", ADDED, stream=stream, event=len(self._events))
            self._events.append(next(self._new_names))
        return self._after[index].event

    def _stream(self, number: int) -> str:
        return self._original.streams[number].name if number else "None"


def _meetings(ordering: Ordering, found: Iterable[Conflict]) -> Iterator[tuple[int, int, int]]:
    """(first call, second call, who waits), less those that an earlier one's wait settles."""
    latest: dict[tuple[int, int, int], int] = {}
    for _, first, second in sorted(found, key=lambda conflict: conflict.second.call):
        waiter = _CPU if ordering.starts_on_cpu(second) else ordering.calls[second.call].stream
        meeting = second.call, waiter, ordering.calls[first.call].stream
        latest[meeting] = max(first.call, latest.get(meeting, NEVER))

    awaited: dict[tuple[int, int], int] = defaultdict(lambda: NEVER)
    for (later, waiter, stream), earlier in latest.items():
        if max(awaited[_CPU, stream], awaited[waiter, stream]) < earlier:
            awaited[waiter, stream] = earlier
            yield earlier, later, waiter


def _unused_names(program: Program) -> Iterator[str]:
    """done, done2, done3 and so on, less any word that the learner's code already uses."""
    code = {call.site.text for call in program.calls} | set(program.events)
    code |= {a.name for a in program.allocations} | {s.name for s in program.streams}
    taken = set(re.findall(r"\w+", " ".join(code)))
    names = (f"done{number}" if number > 1 else "done" for number in count(1))
    yield from (name for name in names if name not in taken)


def _successors(program: Program, group: Callable[[Call], int], ops: Container[str]) -> list[int]:
    """For each call, the next call among `ops` in the same group, or `len(program)`."""
    end = len(program)
    upcoming: dict[int, int] = {}
    successors = [end] * end
    for index in reversed(range(end)):
        call = program.calls[index]
        if call.op in ops:
            successors[index] = upcoming.get(group(call), end)
            upcoming[group(call)] = index
    return successors
