import pytest

import lablib
from tools.bench.checker_speed import STREAMS, checker_speed, pipeline, wide_programs


def test_the_benchmarks_programs_are_what_their_rows_call_them():
    safe, racy = pipeline(500, racy=False), pipeline(500, racy=True)
    assert (lablib.check(safe).verdict, lablib.check(racy).verdict) == ("safe", "race")
    assert len({call.stream for call in safe.calls if call.op == "launch"}) == STREAMS


@pytest.mark.slow
def test_there_is_a_row_of_samples_for_each_program_and_size():
    rows = checker_speed(sizes=(50, 101), width=40, repeats=2)
    assert [(row["program"], row["calls"], len(row["check_ms"])) for row in rows[:4]] == [
        ("safe", 50, 2),
        ("safe", 101, 2),
        ("racy", 50, 2),
        ("racy", 101, 2),
    ]
    assert [row["program"] for row in rows[4:]] == [name for name, _ in wide_programs(40)]
    assert all(row["with_report"] and row["peak_mb"] > 0 for row in rows[4:])


def test_the_wide_programs_get_the_reports_that_they_are_meant_to():
    reports = [lablib.check(program) for _, program in wide_programs(100)]
    assert [(report.verdict, len(report.findings), len(report.advice)) for report in reports] == [
        *3 * [("race", 1, 0)],
        *2 * [("safe", 0, 0)],
        ("safe", 0, 3),
        ("race", 10, 0),
        *2 * [("safe", 0, 0)],
        *2 * [("lifetime", 1, 0)],
    ]
