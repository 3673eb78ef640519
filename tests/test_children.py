"""The processes that mark an answer and trace an edited experiment end with their parent."""

import os
import time

import pytest

from tests.doubles import ROOT, ends_soon, python

PARENT = """
    from lablib.classroom.marking import guard
    from lablib.jobs import Job
    from lablib.recordings import preview

    def stay():
        import os, pathlib, time
        pathlib.Path("draft").write_text(str(os.getpid()))
        os.rename("draft", "pid")
        time.sleep(600)

    guard.WAIT_SECONDS = preview.SECONDS = preview._PATIENCE = 600
    {start}
"""
STARTS = {
    "marker": "with guard.guarded(stay) as call: call(())",
    "preview": "preview.preview(Job.of(stay, {}))",
}


@pytest.mark.parametrize("name", STARTS)
def test_a_child_ends_when_its_parent_is_killed(tmp_path, name):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with python(PARENT.format(start=STARTS[name]), cwd=tmp_path, env=environment) as parent:
        deadline = time.monotonic() + 60
        while not (tmp_path / "pid").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        child = int((tmp_path / "pid").read_text())
        assert child != parent.pid
        parent.kill()
        assert ends_soon(child)
