"""Lab 05's questions, and the marking of its exercises."""

from itertools import product
from statistics import median

from lablib.classroom.exercises import Exercise, examples
from lablib.classroom.marking.overlap import KernelOn, Overlap
from lablib.classroom.marking.rules import uploads
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, sample
from lablib.course.zero_copy import experiments
from lablib.recordings.result import Result
from streamsan.program.model import Program
from streamsan.units import MiB, format_ms


def _winner(result: Result) -> tuple[int, str]:
    mapped, copied = median(result["mapped_ms"]), median(result["copied_ms"])
    option = 0 if mapped < copied / 1.3 else 2 if mapped > copied * 1.3 else 1
    return option, f"Mapped took {format_ms(mapped)}, and copied first {format_ms(copied)}."


def _passes(times: Result) -> tuple[int, str]:
    row = next(row for row in times if row["size"] == 4 * MiB)
    ratio = median(row["one_launch_ms"]) / median(row["one_pass_ms"])
    option = 0 if ratio <= 2 else 1 if ratio <= 6 else 2
    return option, f"Eight passes took {ratio:.1f} times as long as one."


_MOVES_THE_TRANSFER = (
    "The GPU keeps no copy of mapped memory from one launch to the next. So each of the eight "
    "launches fetches all the bytes across the link again. The upload crosses the link only once. "
    "After it, the kernels read device memory, which is many times faster."
)
winner = Question(
    "Eight launches each read the same 64 MiB of host data. Which way finishes sooner?",
    ["reading it in mapped memory", "they are close", "copying it to the device first"],
    _winner,
    {
        "copying it to the device first": _MOVES_THE_TRANSFER,
        None: "Here a kernel reads host memory about as fast as it reads the copy. Your GPU may be "
        "an integrated one, which shares the CPU's memory and has no link to cross. Or the copy "
        "did not stay in the GPU's memory: Windows can spill device buffers into host RAM.\n\n"
        f"A card with room in its own RAM is different. {_MOVES_THE_TRANSFER}",
    },
    name="zero_copy.winner",
    experiment=as_written("05", "read_or_copy(size=64 * MiB, launches=8)"),
)

_FRAGILE_HELP = (
    "Do not count on the caches. They stop helping when the data are too large for them. They also "
    "do not help the next launch, because the CPU may have changed the memory by then. So a "
    "benchmark that rereads a small buffer inside one kernel can make zero-copy look free, when it "
    "is not free for your real work."
)
passes = Question(
    "One launch reads the same 4 MiB of mapped memory eight times. How long does that take, "
    "compared with reading it once?",
    ["about as long", "a few times as long", "about eight times as long"],
    _passes,
    {
        "about as long": "Only the first pass crossed the link. The GPU's caches served the later "
        f"ones.\n\n{_FRAGILE_HELP}",
        "a few times as long": "The GPU's caches served a part of the later passes, and the rest "
        f"crossed the link again.\n\n{_FRAGILE_HELP}",
        "about eight times as long": "Nearly every pass crossed the link, because this GPU's "
        "caches did not keep 4 MiB of host memory. A larger GPU's can, and so may this one's with "
        f"a smaller buffer.\n\n{_FRAGILE_HELP}",
    },
    name="zero_copy.passes",
    experiment=experiments.rereading,
)


def _bytes_on_the_link(size: int, launches: int, fraction: float, mapped: bool) -> float:
    return size * fraction * launches if mapped else size


def _hint_for_uploads(program: Program) -> str | None:
    for call in uploads(program):
        return (
            f"Line {call.site.line} uploads: it copies host memory to the device. The kernels must "
            "compute from host memory in place."
        )
    return None


_TRAFFIC = [
    ((4096, 1, 1.0, False), "A copy moves the whole buffer."),
    ((4096, 8, 1.0, False), "After the copy, where do the launches read?"),
    ((4096, 1, 0.25, False), "Does the copy know which bytes will be read?"),
    ((4096, 8, 1.0, True), "What does one launch leave on the device for the next?"),
    ((4096, 2, 0.25, True), "Mapped bytes that nobody reads stay where they are."),
    # Each launch reads a whole number of bytes, so an answer may round them or not.
    *(
        (arguments, "It must hold for any size, any number of launches and any fraction.")
        for arguments in product(
            (128, 3200, 3 * MiB), (1, 3, 10, 1000), (1 / 128, 3 / 8, 3 / 4, 1.0), (False, True)
        )
    ),
]
traffic = Exercise(
    "count the bytes on the link",
    examples([(given, _bytes_on_the_link(*given), hint) for given, hint in _TRAFFIC]),
)
take_turns = TracedExercise(
    "write the next input in time, in CuPy",
    inputs=lambda case: (sample(case, 5, MiB // 4),),
    expected=lambda batches: batches * 2,
    overlaps=[
        Overlap(KernelOn(0), "pinned write", 4, by_batch=True),
        Overlap("pinned write", KernelOn(0), 4, by_batch=True),
    ],
    pinned_limit=2 * MiB,
    also=_hint_for_uploads,
    all_on_gpu=True,
)
