"""Changes to a right program whose effect on its mark is known by construction.

Each function yields every program that one change of its kind can make.
"""

from dataclasses import replace
from itertools import pairwise

from streamsan.program.calls import ALLOCATIONS, COPIES, FREES, HOST_WORK, QUEUED, WORK, Memory
from streamsan.program.model import Allocation, Call, Region, StreamInfo

PINNED = (Memory.PINNED, Memory.MAPPED)
ALLOCATOR = {Memory.DEVICE: "malloc", Memory.PAGEABLE: "pageable"}
SHIFT = 256


def spliced(program, index, *calls, drop=1):
    return replace(program, calls=(*program.calls[:index], *calls, *program.calls[index + drop :]))


def new_call(program, op, **fields):
    return Call(op, program.calls[0].site, **fields)


def having(program, ops):
    return [(i, call) for i, call in enumerate(program.calls) if call.op in ops]


def accesses(program):
    """Each use of a buffer's bytes, as (index, call, "reads" or "writes", buffer)."""
    for index, call in enumerate(program.calls):
        for side in ("reads", "writes"):
            if len(getattr(call, side)) == 1:
                yield index, call, side, getattr(call, side)[0]


def with_buffers(program, change):
    calls = (
        call._replace(
            reads=tuple(map(change, call.reads)),
            writes=tuple(map(change, call.writes)),
            target=call.target and change(call.target),
        )
        for call in program.calls
    )
    return replace(program, calls=tuple(calls))


def with_allocation(program, size, memory):
    """A new buffer, allocated by a call put in front."""
    buffer = Region(len(program.allocations), 0, size)
    program = replace(program, allocations=(*program.allocations, Allocation("new", size, memory)))
    call = new_call(program, ALLOCATOR.get(memory, "host_alloc"), target=buffer)
    return spliced(program, 0, call, drop=0), buffer


