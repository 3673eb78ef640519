"""An exercise's overlaps in plain sentences and as a picture, beside what an answer allows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lablib.classroom.marking.overlap import STEPS, Allowed, KernelOn, Overlap
from lablib.classroom.marking.steps import Step
from lablib.views.picture import Drawing, Picture


class _Words(NamedTuple):
    """A kind of step. Its verbs take an "s" where they have `{s}`."""

    lane: str
    alone: str
    on_a_batch: str = ""


# From the last stage of a pipeline to the first: a later row is the one with the next batch.
_WORDS = {
    "host_read": _Words("CPU", "read{s} a result", "read{s} {batch}"),
    "download": _Words("copies", "download{s} a result", "download{s} {batch}"),
    "copy": _Words("copies", "move{s} data within its memory"),
    "launch": _Words("kernels", "run{s} {name}", "run{s} a kernel on {batch}"),
    "upload": _Words("copies", "upload{s} data", "upload{s} {batch}"),
    "host_write": _Words("CPU", "fill{s} another buffer", "fill{s} {batch}"),
    "host_work": _Words("CPU", "get{s} on with its other work"),
}
_BATCHES = "one batch", "the next batch"


def _sort(kind: str | KernelOn) -> str:
    """The kind's key in `_WORDS`. Whatever else a stream runs is worded as a kernel."""
    sort = STEPS.get(str(kind), str(kind))
    return sort if sort in _WORDS and not isinstance(kind, KernelOn) else "launch"


def _stage(kind: str | KernelOn) -> int:
    return list(_WORDS).index(_sort(kind))


def as_overlap(pair: tuple[Step, Step]) -> Overlap:
    """A rubric's pair of steps, by batch if the earlier stage has the next number."""
    names = {sort: name for name, sort in reversed(STEPS.items())}
    (_, number), (_, following) = sorted(pair, key=lambda step: (_stage(step[0]), step[1]))
    one, other = (names.get(sort, sort) for sort, _ in pair)
    return Overlap(one, other, by_batch=following == number + 1)


def _told(overlap: Overlap) -> tuple[str, list[str]]:
    """The overlap's sentence, and which batch each of its two steps has there, if any."""
    kinds = overlap.one, overlap.other
    words = [_WORDS[_sort(kind)] for kind in kinds]
    by_batch = overlap.by_batch and all(each.on_a_batch for each in words)
    order = sorted(
        (0, 1), key=lambda n: (not by_batch and words[n].lane == "CPU", _stage(kinds[n]))
    )
    batches = [_BATCHES[order.index(n)] if by_batch else "" for n in (0, 1)]
    doers, verbs = [], []
    for n, ending in zip(order, ("s", ""), strict=True):
        verb = words[n].on_a_batch if by_batch else words[n].alone
        name = f"a {kinds[n]}" if str(kinds[n]).endswith("kernel") else f"the {kinds[n]}"
        doers.append("the CPU" if words[n].lane == "CPU" else "the GPU")
        verbs.append(verb.format(s=ending, batch=batches[n], name=name))
    should = "it should also" if doers[0] == doers[1] else f"{doers[1]} should"
    return f"While {doers[0]} {verbs[0]}, {should} {verbs[1]}.", batches


def _verdict(found: Sequence[Allowed], example: Allowed) -> str:
    """Whether the answer allows an overlap. `found` has an entry for each of its rules."""
    if example.is_enough:
        return "Your code has this overlap. Keep it."
    if example.may_wait:
        return "A copy in your code can make the CPU wait, which prevents this overlap."
    if any(each.count_allowed for each in found):
        return "Your code has this overlap some of the time, but not often enough."
    if example.is_together:
        return "Your code has this overlap only for steps that work on the same batch."
    return "Your code does not have this overlap yet."


def overlap_picture(
    overlaps: Sequence[Overlap], allowed: Sequence[Allowed] | None = None
) -> Picture:
    """One row for each sentence. Without `allowed`, it shows only what is wanted.

    `allowed` has an entry for each overlap, or is empty if the answer's steps are not known.
    """

    def draw() -> Drawing:
        from lablib.views.overlap import Box, Row, side_by_side

        rules: dict[str, list[int]] = defaultdict(list)
        for number, overlap in enumerate(overlaps):
            rules[_told(overlap)[0]].append(number)
        rows = []
        for sentence, numbers in rules.items():
            shown = min(numbers, key=lambda n: bool(allowed and allowed[n].is_enough))
            kinds, batches = overlaps[shown][:2], _told(overlaps[shown])[1]
            lanes = [_WORDS[_sort(kind)].lane for kind in kinds]
            names = [str(kind).replace("pinned write", "write to pinned memory") for kind in kinds]
            wanted = [Box(lanes[n], names[n], batches[n] and f"for {batches[n]}") for n in (0, 1)]
            if not allowed:
                rows.append(Row(sentence, wanted))
                continue
            example, yours = allowed[shown], []
            calls = [call for call in example.pair if call is not None]
            for box, call in zip(wanted, example.pair, strict=True):
                if call is None:
                    yours.append(box._replace(note="none found", turn=None))
                else:
                    turn = 0 if example.is_together else sorted(calls).index(call)
                    line = example.program.calls[call].site.line
                    yours.append(box._replace(note=f"line {line}", turn=turn))
            verdict = _verdict([allowed[n] for n in numbers], example)
            rows.append(Row(sentence, wanted, yours, verdict, example.is_enough))
        return side_by_side(rows, with_yours=allowed is not None)

    return Picture(draw)
