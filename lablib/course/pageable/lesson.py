"""Lab 02's questions, and the marking of its exercises."""

from lablib.classroom.exercises import Exercise
from lablib.classroom.marking.overlap import Overlap
from lablib.classroom.marking.rubric import Rubric
from lablib.classroom.marking.steps import Flow
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import NONE_SOME_ALL, Question, none_some_all
from lablib.classroom.traced import TracedExercise, cpu_work, sample
from lablib.course.pageable import experiments
from lablib.recordings.result import Result
from lablib.recordings.runs import Run
from streamsan.units import MiB, format_ms, format_size


def _upload(result: Result) -> tuple[int, str]:
    option = 0 if result["status"] != "cudaSuccess" else 1 + result["kernel_had_finished"]
    return option, f"The call gave {result['status']} after {format_ms(result['call_ms'])}."


def _threshold(found: Result) -> tuple[int, str]:
    size = found["threshold_size"]
    if size is None:
        return 2, "No size that was tried waited."
    option = int(size > found["tried"][0]["size"])
    return option, f"The smallest that waited had {format_size(size)}."


def _corrupt(run: Run) -> tuple[int, str]:
    option = none_some_all(run.wrong, run.trials)
    return option, f"{run.wrong:,} of {run.trials:,} trials were wrong."


_MIGHT_WAIT = "the documents say only that the call *might* be synchronous with pageable memory."
upload = Question(
    "A 20 ms kernel is running. Behind it, cudaMemcpyAsync uploads 8 MiB of a NumPy array. "
    "What does the call do?",
    ["it fails", "it returns while the kernel runs", "it waits for the kernel"],
    _upload,
    {
        "it waits for the kernel": 'The "async" call waited. The old manual\'s refusal '
        f"is long gone, and nothing was reported, because nothing went wrong: {_MIGHT_WAIT}",
        "it returns while the kernel runs": "This driver did not need to wait for this upload. The "
        f"old manual's refusal is long gone, but another driver may wait: {_MIGHT_WAIT}",
        "it fails": "Look up that status, because pageable memory alone is no reason for a "
        f"refusal today: {_MIGHT_WAIT}",
    },
    name="pageable.upload",
    experiment=as_written("02", "upload_behind_a_kernel(size=8 * MiB)"),
)

_STAGING = (
    "Copies are made by the GPU's *copy engine*. It reads physical pages, and pageable memory may "
    "move at any moment. So a driver usually keeps a few pinned **staging buffers** of its own, "
    "and the CPU copies your bytes through them.\n\n"
    "- An **upload that fits** is copied into staging. The call queues the transfer, and returns.\n"
    "- An **upload that does not fit** must wait for the GPU to drain the staging buffers, and "
    "that transfer is queued behind your kernel.\n"
    "- A **download** ends with a CPU copy out of staging, which cannot start until the transfer "
    "is done. So it waits at any size."
)
threshold = Question(
    "Which async uploads from pageable memory wait for the kernel ahead of them?",
    ["all of them", "only those above some size", "none of them"],
    _threshold,
    {
        "only those above some size": "So the call does not simply become `cudaMemcpy`. The search "
        "found the edge by trying the size halfway between one that returned and one that waited, "
        f"again and again.\n\n{_STAGING}",
        "all of them": "This driver waits even for the smallest upload, as the documents allow. "
        f"Others wait only above some size.\n\n{_STAGING}",
        "none of them": "This driver has room for every size that was tried, or needs no staging. "
        f"Others wait above some size, as the documents allow.\n\n{_STAGING}",
    },
    name="pageable.threshold",
    experiment=experiments.find_threshold,
)

_NO_STAGING_WHEN_PINNED = (
    "With pinned memory there is no staging: the copy engine reads *your* buffer, later, when its "
    "turn comes."
)
overwrite = Question(
    "The CPU overwrites a pageable source right after cudaMemcpyAsync returns. "
    "In how many trials does the GPU get the wrong bytes?",
    NONE_SOME_ALL,
    _corrupt,
    {
        "none": "The driver took the bytes during the call, so the second write did no harm. That "
        "is only observed: the documents do not say when a pageable source is read. The drivers "
        "that we measured read it even ahead of earlier work in the same stream.\n\n"
        f"{_NO_STAGING_WHEN_PINNED} So if pinning breaks this program, the optimisation did not "
        "create the bug. It took away the luck.",
        None: "This driver read the source after the call had returned, as the documents allow. "
        "Others take the bytes during the call, and then the same program works by luck. "
        f"{_NO_STAGING_WHEN_PINNED} So pinning takes that luck away on every machine.",
    },
    name="pageable.overwrite",
    experiment=as_written("02", "lablib.run(overwrite(pinned=False))"),
)


refill = Exercise(
    "refill without corrupting",
    Rubric(
        {"host_write": 3, "upload": 3, "launch": 3},
        [Flow(("host_write", i), ("launch", i), 4 * MiB, at=0) for i in range(3)],
        [(("upload", i), ("host_write", i + 1)) for i in range(2)],
        long_kernels=True,
        kernel_ms=[1, 1, 1],
    ),
)
overlap_downloads = TracedExercise(
    "win the overlap back in CuPy",
    inputs=lambda case: (sample(case, 3, 250_000 + case), cpu_work),
    expected=lambda batches, work: batches * batches,
    overlaps=[Overlap("download", "kernel", 2, by_batch=True), Overlap("download", "CPU work")],
    all_on_gpu=True,
)
