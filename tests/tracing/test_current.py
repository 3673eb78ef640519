"""One trace runs at a time, and what it is given holds for it alone."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lablib
from streamsan.trace.current import Options
from streamsan.trace.gaps import CallLimit, MemoryLimit, NoCudaCall, NoTorch, TimeLimit
from streamsan.trace.limits import Limits, limits
from streamsan.trace.run import trace_function
from streamsan.units import MiB
from tests.checker.learner import run_cell

CELL = """
def race(pause=int):
    import cupy as cp, cupyx
    out = cupyx.empty_pinned(4, "int64")
    cp.arange(4).get(out=out, blocking=False)
    pause()
    return out.sum()

def spins():
    while True:
        pass

def large():
    import cupy as cp
    cp.empty(1 << 30)

def needs_torch():
    import torch

def idle():
    pass
"""


@pytest.fixture
def cell():
    return run_cell(CELL)


def test_a_trace_or_a_fix_in_a_second_thread_is_refused_and_spoils_nothing(cell):
    earlier = lablib.trace(cell["race"])
    began, may_end = threading.Event(), threading.Event()

    def pause():
        began.set()
        may_end.wait(20)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(lablib.trace, cell["race"], pause)
        assert began.wait(20)
        try:
            for second in (lambda: lablib.trace(cell["race"]), lambda: earlier.retrace.run({})):
                with pytest.raises(lablib.LabError, match="Another trace is under way"):
                    second()
        finally:
            may_end.set()
        assert lablib.check(first.result()).verdict == "race"
    assert lablib.check(earlier).findings[0].fix.checked


def test_a_trace_inside_a_trace_is_refused_and_the_next_one_runs(cell):
    with pytest.raises(lablib.LabError, match="call the function directly"):
        lablib.trace(lambda: lablib.trace(cell["race"]))
    assert lablib.check(lablib.trace(cell["race"])).verdict == "race"


@pytest.mark.parametrize(
    ("name", "given", "kind"),
    [
        ("race", Limits(calls=1), CallLimit),
        ("spins", Limits(seconds=0.1), TimeLimit),
        ("large", Limits(memory=64 * MiB), MemoryLimit),
        ("needs_torch", Limits(), NoTorch),
        ("idle", Limits(), NoCudaCall),
    ],
)
def test_a_gap_has_a_kind_and_the_users_limits_stay(cell, name, given, kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = trace_function(cell[name], (), {}, options=Options(given))
    assert [type(gap) for gap in outcome.program.gaps] == [kind]
    assert limits == Limits()
