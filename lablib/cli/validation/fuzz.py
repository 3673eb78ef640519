"""Holds the checker's verdicts on random programs against what the GPU does with them."""

from collections import Counter
from itertools import groupby
from typing import Any

from lablib.cli.validation.native import can_run_here
from lablib.cli.validation.random_programs import random_program, streams_used
from lablib.jobs import Job
from lablib.recordings.measuring import measure
from lablib.recordings.request import Request
from streamsan.check.model import Conflict, Verdict
from streamsan.check.ordering import Ordering
from streamsan.check.report import Report
from streamsan.check.rules import Basis, HostWait
from streamsan.program.calls import COPIES
from streamsan.program.flow import trace
from streamsan.program.model import Program


def _provoke_in_worker(programs: list[Program]) -> Any:
    from lablib.cli.validation.provoke import provoke_all

    return provoke_all(programs)


def fuzz(count: int, first_seed: int = 0) -> dict[str, Any]:
    """Counts by verdict, why races escaped, and the seeds of programs that broke their verdict."""
    made = {seed: random_program(seed) for seed in range(first_seed, first_seed + count)}
    seeds = [seed for seed, program in made.items() if can_run_here(program)]
    programs = [made[seed] for seed in seeds]
    job = Job.of(_provoke_in_worker, {"programs": programs})
    result = measure(Request("random programs", None, {}, job))

    verdicts = [Report(program).verdict for program in programs]
    caught = [wrong > 0 for _, wrong in result.value]
    rows = list(zip(seeds, programs, verdicts, caught, strict=True))
    escaped = Counter(
        why_it_escaped(p) for _, p, v, wrong in rows if v is Verdict.RACE and not wrong
    )
    return {
        "source": str(result.source),
        "skipped_for_want_of_a_feature": count - len(seeds),
        "trials": sum(trials for trials, _ in result.value),
        "verdicts": [
            {
                "verdict": verdict.value,
                "programs": verdicts.count(verdict),
                "on_several_streams": sum(
                    v is verdict and streams_used(p) > 1 for _, p, v, _ in rows
                ),
                "went_wrong": sum(v is verdict and wrong for _, _, v, wrong in rows),
            }
            for verdict in (Verdict.SAFE, Verdict.UNPROMISED, Verdict.RACE)
        ],
        "races_that_escaped": dict(escaped.most_common()),
        "safe_seeds_that_went_wrong": [s for s, _, v, wrong in rows if v is Verdict.SAFE and wrong],
        "unpromised_seeds_that_went_wrong": [
            s for s, _, v, wrong in rows if v is Verdict.UNPROMISED and wrong
        ],
    }


def why_it_escaped(program: Program) -> str:
    ordering = Ordering(program, Basis.SEEN)
    visible = [c for c in ordering.conflicts(every_stream=True) if _would_show(ordering, c)]
    if not visible:
        return "either order leaves the same bytes"
    if all(ordering.host_wait(c.first.call) is HostWait.STAGED for c in visible):
        return "a blocking pageable upload had landed, and no delay can hold it back"
    if any(call.op in COPIES and all(b.alias for b in call.buffers) for call in program.calls):
        return "it copies between two mapped buffers, where the driver may wait unasked"
    return "no delay that was tried gave an order that shows"


def _would_show(ordering: Ordering, conflict: Conflict) -> bool:
    """Whether any read changes when the second access, with all it can take along, goes first."""
    program, first, second = ordering.program, conflict.first.call, conflict.second.call
    stream = program.calls[first].stream
    held = [i for i in range(first, second) if ordering.started[i][stream] >= first]
    order = [i for i in range(second + 1) if i not in held] + held
    return _seen(program, [*order, *range(second + 1, len(program))]) != _seen(program, None)


def _seen(program: Program, order: list[int] | None) -> set[Any]:
    return {
        (read.call, read.buffer, next(runs)[0], origin)
        for read in trace(program, order)
        for origin, runs in groupby(read.runs, key=lambda run: run[2])
    }
