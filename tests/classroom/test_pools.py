"""Lab 09: the checker's verdicts on its experiments, and the marking of its exercises."""

import ast
import linecache

import pytest

import lablib
from lablib.classroom.course import SHIPPED
from lablib.course.pools import lesson

LAB = SHIPPED.lab("09")


def edited(name, *edits):
    """The notebook's function of this name, without its decorator, after each (old, new)."""
    cell = next(cell for cell in LAB.cells if f"def {name}(" in cell.source)
    source = ast.get_source_segment(cell.source, ast.parse(cell.source).body[0])
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    file, scope = f"<{name} {hash(source)}>", {}
    linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope)
    return scope[name]


@pytest.mark.parametrize(
    ("name", "arguments", "edits", "verdict"),
    [
        ("drop_early", (0, 0), [], "lifetime"),
        ("repaired", ("none", 0, 1), [], "lifetime"),
        ("repaired", ("main waits", 0, 1), [], "safe"),
        ("repaired", ("keep x", 0, 1), [], "safe"),
        ("repaired", ("one stream", 0, 1), [], "safe"),
        ("two_uploads", (), [], "lifetime"),
        ("two_uploads", (), [("on_gpu.set(staging)", "on_gpu = cp.asarray(staging)")], "safe"),
        ("replay_once", (), [], "lifetime"),
        ("replay_once", (), [("x = x * 2", "kept, x = x, x * 2")], "safe"),
    ],
)
def test_the_verdicts_that_the_prose_relies_on(name, arguments, edits, verdict):
    assert lablib.check(lablib.trace(edited(name, *edits), *arguments)).verdict == verdict


def after_each_sum(line):
    return "sums.append(x.sum())", f"sums.append(x.sum())\n        {line}"


KEPT = "sums = []", "sums, kept = [], []"
TWO_STREAMS = [
    ("x = cp.asarray(batch)", "main, side = side, main"),
    ("side.wait_event(main.record())", "pass"),
    ("x.sum()", "cp.asarray(batch).sum()"),
    ("cp.cuda.get_current_stream()", "cp.cuda.Stream()"),
    ("side.synchronize()", "cp.cuda.Device().synchronize()"),
]


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        ([], "The checker objects"),
        ([after_each_sum("main.wait_event(side.record())")], "No upload can overlap"),
        ([after_each_sum("side.synchronize()")], "No upload can overlap"),
        ([KEPT, after_each_sum("kept.append(x)")], "four batches or more"),
        ([KEPT, after_each_sum("kept = [*kept[-1:], x]")], "The checker objects"),
        ([("x.sum()", "batch.sum()")], "The GPU must compute"),
        ([("x = cp", "main.wait_event(side.record()); x = cp")], "No upload can overlap"),
        ([("with side:", "main.wait_event(side.record())\n        with side:")], None),
        (TWO_STREAMS, None),
    ],
)
def test_the_marking_of_the_sums(edits, hint):
    given = lesson.batch_sums.judge(edited("sum_each", *edits)).hint
    assert hint in given if hint else given is None


KEEP_INPUT = "y = x * y", "w, y = y, x * y"
KEEP_STAGING = [
    ("results = []", "results, kept = [], []"),
    ("x.set(staging)", "x.set(staging); kept.append(staging)"),
]
WAIT_FOR_UPLOAD = "x.set(staging)", "x.set(staging); stream.synchronize()"


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        ([KEEP_INPUT], "staging"),
        (KEEP_STAGING, "graph.launch()"),
        ([KEEP_INPUT, ("graph.launch()", "graph.launch(); stream.synchronize()")], "overlap"),
        ([KEEP_INPUT, ("x.set(staging)", "x.set(batch)")], "pinned write"),
        ([KEEP_INPUT, *KEEP_STAGING, ("y.copy()", "x * w")], "a launch of the graph"),
        ([KEEP_INPUT, *KEEP_STAGING, ("y.copy()", "y")], "wrong"),
        ([KEEP_INPUT, *KEEP_STAGING], None),
        ([KEEP_INPUT, WAIT_FOR_UPLOAD], None),
        ([KEEP_INPUT, ("x.set(staging)", "x[:] = cp.asarray(batch)")], None),
    ],
)
def test_the_marking_of_the_graph(edits, hint):
    given = lesson.replayed.judge(edited("weigh_each", *edits)).hint
    assert hint in given if hint else given is None
