"""Calls that a program cannot account for are refused, so that it never passes as safe."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

import lablib
from lablib import LabError


@lablib.program
def racy(cuda, rounds=0):
    data = cuda.host_alloc(8)
    for _ in range(rounds):
        cuda.busy(1)
    cuda.launch(writes=[data])
    cuda.host_read(data)


@pytest.mark.parametrize("rounds", [0, 100])
@pytest.mark.parametrize("use", [lablib.check, lablib.run, lablib.Program.to_cuda, repr])
def test_an_unknown_call_is_refused(use, rounds):
    program = racy(rounds)
    assert lablib.check(program).verdict == "race"
    calls = [c._replace(op="launch_grid") if c.op == "launch" else c for c in program.calls]
    with pytest.raises(LabError, match=r"Line \d+ .* does not know: 'launch_grid'"):
        use(replace(program, calls=tuple(calls)))


def in_a_thread(work):
    def quietly():
        with suppress(Exception):
            work()

    thread = threading.Thread(target=quietly)
    thread.start()
    thread.join()


def in_a_pool(work):
    with ThreadPoolExecutor() as pool:
        pool.submit(work)


def for_its_result(work):
    with ThreadPoolExecutor() as pool:
        pool.submit(work).result()


@pytest.mark.parametrize("elsewhere", [in_a_thread, in_a_pool, for_its_result])
def test_a_call_from_a_second_thread_fails_the_program(elsewhere):
    @lablib.program
    def threaded(cuda):
        made = []
        elsewhere(lambda: made.append(cuda.malloc(8)))
        cuda.memset(made[0])

    with pytest.raises(LabError, match=r"`elsewhere\(lambda.*cuda\.malloc .* second thread"):
        threaded()


def test_a_thread_that_has_yet_to_make_its_call_fails_the_program():
    timers = []

    @lablib.program
    def late(cuda):
        timers.append(threading.Timer(60, cuda.launch))
        timers[0].start()

    try:
        with pytest.raises(LabError, match="second thread"):
            late()
    finally:
        timers[0].cancel()


def test_a_pool_that_nobody_waits_for_fails_the_program(monkeypatch):
    monkeypatch.setattr("streamsan.program.builder._TIME_FOR_THREADS_S", 0.5)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(print).result()
        with pytest.raises(LabError, match=r"Line \d+, `lablib.program.*second thread"):
            lablib.program(lambda cuda: pool.submit(cuda.launch))()


def test_threads_that_leave_cuda_alone_are_welcome():
    def sized(cuda):
        def allocate(count):
            return count and (cuda.malloc(pool.submit(int, "8").result()), allocate(count - 1))

        allocate(2)

    with ThreadPoolExecutor() as pool:
        assert len(lablib.program(sized)()) == 2
        assert len(pool.submit(racy).result()) == 3


def test_the_cuda_of_a_finished_program_is_refused():
    kept = []
    finished = lablib.program(lambda cuda: kept.append(cuda))()
    with pytest.raises(LabError, match="until that program returns"):
        kept[0].launch()
    assert len(finished) == 0

    @lablib.program
    def borrower(cuda):
        with suppress(LabError):
            kept[0].launch()

    with pytest.raises(LabError, match=r"`kept\[0\]\.launch\(\)`.*until that program returns"):
        borrower()
