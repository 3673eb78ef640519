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
    if "status" in result and result["status"] != "cudaSuccess":
        return 0, f"The call gave {result['status']}."
    option = 2 if result["kernel_had_finished"] else 1
    return option, f"The call returned after {format_ms(result['call_ms'])}."


def _threshold(found: Result) -> tuple[int, str]:
    size = found["threshold_size"]
    if size is None:
        return 2, "No size that was tried waited."
    option = int(size > found["tried"][0]["size"])
    return option, f"The smallest that waited had {format_size(size)}."


def _corrupt(run: Run) -> tuple[int, str]:
    option = none_some_all(run.wrong, run.trials)
    return option, f"{run.wrong:,} of {run.trials:,} trials were wrong."


_MIGHT_WAIT = "CUDA's documents say that an async copy *might* wait if its memory is pageable."
upload = Question(
    "A 20 ms kernel is running. In the same stream, an async call uploads 8 MiB from a pageable "
    "NumPy array. What does the call do?",
    ["it fails", "it returns while the kernel runs", "it waits for the kernel"],
    _upload,
    {
        "it waits for the kernel": 'The "async" call held Python up until the kernel was over. It '
        f"gave no error and no warning, because it broke no rule. {_MIGHT_WAIT}",
        "it returns while the kernel runs": "On this machine the call did not need to wait. On "
        f"the GPUs that we measured, it waited until the kernel was over. {_MIGHT_WAIT}",
        "it fails": "Look up that error. Pageable memory alone is no reason for the call to fail. "
        f"{_MIGHT_WAIT}",
    },
    name="pageable.upload",
    experiment=as_written("02", "async_upload(pinned=False)"),
)

_STAGING = (
    "The driver usually passes pageable memory through its own pinned **staging buffers**.\n\n"
    "- An **upload that fits** is copied into them. The call queues the rest, and returns.\n"
    "- An **upload that does not fit** needs the GPU to make room. The GPU gets to that only after "
    "your kernel, so the call waits.\n"
    "- A **download** ends with a copy out of the staging buffers, which the CPU makes. That "
    "cannot start until the GPU has filled them, so the call waits at any size."
)
threshold = Question(
    "Which async uploads from pageable memory wait for the kernel ahead of them?",
    ["all of them", "only those above some size", "none of them"],
    _threshold,
    {
        "only those above some size": "Small uploads return at once, and large ones wait. The "
        "search found the edge by trying the size halfway between one that returned and one that "
        f"waited, again and again.\n\n{_STAGING}",
        "all of them": "This driver waits even for the smallest upload, as the documents allow. "
        f"Others wait only above some size.\n\n{_STAGING}",
        "none of them": "This driver has room for every size that was tried, or needs no staging. "
        f"Others wait above some size, as the documents allow.\n\n{_STAGING}",
    },
    name="pageable.threshold",
    experiment=experiments.find_threshold,
)

_NO_STAGING_WHEN_PINNED = (
    "With pinned memory there is no staging. The GPU reads *your* buffer later, when the upload's "
    "turn comes."
)
overwrite = Question(
    "The CPU overwrites a pageable source right after cudaMemcpyAsync returns. "
    "In how many trials does the GPU get the wrong bytes?",
    NONE_SOME_ALL,
    _corrupt,
    {
        "none": "The driver took the bytes during the call, into its staging buffers. So the "
        "second write did no harm. That is luck: CUDA does not promise when it reads a pageable "
        "source. The drivers that we measured read it even before earlier work in the stream had "
        f"run.\n\n{_NO_STAGING_WHEN_PINNED} So pinning can break this program. It does not create "
        "the bug, but takes away the luck that hid it.",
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
