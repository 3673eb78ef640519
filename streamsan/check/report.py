"""The checker's answer."""

import textwrap
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from streamsan.check.advice import needless_waits
from streamsan.check.analysis import worst_findings
from streamsan.check.collector import collector_paused
from streamsan.check.findings import Finding
from streamsan.check.game.game import Game, Games
from streamsan.check.hidden_waits import HiddenWait, describe_waits, hidden_waits
from streamsan.check.model import Verdict
from streamsan.check.ordering import Ordering
from streamsan.check.traced import both_lines, wrapped
from streamsan.program.model import Program, Site, require_program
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
    """What CUDA promises about a program: a `verdict`, its `findings`, and `advice`."""

    def __init__(self, program: Program) -> None:
        self.program = require_program(program)
        # A check makes many tuples and no cycles, so collections only slow a long one down.
        with collector_paused():
            found = worst_findings(program, MAX_FINDINGS + 1)
        self.findings, self._has_more = found[:MAX_FINDINGS], len(found) > MAX_FINDINGS
        faultless = Verdict.INCOMPLETE if program.gaps else Verdict.SAFE
        self.verdict = self.findings[0].verdict if self.findings else faultless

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
        return f"By CUDA's promises: {self.verdict}. {MEANINGS[self.verdict]}"

    @collector_paused()
    def __repr__(self) -> str:
        parts = [self.headline]
        parts += self._by_fix() if self.program.traced else self._one_by_one()
        if self._has_more:
            parts.append(f"Only the first {MAX_FINDINGS} findings are shown.")
        for reason, site in self.program.gaps[:MAX_FINDINGS]:
            parts.append(f"Not followed: {reason}\n  {site.file}, line {site.line}: {site.text}")
        if self._waits:
            parts.append(describe_waits(self._waits))
        if self.advice:
            parts.append("\n".join(f"Advice: {advice}" for advice in self.advice))
        return "\n\n".join(parts)

    @collector_paused()
    def as_data(self) -> dict[str, Any]:
        """What `lablib check --json` writes."""
        return {
            "verdict": self.verdict,
            "findings": list(map(_finding_data, self.findings)),
            "not_followed": [{"reason": why, **_place(site)} for why, site in self.program.gaps],
            "hidden_waits": [
                {**_place(site), "count": wait.times, "reason": wait.reason}
                for site, wait in self._waits.items()
            ],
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
        if not finding.game.has_wrong_read:
            return heading
        return f"{heading}\n{textwrap.indent(wrapped(finding.example.text), '      ')}"


def _finding_data(finding: Finding) -> dict[str, Any]:
    fix = finding.checked_fix or finding.unchecked_fix
    edits = [
        {"file": edit.file, "first": edit.first, "last": edit.last, "lines": edit.lines}
        for edit in (fix.edits if fix else ())
    ]
    return {
        "verdict": finding.verdict,
        "problem": finding.problem,
        "elements": finding.elements,
        "sites": [_place(finding.program.calls[access.call].site) for access in finding.accesses],
        "example": finding.example._asdict(),
        "fix": {
            "text": fix.text if fix else finding.advice,
            "checked": bool(finding.checked_fix),
            "edits": edits,
        },
    }


def _place(site: Site) -> dict[str, Any]:
    place: dict[str, Any] = {"file": site.file, "line": site.line}
    if site.callers:
        place["callers"] = [{"file": caller.file, "line": caller.line} for caller in site.callers]
    return place
