"""Lab 01's questions, and the marking of its exercises."""

import math
from itertools import product
from statistics import median

from lablib.classroom.exercises import Exercise, examples
from lablib.classroom.marking.rubric import Rubric
from lablib.classroom.marking.steps import merged, sort_of
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, cpu_work, sample
from lablib.course.clocks import experiments
from lablib.recordings.result import Result
from streamsan.check.ordering import Ordering
from streamsan.check.rules import Basis
from streamsan.program.calls import ALLOCATIONS, FREES, HOST_WORK, WORK
from streamsan.program.model import Program
from streamsan.units import MiB, format_ms


def _share(result: Result) -> tuple[int, str]:
    returned, finished = median(result["returned_ms"]), median(result["finished_ms"])
    share = returned / finished
    option = 0 if share <= 0.1 else 2 if share > 0.9 else 1
    return option, f"It returned after {format_ms(returned)} of {format_ms(finished)}."


def _pinning(cost: Result) -> tuple[int, str]:
    pin, upload = median(cost["host_alloc_ms"]), median(cost["pinned_upload_ms"])
    option = 0 if pin <= upload / 2 else 2 if pin > 2 * upload else 1
    return option, f"Allocating took {format_ms(pin)}, uploading {format_ms(upload)}."


_ONLY_QUEUED = (
    "The call only puts the upload into the stream, and returns. The bytes are moved afterwards by "
    "the *copy engine*, a part of the GPU that does nothing but copy. So a clock that stops when "
    "the call returns tells you nothing about the upload."
)
returns = Question(
    "One call uploads 128 MiB from pinned memory. How much of the upload's time has passed when "
    "that call returns?",
    ["under a tenth", "about half", "nearly all"],
    _share,
    {
        "under a tenth": _ONLY_QUEUED,
        None: "Something held the call up here, such as a profiler or `CUDA_LAUNCH_BLOCKING=1`. "
        f"On most machines it returns almost at once.\n\n{_ONLY_QUEUED}",
    },
    name="clocks.returns",
    experiment=as_written("01", "time_set(size=128 * MiB)"),
)

_PRICE_OF_PINNING = (
    "Memory comes in *pages*, usually of 4 KiB. To allocate pinned memory, the operating system "
    "must find and clear every page at once. The driver must then tell the GPU where each page "
    "is.\n\n"
    "Pageable memory pays for its pages too, but later, when you first touch each one. That is why "
    "it is cheaper to register a buffer that you have already used: its pages exist.\n\n"
    "Pinned memory also leaves less for other programs, because the system cannot move it out to "
    "disk. So pin a few buffers once, and use them again and again. CuPy and PyTorch help with "
    "this: they keep the pinned buffers that you drop, and hand them out again."
)
pinning = Question(
    "cudaHostAlloc allocates 64 MiB of pinned memory. How long does that take, compared with one "
    "upload from that buffer?",
    ["much less time", "about as long", "much longer"],
    _pinning,
    {
        "much longer": _PRICE_OF_PINNING,
        None: "Here the link is slow, or the pages come cheaply. With a fast link, allocating "
        f"takes as long as many uploads.\n\n{_PRICE_OF_PINNING}",
    },
    name="clocks.pinning",
    experiment=lambda: experiments.pinning_cost(64 * MiB),
)


_TAKES_TIME = WORK | HOST_WORK | ALLOCATIONS | FREES | {"host_register", "host_unregister"}


def _is_the_upload(program: Program, indices: list[int]) -> bool:
    """Whether the calls upload 32 MiB, each byte once, and do nothing else."""
    calls = [program.calls[index] for index in indices]
    sources = [buffer for call in calls for buffer in call.reads]
    targets = [buffer for call in calls for buffer in call.writes]
    sizes = {sum(map(len, buffers)) for buffers in (sources, merged(sources), merged(targets))}
    return sizes == {32 * MiB} and all(sort_of(program, call) == "upload" for call in calls)


