"""Tries to make random programs go wrong on the GPU. Runs in the worker."""

import random
from contextlib import closing

from lablib.gpu import busy
from lablib.live.executor import ProgramExecutor
from streamsan.program.calls import WORK
from streamsan.program.model import Program

DELAY_MS = 0.5
TRIALS_PER_DELAY = 2
MIXED_TRIALS = 6


def provoke(program: Program) -> tuple[int, int]:
    """Gives the number of trials, and of wrong ones.

    It delays nothing, then each piece of work alone, then each stream, then a random mixture.
    A busy kernel just ahead of a call, in the call's own stream, adds no ordering.
    """
    work = [index for index, call in enumerate(program.calls) if call.op in WORK]
    streams = sorted({program.calls[index].stream for index in work})
    groups = [[], *([index] for index in work)]
    groups += [[i for i in work if program.calls[i].stream == stream] for stream in streams]
    delays = [dict.fromkeys(group, DELAY_MS) for group in groups] * TRIALS_PER_DELAY
    rng = random.Random(0)
    delays += [{i: DELAY_MS * rng.choice([0, 0, 1, 2]) for i in work} for _ in range(MIXED_TRIALS)]
    with closing(ProgramExecutor(program)) as executor:
        outcomes = [_is_wrong(executor, delayed) for delayed in delays]
    return len(outcomes), sum(outcomes)


def _is_wrong(executor: ProgramExecutor, delayed: dict[int, float]) -> bool:
    executor.reset()
    for index in executor.steps:
        if delayed.get(index):
            busy(delayed[index], executor.streams[executor.program.calls[index].stream])
        executor.make(index)
    return bool(executor.wrong_reads())
