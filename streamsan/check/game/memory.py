"""The memory of a game: cells, the versions that steps leave in them, and which each read needs.

A cell is a part of a block's bytes, the life of the block, or a registration.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from streamsan.check.game.blocks import Landing, place_of
from streamsan.check.game.parts import Part, parts_of
from streamsan.check.game.steps import Kind, Step
from streamsan.check.game.window import Window
from streamsan.check.ordering import Ordering
from streamsan.program.calls import Memory
from streamsan.program.elements import array_name, elements, is_unnamed
from streamsan.program.listing import buffer_name, stream_name
from streamsan.program.model import Program, Region
from streamsan.program.origin import BEFORE_ANY_CALL
from streamsan.program.parts import freed_by
from streamsan.program.vocabulary import vocabulary


@dataclass(eq=False)
class Version:
    """What a cell holds once `step` has run, or with no step when the game begins.

    For bytes, it is what `allocation` holds after the call `call`. For a life or a registration,
    `state` describes it, and `too_late` completes "could use x ..." if nothing may use it then.
    """

    step: Step | None
    allocation: int
    call: int = BEFORE_ANY_CALL
    state: str = ""
    too_late: str = ""


@dataclass(eq=False)
class Cell:
    """`block` is the first allocation in its block of memory. Only bytes have a `part`."""

    block: int
    label: str
    versions: list[Version]
    part: Part | None = None


class Read(NamedTuple):
    """A step looks at a cell through `region`. In program order, it finds `expected` there."""

    step: Step
    cell: Cell
    region: Region
    expected: Version


@dataclass
class Contents:
    """The cells in the order in which they are shown. A block's life comes before its parts."""

    cells: list[Cell] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    shifts: dict[int, int] = field(default_factory=dict)
    """How far into its block each allocation starts."""


def contents_of(
    window: Window, ordering: Ordering, steps: list[Step], landed: dict[int, Landing]
) -> Contents:
    """`window.focus` and the arrays that have names are shown, and whatever shares their blocks.

    A part that a folded call writes is left out, unless the finding is about it.
    """
    program, contents = window.program, Contents()
    blamed = {access.buffer.allocation for access in window.focus}
    blocks: dict[int, dict[Region, int]] = defaultdict(dict)
    for step in steps:
        workspace = program.calls[step.call].workspace if step.writes else ()
        subjects = [] if step.subject is None else [Region(step.subject, 0, 0)]
        for region in (*step.reads, *step.writes, *subjects):
            if region not in workspace or region.allocation in blamed:
                block, shift = place_of(region.allocation, landed)
                contents.shifts[region.allocation] = blocks[block][region] = shift

    folded = window.folded_writes()
    earlier_writes = _earlier_writes(window, contents.shifts.keys())
    alive = contents.shifts.keys() - freed_by(program.calls)
    for block, shifts in sorted(blocks.items()):
        owners = {region.allocation for region in shifts}
        has_rivals = _has_rivals(steps, owners)
        if not (owners & blamed or has_rivals) and all(is_unnamed(program, r) for r in shifts):
            continue
        _add_life(contents, program, ordering, steps, block, owners)
        _add_registrations(contents, program, ordering, steps, block)
        overwritten = [region for region in folded if region.allocation in owners]
        parts = parts_of({region: shift for region, shift in shifts.items() if len(region)})
        for part in parts:
            is_blamed = {a.buffer for a in window.focus} <= part.regions and bool(window.focus)
            if is_blamed or not _meets(part, overwritten, contents.shifts):
                first = _first_version(part, block, earlier_writes[block], program)
                cell = Cell(block, _label(program, part, parts, contents.shifts), [first], part)
                _add_bytes(contents, cell, steps, program, alive)
    return contents


def _has_rivals(steps: list[Step], owners: set[int]) -> bool:
    """Whether two steps that use a block may run in either order."""
    users = [s for s in steps if any(r.allocation in owners for r in s.reads + s.writes)]
    return any(not later.follows(s) for s, later in pairwise(users))


def _add_bytes(
    contents: Contents, cell: Cell, steps: list[Step], program: Program, alive: set[int]
) -> None:
    """Each array has its own history in program order, whichever block it shares."""
    assert cell.part is not None
    regions = cell.part.regions
    latest = {cell.block: cell.versions[0]}
    for step in steps:
        reads = [region for region in step.reads if region in regions]
        if step.kind is Kind.END:
            reads = [region for region in regions if _outlives(program, region, alive)]
        by_allocation = {region.allocation: region for region in sorted(reads, key=_bounds)}
        for number, region in by_allocation.items():
            if number in latest:
                contents.reads.append(Read(step, cell, region, latest[number]))
        for region in [region for region in step.writes if region in regions][-1:]:
            latest[region.allocation] = Version(step, region.allocation, step.call)
            cell.versions.append(latest[region.allocation])
    contents.cells.append(cell)


def _bounds(region: Region) -> tuple[int, int]:
    return region.lo, region.hi


def _outlives(program: Program, region: Region, alive: set[int]) -> bool:
    """Whether its bytes can still be looked at when the program ends."""
    lease = program.allocations[region.allocation].lease
    is_dropped = lease is not None and lease.drop is not None
    return region.allocation in alive and not is_dropped and not is_unnamed(program, region)


