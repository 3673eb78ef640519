"""Lab 01."""

from statistics import median

from lablib.classroom.demands import Demands
from lablib.classroom.exercises import Exercise, examples
from lablib.classroom.predictions import Question
from lablib.recordings.result import Result
from lablib.units import format_ms


def _share(result: Result) -> tuple[int, str]:
    returned, finished = median(result["returned_ms"]), median(result["finished_ms"])
    share = returned / finished
    return (share > 0.1) + (
        share > 0.9
    ), f"It returned after {format_ms(returned)} of {format_ms(finished)}."


def _pinning(cost: Result) -> tuple[int, str]:
    pin, upload = median(cost["host_alloc_ms"]), median(cost["pinned_upload_ms"])
    return (pin > upload / 2) + (
        pin > 2 * upload
    ), f"Allocating took {format_ms(pin)}, uploading {format_ms(upload)}."


returns = Question(
    "cudaMemcpyAsync uploads 128 MiB of pinned memory. How much of the copy's time has passed "
    "when the call returns?",
    ["under a tenth", "about half", "nearly all"],
    _share,
    "The call only queues the copy; the copy engine does the work afterwards.",
)
pinning = Question(
    "How long does cudaHostAlloc take, beside one upload from the buffer that it gives?",
    ["much less time", "about as long", "much longer"],
    _pinning,
    "The operating system must find, clear and lock every page, and the driver must map them.",
)

stopwatch = Exercise(
    "time the upload, and nothing else",
    Demands(
        {"busy": 2, "upload": 1, "host_work": 2},
        orders=[
            (("busy", 1), ("host_work", 0)),
            (("host_work", 0), ("upload", 0)),
            (("upload", 0), ("host_work", 1)),
        ],
        overlaps=[(("busy", 0), ("host_work", 1))],
        spent_ms={"busy": 5},
    ),
)
pay_off = Exercise(
    "when pinning pays",
    examples(
        [
            ((30, 12, 2), 3, "Each upload saves the difference between the two upload times."),
            ((25, 12, 2), 3, "There is no such thing as half an upload: which way do you round?"),
            ((1, 12, 2), 1, "Even a cheap pinning needs an upload to pay for it."),
            ((30, 2, 2), None, "What if pinned is no faster?"),
            ((30, 2, 3), None, "What if pinned is slower?"),
        ]
    ),
)
