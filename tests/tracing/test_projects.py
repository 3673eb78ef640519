"""What a project needs: accepting comments, a report in an `assert`, and a library's own lines."""

import sys

import pytest

import lablib
from streamsan.check.report import Report
from streamsan.trace.run import trace_module, trace_script

START = """\
import cupy as cp, cupyx
out = cupyx.zeros_pinned(64, "int64")
cp.arange(64).get(out=out, blocking=False)
"""
ACCEPT = "  # streamsan: accept race, as it only goes to a log"
LIBRARY = """\
import torch
def step(x):
    with torch.cuda.stream(torch.cuda.Stream()):
        y = x * 2
    z = y + 1
    z.max().item()
    for _ in range(3):
        z.sum().item()
"""


@pytest.fixture
def trace(tmp_path):
    def run(source):
        (tmp_path / "script.py").write_text(source)
        return trace_script(tmp_path / "script.py", []).program

    return run


def test_an_accepted_finding_is_listed_and_marking_still_sees_it(trace):
    program = trace(f"{START}out[0]{ACCEPT}")
    report = lablib.check(program)
    assert report.verdict == "safe" and "apart from what the comments accept" in report.headline
    assert "Accepted by comments:\n  script.py, line 3 and line 4: race" in repr(report)
    assert [each["verdict"] for each in report.as_data()["accepted"]] == ["race"]
    assert Report(program).verdict == "race"


def test_a_comment_accepts_one_finding_and_only_of_its_verdict(trace):
    report = lablib.check(trace(f"{START.rstrip()}{ACCEPT}\nout[0]\nout[2]"))
    assert [finding.lines for finding in report.findings] == [(3, 5)]
    assert lablib.check(trace(f"{START}out[0]  # streamsan: accept incomplete")).verdict == "race"


def test_many_accepted_findings_hide_no_other(trace):
    reads = "".join(f"out[{2 * n}]{ACCEPT}\n" for n in range(25))
    report = lablib.check(trace(f"{START}{reads}out[63]"))
    assert len(report.accepted) == 25 and [each.lines for each in report.findings] == [(3, 29)]


def test_a_gap_can_be_accepted_but_not_the_end_of_the_run(trace):
    comment = "  # streamsan: accept incomplete"
    starts = f"{START}import os\nos.system('')"
    assert lablib.check(trace(starts)).verdict == "incomplete"
    assert lablib.check(trace(starts + comment)).verdict == "safe"
    report = lablib.check(trace(f"{START}cp.cuda.Device(1).use(){comment}\nout[0]"))
    assert "The check stopped at script.py, line 4" in report.headline
    assert not report.as_data()["failed"] and report.as_data()["stopped"]["line"] == 4


def test_an_assert_passes_only_if_safe_and_otherwise_shows_the_report(trace, capsys):
    assert lablib.check(trace(START))
    assert not lablib.check(trace("x = 1"))
    racy = lablib.check(trace(START + "out[0]"))
    assert not racy
    assert capsys.readouterr().err == ""
    with pytest.raises(AssertionError):
        assert racy
    assert "line 4  reads:  out[0]" in capsys.readouterr().err


def test_a_module_runs_as_python_runs_it(tmp_path, monkeypatch, capsys):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/__init__.py").write_text(START)
    main = "import sys\nfrom . import out\nprint(__name__, sys.argv[1:], out[1])"
    (tmp_path / "tool/__main__.py").write_text(main)
    monkeypatch.chdir(tmp_path)
    assert lablib.check(trace_module("tool", ["-x"]).program).verdict == "race"
    assert capsys.readouterr().out == "__main__ ['-x'] 1\n"
    assert lablib.check(trace_module("no_such_tool", []).program).as_data()["failed"]


def test_a_torch_librarys_own_lines_are_shown(trace, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "site-packages/stepper").mkdir(parents=True)
    (tmp_path / "site-packages/stepper/__init__.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    source = "import torch, stepper\nx = torch.ones(4).cuda()\nstepper.step(x)"
    report = lablib.check(trace(source))
    del sys.modules["stepper"]
    text, data = repr(report), report.as_data()
    assert "in stepper/__init__.py, line 4: y = x * 2" in text
    assert "Make the kernel on line 5 of stepper/__init__.py wait for the kernel on line 4" in text
    assert [site["library"]["line"] for site in data["findings"][0]["sites"]] == [4, 5]
    assert not data["findings"][0]["fix"]["edits"]
    assert [(wait["line"], wait["count"]) for wait in data["hidden_waits"]] == [(3, 4), (2, 1)]
    assert [own["line"] for own in data["hidden_waits"][0]["library"]] == [8, 6]
    assert "line 8: z.sum().item() (3 times)" in text
