"""Every finding in a lab or a starter has a checked fix, but for the few that are listed."""

import gc

import pytest

from lablib.classroom.course import SHIPPED
from lablib.classroom.kernel import kernel_for
from lablib.recordings import lookup
from streamsan.check.fixes import traced_fixer
from streamsan.check.report import Report
from streamsan.program.model import Program

# For each lab, the verdict and the second line of each finding that gets only advice.
ADVICE = {
    # The exercise is to add a download, and a fix adds no work.
    "00": {("error", "cuda.host_read(result)")},
    # This read is the marker's, after the return, and no line of the starter makes it.
    "08": {("unpromised", "return results")},
    "10": {("race", "return results")},
}
WITHOUT_FINDINGS = {"01"}


def findings_in_the_kernel(_observer):
    """Those of every program that is still held, by a variable, a control, a mark or a lesson."""
    traced_fixer.SECONDS = 300
    programs = [value for value in gc.get_objects() if type(value) is Program]
    return [
        (finding.verdict, program.calls[finding.second.call].site.text, bool(finding.checked_fix))
        for program in programs
        if program.origin or program.retrace
        for finding in Report(program).findings
    ]


@pytest.mark.parametrize("lab", SHIPPED.labs(), ids=lambda lab: lab.number)
def test_every_finding_has_a_checked_fix(lab):
    with kernel_for(lab, lookup.look_up) as kernel:
        for cell in lab.cells:
            if cell.type == "code":
                kernel.run(cell)
        findings = kernel.call(findings_in_the_kernel)
    assert bool(findings) == (lab.number not in WITHOUT_FINDINGS)
    unfixed = {(verdict, line) for verdict, line, is_checked in findings if not is_checked}
    assert unfixed == ADVICE.get(lab.number, set())
