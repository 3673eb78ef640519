"""The parts of a report as the plain data of `lablib check --json`."""

from typing import Any

from streamsan.check.findings import Finding
from streamsan.check.hidden_waits import HiddenWait
from streamsan.program.model import Call, Gap, Program, Site
from streamsan.program.parts import cell_of


def of_finding(finding: Finding) -> dict[str, Any]:
    fix = finding.checked_fix or finding.unchecked_fix
    edits = [
        _file(finding.program, edit.file)
        | {"first": edit.first, "last": edit.last, "lines": edit.lines}
        for edit in (fix.edits if fix else ())
    ]
    return of_accesses(finding) | {
        "example": finding.example._asdict(),
        "fix": {
            "text": fix.text if fix else finding.advice,
            "checked": bool(finding.checked_fix),
            "edits": edits,
        },
    }


def of_accesses(finding: Finding) -> dict[str, Any]:
    """What is known of a finding without another run."""
    program = finding.program
    return {
        "verdict": finding.verdict,
        "problem": finding.problem,
        "elements": finding.elements,
        "sites": [_call(program, program.calls[access.call]) for access in finding.accesses],
    } | ({"test": finding.test} if finding.test else {})


def of_gap(program: Program, gap: Gap) -> dict[str, Any]:
    return {"reason": gap.reason, **_place(program, gap.site)}


def of_wait(program: Program, site: Site, wait: HiddenWait) -> dict[str, Any]:
    data = _place(program, site) | {"count": wait.times, "reason": wait.reason}
    if wait.inside:
        data["library"] = [_place(program, own) | {"count": count} for own, count in wait.inside]
    return data


def _call(program: Program, call: Call) -> dict[str, Any]:
    library = {"library": _place(program, call.inside)} if call.inside else {}
    return _place(program, call.site) | library


def _place(program: Program, site: Site) -> dict[str, Any]:
    place = _file(program, site.file) | {"line": site.line}
    if site.callers:
        place["callers"] = [_place(program, caller) for caller in site.callers]
    return place


def _file(program: Program, file: str) -> dict[str, Any]:
    cell = cell_of(file)
    return {"file": file} if cell is None else {"file": program.name, "cell": cell}
