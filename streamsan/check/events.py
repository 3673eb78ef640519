"""Finds the event that was meant to order two accesses, and does not."""

from collections import defaultdict

from streamsan.check.clocks import starts_on_cpu
from streamsan.check.model import Access
from streamsan.program.calls import Action
from streamsan.program.model import Program


def ineffective_record(program: Program, first: Access, second: Access) -> int | None:
    """The record in the first access's stream that was meant to order the two, if there is one."""
    stream = program.calls[first.call].stream
    records: dict[int, list[int]] = defaultdict(list)
    for index, call in enumerate(program.calls):
        if call.row.action is Action.RECORD and call.stream == stream:
            records[call.event].append(index)
    for event, wait in _last_waits(program, second).items():
        nearest = [record for record in records[event] if record < second.call] or records[event]
        # A wait from before the first access is to blame only if its record was yet to come.
        if nearest and max(wait, nearest[-1]) > first.call:
            return nearest[-1]
    return None


def _last_waits(program: Program, access: Access) -> dict[int, int]:
    """For each event, the last wait before an access that can hold it back."""
    own = program.calls[access.call]
    stream = None if starts_on_cpu(own, access) else own.stream
    return {
        call.event: index
        for index, call in enumerate(program.calls[: access.call])
        if call.row.waits_for == "event" and (not call.row.queued or call.stream == stream)
    }
