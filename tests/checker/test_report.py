"""What a report tells the learner."""

import gc
import subprocess
import sys
from dataclasses import replace

import pytest

import lablib
from lablib import KiB, LabError
from streamsan.check.rules import OBSERVED_RULES, PROMISES, RULES
from streamsan.program.model import Site


def check(function):
    return lablib.check(lablib.program(function)())


def line(function, offset):
    return function.__code__.co_firstlineno + offset


def stale_read(cuda):
    result, inbox, copier = cuda.malloc(KiB), cuda.host_alloc(4 * KiB), cuda.stream()
    cuda.memcpy_async(inbox[KiB : 2 * KiB], result, stream=copier)
    cuda.host_read(inbox[1500:])


def test_a_finding_gives_both_lines_the_buffer_the_bytes_the_rule_and_the_fix():
    report = check(stale_read)
    (finding,) = report.findings
    copy, read = line(stale_read, 2), line(stale_read, 3)
    assert (finding.lines, finding.buffer, finding.bytes) == ((copy, read), "inbox", (1500, 2048))
    assert str(report).splitlines() == [
        "By CUDA's promises: race. Two accesses conflict, and nothing orders them.",
        "",
        "race: the CPU read may come before the download is over (bytes 1,500 to 2,048 of inbox).",
        f"  line {copy:<3} writes: cuda.memcpy_async(inbox[KiB : 2 * KiB], result, stream=copier)",
        f"  line {read:<3} reads:  cuda.host_read(inbox[1500:])",
        f"  Example: Could read the initial contents where program order gives "
        f"the data of line {copy},"
        f" in inbox[1500:2048] on line {read}.",
        "  Rule: cudaMemcpyAsync into pinned memory only queues the copy.",
        f"  Fix: Make the CPU wait for the download on line {copy}.",
        f"  Before line {read}, add:",
        "    cuda.stream_synchronize(copier)",
        "  (Checked: this removes the finding.)",
    ]


def test_a_finding_can_be_told_without_giving_the_fix_away():
    assert "Fix" not in check(stale_read).findings[0].describe(with_fix=False)


def test_a_call_with_no_source_text_is_shown_by_its_cuda_name():
    program = lablib.program(stale_read)()
    calls = tuple(call._replace(site=call.site._replace(text="")) for call in program.calls)
    assert "cudaMemcpyAsync(inbox[1024:2048] <- result) on copier" in str(
        lablib.check(replace(program, calls=calls))
    )


def test_an_unpromised_finding_names_the_luck_that_decides_it():
    def lucky(cuda):
        data, other, host = cuda.host_alloc(KiB), cuda.malloc(KiB), cuda.pageable(KiB)
        cuda.launch(writes=[data], stream=cuda.stream(non_blocking=True))
        cuda.memcpy_async(host, other)
        cuda.free(other)
        cuda.host_read(data)

    finding = next(f for f in check(lucky).findings if f.buffer == "data")
    assert finding.observed == OBSERVED_RULES["cudaFree"]
    assert "Only seen: cudaFree waits for every stream." in str(finding)


def test_a_helpers_lines_are_shown_with_the_callers_name_for_the_buffer():
    def fill(cuda, target):
        cuda.launch(writes=[target])

    def with_helper(cuda):
        slots = [cuda.host_alloc(KiB) for _ in range(3)]
        for slot in slots:
            fill(cuda, slot)
        cuda.host_read(slots[1])

    (finding,) = check(with_helper).findings
    assert (finding.buffer, finding.lines) == ("slots[1]", (line(fill, 1), line(with_helper, 4)))


def test_an_errors_remedy_is_not_called_checked():
    def wrong_side(cuda):
        cuda.host_read(cuda.malloc(KiB))

    (finding,) = check(wrong_side).findings
    assert (finding.first, finding.fix.program) == (None, None)
    assert "Checked" not in str(finding)


def on_separate_lines(program):
    calls = (call._replace(site=Site("", n, "")) for n, call in enumerate(program.calls, 1))
    return replace(program, calls=tuple(calls))


@lablib.program
def many_races(cuda, races, then_an_error=False):
    data = cuda.host_alloc(KiB)
    cuda.launch(writes=[data])
    for _ in range(races):
        cuda.host_read(data)
    if then_an_error:
        cuda.free(data)


@pytest.mark.parametrize("races", [9, 10, 11, 60])
def test_ten_findings_at_most_and_a_word_only_if_some_are_left_out(races):
    report = lablib.check(on_separate_lines(many_races(races)))
    assert len({finding.lines for finding in report.findings}) == min(races, 10)
    assert len(report.findings) == min(races, 10)
    assert ("Only the first 10" in str(report)) == (races > 10)


