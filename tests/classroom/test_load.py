"""A busy machine marks as an idle one does. Answers share one core with processes that spin."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from lablib import trace
from lablib.classroom.marking import guard
from streamsan.trace.limits import limits
from streamsan.units import GiB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the load")

WORK = 0.1
"""Seconds of processor time, which take several times as long on the crowded core."""
SPINNERS = 7


@contextmanager
def crowded():
    """Moves this thread to one core, and fills that with spinners. Gives the set of that core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, core := {min(cores)})
    spin = ["sh", "-c", "while kill -0 $PPID; do :; done"]
    # Linux may share a core equally between sessions, whatever their size.
    spinners = [subprocess.Popen(spin, start_new_session=True) for _ in range(SPINNERS)]
    try:
        yield core
    finally:
        os.sched_setaffinity(0, cores)
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def works():
    end = time.thread_time() + WORK
    while time.thread_time() < end:
        pass


def works_in_a_thread():
    thread = threading.Thread(target=works)
    thread.start()
    thread.join()


def works_in_a_process():
    subprocess.run([sys.executable, "-S", "-c", "sum(range(5 * 10**6))"], check=True)


def sleeps():
    time.sleep(60)


def dozes():
    while True:
        time.sleep(0.01)


def spins():
    while True:
        pass


ENDS = {works: True, works_in_a_thread: True, sleeps: False, dozes: False, spins: False}


@pytest.mark.parametrize(("answer", "ends"), (ENDS | {works_in_a_process: True}).items())
@pytest.mark.sweep(every=3)
def test_the_guard_stops_only_what_never_ends(answer, ends):
    def on(core):
        os.sched_setaffinity(0, core)
        answer()

    allowed = guard.Limits(WORK if answer is spins else 10, 2 * WORK, GiB)
    with guard.apart(on, allowed) as call, crowded() as core:
        assert call((core,)).failure == (None if ends else guard.ENDLESS)


@pytest.mark.parametrize(("answer", "ends"), ENDS.items())
@pytest.mark.sweep(every=3)
def test_the_tracer_stops_only_what_never_ends(monkeypatch, answer, ends):
    monkeypatch.setattr(limits, "seconds", 2 * WORK)
    with crowded():
        gaps = [gap.reason for gap in trace(answer).gaps]
    assert (limits.passed("seconds") not in gaps) == ends


def test_an_answer_that_cannot_be_sent_to_a_process_is_not_stopped_either(monkeypatch):
    monkeypatch.setattr(guard, "CPU_SECONDS", 2 * WORK)
    monkeypatch.setattr(guard, "WAIT_SECONDS", WORK)
    lock = threading.Lock()
    with guard.guarded(lambda: lock and works()) as call, crowded():
        assert call(()).failure is None
