"""Judges a change, by comparing the program that it gives with the original.

A change must remove its finding and add no fault. A change for a conflict must add no conflict
either. So following one fix after another comes to an end.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product

from streamsan.check.fixes.draft import NEW
from streamsan.check.model import Conflict, Fault, Verdict
from streamsan.check.ordering import Ordering
from streamsan.program.calls import FREES, HOST_WORK, QUEUED, WORK, Memory
from streamsan.program.model import Call, Program, Site
from streamsan.program.origin import Edited
from streamsan.program.spans import Spans

Line = tuple[str, int]
"""A file, and the number that a line of it had before any edit."""
Stack = tuple[Line, ...]
"""A call's line, and the lines that led to it."""


class Version:
    """A program, with or without edits. Two versions are compared by their former line numbers."""

    def __init__(self, program: Program, edited: Mapping[str, Edited]) -> None:
        self.program, self._edited = program, edited
        self.ordering = Ordering(program)

    def line(self, site: Site) -> Line:
        if site.file in self._edited:
            return site.file, self._edited[site.file].former[site.line]
        return site.file, site.line

    def stack(self, site: Site) -> Stack:
        return tuple(self.line(each) for each in (site, *site.callers))

    def sites(self, item: Fault | Conflict) -> list[Site]:
        return [self.program.calls[access.call].site for access in item.accesses]

    def stacks(self, item: Fault | Conflict) -> frozenset[Stack]:
        """What identifies a finding from one version to another."""
        return frozenset(self.stack(site) for site in self.sites(item))

    def is_added(self, site: Site) -> bool:
        return site.line != NEW and self.line(site) == (site.file, NEW)

    @cached_property
    def faults(self) -> set[tuple[Verdict, frozenset[Stack]]]:
        return {(fault.verdict, self.stacks(fault)) for fault in self.ordering.faults}

    @cached_property
    def conflicts(self) -> set[frozenset[Stack]]:
        return {self.stacks(conflict) for conflict in self.ordering.conflicts()}

    @cached_property
    def gaps(self) -> set[Line]:
        return {self.line(gap.site) for gap in self.program.gaps}

    @cached_property
    def queued(self) -> set[object]:
        """What each line queues, and in which stream."""
        calls = {(call.site, call.op, call.stream) for call in self.program.calls}
        return {(self.line(site), op, stream) for site, op, stream in calls if op in QUEUED}

    @property
    def buffers_freed(self) -> int:
        """A trace logs the release of an array only while it is registered, so that is left out."""
        frees = FREES - {"release"} if self.program.traced else FREES
        return len({call.subject.allocation for call in self.program.calls if call.op in frees})

    @property
    def pageable_copies(self) -> int:
        return sum("pageable" in situation for situation in self.ordering.situations)


def is_fixed(item: Fault | Conflict, old: Version, new: Version) -> bool:
    """Whether a finding of `old` is gone from `new`, and nothing new is wrong."""
    if new.faults - old.faults or new.gaps - old.gaps:
        return False
    target = old.stacks(item)
    if any(stacks == target for _, stacks in new.faults):
        return False
    all_sites = {call.site for call in new.program.calls}
    sites = {site for site in all_sites if new.stack(site) in target}
    if isinstance(item, Fault):
        # If the fault's only line is deleted, the rest of the work shows that the code still ran.
        ran = bool(sites) or same_data(old.program, new.program)
        return ran and _keeps_lifetimes(item, old, new)

    missing = target - {new.stack(site) for site in sites}
    if missing and not _is_no_longer_watched(item, missing, old, new):
        return False
    for one, other in product(sites, sites):
        if {new.stack(one), new.stack(other)} == target and any(new.ordering.between(one, other)):
            return False
    # More order on the same streams makes no conflict, though it may uncover one.
    return new.queued >= old.queued or new.conflicts <= old.conflicts


def _is_no_longer_watched(
    conflict: Conflict, missing: frozenset[Stack], old: Version, new: Version
) -> bool:
    """Whether a line is missing because the CPU's use of a finished download is not logged."""
    later = old.program.calls[conflict.second.call]
    is_pageable = old.program.memory_of(conflict.second.buffer) is Memory.PAGEABLE
    is_by_cpu = not later.row.queued and missing == {old.stack(later.site)}
    return is_pageable and is_by_cpu and new.queued >= old.queued


def _keeps_lifetimes(fault: Fault, old: Version, new: Version) -> bool:
    """Whether as much is freed and pinned as before, and no added line frees too soon.

    Other conflicts are allowed: uses of freed memory are not checked for races, so a fix may
    uncover some.
    """
    if new.buffers_freed < old.buffers_freed:
        return False
    if fault.access.verb == "registers" and new.pageable_copies > old.pageable_copies:
        return False
    too_soon = (each for each in new.ordering.conflicts() if each.verdict is Verdict.LIFETIME)
    return not any(new.is_added(site) for each in too_soon for site in new.sites(each))


def same_data(old: Program, new: Program) -> bool:
    """Whether both do the same work, and each read receives the bytes of the same write."""
    return list(_data_flow(old)) == list(_data_flow(new))


def _data_flow(program: Program) -> Iterator[object]:
    """Each piece of work, and the earlier piece that wrote each run of the bytes that it reads."""
    writers = [Spans(-1) for _ in program.allocations]
    for number, call in enumerate(filter(_is_work, program.calls)):
        yield call.op, call.ms, [(buffer.lo, buffer.hi) for buffer in call.writes]
        for buffer in call.reads:
            runs = writers[buffer.allocation].runs(buffer.lo, buffer.hi)
            yield runs
            if any(writer < 0 for _, _, writer in runs):
                # Bytes that no call wrote are the same only in the same buffer.
                yield program.allocations[buffer.allocation].name
        for buffer in call.writes:
            writers[buffer.allocation].assign(buffer.lo, buffer.hi, number)


def _is_work(call: Call) -> bool:
    return call.op in WORK or call.op in HOST_WORK
