"""Lab 08's questions, and the marking of its exercises."""

from dataclasses import replace
from typing import Any

from lablib.classroom.marking.overlap import KernelOn, Overlap, Schedule, all_but_one
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, sample
from lablib.course.capstone.experiments import CHUNKS
from lablib.recordings.result import Result
from streamsan.program.model import Program
from streamsan.units import MiB


def _first_chunk(result: Result) -> tuple[int, str]:
    got, expected = result["got"], result["expected"]
    option = 0 if got[0] == expected[0] else 1 if got[0] in expected else 2
    return option, f"It should hold {expected[0]}, and holds {got[0]}."


_REFILLED_TOO_SOON = (
    "`set` only queues an upload. The upload reads `staging` later, when the GPU gets to it. "
    "Meanwhile Python goes on, and writes the next chunks into that same buffer.\n\n"
    "On an idle GPU each upload starts at once. It may well be over before Python writes the next "
    "chunk, and then a test passes by luck."
)
chunks = Question(
    "Read the pipeline before you run it. What will the result of its first chunk hold?",
    ["its own value plus one", "a later chunk's value plus one", "something else"],
    _first_chunk,
    {
        "a later chunk's value plus one": _REFILLED_TOO_SOON,
        "its own value plus one": "That was luck: the first upload ran before the CPU got to the "
        f"second chunk. {_REFILLED_TOO_SOON}",
        "something else": "No chunk should give that value, so more went wrong here than the "
        f"program's own fault explains. {_REFILLED_TOO_SOON}",
    },
    name="capstone.chunks",
    experiment=as_written("08", "inherited(size=MiB)"),
)

_COVERS_FOR_FAULTS = (
    "An accidental wait like this can hide other faults. If you remove it to gain speed, those "
    'faults become races. This is the usual story of a pipeline that "broke when we optimised it".'
)


def _waiting_copies(result: Result) -> tuple[int, str]:
    did = {name: "waited" if waited else "returned at once" for name, waited in result.items()}
    option = result["set waits"] + 2 * result["get waits"]
    return option, f"Behind a busy stream, set {did['set waits']} and get {did['get waits']}."


_PINNED_UPLOAD = "The upload is from pinned memory, so `set` has only to queue it."
_PAGEABLE_DOWNLOAD = (
    "`np.empty` gives pageable memory, and `blocking=False` only tells CuPy not to add a wait of "
    "its own."
)
waiting_copies = Question(
    "Each of the two copies is given a stream, and neither is asked to block. Which of them make "
    "the CPU wait for that stream?",
    ["neither", "the upload", "the download", "both"],
    _waiting_copies,
    {
        "the download": f"{_PINNED_UPLOAD} {_PAGEABLE_DOWNLOAD} The driver still holds the CPU "
        f"until such a download is over.\n\n{_COVERS_FOR_FAULTS}",
        "neither": f"{_PINNED_UPLOAD} {_PAGEABLE_DOWNLOAD} Many drivers still hold the CPU until "
        f"such a download is over, though this one did not.\n\n{_COVERS_FOR_FAULTS}",
        None: "An upload from pinned memory has only to be queued, so something else held the CPU "
        "here, such as a debugger or a profiler. The download is the copy that usually waits: "
        f"{_PAGEABLE_DOWNLOAD}\n\n{_COVERS_FOR_FAULTS}",
    },
    name="capstone.waiting_copies",
    experiment=as_written("08", "one_round(size=4 * MiB)"),
)


def some_chunks(case: int = 0) -> Any:
    """Four chunks of 4 MiB. The other cases have other numbers of smaller chunks."""
    return sample(case, *[(CHUNKS, MiB), (7, 40_000), (1, 30_000)][case])


def _shortened_kernels(program: Program) -> str | None:
    schedule, ms = Schedule(program), [0.0] * CHUNKS
    for busy in schedule.steps("busy kernel"):
        chunks = schedule.batches(busy).intersection(range(CHUNKS))
        for chunk in chunks:
            ms[chunk] += program.calls[busy].ms / len(chunks)
    if round(min(ms), 6) >= 1:
        return None
    return (
        "The work must stay as it was: 1 ms of gpu.busy for each chunk, in its kernel's stream and "
        f"ahead of that kernel. For chunks[{ms.index(min(ms))}] you have {min(ms):g} ms."
    )


def _beside_each_kernel(step: str) -> list[Overlap]:
    kernel = KernelOn(0)
    return [
        Overlap(kernel, step, all_but_one, by_batch=True),
        Overlap(step, kernel, all_but_one, by_batch=True),
        Overlap("busy kernel", step, all_but_one, by_batch=True),
    ]


repair = TracedExercise(
    "make it safe",
    inputs=lambda case: (some_chunks(case),),
    expected=lambda chunks: chunks + 1,
    overlaps=_beside_each_kernel("pinned write"),
    pinned_limit=(CHUNKS + 2) * 4 * MiB,
    also=_shortened_kernels,
    all_on_gpu=True,
)
three_engines = replace(
    repair,
    title="keep all three engines busy",
    overlaps=[*repair.overlaps, *_beside_each_kernel("upload"), *_beside_each_kernel("download")],
)
