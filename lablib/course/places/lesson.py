"""Lab 00's questions, and the marking of its exercises."""

from lablib.classroom.exercises import Exercise
from lablib.classroom.marking.overlap import KernelOn, Overlap
from lablib.classroom.marking.rubric import Rubric
from lablib.classroom.marking.steps import Flow
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, cpu_work, sample
from lablib.recordings.result import Result
from streamsan.units import MiB, format_ms


def _slow_line(times: Result) -> tuple[int, str]:
    ms = [times[f"{line}_ms"] for line in ("upload", "launch", "download")]
    upload, launch, download = map(format_ms, ms)
    evidence = f"The upload took {upload}, the launch {launch}, and the download {download}."
    return ms.index(max(ms)), evidence


def _reachable(rows: Result) -> tuple[int, str]:
    kinds = [row["memory"] for row in rows if row["GPU can address it"]]
    return min(max(len(kinds), 1), 4) - 1, f"CUDA reports a GPU address for: {', '.join(kinds)}."


def _cpu_read(result: Result) -> tuple[int, str]:
    if result.crash:
        return 2, f"The worker process died of {result.crash}."
    return int(result["read"] != 7), f"The CPU read {result['read']}, where the GPU had put 7."


def _kernel_read(result: Result) -> tuple[int, str]:
    first, second = result["synchronize"], result["next call"]
    option = 0 if first == "cudaSuccess" else 1 if second == "cudaSuccess" else 2
    return option, f"Synchronizing gave {first}, the next call {second}."


_LAUNCH_RETURNS = (
    "A launch only asks the GPU to run the kernel. Python does not wait, and goes straight on to "
    "its next line. The download comes after the kernel, and `x.get()` cannot return until it has "
    "the bytes. So that line spends nearly all its time waiting for the kernel, not copying."
)
slow_line = Question(
    "Python uploads 1,000 numbers, launches a 50 ms kernel, and downloads the numbers. "
    "In which of those three lines does Python spend the most time?",
    ["the upload", "the kernel launch", "the download"],
    _slow_line,
    {
        "the download": _LAUNCH_RETURNS,
        None: "That is unusual: see 'If your result differs', at the end of the lab. On most "
        f"machines the download takes longest.\n\n{_LAUNCH_RETURNS}",
    },
    name="places.slow_line",
    experiment=as_written("00", "time_three_lines()"),
)

_ALL_PINNED_IS_MAPPED = (
    "Old tutorials keep pinned and mapped memory apart. But on a 64-bit system, the driver gives "
    "the GPU an address for all memory from `cudaHostAlloc`, with or without the flag. So today "
    "the two words name two uses of the same memory. We say *pinned* when we copy it, and "
    "*mapped* when a kernel uses it in place."
)
reachable = Question(
    "Of pageable, pinned, mapped and device memory, how many kinds can the GPU address?",
    ["one", "two", "three", "all four"],
    _reachable,
    {
        "three": _ALL_PINNED_IS_MAPPED,
        "all four": f"{_ALL_PINNED_IS_MAPPED}\n\n"
        "This system gives the GPU an address for pageable memory as well. That takes HMM "
        "(heterogeneous memory management) or page tables that the two processors share. A system "
        "with neither reports three kinds.",
        None: "This system does not map all of its pinned memory into the GPU, which is rare "
        f"today.\n\n{_ALL_PINNED_IS_MAPPED}",
    },
    name="places.reachable",
    experiment=as_written("00", "ask_cuda(size=MiB)"),
)

cpu_read = Question(
    "The CPU reads one byte through a pointer from cudaMalloc. What happens?",
    ["it gets the right byte", "it gets some other byte", "the process crashes"],
    _cpu_read,
    {
        "the process crashes": "The bytes are on the GPU, where the CPU cannot reach them. The "
        "driver only reserves their addresses in your process, so that nothing else takes them. "
        "No memory stands behind those addresses for the CPU. So the operating system ends the "
        "process, as it would for any bad pointer.",
        None: "This system lets the CPU read at that address, which CUDA does not promise. Usually "
        "the driver only reserves the addresses of device memory. No memory stands behind them "
        "for the CPU, and the read kills the process.",
    },
    name="places.cpu_read",
    experiment=as_written("00", "cpu_reads_device_memory()"),
)

_STICKY = (
    "The launch itself reports no error, because the kernel has not run yet. The error shows up "
    "in a later call. It is *sticky*, which means that the calls after that one fail too. The "
    "fault has ruined the process's CUDA *context*, which is all of its state on the GPU. To get "
    "a new context, start a new process."
)
kernel_read = Question(
    "A kernel is given the address of a NumPy array. What happens?",
    ["it works", "that kernel fails, and the next call works", "every later CUDA call fails too"],
    _kernel_read,
    {
        "it works": "This system has HMM (heterogeneous memory management), or page tables that "
        "the two processors share. So a kernel can reach pageable memory too. HMM is common on a "
        "recent Linux, and lab 07 comes back to it.\n\n"
        f"On a system with neither, the same kernel faults. {_STICKY}",
        "every later CUDA call fails too": "The GPU has no mapping for pageable memory here, so "
        f"the kernel faults. {_STICKY}\n\n"
        "On a system with HMM (heterogeneous memory management), which is common on a recent "
        "Linux, the same kernel works. Lab 07 comes back to it.",
        None: "The kernel failed, and yet the context survived. Do not count on that, because a "
        f"kernel that reads an address with no mapping usually does more harm. {_STICKY}",
    },
    name="places.kernel_read",
    experiment=as_written("00", "kernel_reads_pageable_memory()"),
)


wait_for_download = TracedExercise(
    "wait for the download",
    inputs=lambda case: (sample(case, 1000 + case), cpu_work),
    expected=lambda a, work: 2 * a,
    overlaps=[Overlap("kernel", "CPU work")],
)
first_program = Exercise(
    "put the bytes within reach",
    Rubric(
        {"host_write": 1, "launch": 1, "host_read": 1},
        [
            Flow(("host_write", 0), ("launch", 0), MiB, at=0),
            Flow(("launch", 0), ("host_read", 0), MiB, at=0),
        ],
        kernels_use=None,
    ),
)
join_streams = TracedExercise(
    "join two streams",
    inputs=lambda case: (*sample(case, 2, 100_000 + case), cpu_work),
    expected=lambda a, b, work: 2 * a + 3 * b,
    overlaps=[
        Overlap(KernelOn(0, "kernel that multiplies a"), KernelOn(1, "kernel that multiplies b")),
        Overlap("kernel", "CPU work"),
    ],
    all_on_gpu=True,
)
