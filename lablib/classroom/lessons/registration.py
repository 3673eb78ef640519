"""Lab 04."""

from collections.abc import Mapping
from typing import Any

from lablib.classroom.demands import Demands, Flow
from lablib.classroom.exercises import Exercise
from lablib.classroom.predictions import Question
from lablib.demos.registration import MAPPINGS, PLACES
from lablib.recordings.result import Result
from lablib.units import MiB

FLAGS = ["none", "ReadOnly"]


def _on_disk(result: Result) -> tuple[int, str]:
    return int(
        result["status"] != "cudaSuccess"
    ), f"On {result['file system']} it gave {result['status']}."


def _limit(result: Result) -> tuple[int, str]:
    status = result["cudaHostRegister"]
    return int(status != "cudaSuccess"), f"It gave {status}; MAP_LOCKED {result['MAP_LOCKED']}."


def _remapped(result: Result) -> tuple[int, str]:
    cpu, received = result["the_CPU_holds"], result["the_GPU_received"]
    option = 2 if result["upload"] != "cudaSuccess" else int(received != cpu)
    return (
        option,
        f"The upload gave {result['upload']}. The CPU holds {cpu}, and the GPU got {received}.",
    )


on_disk = Question(
    "A file on disk is mapped shared and writable. What does cudaHostRegister say to it?",
    ["it accepts", "it refuses"],
    _on_disk,
    "Linux will not let a device write, unannounced, to pages that it must write back to disk.",
)
lock_limit = Question(
    "With ulimit -l at 64 KiB and no privileges, what does registering 64 MiB do?",
    ["it succeeds", "it fails"],
    _limit,
    "The driver pins pages by its own route, which the limit on locked memory does not count.",
)
remapped = Question(
    "Registered memory is replaced by new pages at the same address, with no unregistering. "
    "What does an upload from that address deliver?",
    ["the new bytes", "the old bytes", "an error"],
    _remapped,
    "The registration holds the old physical pages, and the driver looks it up by address.",
)


def is_refused(place: str, mapping: str, flag: str) -> bool:
    """Linux's rule, as the lab's table shows it."""
    unwritable = mapping == "read-only" or (mapping, place) == ("shared, writable", "disk")
    return unwritable and flag != "ReadOnly"


def _hint_for_job(job: str, place: str, mapping: str, flag: str) -> str | None:
    if job != "results" and place != "disk":
        return "That file is on disk, and stays there."
    if is_refused(place, mapping, flag):
        return "cudaHostRegister refuses that. Find its cell in the table."
    if job == "dataset":
        return None if mapping == "read-only" else "The mapping should forbid writing, too."
    if flag == "ReadOnly" or mapping == "read-only":
        return "The kernel has to write."
    if job == "results" and mapping != "shared, writable":
        return "It registers, but would the other process ever see the kernel's writes?"
    return None


def _hint_for_mappings(answer: Any) -> str | None:
    jobs = ["dataset", "results", "scratch"]
    if not isinstance(answer, Mapping) or set(answer) != set(jobs):
        return f"Answer with a dict that has these keys: {', '.join(jobs)}."
    for job in jobs:
        choice = tuple(answer[job])
        offered = PLACES, MAPPINGS, FLAGS
        if len(choice) != 3 or any(
            c not in options for c, options in zip(choice, offered, strict=True)
        ):
            return f"For {job!r}, give one each of {PLACES}, {MAPPINGS} and {FLAGS}."
        if hint := _hint_for_job(job, *choice):
            return f"Look again at {job!r}. {hint}"
    return None


mappings = Exercise("choose the mapping and the flag", _hint_for_mappings)
let_go = Exercise(
    "let go in the right order",
    Demands(
        {
            "host_write": 1,
            "host_register": 1,
            "upload": 1,
            "launch": 1,
            "release": 1,
            "host_work": 1,
        },
        [Flow(("host_write", 0), ("launch", 0), 4 * MiB)],
        [(("upload", 0), ("host_work", 0))],
        spent_ms={"busy": 1, "host_work": 1},
    ),
)
