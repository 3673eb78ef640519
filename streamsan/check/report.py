"""The checker's answer."""

import linecache
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from streamsan.check import data
from streamsan.check.acceptance import Comments
from streamsan.check.advice import needless_waits
from streamsan.check.analysis import worst_findings
from streamsan.check.collector import collector_paused
from streamsan.check.findings import Finding
from streamsan.check.game.game import Game, Games
from streamsan.check.hidden_waits import HiddenWait, describe_waits, hidden_waits
from streamsan.check.model import Verdict
from streamsan.check.ordering import Ordering
from streamsan.check.traced import both_lines, where, wrapped
from streamsan.program.model import Failure, Gap, Program, Site, Stop, require_program
from streamsan.units import counted

MAX_FINDINGS = 10
_CALLS_FIXED = 20_000
"""How many calls a report may build again to check its fixes. Each fix builds them all."""
MEANINGS = {
    Verdict.ERROR: "A call fails, faults or is undefined.",
    Verdict.LIFETIME: "Memory is used outside its life.",
    Verdict.RACE: "Two accesses conflict, and nothing orders them.",
    Verdict.UNPROMISED: "It works on the drivers we measured, but CUDA does not promise it.",
    Verdict.INCOMPLETE: "No fault was found, but something could not be followed.",
    Verdict.SAFE: "Every access is ordered by documented rules.",
}


