"""The check itself: a program's worst faults and conflicts, as findings."""

from collections import defaultdict
from collections.abc import Container, Hashable

from streamsan.check.conflicts import Conflicts
from streamsan.check.findings import Explainer, Finding
from streamsan.check.model import Access, Conflict, Fault, Verdict
from streamsan.check.rules import OBSERVED_RULES, Basis, Rule
from streamsan.check.scan import Scan
from streamsan.program.calls import WORK, Memory
from streamsan.program.model import Program, Site


def worst_findings(program: Program, limit: int) -> tuple[Finding, ...]:
    """The worst faults and conflicts, up to `limit`, and one for each pair of lines."""
    private, settled = _in_one_stream(program) if program.traced else (set(), set())
    promised = Scan(program, Basis.PROMISED, settled)
    # Twice the limit leaves enough when worse findings take some of the pairs of lines.
    conflicts = _first_conflicts(program, promised, private, 2 * limit)
    if conflicts and not OBSERVED_RULES.keys().isdisjoint(promised.situations):
        # A conflict is only `unpromised` if it goes away with the waits that drivers make.
        unpromised = [conflict._replace(verdict=Verdict.UNPROMISED) for conflict in conflicts]
        seen = Scan(program, Basis.SEEN, settled)
        conflicts = _first_conflicts(program, seen, private, 2 * limit) | dict.fromkeys(unpromised)
    faults = [fault for fault in promised.faults if fault.access.call >= program.checked_from]
    worst = _worst(program, [*faults, *conflicts], limit)
    explainer = Explainer(program, promised.situations, worst)
    return tuple(
        explainer.fault(item)
        if isinstance(item, Fault)
        else explainer.conflict(item, conflicts[item])
        for item in worst
    )


def _first_conflicts(
    program: Program, scan: Scan, private: Container[int], limit: int
) -> dict[Conflict, Rule | None]:
    """The first conflict of each pair of lines, for up to `limit` pairs of each verdict.

    Each comes with the observed behaviour that causes it, if there is one.
    """
    conflicts: dict[Conflict, Rule | None] = {}
    line_pairs: dict[Verdict, set[frozenset[Site]]] = defaultdict(set)
    racing_pairs = line_pairs[Verdict.RACE]
    pending, clocks = Conflicts(), scan.clocks
    for call in program.calls:
        for access, before, stream, reuses in scan.add(call):
            found, is_new = [], access.call >= program.checked_from
            if access.buffer.allocation not in private:
                races = is_new and len(racing_pairs) < limit
                found = pending.find(access, call.site, before, races)
                if stream is not None:
                    pending.add(access, call.site, stream, clocks.known_to_all)
            found += reuses
            for conflict in found if is_new else ():
                earlier, kept = program.calls[conflict.first.call], line_pairs[conflict.verdict]
                lines = frozenset((earlier.site, call.site))
                if lines not in kept and len(kept) < limit:
                    kept.add(lines)
                    conflicts[conflict] = clocks.departure(earlier.stream, conflict.first, access)
    return conflicts


def _worst(program: Program, items: list[Fault | Conflict], limit: int) -> list[Fault | Conflict]:
    """The worst item of each pair of lines, worst first."""
    by_lines: dict[frozenset[Hashable], Fault | Conflict] = {}
    for verdict in Verdict:
        for item in items:
            if item.verdict is verdict and len(by_lines) < limit:
                lines = frozenset(_line_key(program, access) for access in item.accesses)
                by_lines.setdefault(lines, item)
    return list(by_lines.values())


def _line_key(program: Program, access: Access) -> Hashable:
    """The line of an access. A traced helper's line counts once for each array, whoever calls."""
    call = program.calls[access.call]
    site = call.site
    if not site.callers:
        return site, call.inside
    name = program.allocations[access.buffer.allocation].name
    return site.file, site.line, name, call.inside, program.test_of(access.call)


def _in_one_stream(program: Program) -> tuple[set[int], set[int]]:
    """The private allocations and the settled ones, which need less checking.

    Device memory is private if only one stream's work uses it, as most arrays of real code are.
    A pool's blocks are settled if all are private to one stream, and none is used after its drop.
    """
    allocations = program.allocations
    first_streams: dict[int, int] = {}
    last_calls = [-1] * len(allocations)
    shared = set()
    for index, call in enumerate(program.calls):
        stream, is_work = call.stream, call.op in WORK
        for buffer in call.buffers + call.workspace:
            last_calls[buffer.allocation] = index
            if first_streams.setdefault(buffer.allocation, stream) != stream or not is_work:
                shared.add(buffer.allocation)
    private = {n for n in first_streams.keys() - shared if allocations[n].memory is Memory.DEVICE}

    pool_streams: dict[Hashable, int] = {}
    pool_blocks: dict[Hashable, list[int]] = defaultdict(list)
    unsettled_pools = set()
    for number, stream in first_streams.items():
        if lease := allocations[number].lease:
            pool_blocks[lease.pool].append(number)
            is_used_late = lease.drop and last_calls[number] >= lease.drop.next_call
            is_in_other_stream = pool_streams.setdefault(lease.pool, stream) != stream
            if number not in private or is_used_late or is_in_other_stream:
                unsettled_pools.add(lease.pool)
    settled = {n for pool in pool_blocks.keys() - unsettled_pools for n in pool_blocks[pool]}
    return private, settled
