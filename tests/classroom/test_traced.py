"""Exercises that are answered in real CuPy."""

import linecache
import pickle
import textwrap
from dataclasses import replace
from itertools import count

import pytest

import lablib
from lablib.classroom import traced
from lablib.classroom.marking.overlap import Overlap
from lablib.classroom.marking.trials import request_for
from lablib.classroom.traced import TracedExercise, cpu_work, sample
from lablib.errors import ExperimentFailed
from lablib.recordings import backend, store
from lablib.recordings.result import Result, Source
from streamsan.trace.limits import limits

DOUBLE = TracedExercise(
    "double it",
    inputs=lambda case: (sample(case, 2 + case, 20_000), cpu_work),
    expected=lambda rows, work: rows * 2,
    overlaps=[Overlap("kernel", "CPU work")],
    pinned_limit=200_000,
)
RIGHT = """\
stream = cp.cuda.Stream(non_blocking=True)
out = cupyx.empty_like_pinned(rows)
device = cp.empty(rows.shape, rows.dtype)
out[:] = rows
device.set(out, stream=stream)
with stream:
    device *= 2
device.get(stream=stream, out=out, blocking=False)
work()
stream.synchronize()
return out
"""
_cells = count()


def defined(source, name):
    """A function as a notebook's cell would define it."""
    file, scope = f"<cell {next(_cells)}>", {"__name__": "__main__"}
    linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope)
    return scope[name]


def answer(*edits):
    body = RIGHT
    for old, new in edits:
        assert old in body
        body = body.replace(old, new)
    head = "def mine(rows, work):\n    import cupy as cp, cupyx\n"
    return defined(head + textwrap.indent(body, "    "), "mine")


def unmet(mark):
    return {name for name, is_met in mark.criteria.items() if not is_met}


@pytest.mark.parametrize(
    "edit",
    [
        ("work()", "work()"),
        ("device *= 2", "device = device + device"),
        ("device *= 2", "device *= 4; device /= 2"),
        ("stream.synchronize()", "while not stream.done: pass"),
        ("stream.synchronize()", "cp.cuda.Device().synchronize()"),
        ("device *= 2", "device[:, ::2] *= 2; device[:, 1::2] = device[:, 1::2] * 2"),
        ("return out", "assert (out == rows * 2).all(); return out"),
        (
            "return out",
            "import numpy\nnumpy.testing.assert_allclose(\n  out, rows * 2); return out",
        ),
        ("return out", "if (out != rows * 2).any(): raise ValueError('é')\nreturn out"),
        ("return out", "return device"),
        ("return out", "return list(out)"),
    ],
)
def test_right_answers_pass_however_they_are_written(edit):
    mark = DOUBLE.mark(answer(edit))
    assert mark.passed, mark
    assert not unmet(mark)


@pytest.mark.parametrize(
    ("edits", "criteria", "hint"),
    [
        ([("stream.synchronize()", "pass")], {"safe"}, "line 13  reads:  return out"),
        ([("stream.synchronize()\nreturn out", "return device")], {"safe"}, "checker objects"),
        ([("stream.synchronize()", "stream.done")], {"safe"}, "checker objects"),
        ([("blocking=False", "blocking=True")], {"overlap kept"}, "On line 10 the CPU waits"),
        ([("work()", "pass")], {"overlap kept"}, "at least 1 call of `work`"),
        ([("*= 2", "*= 3")], {"right values"}, "2 of the result's 2 parts"),
        ([("return out", "return out[:2]")], {"right values"}, "should give float32[3, 20000]"),
        ([("return out", "pass")], {"right values"}, "Does it return"),
        ([("return out", "return rows * 2")], {"right values"}, "GPU must compute"),
        ([("work()", "work(); extra = cupyx.empty_pinned(9999)")], {"within the rules"}, "You pin"),
        *(
            ([("= rows", "= rows * 2"), ("device *= 2", idle)], {"right values"}, "GPU must")
            for idle in ("device += 0", "device = device * 1")
        ),
        *(
            ([("= rows", on_cpu), ("device *= 2", on_gpu)], {"right values"}, "CPU computes with")
            for on_cpu, on_gpu in [
                ("= rows * 2 - 1", "device += 1"),
                ("= rows * -2", "device = -device"),
                ("= rows * 4", "device /= 2"),
                ("= rows * 4; assert out.max() < 4000", "device /= 2"),
                ("= rows * 4; [0][int(out.max() > 4000)]", "device /= 2"),
                ("= rows * (1 + (len(rows) > 2))", "device *= 2 - (len(rows) > 2)"),
            ]
        ),
        (
            [("device *= 2", "device += 0"), ("return out", "return out * 2")],
            {"right values"},
            "kernels do nothing",
        ),
        ([("work()", "len(rows) == 2 and work()")], {"overlap kept"}, "float32[3, 20000]"),
        (
            [("return out", "out[0] = rows[0] * 2\nreturn out")],
            {"right values"},
            "or a part of it",
        ),
        (
            [("work()", "work(); cp.cuda.Device(1).use()")],
            {"right values", "safe"},
            "cannot be shown to be safe",
        ),
    ],
)
def test_a_wrong_answer_misses_its_own_criteria_and_gets_no_fix(edits, criteria, hint):
    mark = DOUBLE.mark(answer(*edits))
    assert unmet(mark) == criteria
    assert hint in mark.hint
    assert "Fix" not in repr(mark)
    assert mark.program.name == "mine"


