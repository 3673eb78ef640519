"""Edits to the lines of a source text, as data and in words."""

import io
from collections.abc import Iterable
from typing import NamedTuple


class Edit(NamedTuple):
    """Lines `first` to `last` of `file` give way to `lines`, which carry their indentation.

    An edit that only adds has `last == first - 1`: its lines go before line `first`.
    `after` says that they belong with the line above, and changes only the wording.
    """

    file: str
    first: int
    last: int
    lines: tuple[str, ...]
    after: bool = False

    def describe(self, where: str = "") -> str:
        """An instruction, and under it the lines exactly as they are to be pasted."""
        span = (
            f"lines {self.first} to {self.last}" if self.last > self.first else f"line {self.last}"
        )
        if not self.lines:
            instruction = f"Delete {span}{where}."
        elif self.last >= self.first:
            instruction = f"Replace {span}{where} with:"
        elif self.after:
            instruction = f"After line {self.last}{where}, add:"
        else:
            instruction = f"Before line {self.first}{where}, add:"
        return "\n".join([f"  {instruction}", *self.lines])


def apply_edits(edits: Iterable[Edit], text: str) -> str:
    """`text` with the edits made. Their line numbers all refer to `text` as it is given."""
    lines = split_lines(text)
    for edit in sorted(edits, key=lambda edit: (edit.first, edit.last), reverse=True):
        lines[edit.first - 1 : edit.last] = edit.lines
    return "".join(f"{line}\n" for line in lines)


def split_lines(text: str) -> list[str]:
    """As Python counts lines: `str.splitlines` would also split at a form feed."""
    return [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