class Report:
    """What CUDA promises about a program: a `verdict`, its `findings`, and `advice`.

    It is true only if it is `safe`. With `accepts_comments`, what a comment accepts is in
    `accepted`, and not in `findings` or `gaps`. Marking leaves that off.
    """

    def __init__(self, program: Program, accepts_comments: bool = False) -> None:
        self.program = require_program(program)
        self.accepted: list[Finding | Gap] = []
        self.gaps = list(program.gaps)
        # A check makes many tuples and no cycles, so collections only slow a long one down.
        with collector_paused():
            found = worst_findings(program, MAX_FINDINGS + 1)
            if accepts_comments and program.traced:
                found = self._set_accepted_aside(found)
        self.findings, self._has_more = found[:MAX_FINDINGS], len(found) > MAX_FINDINGS
        faultless = Verdict.INCOMPLETE if self.gaps else Verdict.SAFE
        self.verdict = self.findings[0].verdict if self.findings else faultless

    def _set_accepted_aside(self, found: tuple[Finding, ...]) -> tuple[Finding, ...]:
        """Gives the other findings. It searches further, so that the accepted ones hide none."""
        limit = MAX_FINDINGS + 1
        while True:
            comments = Comments()
            self.accepted = list(filter(comments.accept, found))
            if len(found) < limit or len(found) - len(self.accepted) > MAX_FINDINGS:
                break
            limit *= 2
            found = worst_findings(self.program, limit)
        self.accepted += filter(comments.accept, self.gaps)
        accepted = set(map(id, self.accepted))
        self.gaps = [gap for gap in self.gaps if id(gap) not in accepted]
        return tuple(finding for finding in found if id(finding) not in accepted)

    def __bool__(self) -> bool:
        """An `assert` that is about to fail would show little of the report, so it is printed."""
        caller = sys._getframe(1)
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        if self.verdict is not Verdict.SAFE and re.match(r"\s*assert\b(?!\s+not\b)", line):
            print(repr(self), file=sys.stderr)
        return self.verdict is Verdict.SAFE

    @property
    def stop(self) -> Stop | None:
        """Where the run ended early, if it did. That is a `Failure` if the code is to blame."""
        stops = [gap for gap in self.gaps if isinstance(gap, Stop)]
        return next((gap for gap in stops if isinstance(gap, Failure)), stops[0] if stops else None)

    @cached_property
    def advice(self) -> list[str]:
        """Needless waits in a safe program. They leave the verdict alone.

        Traced code gets none: its wait may serve a clock, or a path that this run did not take.
        """
        is_judged = self.verdict is Verdict.SAFE and not self.program.traced
        return needless_waits(self.program) if is_judged else []

    @cached_property
    def game(self) -> Game:
        """The program as the player shows it, around the worst finding that can be won."""
        games = [finding.game for finding in self.findings]
        games = games or [Games([], partial(Ordering, self.program)).of(None)]
        return next((game for game in games if game.is_won_by_its_finding), games[0])

    @cached_property
    def _waits(self) -> dict[Site, HiddenWait]:
        return hidden_waits(self.program) if self.program.traced else {}

    @property
    def hidden_waits(self) -> dict[Site, str]:
        """The lines of traced code where the CPU waits without being asked to, with the reasons."""
        return {site: wait.reason for site, wait in self._waits.items()}

    @property
    def hidden_wait_counts(self) -> dict[Site, int]:
        """How often the CPU waits in each of those lines."""
        return {site: wait.times for site, wait in self._waits.items()}

    @property
    def headline(self) -> str:
        if self.verdict is not Verdict.UNPROMISED and self.findings and self.findings[0].observed:
            broken = "The drivers we measured break the rule that should order this."
            return f"Despite CUDA's promises: {self.verdict}. {broken}"
        meaning = MEANINGS[self.verdict]
        if self.verdict is Verdict.INCOMPLETE and (stop := self.stop):
            how = "The code failed" if isinstance(stop, Failure) else "The check stopped"
            at = f" at {where(stop.site)}" if stop.site.line else ""
            meaning = f"{how}{at}, so the rest was not checked."
        elif self.verdict is Verdict.SAFE and self.accepted:
            meaning = "That is, apart from what the comments accept."
        return f"By CUDA's promises: {self.verdict}. {meaning}"

    @collector_paused()
    def __repr__(self) -> str:
        parts = [self.headline]
        parts += self._by_fix() if self.program.traced else self._one_by_one()
        if self._has_more:
            parts.append(f"Only the first {MAX_FINDINGS} findings are shown.")
        parts += _describe_gaps(self.gaps)
        if kernel := self.program.made_up:
            parts.append(made_up_note(kernel))
        if self.accepted:
            parts.append("\n".join(["Accepted by comments:", *map(_accepted, self.accepted)]))
        if self._waits:
            parts.append(describe_waits(self._waits))
        if self.advice:
            parts.append("\n".join(f"Advice: {advice}" for advice in self.advice))
        return "\n\n".join(parts)

    @collector_paused()
    def as_data(self) -> dict[str, Any]:
        """What `lablib check --json` writes."""
        program, stop = self.program, self.stop
        return {
            "verdict": self.verdict,
            "failed": isinstance(stop, Failure),
            "stopped": stop and data.of_gap(program, stop),
            "findings": list(map(data.of_finding, self.findings)),
            "not_followed": [data.of_gap(program, gap) for gap in self.gaps],
            "accepted": [
                data.of_accesses(item) if isinstance(item, Finding) else data.of_gap(program, item)
                for item in self.accepted
            ],
            "hidden_waits": [data.of_wait(program, *pair) for pair in self._waits.items()],
        }

    def _one_by_one(self) -> Iterator[str]:
        """Each finding in full. In a long program, only the first ones get a checked fix."""
        fixed = max(1, _CALLS_FIXED // max(1, len(self.program)))
        for number, finding in enumerate(self.findings):
            yield finding.describe(checked=number < fixed)
        if fixed < len(self.findings):
            yield (
                f"The program is long, so edits were sought for only {counted(fixed, 'finding')}. "
                f"For the next, print the report's findings[{fixed}]."
            )

    def _by_fix(self) -> Iterator[str]:
        """The findings in groups that share a fix. Only the first of each is given in full."""
        groups: dict[object, list[Finding]] = {}
        for finding in self.findings:
            calls = [self.program.calls[access.call] for access in finding.accesses]
            kind = finding.rule, *[(call.row.queued, call.stream) for call in calls]
            fix = finding.checked_fix
            groups.setdefault(fix.edits if fix else kind, []).append(finding)
        for first, *others in groups.values():
            heading = "The same fix also removes" if first.checked_fix else "Of the same kind"
            briefly = [f"  {heading}:", *map(self._brief, others)] if others else []
            yield "\n".join([str(first), *briefly])

    def _brief(self, finding: Finding) -> str:
        sites = [self.program.calls[access.call].site for access in finding.accesses]
        heading = f"    {finding.verdict} ({finding.elements}): {both_lines(sites)}"
        if finding.test:
            heading += f", in the test {finding.test}"
        if not finding.game.has_wrong_read:
            return heading
        return f"{heading}\n{textwrap.indent(wrapped(finding.example.text), '      ')}"


def made_up_note(kernel: Site) -> str:
    return wrapped(
        f"The kernel at {where(kernel)} cannot be run without a GPU. Any values that were shown "
        "from it are made up, and any tests of them were taken to pass."
    )


def _describe_gaps(gaps: list[Gap]) -> Iterator[str]:
    """The first few, each once however it was reached, and always where the run stopped."""
    distinct = list({(gap.reason, gap.site[:2]): gap for gap in gaps}.values())
    late_stops = [gap for gap in distinct[MAX_FINDINGS:] if isinstance(gap, Stop)]
    for gap in distinct[:MAX_FINDINGS] + late_stops[-1:]:
        site = gap.site
        place = where(site) if site.cell is not None else f"{site.file}, line {site.line}"
        text = f"Not followed: {gap.reason}"
        if site.line:
            text += f"\n  {place}: {site.text}"
        if type(gap) is Stop:
            text += "\n  The check stopped here."
        yield text


def _accepted(item: Finding | Gap) -> str:
    if isinstance(item, Gap):
        return wrapped(f"  {where(item.site)}: {item.reason}")
    sites = [item.program.calls[access.call].site for access in item.accesses]
    return wrapped(f"  {both_lines(sites)}: {item.verdict}: {item.problem}.")
