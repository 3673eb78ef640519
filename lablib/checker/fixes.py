"""The cheapest repair for a finding: made on a copy of the program, and checked there."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from lablib.checker.conflicts import Conflict, conflicts
from lablib.checker.ordering import Ordering
from lablib.checker.rules import Basis
from lablib.checker.survey import Fault, Survey, Touch, Verdict
from lablib.checker.waits import ADDED, Waits
from lablib.programs.listing import buffer_name
from lablib.programs.model import Call, Program, Site


class Fix(NamedTuple):
    """`program` is the repaired program, which was checked; None where there is only advice."""

    text: str
    program: Program | None = None


class _Edit(NamedTuple):
    """A program in which `call`, and the others from its line, are new or have moved."""

    program: Program
    call: Call
    text: str


def fix_conflict(promised: Ordering, conflict: Conflict) -> Fix:
    """Order every meeting of the conflict's two lines, as an edit inside a loop would."""
    lines = promised.calls[conflict.first.call].site, promised.calls[conflict.second.call].site
    waits = Waits(promised, _between(promised, *lines))
    if _between(_promised(waits.program), *lines):
        return Fix("Make the second access wait for the first.")
    return Fix(waits.text, waits.program)


def fix_fault(survey: Survey, fault: Fault) -> Fix:
    """Move a free behind the last use, or unregister before a release. Errors get advice."""
    if fault.verdict is Verdict.ERROR or fault.earlier is None:
        return Fix(fault.remedy)
    cause = survey.program.calls[fault.earlier.call].site
    repair = _free_later if fault.situation == "use after free" else _unregister_first
    edit = repair(survey.program, fault.earlier, fault.touch, _alike(survey, fault, cause))

    ordering, text = _promised(edit.program), edit.text
    if pending := _pending_at(ordering, edit.call.site):
        waits = Waits(ordering, pending, place=f"the cuda.{edit.call.op} call")
        ordering, text = _promised(waits.program), f"{text} {waits.text}"
    lines = {cause, survey.program.calls[fault.touch.call].site}
    if _at_fault(ordering.survey, lines) or _pending_at(ordering, edit.call.site):
        return Fix(fault.remedy)
    return Fix(text, ordering.survey.program)


def _promised(program: Program) -> Ordering:
    return Ordering(Survey(program), Basis.PROMISED)


def _between(ordering: Ordering, one: Site, other: Site) -> list[Conflict]:
    """The conflicts between two lines, whichever comes first."""
    calls = ordering.calls
    among = [touch for touch in ordering.survey.touches if calls[touch.call].site in (one, other)]

    def from_to(earlier: Site, later: Site) -> list[Conflict]:
        found = conflicts(ordering, lambda touch: calls[touch.call].site == earlier, among)
        return [conflict for conflict in found if calls[conflict.second.call].site == later]

    return from_to(one, other) + (from_to(other, one) if one != other else [])


def _pending_at(ordering: Ordering, site: Site) -> list[Conflict]:
    """The work that may still be under way when this line frees or unregisters its memory."""
    return [
        conflict
        for conflict in conflicts(ordering)
        if conflict.second.verb in ("frees", "unregisters")
        and ordering.calls[conflict.second.call].site == site
    ]


def _at_fault(survey: Survey, lines: set[Site]) -> bool:
    """Whether these lines have any lifetime fault between them, in either order."""
    calls = survey.program.calls
    return any(
        {calls[fault.earlier.call].site, calls[fault.touch.call].site} == lines
        for fault in survey.faults
        if fault.verdict is Verdict.LIFETIME and fault.earlier is not None
    )


def _alike(survey: Survey, fault: Fault, cause: Site) -> list[tuple[Touch, Touch]]:
    """The earlier and the later touch of each fault of this sort that one line leads to."""
    return [
        (other.earlier, other.touch)
        for other in survey.faults
        if (other.verdict, other.situation) == (fault.verdict, fault.situation)
        and other.earlier is not None
        and survey.program.calls[other.earlier.call].site == cause
    ]


def _free_later(
    program: Program, free: Touch, use: Touch, alike: list[tuple[Touch, Touch]]
) -> _Edit:
    last_use = {freed.call: used.call for freed, used in alike}
    order = sorted(range(len(program)), key=lambda i: (last_use.get(i, i), i in last_use))
    call, last = program.calls[free.call], program.calls[last_use[free.call]]
    text = (
        f"Unless line {program.calls[use.call].site.line} means another buffer, move the "
        f"cuda.{call.op} on line {call.site.line} to after line {last.site.line}."
    )
    return _Edit(replace(program, calls=tuple(program.calls[i] for i in order)), call, text)


def _unregister_first(
    program: Program, pin: Touch, release: Touch, alike: list[tuple[Touch, Touch]]
) -> _Edit:
    site = program.calls[release.call].site._replace(text=ADDED.text)
    added: dict[int, list[Call]] = defaultdict(list)
    for pinned, released in alike:
        added[released.call].append(Call("host_unregister", site, target=pinned.buffer))

    calls: list[Call] = []
    unregistered: set[tuple[int, int]] = set()
    too_late: dict[tuple[int, int], Site] = {}
    for index, call in enumerate(program.calls):
        calls += added.get(index, ())
        unregistered.update(map(_start, added.get(index, ())))
        if call.op == "host_unregister" and _start(call) in unregistered:
            too_late.setdefault(_start(call), call.site)
        else:
            calls.append(call)

    call = Call("host_unregister", site, target=pin.buffer)
    source = f"cuda.host_unregister({buffer_name(program, pin.buffer)})"
    text = f"Add {source} before line {site.line}."
    if late := too_late.get(_start(call)):
        text = f"Move {source} from line {late.line} to before line {site.line}."
    if len(alike) > 1:
        text += f" Do the same for each range from line {program.calls[pin.call].site.line}."
    return _Edit(replace(program, calls=tuple(calls)), call, text)


def _start(call: Call) -> tuple[int, int]:
    return call.subject.allocation, call.subject.lo
