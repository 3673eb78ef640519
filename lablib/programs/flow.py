"""Data flow in program order: which call's bytes each read ought to see."""

from collections.abc import Iterable
from typing import NamedTuple

from lablib.programs.model import ALLOCATIONS, COPIES, FREES, Buffer, Program
from lablib.programs.spans import Spans

UNDEFINED = -1


class Read(NamedTuple):
    """`runs` are (lo, hi, origin). An origin is the call that wrote, or else allocated, the bytes.

    `call` is `len(program)` for what a buffer holds when the program ends.
    """

    call: int
    buffer: Buffer
    runs: list[tuple[int, int, int]]


def trace(program: Program, order: Iterable[int] | None = None) -> list[Read]:
    """Play the calls one at a time, in program order unless `order` gives another."""
    contents = [Spans(UNDEFINED) for _ in program.allocations]
    for index, call in enumerate(program.calls):
        if call.op in ALLOCATIONS and call.op != "malloc_async":
            contents[call.subject.allocation] = Spans(index)

    def read(index: int, buffer: Buffer) -> Read:
        return Read(index, buffer, contents[buffer.allocation].runs(buffer.lo, buffer.hi))

    reads = []
    for index in range(len(program)) if order is None else order:
        call = program.calls[index]
        if call.op in COPIES:
            (source,), (destination,) = call.reads, call.writes
            shift = destination.lo - source.lo
            for lo, hi, origin in read(index, source).runs:
                contents[destination.allocation].assign(lo + shift, hi + shift, origin)
        else:
            reads += [read(index, buffer) for buffer in call.reads]
            for buffer in call.writes:
                contents[buffer.allocation].assign(buffer.lo, buffer.hi, index)

    freed = {call.subject.allocation for call in program.calls if call.op in FREES}
    return reads + [
        read(len(program), Buffer(number, 0, allocation.size))
        for number, allocation in enumerate(program.allocations)
        if number not in freed
    ]
