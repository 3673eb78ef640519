"""Turns faults and conflicts into findings, each with the rule that explains it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from streamsan.check.clocks import is_ordered_after, starts_on_cpu
from streamsan.check.events import ineffective_record
from streamsan.check.fixes.fixer import Fix, Fixer
from streamsan.check.fixes.traced_fixer import TracedFixer
from streamsan.check.game.game import Example, Game, Games
from streamsan.check.model import Access, Conflict, Fault, Verdict
from streamsan.check.nouns import noun
from streamsan.check.ordering import Ordering
from streamsan.check.rules import (
    CACHING_ALLOCATOR,
    DEVICE_POOL_REUSE,
    GRAPH_MEMORY,
    OBSERVED_RULES,
    PINNED_ALLOCATOR,
    POOL_REUSE,
    PROMISES,
    Basis,
    HostWait,
    Rule,
)
from streamsan.check.traced import access_lines, both_owners, is_replayed_late, underneath, wrapped
from streamsan.program.calls import Memory
from streamsan.program.elements import elements
from streamsan.program.listing import describe
from streamsan.program.model import DEFAULT_STREAM, Program
from streamsan.program.vocabulary import vocabulary


@dataclass(frozen=True)
class Finding:
    """One fault or conflict, with the rule that explains it.

    `first` is the earlier access, and is None where one call is wrong by itself. `observed` is
    the drivers' behaviour that an unpromised program relies on, or that breaks a promise.
    """

    verdict: Verdict
    program: Program = field(repr=False)
    first: Access | None
    second: Access
    problem: str
    rule: Rule
    observed: Rule | None
    _item: Fault | Conflict = field(repr=False, compare=False)
    _fixer: Fixer = field(repr=False, compare=False)
    _games: Games = field(repr=False, compare=False)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (self.second,) if self.first is None else (self.first, self.second)

    @property
    def lines(self) -> tuple[int, ...]:
        return tuple(self.program.calls[access.call].site.line for access in self.accesses)

    @property
    def test(self) -> str | None:
        return self.program.test_of(self.second.call)

    @property
    def buffer(self) -> str:
        return self.program.allocations[self.second.buffer.allocation].name

    @property
    def bytes(self) -> tuple[int, int]:
        """The range that both accesses cover, or else the second one's."""
        buffers = [access.buffer for access in self.accesses]
        lo, hi = max(b.lo for b in buffers), min(b.hi for b in buffers)
        in_both = lo < hi and buffers[0].allocation == buffers[-1].allocation
        return (lo, hi) if in_both else (buffers[-1].lo, buffers[-1].hi)

    @property
    def elements(self) -> str:
        """The same range as the user would write it, such as `x[:, 3]`."""
        return elements(self.program, self.second.buffer, self.accesses[0].buffer)

    @property
    def game(self) -> Game:
        return self._games.of(self._item)

    @property
    def example(self) -> Example:
        """What a wrong order could read. Traced code is run once more for it, if that is safe."""
        return self.game.example

    @cached_property
    def fix(self) -> Fix:
        """The best fix there is. It is found, and checked, when it is first asked for."""
        if self.checked_fix:
            return self.checked_fix
        fix = self.unchecked_fix or Fix(self.advice)
        return fix._replace(program=self._fixer.repaired_calls(self._item))

    @cached_property
    def unchecked_fix(self) -> Fix | None:
        """Lines to paste where the code cannot be run again. They are found from its text alone."""
        if self.checked_fix or not self._fixer.why_unchecked or self._is_inside_one_call:
            return None
        return self._fixer.unchecked_fix(self._item)

    @property
    def _is_inside_one_call(self) -> bool:
        """Whether one line of the user's leads to a library that makes both accesses."""
        calls = [self.program.calls[access.call] for access in self.accesses]
        return all(call.inside and call.site == calls[0].site for call in calls)

    @cached_property
    def checked_fix(self) -> Fix | None:
        return self._fixer.checked_fix(self._item)

    @property
    def advice(self) -> str:
        """What to do, in a sentence that takes no time to find."""
        opening = "Both lines are the library's, so it needs the change. "
        return (opening if self._is_inside_one_call else "") + self._fixer.advice(self._item)

    def describe(self, with_fix: bool = True, checked: bool = True) -> str:
        """The finding as a report prints it. Without `checked`, the fix is only the advice."""
        lines = self._traced_opening() if self.program.traced else self._opening()
        prose = wrapped if self.program.traced else str
        if isinstance(self._item, Conflict) or self.game.has_wrong_read:
            lines.append(prose(f"  Example: {self.example}"))
        lines.append(prose(f"  Rule: {self.rule.says}"))
        if self.observed is not None:
            label = "Only seen" if self.verdict is Verdict.UNPROMISED else "But seen"
            lines.append(prose(f"  {label}: {self.observed.says}"))
        if with_fix and checked and self.checked_fix:
            lines += f"  Fix: {self.checked_fix.text}", "  (Checked: this removes the finding.)"
        elif with_fix and checked and self.unchecked_fix:
            why = prose(f"  (Not tried, because {self._fixer.why_unchecked}.)")
            lines += f"  Fix: {self.unchecked_fix.text}", why
        elif with_fix:
            lines.append(f"  Fix: {self.advice}")
        return "\n".join(lines)

    def _opening(self) -> list[str]:
        lo, hi = self.bytes
        lines = [f"{self.verdict}: {self.problem} (bytes {lo:,} to {hi:,} of {self.buffer})."]
        for access in self.accesses:
            call = self.program.calls[access.call]
            source = call.site.text or describe(self.program, call)
            lines.append(f"  line {call.site.line:<3} {access.verb + ':':<7} {source}")
        return lines

    def _traced_opening(self) -> list[str]:
        is_named = isinstance(self._item, Fault) or self.rule.situation == POOL_REUSE.situation
        what = "" if is_named else f" ({self.elements})"
        lines = [
            wrapped(f"{self.verdict}: {self.problem}{what}."),
            *([f"  In the test {self.test}"] if self.test else []),
            *access_lines(self.program, self.accesses),
        ]
        if library_steps := underneath(self.program, self.accesses):
            lines.append(wrapped(f"  Underneath: {library_steps}"))
        return lines

    def __str__(self) -> str:
        return self.describe()


