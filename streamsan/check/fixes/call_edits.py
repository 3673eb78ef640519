"""Repairs made to a list of calls, for a program that has no source to edit."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace

from streamsan.check.clocks import NEVER
from streamsan.check.model import Conflict
from streamsan.check.ordering import Ordering
from streamsan.program.calls import CALLS, FREED_BY, QUEUED, Action, Memory
from streamsan.program.model import Call, Program, Site

ADDED = Site("", 0, "added by the fix")
_LIFE = (Action.FREE, Action.REGISTER, Action.UNREGISTER)
_RECORDS = {op for op, row in CALLS.items() if row.action is Action.RECORD}
_CPU = -1


def with_waits(ordering: Ordering, one: Site, other: Site) -> Program:
    """The program with the narrowest wait for each conflict between two lines."""
    program, calls = ordering.program, ordering.calls
    next_in_stream = _successors(program, lambda call: call.stream, QUEUED)
    next_record = _successors(program, lambda call: call.event, _RECORDS)
    before: dict[int, list[Call]] = defaultdict(list)
    after: dict[int, Call] = {}

    conflicts = {*ordering.between(one, other), *ordering.between(other, one)}
    for first, second, waiter in _needed_waits(ordering, conflicts):
        stream, following = calls[first].stream, next_in_stream[first]
        if waiter == _CPU and following >= second:
            before[second].append(Call("stream_synchronize", ADDED, stream=stream))
            continue
        is_recorded = following < second and calls[following].op in _RECORDS
        if is_recorded and second <= next_record[following]:
            event = calls[following].event
        else:
            new = len(program.events) + len(after)
            after.setdefault(first, Call("event_record", ADDED, stream=stream, event=new))
            event = after[first].event
        if waiter == _CPU:
            before[second].append(Call("event_synchronize", ADDED, event=event))
        else:
            before[second].append(Call("stream_wait_event", ADDED, stream=waiter, event=event))

    edited = [Call("event", ADDED, event=record.event) for record in after.values()]
    events = (*program.events, *(f"event{call.event}" for call in edited))
    for index, call in enumerate(calls):
        edited += [*before.get(index, ()), call]
        if index in after:
            edited.append(after[index])
    return replace(program, calls=tuple(edited), events=events, origin=None)


def _needed_waits(ordering: Ordering, found: Iterable[Conflict]) -> Iterator[tuple[int, int, int]]:
    """(first call, second call, who waits), less those that an earlier one's wait settles."""
    latest: dict[tuple[int, int, int], int] = {}
    for _, first, second in sorted(found, key=lambda c: (c.second.call, c.first.call)):
        waiter = _CPU if ordering.starts_on_cpu(second) else ordering.calls[second.call].stream
        wait = second.call, waiter, ordering.calls[first.call].stream
        latest[wait] = max(first.call, latest.get(wait, NEVER))

    awaited: dict[tuple[int, int], int] = defaultdict(lambda: NEVER)
    for (later, waiter, stream), earlier in latest.items():
        if max(awaited[_CPU, stream], awaited[waiter, stream]) < earlier:
            awaited[waiter, stream] = earlier
            yield earlier, later, waiter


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


def with_orderly_life(program: Program, allocations: Container[int]) -> Program:
    """Each buffer is freed after its last use, and is registered until then if it is pageable."""
    calls = [
        c
        for c in program.calls
        if c.row.action not in _LIFE or c.subject.allocation not in allocations
    ]
    last_use = {b.allocation: index for index, call in enumerate(calls) for b in call.buffers}
    edited = []
    for index, call in enumerate(calls):
        edited.append(call)
        for whole in {program.whole(b) for b in call.buffers if b.allocation in allocations}:
            memory = program.memory_of(whole)
            pageable = memory is Memory.PAGEABLE
            if pageable and call.row.action is Action.ALLOCATE:
                edited.append(Call("host_register", ADDED, target=whole))
            if index == last_use[whole.allocation]:
                edited.append(Call("device_synchronize", ADDED))
                if pageable:
                    edited.append(Call("host_unregister", ADDED, target=whole))
                edited.append(Call(FREED_BY[memory][0], ADDED, target=whole))
    return replace(program, calls=tuple(edited), origin=None)