@pytest.mark.parametrize(
    ("result", "is_right"),
    [
        ("2 * cp.asarray(rows, 'd')", True),
        ("2 * cp.asarray(rows.astype('d'))", True),
        ("2 * cp.asarray(rows[:, ::-1])[:, ::-1]", True),
        ("cp.asarray(rows) * cp.asarray(2 * (rows > 0))", True),
        ("cp.asarray(rows) * 0 + cp.asarray(rows * 2)", False),
        ("cp.asarray(rows) + cp.asarray(rows + 1) - 1", False),
        ("cp.sqrt(cp.asarray(4 * rows.astype('d') ** 2))", False),
    ],
)
def test_the_cpu_may_move_convert_and_mask_the_inputs_but_not_compute(result, is_right):
    mark = DOUBLE.judge(answer(("return out", f"return {result}")))
    assert mark.criteria["right values"] is is_right


@pytest.mark.parametrize(
    ("result", "is_right"), [("rows.cuda().mul_(2).cpu()", True), ("(rows * 4).cuda() / 2", False)]
)
def test_inputs_and_results_may_be_tensors(result, is_right):
    torch = pytest.importorskip("torch")
    exercise = TracedExercise(
        "double it", lambda case: (torch.from_numpy(sample(case, 3, 8)),), lambda rows: rows * 2
    )
    mark = exercise.judge(defined(f"def mine(rows):\n    return {result}\n", "mine"))
    assert mark.criteria == {"right values": is_right, "safe": True}


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("1 / 0", "raises ZeroDivisionError"),
        ("raise SystemExit", "raises SystemExit"),
        ("while True: pass", "does not return"),
        ("while True: stream.synchronize()", "does not return"),
    ],
)
def test_an_answer_that_does_not_return_gets_its_line(line, hint, monkeypatch):
    monkeypatch.setitem(traced.LIMITS, "seconds", 0.5)
    before = replace(limits)
    with backend.intercept(lambda request: pytest.fail("It must not go to the GPU.")):
        mark = DOUBLE.mark(answer(("work()", line)))
    assert hint in mark.hint
    assert f"line 11:\n  {line}" in mark.hint
    assert not any(mark.criteria.values())
    assert limits == before


def test_a_limit_during_the_check_for_cpu_arithmetic_is_no_pass():
    spins = "= rows * 4\nwhile out.max() > 4000: stream.synchronize()"
    mark = DOUBLE.judge(answer(("= rows", spins), ("device *= 2", "device /= 2")))
    assert unmet(mark) == {"right values"}
    assert "does not return within 2,000 CUDA calls" in mark.hint


def test_the_markers_own_downloads_are_in_no_picture_and_no_hint():
    download = "device.get(stream=stream, out=out, blocking=False)", "pass"
    right = DOUBLE.judge(answer(download, ("return out", "return device")))
    assert right.passed and "download" not in right.picture.alt
    early = DOUBLE.judge(answer(download, ("stream.synchronize()\nreturn out", "return device")))
    assert "not ready for the caller" in early.hint and "device *= 2" in early.hint
    assert "download" not in early.hint and early.picture is None


@pytest.mark.parametrize("poll", ["stream.done and len(rows)", "[stream.done for _ in range(9)]"])
def test_a_poll_that_does_not_loop_is_no_wait_however_slow_the_machine(poll, monkeypatch):
    monkeypatch.setattr("time.monotonic", count().__next__)
    assert DOUBLE.judge(answer(("work()", f"if {poll}: rows = rows\nwork()"))).passed


def test_a_poll_that_loops_is_a_wait():
    mark = DOUBLE.judge(answer(("work()", "while not stream.done: rows = rows\nwork()")))
    assert "On line 11 the CPU waits" in mark.hint


