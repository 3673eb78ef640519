"""Writers that order a pair of calls by an event, so that later work is not waited for."""

import ast
import re
from collections.abc import Iterator
from itertools import dropwhile

from streamsan.check.events import ineffective_record
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.syntax import assigned_in, end, is_pure, start
from streamsan.check.fixes.user_code import add_after
from streamsan.check.model import Conflict
from streamsan.check.nouns import noun


def record_after_work(change: Change, pair: Pair) -> str:
    """Move the record of an event that the user waits for, but records before the work."""
    index = ineffective_record(pair.program, pair.conflict.first, pair.conflict.second)
    if index is None or index > pair.first:
        raise NoEdit
    record, work = pair.code.line_of(index), pair.common_lines[0]
    statement = record.statement
    stands_alone = len(record.statements) == 1 and isinstance(statement, ast.Expr | ast.Assign)
    if not stands_alone or not record.shares_function(work):
        raise NoEdit
    draft = change.draft(work.file)
    draft.delete(statement)
    draft.after(work.statement, draft.code(statement))
    return f"Record the event after the {noun(pair.program, pair.first)}, not before it."


def existing_event(change: Change, pair: Pair) -> str:
    """Wait for an event that is already recorded after the first call."""
    line, names = pair.common_lines[1], pair.program.events
    between = pair.program.calls[pair.first : pair.second]
    last_streams = {names[call.event]: call.stream for call in between if call.op == "event_record"}
    for event, stream in last_streams.items():
        if stream == pair.earlier.stream and line.sees(event):
            change.doubt_unless("[" not in event or not pair.repeats)
            pair.add_before(change, line, pair.wait_for_event(change, line, event))
            return pair.wait_summary
    raise NoEdit


def new_event(change: Change, pair: Pair) -> str:
    """Record a new event after the first call, and wait for it before the second."""
    one, other = pair.common_lines
    if one.file is not other.file:
        raise NoEdit
    event = change.draft(one.file).new_name("done", one.statement)
    if _always_precedes(one, other) and pair.code.dialect(pair.first).recorded_event:
        stream = pair.code.stream(change, one, pair.first, at_call=True)
        record = f"{event} = {pair.spell(change, one, 'recorded_event', stream=stream)}"
    else:
        event = _make_event(change, pair, event)
        record = pair.record(change, one, event)
    pair.add_after(change, one, record)
    pair.add_before(change, other, pair.wait_for_event(change, other, event))
    return pair.wait_summary


def _always_precedes(one: SourceLine, other: SourceLine) -> bool:
    """Whether the way to a line always leads past another one, in the same call of a function."""
    statement = one.statement
    while isinstance(outer := one.file.parents[statement], ast.With):
        statement = outer
    return _is_above(one, other) and any(s in other.ancestors for s in one.file.blocks[statement])


def _is_above(one: SourceLine, other: SourceLine) -> bool:
    """Whether one line comes before another in the same call of a function."""
    is_same_call = one.shares_function(other) and one.stack[:-1] == other.stack[:-1]
    return is_same_call and end(one.statement) <= start(other.statement)


def _make_event(change: Change, pair: Pair, name: str) -> str:
    """Make an event that lives from the one call to the other, and give the code for it.

    It belongs to their function if both are in one call of it, or else to their object or file.
    """
    one, other = pair.common_lines
    draft, is_local = change.draft(one.file), _is_in_one_call(pair)
    maker = None if is_local else pair.line_making_attribute
    if maker:
        draft.after(maker.statement, f"self.{name} = {pair.spell(change, maker, 'new_event')}")
        return f"self.{name}"
    scope = one.scopes[0 if is_local else -1]
    top = min(one.outermost(scope), other.outermost(scope), key=start)
    place = one if is_local else SourceLine(one.file, top.lineno)
    draft.before(top, f"{name} = {pair.spell(change, place, 'new_event')}")
    return name


def _is_in_one_call(pair: Pair) -> bool:
    """Whether both calls are made in the same call of a function, whenever they conflict."""
    one, other = pair.common_lines
    if _is_above(one, other):
        return True
    callers = {call.site.callers for call in pair.program.calls if one.leads_to(call.site)}
    is_called_once = len(callers) == 1 and not (one.caller and one.caller.may_repeat)
    in_one_loop = any(loop in other.loops for loop in one.loops)
    is_at_top = one.shares_function(other) and len(one.scopes) == 1
    return is_at_top or (in_one_loop and is_called_once)


