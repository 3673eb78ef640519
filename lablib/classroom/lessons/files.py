"""Lab 07."""

from statistics import median

from lablib.classroom.demands import Demands, Flow
from lablib.classroom.exercises import Exercise, choices
from lablib.classroom.predictions import Question
from lablib.recordings.result import Result
from lablib.units import MiB, format_ms, gb_per_s


def _slower_half(result: Result) -> tuple[int, str]:
    read, upload = median(result["read_ms"]), median(result["upload_ms"])
    return int(upload > read), f"Reading took {format_ms(read)}, and uploading {format_ms(upload)}."


def _fastest(times: Result) -> tuple[int, str]:
    speeds = [gb_per_s(row["size"], median(row["load_ms"])) for row in times]
    return speeds.index(
        max(speeds)
    ), f"In that order: {', '.join(f'{s:.1f}' for s in speeds)} GB/s."


slower_half = Question(
    "cp.asarray(np.fromfile(path)) loads a file that is already in the page cache. "
    "Which half takes longer?",
    ["np.fromfile", "cp.asarray"],
    _slower_half,
    "Both halves copy every byte on one CPU core, and reading also has to fault fresh pages in.",
)
fastest = Question(
    "Which route is the fastest from the page cache to the GPU?",
    ["read, copy", "mmap, copy", "mmap, register, copy", "ring of pinned buffers"],
    _fastest,
    "The ring pins once, copies on several cores, and uploads while it reads.",
)

small_ring = Exercise(
    "a ring with two slots",
    Demands(
        {"host_write": 5, "upload": 5, "launch": 1},
        [Flow(("host_write", i), ("launch", 0), 4 * MiB, at=i * 4 * MiB) for i in range(5)],
        [(("upload", i), ("host_write", i + 1)) for i in range(4)],
        spent_ms={"busy": 3},
        pinned_limit=8 * MiB,
    ),
)
choose_route = Exercise(
    "choose the route",
    choices(
        ["ring", "register", "GDRCopy", "GPUDirect Storage", "HMM"],
        {
            "checkpoints": ("ring", "It must work on any machine, and pin little."),
            "lookup table": (
                "register",
                "Without HMM, what lets a kernel read a mapping in place?",
            ),
            "doorbell": ("GDRCopy", "Which route lets a plain CPU store land in GPU memory?"),
            "scan": ("GPUDirect Storage", "Which route leaves host memory out altogether?"),
        },
    ),
)