def _hint_for_stopwatch(program: Program) -> str | None:
    calls = program.calls
    promised, seen = Ordering(program), Ordering(program, Basis.SEEN)
    kernels = sorted((call.ms, i) for i, call in enumerate(calls) if call.op == "busy")
    (earlier_ms, earlier), (background_ms, background) = kernels
    start, stop = (i for i, call in enumerate(calls) if call.op == "host_work")
    timed = [i for i in range(start + 1, stop) if calls[i].op in _TAKES_TIME]
    before = [i for i in range(start) if calls[i].op in WORK and i != background]
    if (background_ms, earlier_ms) != (4, 1):
        return "Leave the two kernels as they are."
    if calls[start].ms or calls[stop].ms:
        return "Leave the two readings as they are: cuda.host_work(0)."
    if not _is_the_upload(program, timed):
        return "Between the two readings belongs the upload of 32 MiB, and no other work."
    sources = merged(calls[i].reads[0] for i in timed)
    for index, call in enumerate(calls):
        if sort_of(program, call) == "upload" and index not in timed:
            warms_up = index < start and any(map(call.reads[0].overlaps, sources))
            if not warms_up:
                return f"The upload on line {call.site.line} is outside the two readings."
    if any("pageable" in seen.situations[i] for i in timed):
        return "The upload must come from pinned memory, as it did."
    if earlier > start or background > start:
        return "Both kernels are queued before the clock starts."
    if promised.may_overlap(earlier, start):
        return "The earlier kernel may still be running when the clock starts."
    for index in before:
        if promised.may_overlap(index, start):
            return f"The work of line {calls[index].site.line} may go on after the clock starts."
    if any(promised.may_overlap(i, stop) for i in timed):
        return (
            "The clock stops when the upload has been queued. What tells the CPU that it is over?"
        )
    if not seen.may_overlap(background, stop):
        return "Your clock waits for the background job too. Is there a narrower wait?"
    return None


def _hint_for_timed_kernel(program: Program) -> str | None:
    calls, promised = program.calls, Ordering(program)
    readings = [i for i, call in enumerate(calls) if call.op == "host_work"]
    if len(readings) != 2:
        return "Call read_clock() twice: once to start the clock, and once to stop it."
    start, stop = readings
    work = [i for i, call in enumerate(calls) if call.op in WORK]
    squaring = max(i for i in work if calls[i].op == "launch")
    if [i for i in work if start < i < stop] != [squaring]:
        return "Between the two readings belongs the kernel that squares, and no other GPU work."
    if promised.may_overlap(squaring, stop):
        return "The clock stops when the kernel has been queued. It may not have run yet."
    for index in reversed(work):
        if index < start and promised.may_overlap(index, start):
            line = calls[index].site.line
            return f"The work of line {line} may still be running when the clock starts."
    return None


def _uploads_to_pay_off(pin_ms: float, pageable_ms: float, pinned_ms: float) -> int | None:
    saving = pageable_ms - pinned_ms
    return math.ceil(pin_ms / saving) if saving > 0 else None


_PAY_OFF = [
    ((30, 12, 2), "Each upload saves the difference, and breaking even counts."),
    ((25, 12, 2), "There is no such thing as half an upload: which way do you round?"),
    ((21, 12, 2), "There is no such thing as a tenth of an upload: which way do you round?"),
    ((1, 12, 2), "Even a cheap pinning needs an upload to pay for it."),
    ((30, 12, 9), "A pinned upload takes time too. How much does each one save?"),
    ((30, 2, 2), "What if pinned is no faster?"),
    ((30, 2, 3), "What if pinned is slower?"),
    # Floats hold these times exactly, so a tie is a tie however an answer works it out.
    *(
        (arguments, "It must hold for any times, whole or not.")
        for arguments in product(
            (1 / 8, 1.5, 7, 30 + 1 / 1024, 100), (3 / 8, 2.5, 12, 40), (1 / 4, 2, 2.5 - 1 / 64, 13)
        )
    ),
]

timed_kernel = TracedExercise(
    "time one kernel, in CuPy",
    inputs=lambda case: (sample(case, MiB // 4), cpu_work),
    expected=lambda data, _: (data + 1) ** 2,
    also=_hint_for_timed_kernel,
    all_on_gpu=True,
)
stopwatch = Exercise(
    "time the upload, and nothing else",
    Rubric({"busy": 2, "host_work": 2}, also=_hint_for_stopwatch),
)
pay_off = Exercise(
    "when pinning pays",
    examples([(given, _uploads_to_pay_off(*given), hint) for given, hint in _PAY_OFF]),
)
