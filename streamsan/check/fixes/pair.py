"""The two calls of a conflict, with the code that would make the second wait for the first."""

import ast
from collections.abc import Callable

from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.syntax import PAUSING, REPEATING, end, has_node, start
from streamsan.check.fixes.user_code import UserCode, add_after, on_self, spell
from streamsan.check.model import Conflict
from streamsan.check.nouns import on_line
from streamsan.check.ordering import Ordering
from streamsan.check.traced import needs_record_stream
from streamsan.program.listing import stream_name


class Pair:
    """`earlier` and `later` are the calls, and `first` and `second` are their indices."""

    def __init__(self, code: UserCode, ordering: Ordering, conflict: Conflict) -> None:
        self.code, self.program, self.conflict = code, ordering.program, conflict
        self.ordering = ordering
        self.first, self.second = conflict.first.call, conflict.second.call
        self.earlier, self.later = ordering.calls[self.first], ordering.calls[self.second]
        self.on_cpu = ordering.starts_on_cpu(conflict.second)
        """Whether it is the CPU that must wait, and not a stream."""
        self.needs_record_stream = needs_record_stream(self.program, conflict)

    @property
    def first_line(self) -> SourceLine:
        return self.code.line_of(self.first)

    @property
    def second_line(self) -> SourceLine:
        return self.code.line_of(self.second)

    @property
    def common_lines(self) -> tuple[SourceLine, SourceLine]:
        """The lines that lead to the two calls, in the innermost function that leads to both."""
        one, other = self.first_line, self.second_line
        pairs = [(a, b) for a in one.stack for b in other.stack if a.shares_names(b) and a != b]
        return pairs[-1] if pairs else (one, other)

    @property
    def line_making_attribute(self) -> SourceLine | None:
        """The line of `__init__` that makes the buffer, if its class makes both calls."""
        allocation = self.conflict.first.buffer.allocation
        name = on_self(self.program.allocations[allocation].name)
        for maker in self.code.line_allocating(allocation).stack:
            is_initializer = getattr(maker.scopes[0], "name", "") == "__init__"
            is_in_class = all(line.owner is maker.owner for line in self.common_lines)
            if is_initializer and is_in_class and name in maker.targets:
                return maker
        return None

    @property
    def repeats(self) -> bool:
        """Whether the second line makes its call in several rounds, where a wait costs most."""
        calls = (call for call in self.program.calls if call.site == self.later.site)
        return sum(call.op == self.later.op for call in calls) > 1

    @property
    def is_needed_at_once(self) -> bool:
        """Whether the CPU makes the second call with nothing else to do since the first."""
        if not self.on_cpu:
            return False
        one, other = self.common_lines
        if one == other:
            return not self.is_parted_by(one)
        if self.second > self.first + 1:
            return False
        if not one.shares_function(other):
            return not one.shares_names(other)
        lo, hi = end(one.statement), start(other.statement)
        if lo <= hi:
            calls = (n for n in ast.walk(one.scopes[0]) if isinstance(n, ast.Call))
            return not any(lo <= start(call) < hi for call in calls)
        calls = (n for n in ast.walk((one.loops or one.scopes)[0]) if isinstance(n, ast.Call))
        return all(hi <= start(call) < lo for call in calls)

    def is_parted_by(self, line: SourceLine) -> bool:
        """Whether a statement that leads to one of the calls surely begins or ends between them."""
        calls, statement = self.program.calls, line.statement
        if has_node(statement, PAUSING):
            return False
        if not all(line.leads_to(call.site) for call in calls[self.first : self.second + 1]):
            return True
        if hasattr(statement, "body") or has_node(statement, REPEATING):
            return False
        # A simple statement has begun again once it repeats the call that it begins with.
        opening = next(call for call in calls if line.leads_to(call.site))
        is_again = bool(line.loops or line.caller) and any(
            (call.site, call.op, call.api) == (opening.site, opening.op, opening.api)
            for call in calls[self.first + 1 : self.second + 1]
        )
        return is_again and (opening is not self.earlier or self.later.op == opening.op)

    def add_before(self, change: Change, line: SourceLine, code: str) -> None:
        """Add code that must run between the calls, before a line that leads to the second."""
        change.doubt_unless(line.is_alone and self.is_parted_by(line))
        change.draft(line.file).before(line.statement, code)

    def add_after(self, change: Change, line: SourceLine, code: str) -> None:
        """Add code that must run between the calls, after a line that leads to the first."""
        change.doubt_unless(self.is_parted_by(line))
        add_after(change, line, line.statement, code)

    def spell(self, change: Change, line: SourceLine, what: str, **names: str) -> str:
        """The code for `what` in the first call's dialect. Two libraries' streams cannot join."""
        dialect = self.code.dialect(self.first)
        joins = what in ("wait_event", "wait_stream")
        if joins and self.code.dialect(self.second).wait_event != dialect.wait_event:
            raise NoEdit
        return spell(change, line, dialect, what, **names)

    def record(self, change: Change, line: SourceLine, event: str) -> str:
        """The code that records an event in the first call's stream, at a line that leads to it."""
        stream = self.code.stream(change, line, self.first, at_call=True)
        return self.spell(change, line, "record", event=event, stream=stream)

    def wait_for_event(self, change: Change, line: SourceLine, event: str) -> str:
        """The code with which the second call waits for an event."""
        between = self.program.calls[self.first : self.second]
        records = (call for call in between if call.op == "event_record")
        makers = (call.api for call in records if self.program.events[call.event] == event)
        if any(api.startswith("torch.distributed.") for api in makers):  # It names a `Work`.
            if self.on_cpu:
                raise NoEdit
            return f"{event}.wait()"
        if self.on_cpu:
            return self.spell(change, line, "wait_for_event", event=event)
        stream = self._second_stream(change, line)
        return self.spell(change, line, "wait_event", stream=stream, event=event)

    def wait_for_stream(self, change: Change, line: SourceLine, awaited: str = "") -> str:
        """The code with which the second call waits for a stream, by default the first call's."""
        awaited = awaited or self.code.stream(change, line, self.first, until=self.second)
        if self.on_cpu:
            return self.spell(change, line, "wait_for_stream", stream=awaited)
        stream = self._second_stream(change, line)
        if stream == awaited:
            raise NoEdit
        theirs, ours = self.code.dialect(self.first), self.code.dialect(self.second)
        if theirs.foreign_stream not in ("", ours.foreign_stream):
            awaited = spell(change, line, ours, "foreign_stream", stream=awaited)
            return spell(change, line, ours, "wait_stream", stream=stream, other=awaited)
        return self.spell(change, line, "wait_stream", stream=stream, other=awaited)

    def _second_stream(self, change: Change, line: SourceLine) -> str:
        at_call = any(line.statement in own.ancestors for own in self.second_line.stack)
        return self.code.stream(change, line, self.second, at_call)

    @property
    def waiter(self) -> str:
        return "the CPU" if self.on_cpu else stream_name(self.program, self.later.stream)

    @property
    def wait_summary(self) -> str:
        return f"Make {self.waiter} wait for {on_line(self.program, self.first)}."


Writer = Callable[[Change, Pair], str]
"""Adds to a change what orders one pair, and returns a sentence about it. Or raises `NoEdit`."""
