"""Writers that order a pair of calls by a wait. `conflict_changes` says which is tried first."""

import ast
from contextlib import suppress
from itertools import zip_longest

from streamsan.check.fixes import events
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair, Writer
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.syntax import REPEATING, assigned_in, end, start
from streamsan.check.fixes.user_code import result_name
from streamsan.check.nouns import noun
from streamsan.program.calls import WORK


def narrowest(change: Change, pair: Pair, otherwise: Writer | None = None) -> str:
    """Wait for an event where a wait for the whole stream would take in later work."""
    for writer in (events.event_for_each_slot, events.one_round_behind):
        with suppress(NoEdit):
            writer(Change(), pair)  # One that fails half way must leave nothing in `change`.
            return writer(change, pair)
    if (pair.on_cpu or not pair.program.uses_torch) and _has_later_work(pair):
        return events.new_event(change, pair)
    return (otherwise or before_call)(change, pair)


def _has_later_work(pair: Pair) -> bool:
    """Whether the first call's stream ends in work that the second line need not wait for."""
    between = pair.program.calls[pair.first : pair.second]
    work = [call for call in between if call.op in WORK and call.stream == pair.earlier.stream]
    return bool(work) and not any(pair.ordering.between(work[-1].site, pair.later.site))


def before_call(change: Change, pair: Pair) -> str:
    """Wait for the first call's stream, in the function that leads to both calls."""
    return _wait_before(change, pair, pair.common_lines[1])


def before_innermost_call(change: Change, pair: Pair) -> str:
    return _wait_before(change, pair, pair.second_line)


def _wait_before(change: Change, pair: Pair, line: SourceLine) -> str:
    """One wait above a loop serves all its rounds, if the first call is not made in them."""
    for loop in line.loops if pair.repeats and pair.later.thread is None else ():
        if not _may_wait_above(pair, line.at(loop)):
            break
        line = line.at(loop)
    pair.add_before(change, line, pair.wait_for_stream(change, line))
    return pair.wait_summary


def _may_wait_above(pair: Pair, loop: SourceLine) -> bool:
    if loop.leads_to(pair.earlier.site) or not pair.code.has_one_stream(pair.second):
        return False
    trial = Change()
    try:
        wait = ast.parse(pair.wait_for_stream(trial, loop))
    except NoEdit:
        return False
    used = {ast.unparse(node) for node in ast.walk(wait) if isinstance(node, ast.expr)}
    return (
        pair.is_parted_by(loop)
        and not trial.needs_trial
        and used.isdisjoint(assigned_in(loop.statement))
    )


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
                return _wait_before(change, pair, line.at(block))
    return otherwise(change, pair)


def below_block(change: Change, pair: Pair) -> str:
    """Wait below the first call's `with`, for a stream that has a name only in that function."""
    if pair.on_cpu:
        raise NoEdit
    for line in reversed(pair.first_line.stack):
        if block := line.stream_block:
            pair.add_after(change, line.at(block), pair.wait_for_stream(change, line.at(block)))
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
            change.doubt_unless(line.sees(target))
            pair.add_before(change, line, f"for {each} in {target}:\n    {wait}")
            return f"Make {pair.waiter} wait for every stream of {target}."
    raise NoEdit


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
    pair.add_after(change, line, wait)
    return f"Wait for the {noun(pair.program, pair.first)} as soon as it is queued."


def whole_device(change: Change, pair: Pair) -> str:
    """Make the CPU wait for all streams, before each statement on the second call's line."""
    line = pair.second_line
    statements = line.statements if len(line.statements) > 1 else [line.statement]
    change.doubt_unless(pair.is_parted_by(line) and (line.is_alone or len(statements) > 1))
    for statement in statements:
        change.draft(line.file).before(statement, pair.spell(change, line, "wait_for_device"))
    return "Wait for the whole GPU first. A wait for one stream could not be written here."


def split_statement(change: Change, pair: Pair) -> str:
    """Give the first call a line of its own, where one statement makes both calls."""
    line, call = _call_within(change, pair)
    statement, file = line.statement, line.file
    holders = [n for n in ast.walk(statement) if n is not call and call in ast.walk(n)]
    is_optional = any(isinstance(node, (*REPEATING, ast.IfExp, ast.BoolOp)) for node in holders)
    has_others_first = any(end(other) <= start(call) for other in line.calls)
    if is_optional or has_others_first or not line.is_alone or hasattr(statement, "body"):
        raise NoEdit
    draft, name = change.draft(file), result_name(line)
    draft.before(statement, f"{name} = {file.segment(call)}")
    draft.before(statement, pair.wait_for_stream(change, line))
    draft.replace(call, name)
    return pair.wait_summary


def within_statement(change: Change, pair: Pair) -> str:
    """Wait for all streams inside an expression, such as a comprehension, that makes both calls."""
    if pair.program.traced:
        line, call = _call_within(change, pair)
        wait = pair.spell(change, line, "wait_for_device")
        change.draft(line.file).replace(call, f"({line.file.segment(call)}, {wait})[0]")
        return f"Wait for the whole GPU after each {noun(pair.program, pair.first)}."
    line = pair.second_line
    wait = pair.spell(change, line, "wait_for_device")
    for call in line.calls_of(pair.later.op):
        change.draft(line.file).replace(call, f"({wait} or {line.file.segment(call)})")
    return f"Wait for the whole GPU before each {noun(pair.program, pair.second)}."


def _call_within(change: Change, pair: Pair) -> tuple[SourceLine, ast.Call]:
    """The innermost line that leads to both calls, and its call that leads to the first alone."""
    stack = pair.first_line.stack
    for line, inner in reversed(list(zip_longest(stack, stack[1:]))):
        if line in pair.second_line.stack:
            function = getattr(inner.scopes[0], "name", "") if inner else pair.earlier.api
            if len(calls := line.calls_of(function)) == 1:
                others = pair.second_line.stack
                change.doubt_unless(not (inner and any(map(inner.shares_function, others))))
                return line, calls[0]
            break
    raise NoEdit
