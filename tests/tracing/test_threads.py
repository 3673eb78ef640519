"""CuPy in threads: what each has of its own, and how one learns of another's waits."""

import os
import queue
import sys
import threading

import pytest

import lablib
from tests.tracing import cases

SET_UP, CASES = cases.table("thread_cases.txt")


@pytest.mark.parametrize("title", CASES)
def test_verdict_and_lines(tmp_path, monkeypatch, title):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    cases.assert_verdict_and_lines(tmp_path, title, f"{SET_UP}\n{CASES[title]}")


def test_threads_that_switch_at_every_step_leave_a_whole_log(tmp_path):
    code = (
        "def work(k):\n"
        "    with cp.cuda.Stream(non_blocking=True):\n"
        "        return sum(float((cp.asarray(p) + k).sum()) for _ in range(20))\n"
        "with ThreadPoolExecutor(4) as pool:\n"
        "    assert list(pool.map(work, range(8))) == [20 * n * k for k in range(8)]"
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        assert cases.report_of(tmp_path, f"{SET_UP}\n{code}").verdict == "safe"
    finally:
        sys.setswitchinterval(interval)


def test_a_thread_that_is_older_than_the_trace_is_not_followed():
    tasks = queue.SimpleQueue()
    older = threading.Thread(target=lambda: tasks.get()(), daemon=True)
    older.start()

    def hand_over():
        import cupy as cp

        tasks.put(lambda: cp.ones(1))
        older.join()

    (gap,) = lablib.trace(hand_over).gaps
    assert "started before the trace" in gap.reason
