"""Data flow in program order: which call's bytes each read ought to see."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamsan.program.calls import ALLOCATIONS, COPIES
from streamsan.program.parts import CallList, Region, freed_by
from streamsan.program.spans import Spans

UNDEFINED = -1


class Read(NamedTuple):
    """`runs` are (lo, hi, origin). An origin is the call that wrote, or else allocated, the bytes.

    `call` is `len(program)` for what a buffer holds when the program ends.
    """

    call: int
    buffer: Region
    runs: list[tuple[int, int, int]]


class Source(NamedTuple):
    """Where some bytes come from: call `origin` put them in `allocation`, `shift` bytes lower.

    If they have moved since, `copy` is the last copy that moved them, from `before`.
    """

    origin: int
    allocation: int
    shift: int = 0
    copy: int | None = None
    before: "Source | None" = None

    def copies(self) -> Iterator[int]:
        """Every copy that moved the bytes, the last one first."""
        source = self
        while source.copy is not None and source.before is not None:
            yield source.copy
            source = source.before


class Delivery(NamedTuple):
    """A `Read` that also tells how the bytes came there. `runs` are (lo, hi, source)."""

    call: int
    buffer: Region
    runs: list[tuple[int, int, Source]]


def trace(program: CallList, order: Iterable[int] | None = None) -> list[Read]:
    """The origin of the bytes of every read, with the calls played as in `deliveries`."""
    return [
        Read(call, buffer, [(lo, hi, source.origin) for lo, hi, source in runs])
        for call, buffer, runs in deliveries(program, order)
    ]


def deliveries(program: CallList, order: Iterable[int] | None = None) -> Iterator[Delivery]:
    """Play the calls one at a time, in program order unless `order` gives another."""
    sources = [Source(UNDEFINED, number) for number in range(len(program.allocations))]
    contents = [Spans(number) for number in range(len(sources))]
    for index, call in enumerate(program.calls):
        if call.op in ALLOCATIONS and call.row.is_set_up:
            sources[call.subject.allocation] = Source(index, call.subject.allocation)

    def read(index: int, buffer: Region) -> Delivery:
        runs = contents[buffer.allocation].runs(buffer.lo, buffer.hi)
        return Delivery(index, buffer, [(lo, hi, sources[number]) for lo, hi, number in runs])

    def write(allocation: int, lo: int, hi: int, source: Source) -> None:
        contents[allocation].assign(lo, hi, len(sources))
        sources.append(source)

    for index in range(len(program)) if order is None else order:
        call = program.calls[index]
        if call.op in COPIES:
            (start,), (end,) = call.reads, call.writes
            shift = end.lo - start.lo
            for lo, hi, was in read(index, start).runs:
                moved = Source(was.origin, was.allocation, was.shift + shift, index, was)
                write(end.allocation, lo + shift, hi + shift, moved)
        else:
            yield from (read(index, buffer) for buffer in call.reads)
            for buffer in call.writes:
                write(buffer.allocation, buffer.lo, buffer.hi, Source(index, buffer.allocation))

    freed = freed_by(program.calls)
    for number, allocation in enumerate(program.allocations):
        if number not in freed:
            yield read(len(program), Region(number, 0, allocation.size))
