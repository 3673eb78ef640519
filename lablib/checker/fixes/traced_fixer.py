"""The repair for a finding in traced code, checked by running the edited code again."""

import linecache
from collections.abc import Container, Iterator
from itertools import product
from time import monotonic
from typing import NamedTuple

from lablib.checker.fixes.edits import Edit, apply_edits
from lablib.checker.fixes.fixer import Fix, Fixer, distinct, printed, same_data
from lablib.checker.fixes.source import Change, Rebuilt
from lablib.checker.fixes.traced_edits import ordering_changes
from lablib.checker.fixes.traced_lives import fault_attempts
from lablib.checker.fixes.traced_source import TracedSource
from lablib.checker.model import Conflict, Fault
from lablib.checker.ordering import Ordering
from lablib.checker.traced import advice, file_name, in_cuda_words
from lablib.programs.model import Program, Site
from lablib.programs.origin import Edited, Retrace

SECONDS = 10.0
"""The time after which a report begins no more runs."""

Lines = frozenset[tuple[tuple[str, int], ...]]


class _Trial(NamedTuple):
    rebuilt: Rebuilt
    ordering: Ordering


class TracedFixer(Fixer):
    """A fix that was found for one finding also serves the later ones that it removes."""

    def __init__(self, program: Program, watched: Container[int]) -> None:
        super().__init__(program, watched)
        self._spent = 0.0
        self._found: list[tuple[Fix, _Trial]] = []

    def checked_fix(self, item: Fault | Conflict) -> Fix | None:
        began = monotonic()
        try:
            known = (fix for fix, trial in self._found if self._works(trial, item))
            return next(known, None) or self._new_fix(item, began - self._spent + SECONDS)
        finally:
            self._spent += monotonic() - began

    def _new_fix(self, item: Fault | Conflict, deadline: float) -> Fix | None:
        program, tried = self._program, set()
        if program.retrace is None or program.runs_once:
            return None
        for change in self._changes(item):
            if monotonic() + program.retrace.seconds > deadline:
                self.why_unchecked = "another run would take too long"
                break
            if change.edits not in tried:
                tried.add(change.edits)
                trial = self._try(change)
                new = trial.rebuilt.program
                if new.runs_once:
                    self.why_unchecked = f"the code {new.runs_once}"
                    break
                if self._works(trial, item) and (not change.moves_data or same_data(program, new)):
                    text = printed(change, map(self._whereabouts, change.edits))
                    self._found.append((Fix(text, new, change.edits, checked=True), trial))
                    return self._found[-1][0]
        return None

    def unchecked_fix(self, item: Fault | Conflict) -> Fix | None:
        """The edit that would have been tried first."""
        for change in self._changes(item):
            return Fix(printed(change, map(self._whereabouts, change.edits)), None, change.edits)
        return None

    def _text(self, file: str) -> str:
        retrace = self._program.retrace
        return retrace.text(file) if retrace else "".join(linecache.getlines(file))

    def _changes(self, item: Fault | Conflict) -> Iterator[Change]:
        source = TracedSource(self._program, self._text)
        if isinstance(item, Fault):
            yield from distinct(fault_attempts(source, self._program, item))
        else:
            yield from ordering_changes(source, self._promised, item)

    @property
    def _retrace(self) -> Retrace:
        assert self._program.retrace
        return self._program.retrace

    def _whereabouts(self, edit: Edit) -> str:
        """Names the file of an edit, or a line of its cell, where the calls come from several."""
        sites = {call.site for call in self._program.calls}
        if len({each.file for site in sites for each in _way(site)}) == 1:
            return ""
        if name := file_name(edit.file):
            return f" of {name}"
        start = self._text(edit.file).strip().partition("\n")[0]
        return f" of the cell that begins `{start}`"

    def advice(self, item: Fault | Conflict) -> str:
        if isinstance(item, Fault):
            return in_cuda_words(self._program, item.remedy)
        return advice(self._program, item)

    def _try(self, change: Change) -> _Trial:
        edited = {
            file.name: Edited(file.text, apply_edits(draft.result[0], file.text), draft.result[1])
            for file, draft in change.items()
        }
        program = self._retrace.run(edited)
        former = {name: text.former for name, text in edited.items()}
        return _Trial(Rebuilt(program, former), Ordering(program))

    def _works(self, trial: _Trial, item: Fault | Conflict) -> bool:
        """The finding is gone, though its lines still ran, and nothing new is wrong."""
        old, (rebuilt, new) = self._promised, trial
        same = Rebuilt(self._program, {})
        (target,) = _lines(same, [item])
        sites = {s for s in {call.site for call in new.calls} if _former(rebuilt, s) in target}
        left: list[Fault | Conflict] = [*new.faults]
        if isinstance(item, Conflict):
            left += (conflict for pair in product(sites, sites) for conflict in new.between(*pair))
        gaps = [
            {each.former_line(gap.site) for gap in each.program.gaps} for each in (same, rebuilt)
        ]
        ran = len({_former(rebuilt, site) for site in sites})
        if ran < (len(target) if isinstance(item, Conflict) else 1):
            return False
        if target in _lines(rebuilt, left) or gaps[1] - gaps[0]:
            return False
        if _lines(rebuilt, [*new.faults]) - _lines(same, [*old.faults]):
            return False
        # More order on the same streams makes no conflict, though it may uncover one.
        if isinstance(item, Fault) or set(_streams(rebuilt)) >= set(_streams(same)):
            return True
        return _lines(rebuilt, [*new.conflicts()]) <= _lines(same, [*old.conflicts()])


def _way(site: Site) -> tuple[Site, ...]:
    return site, *site.callers


def _former(rebuilt: Rebuilt, site: Site) -> tuple[tuple[str, int], ...]:
    return tuple(map(rebuilt.former_line, _way(site)))


def _lines(rebuilt: Rebuilt, items: list[Fault | Conflict]) -> set[Lines]:
    calls = rebuilt.program.calls
    sites = {frozenset(calls[access.call].site for access in item.accesses) for item in items}
    return {frozenset(_former(rebuilt, site) for site in each) for each in sites}


def _streams(rebuilt: Rebuilt) -> Iterator[object]:
    program: Program = rebuilt.program
    return ((rebuilt.former_line(c.site), c.stream) for c in program.calls if c.row.is_work)
