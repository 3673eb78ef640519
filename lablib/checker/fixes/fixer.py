"""The repair for a finding: edits to the source, checked by building the edited source.

A repair is accepted only if it removes its finding and adds no fault, and a repair of a conflict
adds no conflict either. So following one repair after another must come to an end.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from lablib.checker.fixes.argument_edits import argument_edits
from lablib.checker.fixes.call_edits import with_orderly_life, with_waits
from lablib.checker.fixes.draft import NEW
from lablib.checker.fixes.edits import Edit, apply_edits
from lablib.checker.fixes.lifetime_edits import lifetime_edits
from lablib.checker.fixes.ordering_edits import OrderingEdits
from lablib.checker.fixes.source import Attempt, Change, NoEdit, Rebuilt, Source
from lablib.checker.model import Access, Conflict, Fault, Verdict
from lablib.checker.nouns import on_line
from lablib.checker.ordering import Ordering
from lablib.errors import BadValue
from lablib.programs.calls import FREES, HOST_WORK, WORK, Action
from lablib.programs.model import Program, Site
from lablib.programs.spans import Spans

_COMPARED_UP_TO = 500
"""In a program with more calls, the first repair that works is taken, to keep reports quick."""
_NEIGHBOURS = 16
_WORK = WORK | HOST_WORK
_ORDERING = (Action.CREATE, Action.RECORD, Action.WAIT)

Line = tuple[str, int]
Lines = frozenset[Line]


class Fix(NamedTuple):
    """If it is `checked`, its `edits` were made to the source, and `program` is what they gave.

    Without edits, `text` is only advice, and `program` is the list of calls repaired, or None.
    """

    text: str
    program: Program | None = None
    edits: tuple[Edit, ...] = ()
    checked: bool = False

    def apply(self, source: str, file: str | None = None) -> str:
        """The whole text of a file or a notebook cell, with its edits made."""
        files = {edit.file for edit in self.edits}
        if file is None and len(files) > 1:
            raise BadValue(
                "This fix edits more than one file or cell.",
                f"Apply it to each, with file= one of {sorted(files)}.",
            )
        return apply_edits((edit for edit in self.edits if file in (None, edit.file)), source)


class _Repair(NamedTuple):
    change: Change
    rebuilt: Rebuilt
    ordering: Ordering

    def lines(self, *accesses: Access | None) -> Lines:
        return _lines(self.ordering, accesses, self.rebuilt.former_line)


class Fixer:
    """Finds the fixes of one program. `watched` holds the calls that its findings name."""

    def __init__(self, program: Program, watched: Container[int]) -> None:
        self._program, self._watched = program, watched
        self.why_unchecked = program.runs_once and f"the code {program.runs_once}"
        """Why no edit can be tried, if none can."""

    def checked_fix(self, item: Fault | Conflict) -> Fix | None:
        if self._source is None:
            return None
        if isinstance(item, Conflict):
            repair = self._best_ordering(self._source, item)
        else:
            attempts = chain(
                argument_edits(self._source, self._program, item),
                lifetime_edits(self._source, self._promised, item),
            )
            repair = self._first(attempts, lambda repair: self._mends(repair, item))
        return repair and self._checked(repair)

    def advice(self, item: Fault | Conflict) -> str:
        if isinstance(item, Fault):
            return item.remedy
        earlier, later = (on_line(self._program, access.call) for access in item.accesses)
        return f"Make {later} wait for {earlier}."

    def repaired_calls(self, item: Fault | Conflict) -> Program | None:
        if isinstance(item, Conflict):
            one, other = (self._program.calls[access.call].site for access in item.accesses)
            return with_waits(self._promised, one, other)
        if item.verdict is Verdict.ERROR:
            return None
        lines = _lines(self._promised, item.accesses)
        alike: list[Fault | Conflict] = [*self._promised.faults, *self._promised.conflicts()]
        ends = (
            each.accesses[-1] for each in alike if _lines(self._promised, each.accesses) == lines
        )
        return with_orderly_life(self._program, {access.buffer.allocation for access in ends})

    @cached_property
    def _promised(self) -> Ordering:
        return Ordering(self._program)

    @cached_property
    def _source(self) -> Source | None:
        with suppress(NoEdit):
            return Source(self._program, self._watched)
        return None

    def _best_ordering(self, source: Source, conflict: Conflict) -> _Repair | None:
        """The learner's own wait put right, or else the repair that keeps the most overlap."""
        target = _lines(self._promised, conflict.accesses)
        edits = OrderingEdits(source, self._promised, conflict)

        def first(*attempts: Iterable[Attempt]) -> _Repair | None:
            return self._first(chain(*attempts), lambda repair: self._orders(repair, target))

        if corrected := first(edits.corrections()):
            return corrected
        if len(self._program) > _COMPARED_UP_TO:
            shared = edits.same_stream() if len(target) == 1 else ()
            return first(shared, edits.second_buffer(), edits.waits())
        same_stream = first(edits.same_stream())
        # What a shared stream costs a pipeline does not show while other races supply the overlap.
        if same_stream and edits.rounds_differ and any(same_stream.ordering.conflicts()):
            same_stream = None
        repairs = [same_stream, first(edits.second_buffer()), first(edits.waits())]
        return max(filter(None, repairs), key=_overlap, default=None)

    def _first(
        self, attempts: Iterable[Attempt], works: Callable[[_Repair], bool]
    ) -> _Repair | None:
        assert self._source
        for change in distinct(attempts):
            with suppress(NoEdit):
                rebuilt = self._source.rebuild(change)
                repair = _Repair(change, rebuilt, Ordering(rebuilt.program))
                if works(repair) and self._does_no_harm(repair):
                    return repair
        return None

    def _does_no_harm(self, repair: _Repair) -> bool:
        old, new = self._program, repair.rebuilt.program
        faults = _faults(repair.ordering, repair.rebuilt.former_line)
        keeps_frees = repair.change.may_leak or _freed(new) >= _freed(old)
        keeps_pins = _pageable_copies(repair.ordering) <= _pageable_copies(self._promised)
        return faults <= self._faults and keeps_frees and keeps_pins and same_data(old, new)

    def _orders(self, repair: _Repair, target: Lines) -> bool:
        former = repair.rebuilt.former_line
        sites = {call.site for call in repair.ordering.calls if former(call.site) in target}
        pairs = [(a, b) for a in sites for b in sites if {former(a), former(b)} == target]
        if any(any(repair.ordering.between(*pair)) for pair in pairs):
            return False
        if _only_adds_waits(self._program, repair.rebuilt):
            return True
        return all(
            repair.lines(*c.accesses) in self._conflicts for c in repair.ordering.conflicts()
        )

    def _mends(self, repair: _Repair, fault: Fault) -> bool:
        """Uses of freed memory are not checked for races, so a repair may uncover some."""
        target = _lines(self._promised, (fault.earlier, fault.access))
        if target in {lines for _, lines in _faults(repair.ordering, repair.rebuilt.former_line)}:
            return False
        too_soon = (
            repair.lines(first, second)
            for verdict, first, second in repair.ordering.conflicts()
            if verdict is Verdict.LIFETIME
        )
        return not any(lines == target or any(n == NEW for _, n in lines) for lines in too_soon)

    @cached_property
    def _faults(self) -> set[tuple[Verdict, Lines]]:
        return _faults(self._promised)

    @cached_property
    def _conflicts(self) -> set[Lines]:
        return {
            _lines(self._promised, conflict.accesses) for conflict in self._promised.conflicts()
        }

    def _checked(self, repair: _Repair) -> Fix:
        assert self._source
        edits = repair.change.edits
        text = printed(repair.change, map(self._source.whereabouts, edits))
        return Fix(text, repair.rebuilt.program, edits, checked=True)


