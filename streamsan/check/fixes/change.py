"""A candidate for a fix, which has been written and not yet tried."""

import ast
from collections.abc import Callable, Iterable, Iterator

from streamsan.check.fixes.draft import Draft
from streamsan.check.fixes.edits import Edit
from streamsan.check.fixes.syntax import File


class NoEdit(Exception):
    """This change cannot be written in this source."""


class Change:
    """A sentence that says what is changed, and a draft for each file."""

    def __init__(self, summary: str = "") -> None:
        self.summary = summary
        self.drafts: dict[File, Draft] = {}
        self.moves_data = False
        """Whether it gives a name another buffer, so that every read's data must be compared."""
        self.needs_trial = False
        """Whether the text and the calls leave a doubt that it works, which only a run can end."""

    def doubt_unless(self, is_sure: object) -> None:
        if not is_sure:
            self.needs_trial = True

    def draft(self, file: File) -> Draft:
        if file not in self.drafts:
            self.drafts[file] = Draft(file)
        return self.drafts[file]

    def edits_statement(self, statement: ast.stmt) -> bool:
        return any(statement in draft.statements for draft in self.drafts.values())

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(edit for draft in self.drafts.values() for edit in draft.result.edits)


Attempt = Callable[[], Change]
"""Writes a change, or raises `NoEdit`."""


def distinct(attempts: Iterable[Attempt]) -> Iterator[Change]:
    """The changes that can be written in this source, each once."""
    seen = set()
    for attempt in attempts:
        try:
            change = attempt()
        except NoEdit:
            continue
        if change.edits and change.edits not in seen:
            seen.add(change.edits)
            yield change