@pytest.mark.parametrize(
    "line", ["stream.wait_event(stream)", "stream.wait_event(cp.cuda.Stream.null)"]
)
def test_waiting_for_a_stream_as_for_an_event_is_explained(line):
    assert "needs an event, not a stream" in DOUBLE.judge(answer(("work()", line))).hint


def test_pytorchs_two_waits_say_what_they_need():
    pytest.importorskip("torch")
    source = "def mine():\n    import torch\n    torch.cuda.Stream().{}(torch.cuda.{}())\n"
    with pytest.raises(TypeError, match="needs an event"):
        lablib.trace(defined(source.format("wait_event", "Stream"), "mine"))
    with pytest.raises(TypeError, match="needs a stream"):
        lablib.trace(defined(source.format("wait_stream", "Event"), "mine"))


def test_checking_a_function_advises_a_trace():
    with pytest.raises(lablib.LabError, match=r"lablib\.trace\(mine\)"):
        lablib.check(answer())


def test_what_is_no_answer_gets_a_hint():
    assert "plain function" in DOUBLE.mark(3).hint
    assert "(float32[2, 20000], cpu_work)" in DOUBLE.mark(lambda: 0).hint


def test_the_real_run_is_told_and_never_changes_the_mark():
    def measured(wrong):
        value = {"trials": 10, "wrong": wrong, "total_ms": [2.0]}
        return lambda request: Result(request.name, Source(store.default().machine), value)

    def failing(request):
        raise ExperimentFailed("It hung.", "Try again.")

    with backend.intercept(measured(3)):
        mark = DOUBLE.mark(answer())
    assert mark.passed and "3 of 10 calls" in repr(mark) and "recorded on" in repr(mark)
    with backend.intercept(measured(0)):
        mark = DOUBLE.mark(answer(("stream.synchronize()", "pass")))
    assert not mark.passed and "does not make it safe" in repr(mark)
    with backend.intercept(failing):
        mark = DOUBLE.mark(answer())
    assert mark.passed and "It hung." in repr(mark)


def test_each_answer_has_a_key_of_its_own_whatever_its_comments():
    keys = []
    with backend.intercept(lambda r: keys.append(r.key) or Result(r.name, Source())):
        for edit in ("work()", "work()  # meanwhile", "work(); work()"):
            assert "GPU" not in repr(DOUBLE.mark(answer(("work()", edit))))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(("factor", "wrong"), [(2, 0), (3, 10)])
def test_the_workers_job_counts_the_wrong_results(factor, wrong):
    """The stand-in for CuPy takes the GPU's place."""
    mine = answer(("*= 2", f"*= {factor}"))
    job = request_for(mine, DOUBLE.title, DOUBLE.inputs, DOUBLE.expected).job
    value = lablib.trace(pickle.loads(job.function), **job.arguments).value
    assert (value["wrong"], value["trials"], len(value["total_ms"])) == (wrong, 10, 10)


LATE = ("work()\nstream.synchronize()", "stream.synchronize()\nwork()")


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (
            ("work()", "work()"),
            "can overlap the CPU work on line 11. Your code has this overlap. Keep it.",
        ),
        (("stream.synchronize()\n", ""), "Your code has this overlap. Keep it."),
        (LATE, "comes before the CPU work on line 12. Your code does not have this overlap yet."),
        (("work()\n", ""), "There is no CPU work. Your code does not have this overlap yet."),
        (("work()", "1 / 0"), "Yours is drawn once its values are right. See the message above."),
    ],
)
def test_a_mark_shows_the_wanted_overlap_beside_the_answers(edit, told):
    alt = DOUBLE.judge(answer(edit)).overlap.alt
    assert alt.startswith(DOUBLE.wanted().alt) and alt.endswith(told)


def test_the_wanted_overlap_is_said_once_and_in_the_order_of_a_pipeline():
    rules = [Overlap("pinned write", "upload", 2, True), Overlap("upload", "pinned write", 2, True)]
    note, sentence = replace(DOUBLE, overlaps=rules).wanted().alt.splitlines()
    assert "not a measurement" in note
    assert sentence.endswith("While the GPU uploads one batch, the CPU should fill the next batch.")
    assert replace(DOUBLE, overlaps=[]).wanted() is None


def test_an_overlap_that_only_a_later_case_loses_is_shown_as_lost():
    mark = DOUBLE.judge(answer(("work()", "len(rows) == 4 and stream.synchronize(); work()")))
    assert mark.hint.startswith("With the arguments") and "comes before" in mark.overlap.alt