def printed(change: Change, whereabouts: Iterable[str]) -> str:
    order = " Edit in this order, so that the line numbers hold." * (len(change.edits) > 1)
    return "\n".join([change.summary + order, *map(Edit.describe, change.edits, whereabouts)])


def distinct(attempts: Iterable[Attempt]) -> Iterator[Change]:
    """The changes that can be written in this source, each once."""
    seen: set[tuple[Edit, ...]] = {()}
    with suppress(NoEdit):
        for attempt in attempts:
            with suppress(NoEdit):
                change = attempt()
                if change.edits not in seen:
                    seen.add(change.edits)
                    yield change


def _line(site: Site) -> Line:
    return site.file, site.line


def _lines(
    ordering: Ordering, accesses: Iterable[Access | None], line: Callable[[Site], Line] = _line
) -> Lines:
    return frozenset(line(ordering.calls[access.call].site) for access in accesses if access)


def _faults(ordering: Ordering, line: Callable[[Site], Line] = _line) -> set[tuple[Verdict, Lines]]:
    faults = ordering.faults
    return {(f.verdict, _lines(ordering, (f.earlier, f.access), line)) for f in faults}


def _freed(program: Program) -> int:
    return len({call.subject.allocation for call in program.calls if call.op in FREES})


def _pageable_copies(ordering: Ordering) -> int:
    return sum("pageable" in situation for situation in ordering.situations)


def _only_adds_waits(old: Program, rebuilt: Rebuilt) -> bool:
    """Such a repair cannot add a conflict, which saves a scan of the whole program."""
    kept = [
        (call.op, call.stream, call.event, call.buffers)
        for call in rebuilt.program.calls
        if call.row.action not in _ORDERING or rebuilt.former_line(call.site)[1] != NEW
    ]
    return kept == [(call.op, call.stream, call.event, call.buffers) for call in old.calls]


def same_data(old: Program, new: Program) -> bool:
    """Whether both do the same work, and each read receives the bytes of the same write."""
    ours, theirs = (
        [(c.op, c.reads, c.writes, c.ms) for c in program.calls if c.op in _WORK]
        for program in (old, new)
    )
    return ours == theirs or list(_received(old)) == list(_received(new))


def _received(program: Program) -> Iterator[object]:
    """For each piece of work, the earlier piece that wrote each run of the bytes that it reads."""
    writers = [Spans(-1) for _ in program.allocations]
    for number, call in enumerate(c for c in program.calls if c.op in _WORK):
        yield call.op, call.ms, [(buffer.lo, buffer.hi) for buffer in call.writes]
        for buffer in call.reads:
            runs = writers[buffer.allocation].runs(buffer.lo, buffer.hi)
            unwritten = any(writer < 0 for _, _, writer in runs)
            yield runs, unwritten and program.allocations[buffer.allocation].name
        for buffer in call.writes:
            writers[buffer.allocation].assign(buffer.lo, buffer.hi, number)


def _overlap(repair: _Repair) -> int:
    """How many pairs of nearby pieces of work can be under way at the same time."""
    ordering = repair.ordering
    work = [index for index, call in enumerate(ordering.calls) if call.op in _WORK]
    return sum(
        ordering.may_overlap(one, other)
        for place, one in enumerate(work[:_COMPARED_UP_TO])
        for other in work[place + 1 : place + 1 + _NEIGHBOURS]
    )