def cut(buffer):
    return buffer[: len(buffer) // 4], buffer[len(buffer) // 4 :]


def halves(buffer):
    return buffer[: len(buffer) // 2], buffer[len(buffer) // 2 :]


def owned(program):
    """The allocations that are never freed or registered, by number."""
    taken = {call.subject.allocation for _, call in having(program, FREES | {"host_register"})}
    return {n: a for n, a in enumerate(program.allocations) if n not in taken}


# Changes that keep a program right.


def an_event_that_nobody_awaits(program):
    event = len(program.events)
    program = replace(program, events=(*program.events, "spare"))
    for index, call in having(program, WORK):
        made = new_call(program, "event", event=event)
        recorded = new_call(program, "event_record", event=event, stream=call.stream)
        yield spliced(program, index, call, made, recorded)


def a_pointer_looked_up(program):
    for index, call, side, buffer in accesses(program):
        if call.op in WORK and program.memory_of(buffer) in PINNED:
            lookup = new_call(program, "device_pointer", target=replace(buffer, alias=False))
            aliased = call._replace(**{side: (replace(buffer, alias=True),)})
            yield spliced(program, index, lookup, aliased)


def independent_calls_swapped(program):
    for index, (one, other) in enumerate(pairwise(program.calls)):
        queued = one.op in QUEUED and other.op in QUEUED
        apart = one.stream != other.stream and one.stream and other.stream
        events = one.op not in WORK and other.op not in WORK and one.event == other.event
        if queued and apart and not events:
            yield spliced(program, index, other, one, drop=2)


def a_copy_in_parts(program):
    for index, call in having(program, COPIES):
        ends = zip(cut(call.reads[0]), cut(call.writes[0]), strict=True)
        parts = [call._replace(reads=(source,), writes=(target,)) for source, target in ends]
        yield spliced(program, index, *parts)
        yield spliced(program, index, *parts[::-1])


def an_access_in_parts(program):
    for index, call, side, buffer in accesses(program):
        if call.op == "launch":
            yield spliced(program, index, call._replace(**{side: cut(buffer)[::-1]}))
        elif call.op in HOST_WORK:
            yield spliced(program, index, *(call._replace(**{side: (p,)}) for p in cut(buffer)))


def a_time_in_parts(program):
    for index, call in having(program, {"busy", "host_work"}):
        if having(program, {"launch"}):
            yield spliced(program, index, *(call._replace(ms=call.ms * f) for f in (0.3, 0.7)))


def two_buffers_as_slices_of_one(program):
    for (a, one), (b, other) in pairwise(owned(program).items()):
        if one.memory is not other.memory or one.pooled or other.pooled:
            continue

        def moved(buffer, a=a, b=b, by=one.size):
            if buffer.allocation != b:
                return buffer
            return replace(buffer, allocation=a, lo=buffer.lo + by, hi=buffer.hi + by)

        allocations = list(program.allocations)
        allocations[a] = one._replace(size=one.size + other.size)
        allocations[b] = other._replace(memory=Memory.PAGEABLE)
        joined = replace(with_buffers(program, moved), allocations=tuple(allocations))
        for index, call in having(program, ALLOCATIONS):
            if call.subject.allocation == a:
                whole = Region(a, 0, allocations[a].size)
                joined = spliced(joined, index, call._replace(target=whole))
            elif call.subject.allocation == b:
                joined = spliced(joined, index, call._replace(op="pageable"))
        yield joined


def registered_in_place_of_pinned(program):
    for index, call in having(program, {"host_alloc"}):
        number = call.subject.allocation
        if number in owned(program):
            allocations = list(program.allocations)
            allocations[number] = allocations[number]._replace(memory=Memory.PAGEABLE)
            pair = call._replace(op="pageable"), call._replace(op="host_register")
            yield replace(spliced(program, index, *pair), allocations=tuple(allocations))


def tidied_up(program):
    """Stream-ordered memory is freed in its stream, and other memory after a last wait."""
    for number, allocation in owned(program).items():
        whole = Region(number, 0, allocation.size)
        users = [call for call in program.calls if any(b.overlaps(whole) for b in call.buffers)]
        if allocation.pooled:
            last = [new_call(program, "free_async", target=whole, stream=users[-1].stream)]
        else:
            op = {Memory.DEVICE: "free", Memory.PAGEABLE: "release"}.get(allocation.memory)
            free = new_call(program, op or "free_host", target=whole)
            last = [new_call(program, "device_synchronize"), free]
        yield spliced(program, len(program), *last)


RIGHT = [
    an_event_that_nobody_awaits,
    a_pointer_looked_up,
    independent_calls_swapped,
    a_copy_in_parts,
    an_access_in_parts,
    a_time_in_parts,
    two_buffers_as_slices_of_one,
    registered_in_place_of_pinned,
    tidied_up,
]


# Changes that make a program wrong.


def work_dropped(program):
    for index, call in enumerate(program.calls):
        if call.reads or call.writes or call.ms:
            yield spliced(program, index)


def work_done_twice(program):
    """Lab 00's blocking copies are left out: they are the learner's own, and not set work."""
    for index, call in enumerate(program.calls):
        if (call.reads or call.writes) and call.op != "memcpy":
            yield spliced(program, index, call, call)


def work_shortened(program):
    for index, call in enumerate(program.calls):
        if call.reads or call.writes or call.ms:
            reads, writes = (tuple(b[:-1] for b in side) for side in (call.reads, call.writes))
            yield spliced(program, index, call._replace(reads=reads, writes=writes, ms=call.ms / 2))


def one_half_twice(program):
    for index, call, side, buffer in accesses(program):
        half = halves(buffer)[0]
        if call.op == "launch":
            yield spliced(program, index, call._replace(**{side: (half, half)}))
        elif call.op in HOST_WORK:
            yield spliced(program, index, *[call._replace(**{side: (half,)})] * 2)
        else:
            other = "writes" if side == "reads" else "reads"
            ends = halves(getattr(call, other)[0])
            parts = (call._replace(**{side: (half,), other: (end,)}) for end in ends)
            yield spliced(program, index, *parts)


def busy_time_in_another_stream(program):
    stream = len(program.streams)
    program = replace(program, streams=(*program.streams, StreamInfo("idle", non_blocking=True)))
    for index, call in having(program, {"busy"}):
        if call.ms < 4:  # The stopwatch's background job may run in any stream.
            made = new_call(program, "stream", stream=stream)
            yield spliced(program, index, made, call._replace(stream=stream))


def busy_time_at_the_end(program):
    for index, call in having(program, {"busy"}):
        yield spliced(spliced(program, index), len(program), call)


def busy_time_in_another_kernel(program):
    for (a, one), (b, other) in pairwise(having(program, {"busy"})):
        yield spliced(spliced(program, b, other._replace(ms=one.ms + other.ms)), a)


def a_wait_dropped(program):
    """Every solution has as few waits as it can, so the last one is needed."""
    waits = having(program, {"stream_synchronize", "event_synchronize", "stream_wait_event"})
    for index, _ in waits[-1:]:
        yield spliced(program, index)


WRONG = [
    work_dropped,
    work_done_twice,
    work_shortened,
    one_half_twice,
    busy_time_in_another_stream,
    busy_time_at_the_end,
    busy_time_in_another_kernel,
    a_wait_dropped,
]


# Changes that make a program wrong if anything reads its bytes.


def an_access_shifted(program):
    roomy = tuple(a._replace(size=a.size + SHIFT) for a in program.allocations)
    program = replace(program, allocations=roomy)
    for index, call, side, buffer in accesses(program):
        shifted = replace(buffer, lo=buffer.lo + SHIFT, hi=buffer.hi + SHIFT)
        yield spliced(program, index, call._replace(**{side: (shifted,)}))


def an_access_of_a_decoy(program):
    for index, call, side, buffer in accesses(program):
        changed, decoy = with_allocation(program, len(buffer), program.memory_of(buffer))
        decoy = replace(decoy, alias=buffer.alias)
        yield spliced(changed, index + 1, call._replace(**{side: (decoy,)}))


def halves_crossed(program):
    for index, call in having(program, COPIES):
        ends = zip(halves(call.reads[0]), halves(call.writes[0])[::-1], strict=True)
        yield spliced(program, index, *(call._replace(reads=(s,), writes=(t,)) for s, t in ends))


MISDIRECTED = [an_access_shifted, an_access_of_a_decoy, halves_crossed]
