"""Explains why a program with a race was right in every trial on a GPU."""

from itertools import groupby
from typing import Any

from streamsan.check.model import Conflict
from streamsan.check.ordering import Ordering
from streamsan.check.rules import Basis, HostWait
from streamsan.program.calls import COPIES
from streamsan.program.flow import trace
from streamsan.program.model import Program


def why_it_escaped(program: Program) -> str:
    ordering = Ordering(program, Basis.SEEN)
    visible = [c for c in ordering.conflicts(every_stream=True) if _would_show(ordering, c)]
    if not visible:
        return "either order leaves the same bytes"
    if all(ordering.host_wait(c.first.call) is HostWait.STAGED for c in visible):
        return "a blocking pageable upload had landed, and no delay can hold it back"
    if any(call.op in COPIES and all(b.alias for b in call.buffers) for call in program.calls):
        return "it copies between two mapped buffers, where the driver may wait unasked"
    return "no delay that was tried gave an order that shows"


def _would_show(ordering: Ordering, conflict: Conflict) -> bool:
    """Whether any read changes when the second access, with all it can take along, goes first."""
    program, first, second = ordering.program, conflict.first.call, conflict.second.call
    stream = program.calls[first].stream
    held = [i for i in range(first, second) if ordering.started[i][stream] >= first]
    order = [i for i in range(second + 1) if i not in held] + held
    return _seen(program, [*order, *range(second + 1, len(program))]) != _seen(program, None)


def _seen(program: Program, order: list[int] | None) -> set[Any]:
    """Which write each part of each read sees, if the calls take effect in this order."""
    return {
        (read.call, read.buffer, next(runs)[0], origin)
        for read in trace(program, order)
        for origin, runs in groupby(read.runs, key=lambda run: run[2])
    }
