"""Lab 03's questions, and the marking of its exercises."""

from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np

from lablib.classroom.exercises import Exercise
from lablib.classroom.marking.overlap import Overlap
from lablib.classroom.marking.rubric import OVERLAP, Rubric
from lablib.classroom.marking.steps import Flow
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import NONE_SOME_ALL, Question, none_some_all
from lablib.classroom.traced import TracedExercise, TracedMark, sample
from lablib.course.stale import experiments
from lablib.recordings.result import Result
from streamsan.units import MiB, format_ms


def _stale(count: int, trials: int) -> tuple[int, str]:
    return none_some_all(count, trials), f"{count:,} of {trials:,} reads were stale."


def _faster(clocks: Result) -> tuple[int, str]:
    download, _, queued = (median(row["finished_ms"]) for row in clocks)
    option = 0 if queued < download / 1.5 else 2 if queued > download * 1.5 else 1
    return option, f"It finished in {format_ms(queued)}, and the download in {format_ms(download)}."


_READ_TOO_EARLY = (
    "The copy call returned while the copy was still queued behind the kernel. Python went "
    "straight on to the read. CUDA does not know about that read, so it cannot make it wait."
)
async_copy = Question(
    "A kernel is running. A copy of the result into mapped memory is queued after it. The CPU "
    "reads there as soon as the copy call returns. How many reads see the old bytes?",
    NONE_SOME_ALL,
    lambda result: _stale(result["stale"], result["trials"]),
    {
        "nearly all": _READ_TOO_EARLY,
        None: f"{_READ_TOO_EARLY}\n\n"
        "The reads that saw the new bytes were lucky: something held the CPU up until the copy had "
        "arrived. This is how the bug passes its tests.",
    },
    name="stale.async_copy",
    experiment=as_written("03", "count_stale_reads(wait=False)"),
)

_SKIPS_ITS_WAIT = (
    "`cudaMemcpy` does not wait for a copy between two device buffers. That is documented. It is "
    "usually harmless, because only later GPU work can read those bytes, and that work is queued "
    "behind the copy. But the CPU can read mapped memory at any time. The forum's answer called "
    "the missing wait a driver bug."
)
classic = Question(
    "The classic program uses the blocking cudaMemcpy, with the kind DeviceToDevice. "
    "How many of its reads are stale?",
    NONE_SOME_ALL,
    lambda run: _stale(run.wrong, run.trials),
    {
        "none": f"{_SKIPS_ITS_WAIT}\n\n"
        'On this GPU every read was right. The line "Waited for the GPU" shows whether the last '
        "copy waited. CUDA does not clearly promise that wait, so do not count on it.",
        None: f"{_SKIPS_ITS_WAIT}\n\n"
        "This driver does what the forum's did. Others notice the host memory and wait, and there "
        "the same program is right in every trial, by luck.",
    },
    name="stale.classic",
    experiment=as_written("03", "lablib.run(classic(), trials=1000)"),
)

_SAME_LINK = (
    "Whatever the copy is called, the same bytes cross the same link. The async call only "
    "*returns* sooner. If you stop the clock there, the copy seems faster than the link allows. "
    "That is the same mistake as the stale read: taking the call's return for the end of the work."
)
faster = Question(
    "We time an async DeviceToDevice copy into mapped memory, and a blocking download of the same "
    "bytes. Compared with the download, when does the async copy finish?",
    ["much sooner", "at about the same time", "much later"],
    _faster,
    {
        "at about the same time": _SAME_LINK,
        None: "The two differ here, so this driver moves the bytes in two different ways, or other "
        f"work got in the way of one. Usually they finish together.\n\n{_SAME_LINK}",
    },
    name="stale.faster",
    experiment=experiments.copy_clocks,
)


_LENGTH = 50_000


class _MediansOnTheCpu(TracedExercise):
    """The reads that must overlap a kernel are those of the squares, and not of a GPU's medians."""

    def judge(self, answer: Any) -> TracedMark:
        mark = super().judge(answer)
        if mark.hint or mark.program is None:
            return mark
        read = sum(len(call.reads[0]) for call in mark.program.calls if call.op == "host_read")
        if read >= 4 * _LENGTH * np.float32().itemsize:
            return mark
        hint = "The CPU must find the medians, so it has to read all the squares."
        return replace(mark, hint=hint, criteria=mark.criteria | {OVERLAP: False})


one_wait = Exercise(
    "one wait, in the right place",
    Rubric(
        {"launch": 1, "download": 1, "host_work": 1, "host_read": 1},
        [Flow(("launch", 0), ("host_read", 0), MiB, at=0)],
        [(("launch", 0), ("host_work", 0))],
        spent_ms={"host_work": 1},
        long_kernels=True,
        kernel_ms=[2],
    ),
)
read_in_turn = _MediansOnTheCpu(
    "read one result while the next is made",
    inputs=lambda case: (sample(case, 4, _LENGTH + case),),
    expected=lambda batches: np.median(batches * batches, axis=1),
    overlaps=[Overlap("CPU read", "kernel", 3, by_batch=True)],
)
