"""Finds the fix for a finding: the first change to the source that works when it is tried."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from streamsan.check.fixes.call_edits import with_orderly_life, with_waits
from streamsan.check.fixes.change import Change
from streamsan.check.fixes.conflict_changes import conflict_changes
from streamsan.check.fixes.edits import Edit, apply_edits
from streamsan.check.fixes.fault_changes import fault_changes
from streamsan.check.fixes.rebuilding import Rebuilder
from streamsan.check.fixes.trial import Version, is_fixed, same_data
from streamsan.check.fixes.user_code import UserCode
from streamsan.check.model import Conflict, Fault, Verdict
from streamsan.check.nouns import on_line
from streamsan.check.ordering import Ordering
from streamsan.check.traced import file_name
from streamsan.errors import BadValue
from streamsan.program.model import Program
from streamsan.program.origin import Edited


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


class Fixer:
    """Finds the fixes of one program, and tries each by building the program again."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._found: list[tuple[Fix, Version]] = []
        self.why_unchecked = f"the code {program.runs_once}" if program.runs_once else ""
        """Why no edit can be tried, if none can."""

    def ordering(self) -> Ordering:
        """The order of the program as it is. It is found once, when it is first needed."""
        return self._original.ordering

    def checked_fix(self, item: Fault | Conflict) -> Fix | None:
        """A fix that was found for one finding also serves the later ones that it removes."""
        for fix, version in self._found:
            if is_fixed(item, self._original, version):
                return fix
        return self._new_fix(item)

    def unchecked_fix(self, item: Fault | Conflict) -> Fix | None:
        """The best change that the text and the calls alone show to be right.

        In a notebook, one within the cell that was running comes first: it alone is run again.
        """
        site = self._original.sites(item)[-1]
        running = [s.file for s in (site, *site.callers) if s.file in self._program.cells][-1:]
        changes = [c for c in self._changes(item, may_try=False) if not c.needs_trial]
        within = [c for c in changes if all(edit.file in running for edit in c.edits)]
        best = next(iter(within or changes), None)
        return Fix(self._printed(best), None, best.edits) if best else None

    def advice(self, item: Fault | Conflict) -> str:
        if isinstance(item, Fault):
            return item.remedy
        earlier, later = (on_line(self._program, access.call) for access in item.accesses)
        return f"Make {later} wait for {earlier}."

    def repaired_calls(self, item: Fault | Conflict) -> Program | None:
        """The program without this finding, made from its calls and not from its source."""
        original, ordering = self._original, self._original.ordering
        if isinstance(item, Conflict):
            return with_waits(ordering, *original.sites(item))
        if item.verdict is Verdict.ERROR:
            return None
        lines = {original.line(site) for site in original.sites(item)}
        items: list[Fault | Conflict] = [*ordering.faults, *ordering.conflicts()]
        allocations = {
            each.accesses[-1].buffer.allocation
            for each in items
            if {original.line(site) for site in original.sites(each)} == lines
        }
        return with_orderly_life(self._program, allocations)

    def _new_fix(self, item: Fault | Conflict) -> Fix | None:
        if self._program.runs_once or not (self._program.origin or self._program.retrace):
            return None
        tried = set()
        for change in self._changes(item):
            if self._is_out_of_time():
                self.why_unchecked = "another run would take too long"
                return None
            if change.edits in tried:
                continue
            tried.add(change.edits)
            edited = {file.name: draft.edited for file, draft in change.drafts.items()}
            program = self._run(edited)
            if program is None:
                continue
            if program.runs_once:
                self.why_unchecked = f"the code {program.runs_once}"
                return None
            if change.moves_data and not same_data(self._program, program):
                continue
            version = Version(program, edited)
            if is_fixed(item, self._original, version):
                fix = Fix(self._printed(change), program, change.edits, checked=True)
                self._found.append((fix, version))
                return fix
        return None

    def _changes(self, item: Fault | Conflict, may_try: bool = True) -> Iterator[Change]:
        if isinstance(item, Fault):
            return fault_changes(self._code, item, self.advice(item))
        return conflict_changes(self._code, self._original.ordering, item, may_try)

    def _run(self, edited: Mapping[str, Edited]) -> Program | None:
        """The program that the edited files give, or None if they give none."""
        return self._rebuilder.rebuild(edited)

    def _is_out_of_time(self) -> bool:
        """A build runs no work, so it needs no limit."""
        return False

    @cached_property
    def _original(self) -> Version:
        return Version(self._program, {})

    @cached_property
    def _code(self) -> UserCode:
        return UserCode(self._program)

    @cached_property
    def _rebuilder(self) -> Rebuilder:
        assert self._program.origin
        return Rebuilder(self._program, self._program.origin)

    def _printed(self, change: Change) -> str:
        summary = change.summary
        if len(change.edits) > 1:
            summary += " Edit in this order, so that the line numbers hold."
        return "\n".join([summary, *(edit.describe(self._where(edit)) for edit in change.edits)])

    def _where(self, edit: Edit) -> str:
        """Names the file or the cell of an edit, if the calls come from several."""
        sites = {call.site for call in self._program.calls}
        files = {each.file for site in sites for each in (site, *site.callers)}
        if len(files) == 1:
            return ""
        if name := file_name(edit.file):
            return f" of {name}"
        first_line = self._program.text(edit.file).strip().partition("\n")[0]
        what = "text" if edit.file.startswith("<text") else "cell"
        return f" of the {what} that begins `{first_line}`"