def _add_life(
    contents: Contents,
    program: Program,
    ordering: Ordering,
    steps: list[Step],
    block: int,
    owners: set[int],
) -> None:
    """The cell that says whose a block is, and whether it exists."""
    name = array_name(program, block)
    life = Cell(block, "", [Version(None, block, state=name)])
    contents.cells.append(life)
    usable = life.versions[0]
    for step in [step for step in steps if step.subject in owners]:
        assert step.subject is not None
        version = Version(step, step.subject, state=array_name(program, step.subject))
        verbs = {access.verb for access in ordering.accesses_of(step.call)}
        if step.kind is Kind.DROP:
            version.state += f": dropped on {step.where}, {_fate(program, step.subject)}"
        elif step.kind is Kind.TAKE:
            earlier = array_name(program, life.versions[-1].allocation)
            version.state += f": made on {step.where}, in the block that {earlier} had"
        elif "allocates" in verbs:
            usable.state += ": not allocated yet"
            usable.too_late, usable = f"before {step.where} has allocated it", version
        elif "frees" in verbs:
            version.state += f": freed on {step.where}"
            version.too_late = f"after {step.where} has freed it"
        else:
            continue
        life.versions.append(version)
    for step in steps:
        for access in ordering.accesses_of(step.call):
            is_own = access.buffer in (step.reads if access.verb == "reads" else step.writes)
            is_free = (
                access.verb == "frees" and step.subject == block and step.kind is not Kind.DROP
            )
            if access.buffer.allocation == block and (is_own or is_free):
                contents.reads.append(Read(step, life, access.buffer, usable))


def _fate(program: Program, allocation: int) -> str:
    """What a pool does with a dropped block."""
    lease, pool = program.allocations[allocation].lease, vocabulary(program).pool
    assert lease and lease.drop
    if streams := dict.fromkeys(stream_name(program, stream) for stream, _ in lease.drop.awaited):
        return f"and the {pool} holds it back for the work in {' and '.join(streams)}"
    return f"and back in the {pool}"


def _add_registrations(
    contents: Contents, program: Program, ordering: Ordering, steps: list[Step], block: int
) -> None:
    """A cell for each range of a block that is registered or unregistered in view."""
    if program.allocations[block].memory is not Memory.PAGEABLE:
        return
    cells: dict[int, Cell] = {}
    for step in [step for step in steps if step.subject == block]:
        call = program.calls[step.call]
        if call.op == "host_register":
            versions = [
                Version(None, block, state="not registered"),
                Version(step, block, state=f"registered on {step.where}"),
            ]
            cells[step.call] = Cell(block, buffer_name(program, call.subject), versions)
        for access in ordering.accesses_of(step.call):
            if access.verb == "unregisters":
                before = [Version(None, block, state="registered")]
                new = Cell(block, buffer_name(program, access.buffer), before)
                ended = Version(step, block, state=f"unregistered on {step.where}")
                ended.too_late = f"after {step.where} has unregistered it"
                cells.setdefault(access.pins[0], new).versions.append(ended)
    contents.cells += cells.values()
    for step in steps:
        for access in ordering.accesses_of(step.call):
            if access.buffer in step.reads + step.writes:
                for cell in [cells[pin] for pin in access.pins if pin in cells]:
                    registered = [version for version in cell.versions if not version.too_late]
                    contents.reads.append(Read(step, cell, access.buffer, registered[-1]))


def _earlier_writes(window: Window, allocations: Iterable[int]) -> dict[int, dict[Region, int]]:
    """For each allocation, the last call before the window that writes each of its regions."""
    writes: dict[int, dict[Region, int]] = defaultdict(dict, {number: {} for number in allocations})
    for index, call in enumerate(window.program.calls[: window.first]):
        for region in call.writes:
            if region.allocation in writes:
                writes[region.allocation][region] = index
    return writes


def _first_version(part: Part, block: int, writes: dict[Region, int], program: Program) -> Version:
    """What a part holds when the game begins. Its bytes are those after its block's last write."""
    version = Version(None, block, max(writes.values(), default=BEFORE_ANY_CALL))
    if own := [index for region, index in writes.items() if _meets(part, [region], {block: 0})]:
        version.state = program.calls[max(own)].site.place
    return version


def _meets(part: Part, regions: list[Region], shifts: dict[int, int]) -> bool:
    for region in regions:
        shift = shifts[region.allocation]
        if region.lo + shift < part.hi and part.lo < region.hi + shift:
            return True
    return False


def _label(program: Program, part: Part, parts: list[Part], shifts: dict[int, int]) -> str:
    """A part as its block's first user would write it. Empty if it is all that the block has."""
    number = min(region.allocation for region in part.regions)
    own = sorted((region for region in part.regions if region.allocation == number), key=_bounds)
    if len(part.pieces) == 1 and isinstance(part.pieces[0], range):
        shift = shifts[number]
        label = buffer_name(program, Region(number, part.lo - shift, part.hi - shift))
    else:
        label = elements(program, *own) if program.traced else buffer_name(program, own[0])
        if any(part.regions < other.regions for other in parts):
            label = f"the rest of {label}"
    return "" if len(parts) == 1 and label == array_name(program, number) else label
