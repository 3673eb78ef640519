"""The orders of a game in which a read finds another version than in program order."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamsan.check.game.memory import Read, Version
from streamsan.check.game.steps import Step


class Risk(NamedTuple):
    """A read may find `found`. `order` is a shortest order in which it does, and ends with it."""

    read: Read
    found: Version
    order: list[Step]

    @property
    def moves(self) -> list[Step]:
        return [step for step in self.order if not step.is_automatic]


def risks(steps: list[Step], reads: Iterable[Read]) -> Iterator[Risk]:
    for read in reads:
        for version in read.cell.versions:
            is_harmful = read.cell.part is not None or version.too_late
            if version is read.expected or not is_harmful:
                continue
            if order := _order_to_find(steps, read, version):
                yield Risk(read, version, order)


def _order_to_find(steps: list[Step], read: Read, version: Version) -> list[Step] | None:
    """Run only what the reader and the writer need, and the writer as late as it can be."""
    reader, writer = read.step, version.step
    others = [v.step for v in read.cell.versions if v.step and v.step is not reader]
    if writer is None:
        return None if any(map(reader.follows, others)) else with_past(steps, reader)
    if writer is reader or writer.follows(reader):
        return None
    if any(reader.follows(other) and other.follows(writer) for other in others):
        return None
    needed = [s for s in steps if s is writer or writer.follows(s) or reader.follows(s)]
    late = [step for step in needed if step is writer or step.follows(writer)]
    return [*(step for step in needed if step not in late), *late, reader]


def with_past(steps: list[Step], last: Step) -> list[Step]:
    """A step, after all that it must follow."""
    return [*filter(last.follows, steps), last]


def swapped(steps: list[Step], first: Step, second: Step) -> list[Step]:
    """A shortest order in which `second` overtakes `first`."""
    order = with_past(steps, second)
    return order + [step for step in with_past(steps, first) if step not in order]
