"""Lab 00."""

from lablib.classroom.demands import Demands, Flow
from lablib.classroom.exercises import Exercise, choices
from lablib.classroom.predictions import Question
from lablib.recordings.result import Result
from lablib.units import MiB


def _reachable(rows: Result) -> tuple[int, str]:
    kinds = [row["memory"] for row in rows if row["GPU can address it"]]
    return min(max(len(kinds), 1), 4) - 1, f"The GPU has an address for: {', '.join(kinds)}."


def _cpu_read(result: Result) -> tuple[int, str]:
    if result.crash:
        return 2, f"The worker process died of {result.crash}."
    return int(result["read"] != 7), f"The CPU read {result['read']}, where the GPU had put 7."


def _kernel_read(result: Result) -> tuple[int, str]:
    failed = [result[call] != "cudaSuccess" for call in ("synchronize", "next call")]
    return sum(
        failed
    ), f"Synchronizing gave {result['synchronize']}, the next call {result['next call']}."


reachable = Question(
    "Of pageable, pinned, mapped and device memory, how many kinds can the GPU address?",
    ["one", "two", "three", "all four"],
    _reachable,
    "With unified addressing all pinned memory is mapped, whether or not the flag asks for it.",
)
cpu_read = Question(
    "The CPU reads one byte through a pointer from cudaMalloc. What happens?",
    ["it gets the right byte", "it gets some other byte", "the process crashes"],
    _cpu_read,
    "The driver reserves the addresses in the process, and gives the CPU no right to touch them.",
)
kernel_read = Question(
    "A kernel is given the address of a NumPy array. What happens?",
    ["it works", "that kernel fails, and the next call works", "every later CUDA call fails too"],
    _kernel_read,
    "Without HMM the GPU has no mapping for pageable memory, and a fault ruins the whole context.",
)

choose_memory = Exercise(
    "choose the memory",
    choices(
        ["pageable", "pinned", "mapped", "device"],
        {
            "weights": ("device", "Who reads them, how often, and over which link?"),
            "batches": ("pinned", "Which word names memory that is copied from, fast?"),
            "status": ("mapped", "Which word names host memory that a kernel uses in place?"),
            "archive": (
                "pageable",
                "What does the rest of the machine lose if all this is locked?",
            ),
        },
    ),
)
first_program = Exercise(
    "put the bytes within reach",
    Demands(
        {"host_write": 1, "launch": 1, "host_read": 1},
        [Flow(("host_write", 0), ("launch", 0), MiB), Flow(("launch", 0), ("host_read", 0), MiB)],
        kernels_use=None,
    ),
)
