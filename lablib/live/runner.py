"""Runs a program on the GPU: counted trials first, then separate runs with instruments.

Events and gates change the ordering, so the counted trials have neither.
"""

import math
from collections import Counter
from contextlib import closing
from typing import Any

import cupy

from lablib.errors import CudaError
from lablib.gpu.timing import clock, gate, wait_for_gpu
from lablib.live.executor import ProgramExecutor
from lablib.live.failures import is_a_lack, status_of
from lablib.progress import progress
from streamsan.program.calls import HOST_WAITS, WORK, Action
from streamsan.program.model import Program

_MAY_WAIT = {Action.COPY, Action.FILL, Action.FREE, Action.REGISTER, Action.UNREGISTER}
_CALLS_GATED = 48
_TIMELINE_RUNS = 5
_TIMES_KEPT = 25


def run_program(program: Program, trials: int) -> dict[str, Any]:
    """Everything that `lablib.run` shows. A CUDA error ends the run, and is its result."""
    with closing(ProgramExecutor(program)) as executor:
        try:
            counts = _count_wrong(executor, trials)
            waited = _calls_that_wait(executor)
            return {**counts, "waited": waited, "timeline": _timeline(executor, dict(waited))}
        except (
            CudaError,
            cupy.cuda.driver.CUDADriverError,
            cupy.cuda.runtime.CUDARuntimeError,
        ) as error:
            if is_a_lack(error):
                raise
            return {"fault": status_of(error), "call": executor.current}


def _count_wrong(executor: ProgramExecutor, trials: int) -> dict[str, Any]:
    _trial(executor)  # Warm-up: a first use can wait where later ones do not.
    outcomes = [_trial(executor) for _ in progress(range(trials))]
    return {
        "trials": trials,
        "wrong": sum(bool(wrong) for wrong, _ in outcomes),
        "wrong_reads": sorted(Counter(call for wrong, _ in outcomes for call in wrong).items()),
        "total_ms": [round(ms, 4) for _, ms in outcomes[-_TIMES_KEPT:]],
    }


def _trial(executor: ProgramExecutor) -> tuple[list[int], float]:
    executor.reset()
    start = clock()
    for index in executor.steps:
        executor.make(index)
    executor.current = None
    wait_for_gpu()
    elapsed = clock() - start
    return executor.wrong_reads(), elapsed


def _calls_that_wait(executor: ProgramExecutor) -> list[tuple[int, bool]]:
    """For the first calls that might wait, whether they did. One early return settles it."""
    calls = executor.program.calls
    candidates = [
        i for i in executor.steps if calls[i].row.action in _MAY_WAIT or calls[i].op in HOST_WAITS
    ]
    answers = []
    for index in progress(candidates[:_CALLS_GATED]):
        answer = _waits_behind_gate(executor, index) and _waits_behind_gate(executor, index)
        if answer is not None:
            answers.append((index, answer))
    return answers


def _waits_behind_gate(executor: ProgramExecutor, index: int) -> bool | None:
    """Replay up to a call, with a gate ahead of it or of the event that it waits for.

    None means that an earlier call used the gate up.
    """
    calls = executor.program.calls
    place = index
    if calls[index].row.waits_for == "event":
        records = (i for i in range(index) if calls[i].row.action is Action.RECORD)
        place = max((i for i in records if calls[i].event == calls[index].event), default=index)
    executor.reset()
    for step in executor.steps[: executor.steps.index(place)]:
        executor.make(step)
    with gate(executor.streams[calls[place].stream]) as ran_out:
        for step in executor.steps[executor.steps.index(place) : executor.steps.index(index)]:
            executor.make(step)
        if ran_out():
            return None
        executor.make(index)
        return ran_out()


def _timeline(executor: ProgramExecutor, waited: dict[int, bool]) -> list[list[float]]:
    """Of several timed runs, the one of median length."""
    work = [i for i in executor.steps if executor.program.calls[i].op in WORK]
    events = {i: (cupy.cuda.Event(), cupy.cuda.Event()) for i in work}
    runs = [_timed_run(executor, events, waited) for _ in range(1 + _TIMELINE_RUNS)][1:]
    runs.sort(key=lambda rows: max((max(row[1:]) for row in rows), default=0))
    return runs[len(runs) // 2]


def _timed_run(
    executor: ProgramExecutor, events: dict[int, tuple[Any, Any]], waited: dict[int, bool]
) -> list[list[float]]:
    """Rows of [call, made, returned], with [began, ended] added for work in a stream.

    Both clocks count from an event that the CPU has just seen complete, so the GPU's times are
    late by the few microseconds that seeing it takes.
    """
    executor.reset()
    origin = cupy.cuda.Event()
    origin.record()
    origin.synchronize()
    zero = clock()
    rows, over_by = [], {}
    for index in executor.steps:
        stream = executor.streams[executor.program.calls[index].stream]
        if index in events:
            events[index][0].record(stream)
        made = clock()
        executor.make(index)
        returned = clock()
        if index in events:
            # The closing event can only follow the call, so it is late where the call waited.
            over_by[index] = returned - zero if waited.get(index) and stream.done else math.inf
            events[index][1].record(stream)
        rows.append((index, [made - zero, returned - zero]))
    wait_for_gpu()
    for index, times in rows:
        for event in events.get(index, ()):
            times.append(min(cupy.cuda.get_elapsed_time(origin, event), over_by[index]))
    return [[index, *(round(ms, 4) for ms in times)] for index, times in rows]
