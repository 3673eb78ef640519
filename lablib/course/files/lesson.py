"""Lab 07's questions, and the marking of its exercises."""

from statistics import median

from lablib.classroom.exercises import Exercise
from lablib.classroom.marking.overlap import Overlap
from lablib.classroom.marking.rubric import Rubric
from lablib.classroom.marking.steps import Flow
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, sample
from lablib.course.files import experiments
from lablib.recordings.result import Result
from streamsan.units import MiB, format_ms, gb_per_s


def _slower_half(result: Result) -> tuple[int, str]:
    read, upload = median(result["read_ms"]), median(result["upload_ms"])
    is_close = max(read, upload) < 1.25 * min(read, upload)
    option = 2 if is_close else int(upload > read)
    return option, f"Reading took {format_ms(read)}, and uploading {format_ms(upload)}."


def _fastest(times: Result) -> tuple[int, str]:
    speeds = [gb_per_s(row["size"], median(row["load_ms"])) for row in times]
    told = (f"{speed:.1f} for {row['route']}" for row, speed in zip(times, speeds, strict=True))
    return speeds.index(max(speeds)), f"In GB/s: {'; '.join(told)}."


_COUNT_THE_COPIES = (
    "Each half hides a copy by the CPU. `np.fromfile` copies the file into a new array. "
    "`cp.asarray` copies that array into a buffer that the GPU can reach, and only then do the "
    "bytes cross the link.\n\nReading has a further cost: the operating system must find memory "
    "for the new array."
)
slower_half = Question(
    "cp.asarray(np.fromfile(path)) loads a file that is already in the page cache. "
    "Which half takes longer?",
    ["np.fromfile", "cp.asarray", "neither, by much"],
    _slower_half,
    {
        "np.fromfile": f"{_COUNT_THE_COPIES} Here reading takes longer than uploading.",
        "cp.asarray": f"{_COUNT_THE_COPIES} Here the trip across the link costs more than that.",
        "neither, by much": f"{_COUNT_THE_COPIES} On some machines that makes reading much the "
        "slower half. Here the halves are within a quarter of each other, and another run may swap "
        "them.",
    },
    name="files.slower_half",
    experiment=as_written("07", "load_the_obvious_way(size=64 * MiB)"),
)

_TWO_GOOD_ROUTES = (
    "Only registering needs no copy by the CPU. But one core must pin the "
    "whole file, and unpin it afterwards.\n\nThe ring does copy every byte, but several cores "
    "share that work. It pins its few slots only once, and it uploads while it reads. Its threads "
    "take a moment to start, so it does better still on a larger file."
)
fastest = Question(
    "Which route is the fastest from the page cache to the GPU?",
    ["read, copy", "mmap, copy", "mmap, register, copy", "ring of pinned buffers"],
    _fastest,
    {
        "ring of pinned buffers": _TWO_GOOD_ROUTES,
        "mmap, register, copy": "Here pinning the pages costs less than copying them, as it often "
        f"does with few cores. With many cores the ring can overtake it.\n\n{_TWO_GOOD_ROUTES}",
        None: "Here neither registering nor the ring pays. That happens where one core can keep up "
        f"with the link, or where there are few cores and pinning is slow.\n\n{_TWO_GOOD_ROUTES}",
    },
    name="files.fastest",
    experiment=experiments.race_routes,
)


small_ring = Exercise(
    "a ring with two slots",
    Rubric(
        {"host_write": 5, "upload": 5, "launch": 1},
        [Flow(("host_write", i), ("launch", 0), 4 * MiB, at=i * 4 * MiB) for i in range(5)],
        [(("upload", i), ("host_write", i + 1)) for i in range(4)],
        earlier_ms=3,
        pinned_limit=8 * MiB,
    ),
)
loader = TracedExercise(
    "write the loader",
    inputs=lambda case: (sample(case, (1_700_001, MiB, 1_234_567)[case]),),
    expected=lambda data: data + 1,
    overlaps=[Overlap("pinned write", "upload", lambda data: 3 + (data.nbytes > 5 * MiB))],
    pinned_limit=2 * MiB,
    all_on_gpu=True,
)
