"""Reads a table of cases, and holds a case's report against its title and its marked lines."""

from pathlib import Path

import lablib
from streamsan.trace.run import trace_script


def table(name):
    """The paragraph that runs before every case, and the cases by their titles."""
    set_up, *cases = (Path(__file__).parent / name).read_text().split("\n\n")
    return set_up, dict(case.split("\n", 1) for case in cases)


def program_of(folder, source):
    path = folder / "case.py"
    path.write_text(f"{source}\n")
    program, error, _ = trace_script(path, [])
    if error:
        raise error
    return program


def report_of(folder, source):
    return lablib.check(program_of(folder, source))


def assert_verdict_and_lines(folder, title, source):
    report = report_of(folder, source)
    gaps = {gap.site.line for gap in report.program.gaps}
    named = {line for finding in report.findings for line in finding.lines}
    lines = enumerate(source.splitlines(), 1)
    assert report.verdict == title.partition(":")[0], report
    assert not (named and gaps), report
    assert (named or gaps) == {number for number, line in lines if line.endswith("# !")}, report
