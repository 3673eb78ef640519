"""The two calls of a conflict, with the code that would make the second wait for the first."""

from collections.abc import Callable

from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.user_code import UserCode, spell
from streamsan.check.model import Conflict
from streamsan.check.nouns import on_line
from streamsan.check.ordering import Ordering
from streamsan.check.traced import needs_record_stream
from streamsan.program.listing import stream_name


class Pair:
    """`earlier` and `later` are the calls, and `first` and `second` are their indices."""

    def __init__(self, code: UserCode, ordering: Ordering, conflict: Conflict) -> None:
        self.code, self.program, self.conflict = code, ordering.program, conflict
        self.first, self.second = conflict.first.call, conflict.second.call
        self.earlier, self.later = ordering.calls[self.first], ordering.calls[self.second]
        self.on_cpu = ordering.starts_on_cpu(conflict.second)
        """Whether it is the CPU that must wait, and not a stream."""
        self.is_needed_at_once = self.on_cpu and self.second == self.first + 1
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
        pairs = [(a, b) for a in one.stack for b in other.stack if a.shares_function(b) and a != b]
        return pairs[-1] if pairs else (one, other)

    @property
    def repeats(self) -> bool:
        """Whether the second line makes its call in several rounds, where a wait costs most."""
        calls = (call for call in self.program.calls if call.site == self.later.site)
        return sum(call.op == self.later.op for call in calls) > 1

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
        if self.on_cpu:
            return self.spell(change, line, "wait_for_event", event=event)
        stream = self._second_stream(change, line)
        return self.spell(change, line, "wait_event", stream=stream, event=event)

    def wait_for_stream(self, change: Change, line: SourceLine, awaited: str = "") -> str:
        """The code with which the second call waits for a stream, by default the first call's."""
        awaited = awaited or self.code.stream(change, line, self.first)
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
