"""The changes that may order two accesses, from the best to the last resort."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from streamsan.check.fixes import copies, events, rewrites, waits
from streamsan.check.fixes.change import Change, NoEdit, distinct
from streamsan.check.fixes.pair import Pair, Writer
from streamsan.check.fixes.record_stream import record_streams
from streamsan.check.fixes.user_code import UserCode
from streamsan.check.model import Conflict
from streamsan.check.ordering import Ordering

_MOST_PAIRS, _MOST_LINES = 64, 16
_RECORDS_TRIED, _NARROW_TRIED = 2, 6

_NARROW: list[Writer] = [
    partial(copies.make_blocking, only_if_futile=True),
    partial(rewrites.same_stream, in_traced_code=False),
    events.record_after_work,
    events.existing_event,
    rewrites.second_buffer,
    waits.every_stream,
    waits.narrowest,
    waits.before_call,
    waits.above_block,
    waits.before_innermost_call,
    events.new_event,
    waits.below_block,
    copies.make_blocking,
    rewrites.same_stream,
]
"""For the `cuda` object, CuPy and CUDA's runtime. These keep as much overlap as they can."""
_NARROW_IN_TORCH: list[Writer] = [
    events.record_after_work,
    events.existing_event,
    rewrites.new_buffer,
    rewrites.upload_a_copy,
    partial(copies.make_blocking, only_if_futile=True),
    rewrites.same_stream_in_thread,
    events.previous_round,
    waits.every_stream,
    partial(waits.narrowest, otherwise=waits.where_taken),
    partial(waits.narrowest, otherwise=waits.above_block),
    waits.above_block,
    waits.before_call,
    partial(waits.above_block, otherwise=waits.below_block),
    events.new_event,
    waits.before_innermost_call,
    copies.make_blocking,
]
_WIDE: list[Writer] = [
    waits.after_call,
    waits.whole_device,
    waits.split_statement,
    waits.within_statement,
]
"""These give up the overlap, and can be written almost anywhere."""


def conflict_changes(
    code: UserCode, ordering: Ordering, conflict: Conflict, may_try: bool
) -> Iterator[Change]:
    """Each change is for all the conflicts between the two lines, in both directions.

    A trial costs a run, so with `may_try` only the first few of each kind are given.
    """
    pairs = _pairs(code, ordering, conflict)
    most_records, most_narrow = (_RECORDS_TRIED, _NARROW_TRIED) if may_try else (None, None)

    def changes(writers: Iterable[Writer], recorder: Writer | None = None) -> Iterator[Change]:
        return distinct(partial(_write, pairs, writer, recorder) for writer in writers)

    narrow = _NARROW_IN_TORCH if code.program.uses_torch else _NARROW
    if len(pairs) > _MOST_PAIRS:
        narrow = []
    if any(pair.needs_record_stream for pair in pairs):
        for recorder in (record_streams, partial(record_streams, at_other_end=True)):
            yield from islice(changes(narrow or _WIDE, recorder), most_records)
    yield from islice(changes(narrow), most_narrow)
    yield from changes(_WIDE)


def _pairs(code: UserCode, ordering: Ordering, conflict: Conflict) -> list[Pair]:
    """One pair for each direction and choice of streams in which the two lines conflict.

    The search of a direction stops once there are too many pairs for a narrow change.
    """
    calls = ordering.calls
    one, other = (calls[access.call].site for access in conflict.accesses)
    directions: list[Iterator[Conflict]] = [chain([conflict], ordering.between(one, other))]
    if one != other:
        directions.append(ordering.between(other, one))
    pairs = {}
    for conflicts in directions:
        for each in conflicts:
            earlier, later = (calls[access.call] for access in each.accesses)
            kind = earlier.site, earlier.stream, later.stream, each.verdict
            if kind not in pairs:
                pairs[kind] = Pair(code, ordering, each)
            if len(pairs) > _MOST_PAIRS:
                break
    return list(pairs.values())


def _write(pairs: list[Pair], writer: Writer, recorder: Writer | None) -> Change:
    """`recorder`, if there is one, takes the pairs that need PyTorch's `record_stream`."""
    change = Change()
    sentences: dict[Writer, str] = {}
    for pair in pairs:
        chosen = recorder if recorder and pair.needs_record_stream else writer
        sentence = chosen(change, pair)
        sentences.setdefault(chosen, sentence)
    change.summary = " ".join(sentences.values())
    if sum(len(edit.lines) for edit in change.edits) > _MOST_LINES:
        raise NoEdit
    return change
