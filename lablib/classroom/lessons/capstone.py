"""Lab 08."""

from dataclasses import replace

from lablib.classroom.demands import Demands, Flow
from lablib.classroom.exercises import Exercise
from lablib.classroom.predictions import NONE_SOME_ALL, Question, none_some_all
from lablib.demos.capstone import CHUNK
from lablib.recordings.result import Result
from lablib.recordings.runs import Run

_CHUNKS = 4


def _chunks(result: Result) -> tuple[int, str]:
    wrong = sum(got != want for got, want in zip(result["got"], result["expected"], strict=True))
    evidence = f"{wrong} of {len(result['got'])} chunks were wrong."
    return none_some_all(wrong, len(result["got"])), evidence


def _trials(run: Run) -> tuple[int, str]:
    return none_some_all(
        run.wrong, run.trials
    ), f"{run.wrong:,} of {run.trials:,} trials were wrong."


chunks = Question(
    "Read the pipeline below before you run it. How many of its chunks come out wrong?",
    NONE_SOME_ALL,
    _chunks,
    "The CPU refills the pinned buffer while uploads from it are still queued.",
)
trials = Question(
    "Read the program below. In how many trials does it go wrong?",
    NONE_SOME_ALL,
    _trials,
    "Some of its faults bite, and others hide behind a pageable copy that happens to wait.",
)

_SAFE = Demands(
    {
        "host_write": _CHUNKS,
        "upload": _CHUNKS,
        "launch": _CHUNKS,
        "download": _CHUNKS,
        "host_read": 1,
    },
    [
        *(Flow(("host_write", i), ("launch", i), CHUNK) for i in range(_CHUNKS)),
        *(Flow(("launch", i), ("host_read", 0), CHUNK) for i in range(_CHUNKS)),
    ],
    [(("launch", i), ("host_write", i + 1)) for i in range(_CHUNKS - 1)],
    spent_ms={"busy": _CHUNKS},
    pinned_limit=(_CHUNKS + 2) * CHUNK,
)
make_it_safe = Exercise("make it safe", _SAFE)
keep_the_overlap = Exercise(
    "keep all three engines busy",
    replace(
        _SAFE,
        overlaps=[
            *_SAFE.overlaps,
            *((("launch", i), ("upload", i + 1)) for i in range(_CHUNKS - 1)),
            *((("download", i), ("launch", i + 1)) for i in range(_CHUNKS - 1)),
        ],
    ),
)