class Explainer:
    """Makes the findings for `items`. `situations` names the rule of each call."""

    def __init__(
        self, program: Program, situations: Sequence[str], items: Sequence[Fault | Conflict]
    ) -> None:
        self._program, self._calls, self._situations = program, program.calls, situations
        self._blamed = {access.call for item in items for access in item.accesses}
        self._fixer = (TracedFixer if program.traced else Fixer)(program)
        named = [item.with_names(program) if isinstance(item, Fault) else item for item in items]
        self._games = Games(named, self._fixer.ordering)

    def fault(self, fault: Fault) -> Finding:
        fault = fault.with_names(self._program)
        rule = PROMISES.get(fault.situation) or self._pool_rule(fault.accesses)
        return self._finding(fault, fault.problem, rule, None)

    def _pool_rule(self, accesses: Sequence[Access]) -> Rule:
        on_device = self._program.memory_of(accesses[0].buffer) is Memory.DEVICE
        lease = self._program.allocations[accesses[0].buffer.allocation].lease
        is_torchs = self._calls[accesses[0].call].api.startswith("torch.")
        if on_device and lease:  # The block may be used by the other library.
            is_torchs = lease.stream is not None
        if not is_torchs:
            return DEVICE_POOL_REUSE if on_device else POOL_REUSE
        if is_replayed_late(self._program, accesses):
            return GRAPH_MEMORY
        return CACHING_ALLOCATOR if on_device else PINNED_ALLOCATOR

    def conflict(self, conflict: Conflict, departure: Rule | None) -> Finding:
        """Explain a conflict. `departure` is the observed behaviour that causes it, if any."""
        verdict, first, second = conflict
        earlier, later = (noun(self._program, access.call) for access in (first, second))
        problem = f"the {later} may come before the {earlier} is over"
        if earlier == later:
            problem = f"one {later} may begin before an earlier one is over"
        is_reuse = first.buffer.allocation != second.buffer.allocation
        if is_reuse:
            pool = vocabulary(self._program).pool
            both = both_owners(self._program, conflict)
            problem = f"the {pool} may give {both} the same memory, and {problem}"
        if verdict is Verdict.UNPROMISED:
            wait = self._observed_wait(first, second)
            observed = OBSERVED_RULES[self._situations[wait]]
            if wait not in (first.call, second.call):
                problem += f", unless {self._calls[wait].site.place} waits"
            return self._finding(conflict, problem, PROMISES[observed.situation], observed)
        if is_reuse:
            return self._finding(conflict, problem, self._pool_rule(conflict.accesses), None)
        situation = departure.situation if departure else self._broken_rule(first, second)
        rule = PROMISES.get(situation, PROMISES["default stream"])
        return self._finding(conflict, problem, rule, departure)

    def _finding(
        self, item: Fault | Conflict, problem: str, rule: Rule, observed: Rule | None
    ) -> Finding:
        first = item.earlier if isinstance(item, Fault) else item.first
        second = item.accesses[-1]
        facts = item.verdict, self._program, first, second, problem, rule, observed
        return Finding(*facts, item, self._fixer, self._games)

    @cached_property
    def _seen(self) -> Ordering:
        so_far = replace(self._program, calls=self._calls[: max(self._blamed) + 1])
        return Ordering(so_far, Basis.SEEN)

    def _observed_wait(self, first: Access, second: Access) -> int:
        """The first unpromised wait after which the earlier access is over."""
        span = range(first.call, second.call + 1)
        waits = [index for index in span if self._situations[index] in OBSERVED_RULES]
        if first.staged and self._seen.host_wait(first.call) is not HostWait.NOTHING:
            return waits[0]
        stream = self._calls[first.call].stream
        for index in waits:
            if is_ordered_after(self._seen.issued[index + 1], stream, first.call):
                return index
        return waits[0]

    def _broken_rule(self, first: Access, second: Access) -> str:
        """The situation whose rule best explains why nothing orders the two accesses."""
        earlier, later = self._calls[first.call], self._calls[second.call]
        on_cpu = starts_on_cpu(later, second)
        if first.verb == "allocates":
            return self._situations[first.call]
        if second.verb in ("frees", "unregisters"):
            return self._situations[second.call]
        if second.staged and on_cpu:
            return "pageable source"
        exempt = any(self._program.streams[call.stream].non_blocking for call in (earlier, later))
        meanwhile = self._situations[first.call : second.call]
        if not exempt and not on_cpu and "unrecorded event" in meanwhile:
            return "unrecorded event"
        if ineffective_record(self._program, first, second) is not None:
            return "events"
        if on_cpu or not earlier.row.takes_stream:
            return self._situations[first.call]
        return "default stream" if DEFAULT_STREAM in (earlier.stream, later.stream) else "streams"
