"""Which calls of a program are played. Of a long one, those around its finding."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from streamsan.check.model import Access
from streamsan.program.calls import Action
from streamsan.program.elements import is_unnamed
from streamsan.program.listing import kernel_line
from streamsan.program.model import Program, Region

MAX_CALLS = 48
"""A program with more calls than this is folded."""
_BEFORE, _AFTER = 8, 6
"""How many calls are played on each side of a call that matters to the finding."""
_LATER_USES = 2


class Window:
    """`calls` are played. All before them have run, and any between them run as they are needed.

    `focus` holds the accesses of a finding, and `playable` comes from `playable_calls`.
    """

    def __init__(self, program: Program, focus: Sequence[Access], playable: list[int]) -> None:
        self.program, self.focus = program, focus
        if len(playable) <= MAX_CALLS or not focus:
            self.calls = playable[:MAX_CALLS]
        else:
            self.calls = self._around_focus(playable)
        self.first = self.calls[0] if self.calls else 0
        self.last = self.calls[-1] if self.calls else -1
        self._playable = playable
        self.reaches_end = playable[-1:] == self.calls[-1:]

    def folded_between(self, earlier: int, later: int) -> int:
        """How many calls that could be played lie between these two."""
        return bisect_left(self._playable, later) - bisect_left(self._playable, earlier + 1)

    def folded_writes(self) -> set[Region]:
        """What the calls write that lie inside the window, and are not played."""
        folded = set(range(self.first, self.last + 1)).difference(self.calls)
        return {buffer for index in folded for buffer in self.program.calls[index].writes}

    def _around_focus(self, playable: list[int]) -> list[int]:
        chosen: set[int] = set()
        for index in self._landmarks():
            place = bisect_left(playable, index)
            chosen.update(playable[max(place - _BEFORE, 0) : place + _AFTER + 1])
        between = range(min(chosen), max(chosen))
        writers = [i for i in between if self._touches(self.program.calls[i].writes)]
        return sorted(chosen.union(writers[-MAX_CALLS:]))

    def _landmarks(self) -> Iterator[int]:
        """The finding's calls, the drop of its block, and where a late write would show."""
        program, end = self.program, self.focus[-1].call
        yield from (access.call for access in self.focus)
        oldest = min(access.buffer.allocation for access in self.focus)
        lease = program.allocations[oldest].lease
        if lease and lease.drop and lease.drop.next_call <= end:
            yield lease.drop.next_call
        if all(access.verb == "writes" for access in self.focus):
            later = range(end + 1, len(program))
            readers = (index for index in later if self._touches(program.calls[index].reads))
            yield from list(islice(readers, _LATER_USES)) or [len(program) - 1]

    def _touches(self, buffers: Sequence[Region]) -> bool:
        """Whether one of these buffers holds memory that the finding is about."""
        for buffer in buffers:
            own = [a.buffer for a in self.focus if a.buffer.allocation == buffer.allocation]
            if own and all(map(buffer.overlaps, own)):
                return True
        return False


def playable_calls(program: Program, blamed: set[int]) -> list[int]:
    """The calls that get steps where they are in view. Those that a finding names always do."""
    return [index for index in range(len(program)) if index in blamed or _is_played(program, index)]


def _is_played(program: Program, index: int) -> bool:
    """Set-up is not, nor a kernel that only leaves a temporary for the next one of its line."""
    call = program.calls[index]
    if call.row.is_set_up or call.row.action is Action.MAP:
        return False
    line = kernel_line(program, call)
    if line and index + 1 < len(program) and line == kernel_line(program, program.calls[index + 1]):
        return not call.writes or not all(is_unnamed(program, b) for b in call.writes)
    return True
