"""Finds the earlier accesses that a new one conflicts with, and is not ordered after."""

from collections import defaultdict

from streamsan.check.clocks import Clock, is_ordered_after
from streamsan.check.history import History
from streamsan.check.model import Access, Conflict, Verdict
from streamsan.program.model import Site

Latest = dict[int, Access]
"""The latest access in each stream. If that one is over, so are the earlier ones."""


class Conflicts:
    """The accesses that may be pending, by allocation, and by the call that made a registration.

    Without `every_stream`, conflicts that only repeat a pair of lines may be left out.
    """

    def __init__(self, every_stream: bool = False) -> None:
        self._every_stream = every_stream
        self._lines: dict[Site, int] = {}
        self._raced_with: dict[Site, set[int]] = defaultdict(set)
        self._reads: dict[int, History] = defaultdict(History)
        self._writes: dict[int, History] = defaultdict(History)
        self._allocated: dict[int, Latest] = {}
        self._users: dict[int, Latest] = defaultdict(dict)
        self._pin_users: dict[int, Latest] = defaultdict(dict)

    def find(self, access: Access, site: Site, before: Clock, races: bool = True) -> list[Conflict]:
        """The conflicts of a new access: for each stream, the latest one of each kind."""
        allocation, verb = access.buffer.allocation, access.verb
        if verb == "unregisters":
            return _too_soon(self._pin_users.pop(access.pins[0], {}), access, before)
        found = []
        if races and verb in ("reads", "writes") and allocation in self._writes:
            found += self._races(self._writes[allocation], access, site, before)
        if races and verb == "writes" and allocation in self._reads:
            found += self._races(self._reads[allocation], access, site, before)
        if allocation in self._allocated:
            found += _too_soon(self._allocated[allocation], access, before)
        if verb == "frees":
            found += _too_soon(self._users[allocation], access, before)
            for by_allocation in (self._reads, self._writes, self._allocated, self._users):
                by_allocation.pop(allocation, None)
        return found

    def add(self, access: Access, site: Site, stream: int, over: Clock) -> None:
        """Note an access that is pending in `stream`. `over` is what the CPU has waited for."""
        allocation, verb = access.buffer.allocation, access.verb
        if verb == "allocates":
            self._allocated[allocation] = {stream: access}
        elif verb != "frees":
            history = (self._reads if verb == "reads" else self._writes)[allocation]
            history.add(access, stream, self._lines.setdefault(site, len(self._lines)), over)
            self._users[allocation][stream] = access
            for pin in access.pins:
                self._pin_users[pin][stream] = access

    def _races(self, history: History, access: Access, site: Site, before: Clock) -> list[Conflict]:
        known = self._raced_with[site]
        if not self._every_stream and history.lines <= known:
            return []
        found = history.unordered(access, before, self._every_stream)
        if not found:
            return []
        known.update(line for _, line in found)
        return [Conflict(Verdict.RACE, first, access) for first, _ in found]


def _too_soon(earlier: Latest, access: Access, before: Clock) -> list[Conflict]:
    """The `earlier` accesses that must be over for the memory's life to be right, and are not."""
    return [
        Conflict(Verdict.LIFETIME, first, access)
        for stream, first in earlier.items()
        if not is_ordered_after(before, stream, first.call)
    ]
