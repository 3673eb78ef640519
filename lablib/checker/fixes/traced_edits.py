"""Changes to traced code that may order two accesses. The best come first."""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from lablib.checker.fixes.fixer import distinct
from lablib.checker.fixes.source import Change, NoEdit
from lablib.checker.fixes.spots import Spot
from lablib.checker.fixes.syntax import end, start
from lablib.checker.fixes.traced_lives import record_streams
from lablib.checker.fixes.traced_source import TracedSource, add_after, say, wrap
from lablib.checker.model import Conflict
from lablib.checker.nouns import noun, on_line
from lablib.checker.ordering import Ordering
from lablib.checker.traced import api_name, needs_record_stream
from lablib.programs.calls import WORK, Memory
from lablib.programs.listing import stream_name
from lablib.programs.model import DEFAULT_STREAM

_MOST_PAIRS, _MOST_LINES = 64, 16
_RECORDS_TRIED, _NARROW_WAITS_TRIED = 2, 6
_TAKE_BLOCKING = ("ndarray.get", "cupy.asnumpy", "cupy.array", "cupy.asarray")

Writer = Callable[[Change, "_Pair"], str]
"""Adds to a change what orders one conflict, and says in a sentence what that is."""


def ordering_changes(source: TracedSource, ordering: Ordering, item: Conflict) -> Iterator[Change]:
    """Each change is for all the conflicts between the two lines, in both directions."""
    calls = ordering.calls
    one, other = (calls[access.call].site for access in item.accesses)
    pairs: dict[object, _Pair] = {}
    for conflict in chain([item], ordering.between(one, other), ordering.between(other, one)):
        first, second = (calls[access.call] for access in conflict.accesses)
        kind = first.site, first.stream, second.stream, conflict.verdict
        pairs.setdefault(kind, _Pair(source, ordering, conflict))

    def write(writer: Writer, record: Writer | None = None) -> Change:
        change, sentences = Change(""), dict[Writer, str]()
        for pair in pairs.values():
            chosen = record if record and pair.needs_record_stream else writer
            sentences.setdefault(chosen, chosen(change, pair))
        change.summary = " ".join(sentences.values())
        if sum(len(edit.lines) for edit in change.edits) > _MOST_LINES:
            raise NoEdit
        return change

    def changes(writers: Iterable[Writer], record: Writer | None = None) -> Iterator[Change]:
        return distinct(partial(write, writer, record) for writer in writers)

    narrow = (_TORCH if ordering.program.uses_torch else _CUPY) * (len(pairs) <= _MOST_PAIRS)
    if any(pair.needs_record_stream for pair in pairs.values()):
        for record in (_record_stream, partial(_record_stream, elsewhere=True)):
            yield from islice(changes(narrow or _WIDE, record), _RECORDS_TRIED)
    yield from islice(changes(narrow), _NARROW_WAITS_TRIED)
    yield from changes(_WIDE)


class _Pair:
    """The two calls of a conflict. `first` and `second` are their places in the program."""

    def __init__(self, source: TracedSource, ordering: Ordering, conflict: Conflict) -> None:
        self.source, self.program, self.conflict = source, ordering.program, conflict
        self.first, self.second = conflict.first.call, conflict.second.call
        self.earlier, self.later = ordering.calls[self.first], ordering.calls[self.second]
        self.on_cpu = ordering.starts_on_cpu(conflict.second)
        self.is_needed_at_once = self.on_cpu and self.second == self.first + 1
        self.needs_record_stream = needs_record_stream(self.program, conflict)

    @property
    def spots(self) -> tuple[Spot, Spot]:
        return self.source.spot_of(self.first), self.source.spot_of(self.second)

    @property
    def meeting(self) -> tuple[Spot, Spot]:
        """The lines of the two accesses in the innermost function that leads to both."""
        one, other = self.spots
        apart = [(a, b) for a in one.way for b in other.way if a.is_beside(b) and a != b]
        return apart[-1] if apart else (one, other)

    @property
    def repeats(self) -> bool:
        """Whether the second line overwrites in several rounds, where a wait would cost most."""
        calls = (call for call in self.program.calls if call.site == self.later.site)
        return sum(call.op == self.later.op for call in calls) > 1

    def say(self, change: Change, spot: Spot, what: str, **names: str) -> str:
        dialect = self.source.dialect(self.first)
        joins = what in ("wait_event", "wait_stream")
        if joins and self.source.dialect(self.second).wait_event != dialect.wait_event:
            raise NoEdit
        return say(change, spot, dialect, what, **names)

    def wait(self, change: Change, spot: Spot, event: str = "", other: str = "") -> str:
        """The code with which the second access waits for an event, or for the first's stream."""
        other = event or other or self.source.stream(change, spot, self.first)
        if self.on_cpu:
            what = "wait_for_event" if event else "wait_for_stream"
            return self.say(change, spot, what, event=event, stream=other)
        is_its_line = any(spot.statement in own.around for own in self.spots[1].way)
        stream = self.source.stream(change, spot, self.second, is_its_line)
        if stream == other:
            raise NoEdit
        what = "wait_event" if event else "wait_stream"
        return self.say(change, spot, what, stream=stream, event=event, other=other)

    @property
    def waiter(self) -> str:
        return "the CPU" if self.on_cpu else stream_name(self.program, self.later.stream)

    @property
    def who_waits(self) -> str:
        return f"Make {self.waiter} wait for {on_line(self.program, self.first)}."


