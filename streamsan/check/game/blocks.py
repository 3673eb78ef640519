"""Which arrays share a block of a pool. A trace reuses none, so the game chooses for it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streamsan.check.game.window import Window
from streamsan.check.model import Access
from streamsan.program.elements import is_unnamed
from streamsan.program.model import Region


class Landing(NamedTuple):
    """A new array lies in the block that the array `on` had, and starts `shift` bytes after it."""

    on: int
    shift: int = 0


def landings(window: Window, reuses: Iterable[Sequence[Access]]) -> dict[int, Landing]:
    """Where each new array lands, if on a block that is dropped in view.

    The pairs of accesses in `reuses` come first. Any other array takes a block of its own size.
    """
    program, played = window.program, set(window.calls)
    landed: dict[int, Landing] = {}

    def may_land(new: int, old: int) -> bool:
        lease, own = program.allocations[old].lease, program.allocations[new].lease
        if not (lease and lease.drop and own and own.pool == lease.pool):
            return False
        is_taken = new in landed or any(landing.on == old for landing in landed.values())
        is_in_view = lease.drop.next_call >= window.first
        return is_in_view and not is_taken and lease.drop.next_allocation <= new

    for accesses in reuses:
        old, new = sorted((access.buffer for access in accesses), key=lambda b: b.allocation)
        is_played = played.issuperset(access.call for access in accesses)
        if is_played and may_land(new.allocation, old.allocation):
            meet = old.lo < new.hi and new.lo < old.hi
            landed[new.allocation] = Landing(old.allocation, 0 if meet else old.lo - new.lo)

    used = {b.allocation for index in played for b in program.calls[index].buffers}
    named = sorted(number for number in used if not is_unnamed(program, Region(number, 0, 0)))
    for number in named:
        for earlier in named:
            is_alike = program.allocations[earlier].size == program.allocations[number].size
            if is_alike and may_land(number, earlier) and _is_free_at_once(window, earlier):
                landed[number] = Landing(earlier)
    return landed


def _is_free_at_once(window: Window, allocation: int) -> bool:
    """Whether a dropped block can be handed out whatever has run, and is still in its pool."""
    lease = window.program.allocations[allocation].lease
    assert lease and lease.drop
    calls = window.program.calls[window.first : window.last + 1]
    is_held = any(call.holds and call.reads[0].allocation == allocation for call in calls)
    return not (lease.drop.awaited or is_held) and lease.drop.emptied is None


def place_of(allocation: int, landed: dict[int, Landing]) -> Landing:
    """The first array of an array's block, and how far into that block it starts."""
    shift = 0
    while allocation in landed:
        shift += landed[allocation].shift
        allocation = landed[allocation].on
    return Landing(allocation, shift)