def test_a_late_error_is_not_crowded_out_by_races():
    report = lablib.check(on_separate_lines(many_races(60, then_an_error=True)))
    assert [finding.verdict for finding in report.findings] == ["error"] + 9 * ["race"]


def test_a_long_report_checks_fewer_fixes_and_tells_how_to_get_the_next():
    def long(cuda):
        data = cuda.host_alloc(KiB)
        cuda.launch(writes=[data])
        cuda.host_read(data)
        cuda.host_write(data)
        for _ in range(10_000):
            cuda.host_work(1)

    report = check(long)
    first, second, closing = str(report).split("\n\n")[1:]
    assert "Checked" in first
    assert second.endswith(f"wait for the kernel on line {line(long, 2)}.")
    assert "findings[1]" in closing
    assert "Checked" in str(report.findings[1])


def test_advice_names_the_wider_of_two_waits_and_leaves_the_verdict_alone():
    def belt_and_braces(cuda):
        data, stream = cuda.host_alloc(KiB), cuda.stream()
        cuda.launch(writes=[data], stream=stream)
        cuda.stream_synchronize(stream)
        cuda.device_synchronize()
        cuda.host_read(data)

    report = check(belt_and_braces)
    assert (report.verdict, report.findings) == ("safe", ())
    assert report.advice == [
        f"The cudaDeviceSynchronize on line {line(belt_and_braces, 4)} is needless: "
        "the program is safe without it."
    ]
    assert f"Advice: {report.advice[0]}" in str(report)


def test_a_wait_that_only_luck_could_replace_and_a_final_wait_draw_no_advice():
    def careful(cuda):
        data = cuda.malloc(KiB)
        cuda.launch(writes=[data])
        cuda.stream_synchronize()
        cuda.free(data)
        cuda.device_synchronize()

    assert check(careful).advice == []


def test_copies_are_called_uploads_and_downloads():
    def round_trip(cuda):
        data, source, target = cuda.malloc(KiB), cuda.host_alloc(KiB), cuda.host_alloc(KiB)
        cuda.memcpy_async(data, source, stream=cuda.stream())
        cuda.memcpy_async(target, data, stream=cuda.stream())

    assert (
        check(round_trip).findings[0].problem == "the download may come before the upload is over"
    )


def test_waits_that_decide_what_a_clock_measures_draw_no_advice():
    def stopwatch(cuda):
        mine, other, done = cuda.stream(), cuda.stream(), cuda.event()
        cuda.stream_synchronize(mine)
        cuda.host_work(0)
        cuda.busy(1, stream=other)
        cuda.event_record(done, stream=other)
        cuda.stream_wait_event(mine, done)
        cuda.busy(1, stream=mine)
        cuda.stream_synchronize(mine)
        cuda.busy(1, stream=other)
        cuda.host_work(0)
        cuda.stream_synchronize(other)
        cuda.host_work(1)

    (advice,) = check(stopwatch).advice
    assert f"line {line(stopwatch, 11)} is needless" in advice


def test_an_empty_program_is_safe():
    report = check(lambda cuda: None)
    assert (report.verdict, str(report)) == ("safe", report.headline)


@pytest.mark.parametrize("value", [None, "program", stale_read, many_races])
def test_anything_but_a_program_is_refused_with_the_remedy(value):
    with pytest.raises(LabError, match=r"@lablib\.program|Call it: many_races\(\)"):
        lablib.check(value)


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_a_check_leaves_the_garbage_collector_as_it_was(switch):
    switch()
    try:
        str(check(stale_read))
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()


def test_each_rule_is_listed_once_and_only_breaches_lack_a_promise_of_their_own():
    assert len(RULES) == len(PROMISES) + len(OBSERVED_RULES)
    assert OBSERVED_RULES.keys() - PROMISES.keys() == {
        "small pinned upload",
        "stream with only events",
    }


def test_checking_loads_no_cuda_package_and_no_matplotlib():
    script = (
        "import sys; at_start = set(sys.modules); import lablib\n"
        "print(lablib.check(lablib.program(lambda c: c.host_read(c.malloc(8)))()))\n"
        "loaded = {name.split('.')[0] for name in sys.modules.keys() - at_start}\n"
        "print(sorted(loaded & {'cuda', 'cupy', 'matplotlib', 'pynvml'}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("By CUDA's promises: error.")
    assert done.stdout.endswith("[]\n")
