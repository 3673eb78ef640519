"""Tries to make random programs go wrong on the GPU. Runs in the worker."""

from contextlib import closing

from lablib.gpu import busy, progress
from lablib.gpu.rig import Rig
from lablib.programs.model import WORK, Program

DELAY_MS = 0.5
TRIALS_PER_DELAY = 2


def provoke_all(programs: list[Program]) -> list[tuple[int, int]]:
    """The trials and the wrong trials of each program."""
    return [provoke(program) for program in progress(programs)]


def provoke(program: Program) -> tuple[int, int]:
    """Delay nothing, then each piece of work alone, then all the work of each stream.

    A busy kernel just ahead of a call, in the call's own stream, adds no ordering.
    """
    work = [index for index, call in enumerate(program.calls) if call.op in WORK]
    streams = sorted({program.calls[index].stream for index in work})
    delays = [[], *([index] for index in work)]
    delays += [[i for i in work if program.calls[i].stream == stream] for stream in streams]
    with closing(Rig(program)) as rig:
        outcomes = [_is_wrong(rig, delayed) for delayed in delays * TRIALS_PER_DELAY]
    return len(outcomes), sum(outcomes)


def _is_wrong(rig: Rig, delayed: list[int]) -> bool:
    rig.reset()
    for index in rig.steps:
        if index in delayed:
            busy(DELAY_MS, rig.streams[rig.program.calls[index].stream])
        rig.make(index)
    return bool(rig.wrong_reads())
