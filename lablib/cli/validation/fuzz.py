"""Holds the checker's verdicts on random programs against what the GPU does with them."""

from collections import Counter, defaultdict
from typing import Any

from lablib.cli.validation.native import can_run_here
from lablib.jobs import Job
from lablib.progress import progress
from lablib.recordings.measuring import measure
from lablib.recordings.request import Request
from streamsan.check.model import Verdict
from streamsan.check.report import Report
from streamsan.program.model import Program
from streamsan.validation.escapes import why_it_escaped
from streamsan.validation.random_programs import random_program, streams_used


def _provoke_in_worker(programs: list[Program]) -> list[tuple[int, int]]:
    from lablib.cli.validation.provoke import provoke

    return [provoke(program) for program in progress(programs)]


def fuzz(count: int, first_seed: int = 0) -> dict[str, Any]:
    """Counts by verdict, why races escaped, and the seeds of programs that broke their verdict."""
    made = {seed: random_program(seed) for seed in range(first_seed, first_seed + count)}
    programs = {seed: program for seed, program in made.items() if can_run_here(program)}
    job = Job.of(_provoke_in_worker, {"programs": list(programs.values())})
    result = measure(Request("random programs", None, {}, job))

    wrong = {seed for seed, (_, times) in zip(programs, result.value, strict=True) if times}
    seeds_of: dict[Verdict, set[int]] = defaultdict(set)
    for seed, program in programs.items():
        seeds_of[Report(program).verdict].add(seed)
    escaped = Counter(why_it_escaped(programs[seed]) for seed in seeds_of[Verdict.RACE] - wrong)
    return {
        "source": str(result.source),
        "skipped_for_want_of_a_feature": count - len(programs),
        "trials": sum(trials for trials, _ in result.value),
        "verdicts": [
            {
                "verdict": verdict.value,
                "programs": len(seeds_of[verdict]),
                "on_several_streams": sum(streams_used(programs[s]) > 1 for s in seeds_of[verdict]),
                "went_wrong": len(seeds_of[verdict] & wrong),
            }
            for verdict in (Verdict.SAFE, Verdict.UNPROMISED, Verdict.RACE)
        ],
        "races_that_escaped": dict(escaped.most_common()),
        "safe_seeds_that_went_wrong": sorted(seeds_of[Verdict.SAFE] & wrong),
        "unpromised_seeds_that_went_wrong": sorted(seeds_of[Verdict.UNPROMISED] & wrong),
    }
