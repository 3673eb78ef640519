"""The marker reads an answer's result as its caller would. Those calls have no line."""

import linecache
from dataclasses import replace
from itertools import takewhile
from typing import Any

from lablib.classroom.marking.rubric import unsafe
from streamsan.check.report import Report
from streamsan.program.model import Program, Site


def last_line(answer: Any) -> Site:
    code = answer.__code__
    line = max(number or 0 for *_, number in code.co_lines())
    return Site(code.co_filename, line, linecache.getline(code.co_filename, line).strip())


def own_part(program: Program, end: Site) -> Program:
    """The learner's calls, and then the caller's reads of their host memory, put down to `end`."""
    own = list(takewhile(lambda call: call.site.line, program.calls))
    later = program.calls[len(own) :]
    downloaded = {buffer.allocation for call in later for buffer in call.writes}
    for call in later:
        if call.op == "host_read" and call.reads[0].allocation not in downloaded:
            own.append(call._replace(site=end, api=""))
    return replace(program, calls=tuple(own))


def unsafe_for_caller(program: Program, end: Site) -> str | None:
    """A hint if the learner's calls are not safe, or the download of a result on the device."""
    if hint := unsafe(own_part(program, end)):
        return hint
    for finding in Report(program).findings:
        site = program.calls[finding.accesses[0].call].site
        return (
            f"The checker objects.\n{finding.verdict}: your result is not ready for the caller, "
            "who reads it in the default stream as soon as you return.\n"
            f"  line {site.line or end.line}: {site.text or end.text}\n"
            f"  Example: {finding.example}"
        )
    return None
