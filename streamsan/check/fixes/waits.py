"""Writers that order a pair of calls by a wait. `conflict_changes` says which is tried first."""

import ast

from streamsan.check.events import ineffective_record
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair, Writer
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.syntax import start
from streamsan.check.fixes.user_code import add_after
from streamsan.check.nouns import noun
from streamsan.program.calls import WORK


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
    line = pair.common_lines[1]
    for call in pair.program.calls[pair.first : pair.second]:
        if call.op == "event_record" and call.stream == pair.earlier.stream:
            event = pair.program.events[call.event]
            if line.sees(event):
                wait = pair.wait_for_event(change, line, event)
                change.draft(line.file).before(line.statement, wait)
                return pair.wait_summary
    raise NoEdit


def new_event(change: Change, pair: Pair, is_global: bool = False) -> str:
    """Record a new event after the first call, and wait for it before the second."""
    one, other = pair.common_lines
    scope, other_scope = (line.scopes[-1 if is_global else 0] for line in (one, other))
    if scope is not other_scope:
        raise NoEdit
    draft = change.draft(one.file)
    event = draft.new_name("done", one.statement)
    record = pair.record(change, one, event)
    top = min(one.outermost(scope), other.outermost(scope), key=start)
    draft.before(top, f"{event} = {pair.spell(change, one, 'new_event')}")
    draft.after(one.statement, record)
    draft.before(other.statement, pair.wait_for_event(change, other, event))
    return pair.wait_summary


def new_event_if_busy(change: Change, pair: Pair) -> str:
    """A new event, only if a wait for the whole stream would take in later work."""
    for call in pair.program.calls[pair.first : pair.second]:
        if (
            call.op in WORK
            and call.stream == pair.earlier.stream
            and call.site != pair.earlier.site
        ):
            return new_event(change, pair)
    raise NoEdit


def new_event_for_cpu(change: Change, pair: Pair) -> str:
    if not pair.on_cpu:
        raise NoEdit
    return new_event_if_busy(change, pair)


def before_call(change: Change, pair: Pair) -> str:
    """Wait for the first call's stream, in the function that leads to both calls."""
    return _wait_before(change, pair, pair.common_lines[1])


def before_innermost_call(change: Change, pair: Pair) -> str:
    return _wait_before(change, pair, pair.second_line)


def _wait_before(change: Change, pair: Pair, line: SourceLine) -> str:
    change.draft(line.file).before(line.statement, pair.wait_for_stream(change, line))
    return pair.wait_summary


def above_block(change: Change, pair: Pair, otherwise: Writer = before_call) -> str:
    """Write a stream's wait where it is usual: above the `with` that makes the stream current."""
    if pair.on_cpu:
        return otherwise(change, pair)
    for line in reversed(pair.second_line.stack):
        block = line.stream_block
        if block and line.stream_given():
            makes_the_stream = any(item.optional_vars for item in block.items)
            holds_both = any(block in each.ancestors for each in pair.first_line.stack)
            if not makes_the_stream and not holds_both:
                change.draft(line.file).before(block, pair.wait_for_stream(change, line.at(block)))
                return pair.wait_summary
    return otherwise(change, pair)


def below_block(change: Change, pair: Pair) -> str:
    """Wait below the first call's `with`, for a stream that has a name only in that function."""
    for line in reversed(pair.first_line.stack):
        if block := line.stream_block:
            add_after(change, line, block, pair.wait_for_stream(change, line.at(block)))
            return pair.wait_summary
    raise NoEdit


def every_stream(change: Change, pair: Pair) -> str:
    """Wait for each stream of a list, where the first line has used several."""
    if pair.code.has_one_stream(pair.first) or pair.earlier.site == pair.later.site:
        raise NoEdit
    line = pair.common_lines[1]
    for target, value in pair.code.line_making(pair.earlier.stream).values.items():
        if isinstance(value, ast.List | ast.ListComp) and "stream" in ast.unparse(value).lower():
            each = line.file.unused_name("each")
            wait = pair.wait_for_stream(change, line, each)
            change.draft(line.file).before(line.statement, f"for {each} in {target}:\n    {wait}")
            return f"Make {pair.waiter} wait for every stream of {target}."
    raise NoEdit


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


def where_taken(change: Change, pair: Pair) -> str:
    """Wait where another method takes the attribute that the first call fills."""
    for line in reversed(pair.first_line.stack):
        attributes = [target for target in line.targets if target.startswith("self.")]
        for statement in _statements_of_other_methods(line):
            taker = SourceLine(line.file, statement.lineno)
            if any(taker.reads(attribute) for attribute in attributes):
                change.draft(line.file).before(statement, pair.wait_for_stream(change, taker))
                return pair.wait_summary
    raise NoEdit


def _statements_of_other_methods(line: SourceLine) -> list[ast.stmt]:
    if line.owner is None:
        return []
    methods = (member for member in line.owner.body if member not in line.ancestors)
    return [statement for method in methods for statement in getattr(method, "body", ())]


def after_call(change: Change, pair: Pair) -> str:
    """Make the CPU wait for the first call's stream at once."""
    line = pair.first_line
    stream = pair.code.stream(change, line, pair.first, at_call=True)
    wait = pair.spell(change, line, "wait_for_stream", stream=stream)
    add_after(change, line, line.statement, wait)
    return f"Wait for the {noun(pair.program, pair.first)} as soon as it is queued."


def whole_device(change: Change, pair: Pair) -> str:
    """Make the CPU wait for all streams, before each statement on the second call's line."""
    line = pair.second_line
    statements = line.statements if len(line.statements) > 1 else [line.statement]
    for statement in statements:
        change.draft(line.file).before(statement, pair.spell(change, line, "wait_for_device"))
    return "Wait for the whole GPU first. A wait for one stream could not be written here."


def within_statement(change: Change, pair: Pair) -> str:
    """Wait for all streams inside an expression, such as a comprehension, that makes both calls."""
    line = pair.second_line
    if pair.program.traced:
        raise NoEdit
    wait = pair.spell(change, line, "wait_for_device")
    for call in line.calls_of(pair.later.op):
        change.draft(line.file).replace(call, f"({wait} or {line.file.segment(call)})")
    return f"Wait for the whole GPU before each {noun(pair.program, pair.second)}."