def event_for_each_slot(change: Change, pair: Pair) -> str:
    """Give an event to each of the buffers that take turns, such as `ring[i % 2]`."""
    one, other = pair.common_lines
    if not (_skips_a_round(pair, pair.conflict) and one.loops == other.loops):
        raise NoEdit
    (ring, index), (other_ring, other_index) = _slot(pair, one), _slot(pair, other)
    if ring != other_ring or ring in assigned_in(one.loops[-1]):
        raise NoEdit
    draft = change.draft(one.file)
    events = draft.new_name("done", one.statement)
    event = pair.spell(change, one, "new_event")
    draft.before(one.loops[-1], f"{events} = [{event} for _ in {ring}]")
    pair.add_after(change, one, pair.record(change, one, f"{events}[{index}]"))
    pair.add_before(change, other, pair.wait_for_event(change, other, f"{events}[{other_index}]"))
    return f"Give each buffer of {ring} an event, so that the rounds still overlap."


def one_round_behind(change: Change, pair: Pair) -> str:
    """Wait for each round's call before the next is queued, if the CPU needs it only later."""
    conflicts = pair.ordering.between(pair.earlier.site, pair.later.site)
    if not (pair.on_cpu and all(_skips_a_round(pair, conflict) for conflict in conflicts)):
        raise NoEdit
    line = pair.common_lines[0]
    event = _make_event(change, pair, change.draft(line.file).new_name("done", line.statement))
    change.doubt_unless(line.is_alone)
    change.draft(line.file).before(line.statement, pair.wait_for_event(change, line, event))
    pair.add_after(change, line, pair.record(change, line, event))
    work = noun(pair.program, pair.first)
    return (
        f"Wait for the previous round's {work} before the next, so that the rounds still overlap."
    )


def _skips_a_round(pair: Pair, conflict: Conflict) -> bool:
    """Whether both calls are in a loop that makes the first one again before the second."""
    one, other = pair.common_lines
    if not (any(loop in other.loops for loop in one.loops) and _is_in_one_call(pair)):
        return False
    calls = pair.program.calls[conflict.first.call + 1 : conflict.second.call]
    later_rounds = dropwhile(lambda call: one.leads_to(call.site), calls)
    return any(call.site == pair.earlier.site for call in later_rounds)


def _slot(pair: Pair, line: SourceLine) -> tuple[str, str]:
    """The sequence and the index by which a line picks the first call's buffer."""
    name = pair.program.allocations[pair.conflict.first.buffer.allocation].name
    found = set()
    for alias, item in _items(line):
        ring = ast.unparse(item.value)
        if name in (alias, ring) or re.fullmatch(rf"{re.escape(ring)}\[\d+\]", name):
            found.add((ring, ast.unparse(item.slice)))
    if len(found) != 1:
        raise NoEdit
    return found.pop()


def _items(line: SourceLine) -> Iterator[tuple[str, ast.Subscript]]:
    """The items that a line in a loop picks by a changing index, itself or under another name."""
    values = [("", node) for node in ast.walk(line.statement)]
    for statement in line.loops[0].body:
        if isinstance(statement, ast.Assign) and start(statement) < start(line.statement):
            assigned = line.at(statement).values.items()
            values += [(alias, value) for alias, value in assigned if line.reads(alias)]
    for alias, value in values:
        match value:
            case ast.Subscript(ast.Name() | ast.Attribute(), ast.Name() | ast.BinOp()):
                if is_pure(value):
                    yield alias, value


def previous_round(change: Change, pair: Pair) -> str:
    """Make each round wait for the one before, where one `with` block runs in several streams."""
    one, other = pair.first_line, pair.second_line
    block = one.stream_block
    if not block or block is not other.stream_block or pair.on_cpu:
        raise NoEdit
    draft, event = change.draft(one.file), one.file.unused_name("done")
    record = pair.record(change, one, event)
    draft.before(one.outermost(one.scopes[-1]), f"{event} = {pair.spell(change, one, 'new_event')}")
    draft.before(block.body[0], pair.wait_for_event(change, other, event))
    add_after(change, one, block.body[-1], record)
    return "Record an event at the end of the block, and make the next stream wait for it."