def _record_stream(change: Change, pair: _Pair, elsewhere: bool = False) -> str:
    return record_streams(change, pair.source, pair.program, pair.conflict.first, elsewhere)


def _blocking(change: Change, pair: _Pair, at_once: bool = False) -> str:
    """With `at_once`, only if the copy has no chance to overlap with anything."""
    spot, api = pair.spots[0], pair.earlier.api
    node = spot.call_of(api) if api in _TAKE_BLOCKING else None
    given = [k.value for k in node.keywords if k.arg == "blocking"] if node else []
    if node is None or (at_once and not (pair.is_needed_at_once and given)):
        raise NoEdit
    if given:
        change[spot.file].replace(given[0], "True")
    else:
        head = spot.file.segment(node)[:-1].rstrip().rstrip(",")
        change[spot.file].replace(node, f"{head}, blocking=True)")
    return f"Pass blocking=True, so that {api} waits for its copy."


def _drop_non_blocking(change: Change, pair: _Pair, at_once: bool = False) -> str:
    """With `at_once`, only if the copy has no chance to overlap with anything."""
    spot, memories = pair.spots[0], map(pair.program.memory_of, pair.earlier.buffers)
    is_futile = pair.is_needed_at_once or (pair.on_cpu and Memory.PAGEABLE in memories)
    given = [(c, k) for c in spot.calls for k in c.keywords if k.arg == "non_blocking"]
    if not given or (at_once and not is_futile):
        raise NoEdit
    reached = (0, 0)
    for call, keyword in sorted(given, key=lambda found: start(found[0])):
        head = spot.file.between(start(call), (keyword.lineno, keyword.col_offset))
        tail = spot.file.between(end(keyword.value), end(call))
        text = head + tail[1:].lstrip() if tail[0] == "," else head.rstrip().rstrip(",") + tail
        if start(call) >= reached:
            change[spot.file].replace(call, text)
            reached = end(call)
    return f"Drop non_blocking, so that {api_name(pair.earlier)} waits for its copy."


def _new_buffer(change: Change, pair: _Pair) -> str:
    """For a loop that fills the whole of a pinned buffer afresh."""
    spot, buffer = pair.meeting[1], pair.conflict.second.buffer
    made = pair.program.allocations[buffer.allocation]
    name = next(filter(spot.mentions, (made.name, f"self.{made.name.partition('.')[2]}")), "")
    is_refill = pair.later.op == "host_write" and len(buffer) == made.size and pair.repeats
    if not is_refill or made.memory is not Memory.PINNED or not name or "[" in name:
        raise NoEdit
    change.moves_data = True
    code = pair.say(change, spot, "new_pinned", array=name)
    change[spot.file].before(spot.statement, f"{name} = {code}")
    return "Fill a new pinned buffer each time. PyTorch keeps the old one until its copy is over."


