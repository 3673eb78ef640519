"""Lab 10: its measuring helper, its exercises in other styles, and the lab without PyTorch."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

from lablib.course.pytorch.experiments import lines_that_wait


def test_a_line_waits_only_if_its_gate_runs_out_on_every_turn(monkeypatch):
    waited = []

    @contextmanager
    def gate():
        waited.clear()
        yield lambda: bool(waited)

    def loop():
        waited.append("outside the loop")
        for turn in range(3):
            waited.extend(["the first use"] * (not turn))
            waited.append("always")  # a comment

    monkeypatch.setitem(sys.modules, "lablib.gpu.timing", SimpleNamespace(gate=gate))
    assert {row["line"]: row["waits"] for row in lines_that_wait(loop)} == {
        "for turn in range(3):": False,
        'waited.extend(["the first use"] * (not turn))': False,
        'waited.append("always")': True,
    }