def _upload_a_copy(change: Change, pair: _Pair) -> str:
    """For a loop that changes a part of its one buffer, or changes it in place."""
    if pair.conflict.first.verb != "reads" or not (pair.on_cpu and pair.repeats):
        raise NoEdit
    spot = pair.spots[0]
    node = spot.operand(pair.earlier.api)
    change[spot.file].replace(node, pair.say(change, spot, "pinned_copy", array=ast.unparse(node)))
    return "Upload a copy, so that the CPU can change the original without waiting."


def _same_stream(change: Change, pair: _Pair) -> str:
    """Only where the later line has its stream to itself."""
    spot, calls = pair.spots[1], pair.program.calls
    node = spot.stream_given(pair.later.api)
    users = {c.site for c in calls if c.stream == pair.later.stream and c.op != "stream"}
    if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
        raise NoEdit
    if len(users) > 1 or pair.on_cpu:
        raise NoEdit
    change[spot.file].replace(node, pair.source.stream(change, spot, pair.first))
    stream = stream_name(pair.program, pair.earlier.stream)
    return f"Queue both on {stream}, which runs them in order."


def _same_stream_in_thread(change: Change, pair: _Pair) -> str:
    root, worker = (spot.way[0] for spot in pair.spots)
    function, is_in_thread = worker.scopes[0], pair.later.thread != pair.earlier.thread
    if pair.on_cpu or pair.later.stream != DEFAULT_STREAM or root.is_in_default_stream:
        raise NoEdit
    if not (pair.later.thread and is_in_thread and isinstance(function, ast.FunctionDef)):
        raise NoEdit
    body = function.body[ast.get_docstring(function) is not None :]
    stream = pair.source.stream(change, worker, pair.first)
    wrap(change, worker, body, pair.say(change, worker, "using_stream", stream=stream))
    return f"Make {stream} the current stream in the thread too."


def _own_event(change: Change, pair: _Pair) -> str:
    """Wait for an event that is already recorded after the first access."""
    spot = pair.meeting[1]
    for call in pair.program.calls[pair.first : pair.second]:
        is_after = call.op == "event_record" and call.stream == pair.earlier.stream
        if is_after and spot.sees(name := pair.program.events[call.event]):
            change[spot.file].before(spot.statement, pair.wait(change, spot, name))
            return pair.who_waits
    raise NoEdit


def _wait_before(change: Change, pair: _Pair, innermost: bool = False) -> str:
    spot = pair.spots[1] if innermost else pair.meeting[1]
    change[spot.file].before(spot.statement, pair.wait(change, spot))
    return pair.who_waits


def _wait_above_block(change: Change, pair: _Pair, otherwise: Writer = _wait_before) -> str:
    """A stream's wait is usually written above the `with` that makes it current."""
    one, other = pair.spots
    for spot in () if pair.on_cpu else reversed(other.way):
        if (block := spot.stream_block) and spot.stream_given(""):
            is_made_there = any(item.optional_vars for item in block.items)
            if not is_made_there and not any(block in each.around for each in one.way):
                change[spot.file].before(block, pair.wait(change, spot.at(block)))
                return pair.who_waits
    return otherwise(change, pair)


def _wait_below_block(change: Change, pair: _Pair) -> str:
    """For a stream that has a name only in the function that has its `with` block."""
    for spot in reversed(pair.spots[0].way):
        if block := spot.stream_block:
            add_after(change, spot, block, pair.wait(change, spot.at(block)))
            return pair.who_waits
    raise NoEdit


def _wait_for_each(change: Change, pair: _Pair) -> str:
    """For a line that has used the streams of a list."""
    spot, made = pair.meeting[1], pair.source.maker_of(pair.earlier.stream)
    if pair.source.is_steady(pair.first) or pair.earlier.site == pair.later.site:
        raise NoEdit
    values = [getattr(each, "value", None) for each in made.row]
    values = getattr(values[-1], "elts", values) if len(made.targets) > 1 else values
    for target, value in zip(map(ast.unparse, made.targets), values, strict=False):
        if isinstance(value, ast.List | ast.ListComp) and "Stream" in ast.unparse(value):
            each = next(spot.file.unused_names("each"))
            wait = pair.wait(change, spot, other=each)
            change[spot.file].before(spot.statement, f"for {each} in {target}:\n    {wait}")
            return f"Make {pair.waiter} wait for every stream of {target}."
    raise NoEdit


def _take_turns(change: Change, pair: _Pair) -> str:
    """One `with` block runs in several streams, so each round waits for the end of the last."""
    one, other = pair.spots
    block = one.stream_block
    if not block or block is not other.stream_block or pair.on_cpu:
        raise NoEdit
    draft, stream = change[one.file], pair.source.stream(change, one, pair.first, True)
    event = next(one.file.unused_names("done"))
    draft.before(one.outermost(one.scopes[-1]), f"{event} = {pair.say(change, one, 'new_event')}")
    draft.before(block.body[0], pair.wait(change, other, event))
    record = pair.say(change, one, "record", event=event, stream=stream)
    add_after(change, one, block.body[-1], record)
    return "Record an event at the end of the block, and make the next stream wait for it."


def _wait_when_taken(change: Change, pair: _Pair) -> str:
    """One method fills an attribute, so the wait goes where another method takes it."""
    for spot in reversed(pair.spots[0].way):
        names = [name for name in map(ast.unparse, spot.targets) if name.startswith("self.")]
        others = (m for m in spot.owner.body if m not in spot.around) if spot.owner else ()
        for statement in (s for method in others for s in getattr(method, "body", ())):
            if any(map((taker := Spot(spot.file, statement.lineno)).mentions, names)):
                change[spot.file].before(statement, pair.wait(change, taker))
                return pair.who_waits
    raise NoEdit


def _new_event(change: Change, pair: _Pair, if_busy: bool = False, depth: int = 0) -> str:
    """With `if_busy`, only if a wait for the whole stream would take in later work.

    The event is made in the scope `depth`: 0 for the function's own, and -1 for the module's.
    """
    (one, other), call = pair.meeting, pair.earlier
    meanwhile = pair.program.calls[pair.first : pair.second]
    later = (c for c in meanwhile if c.op in WORK and c.site != call.site)
    if if_busy and not any(each.stream == call.stream for each in later):
        raise NoEdit
    if one.scopes[depth] is not other.scopes[depth]:
        raise NoEdit
    draft = change[one.file]
    event, stream = draft.new_name("done"), pair.source.stream(change, one, pair.first, True)
    top = min((spot.outermost(spot.scopes[depth]) for spot in (one, other)), key=start)
    draft.before(top, f"{event} = {pair.say(change, one, 'new_event')}")
    draft.after(one.statement, pair.say(change, one, "record", event=event, stream=stream))
    draft.before(other.statement, pair.wait(change, other, event))
    return pair.who_waits


def _new_event_for_cpu(change: Change, pair: _Pair) -> str:
    if not pair.on_cpu:
        raise NoEdit
    return _new_event(change, pair, if_busy=True)


def _wait_after(change: Change, pair: _Pair) -> str:
    spot = pair.source.spot_of(pair.first)
    stream = pair.source.stream(change, spot, pair.first, is_its_line=True)
    wait = pair.say(change, spot, "wait_for_stream", stream=stream)
    add_after(change, spot, spot.statement, wait)
    return f"Wait for the {noun(pair.program, pair.first)} as soon as it is queued."


def _wait_for_all(change: Change, pair: _Pair) -> str:
    spot = pair.source.spot_of(pair.second)
    for statement in spot.row if len(spot.row) > 1 else [spot.statement]:
        change[spot.file].before(statement, pair.say(change, spot, "wait_for_device"))
    return "Wait for the whole GPU first. A wait for one stream could not be written here."


_CUPY: list[Writer] = [
    partial(_blocking, at_once=True),
    _same_stream,
    _own_event,
    _wait_for_each,
    partial(_new_event, if_busy=True),
    _wait_before,
    _wait_above_block,
    partial(_wait_before, innermost=True),
    _new_event,
    _blocking,
]
_TORCH: list[Writer] = [
    _own_event,
    _new_buffer,
    partial(_drop_non_blocking, at_once=True),
    _upload_a_copy,
    _same_stream_in_thread,
    _take_turns,
    _wait_for_each,
    _new_event_for_cpu,
    _wait_when_taken,
    _wait_above_block,
    _wait_before,
    partial(_wait_above_block, otherwise=_wait_below_block),
    partial(_new_event, depth=-1),
    partial(_wait_before, innermost=True),
    _drop_non_blocking,
]
_WIDE: list[Writer] = [_wait_after, _wait_for_all]
