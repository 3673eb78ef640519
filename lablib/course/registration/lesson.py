"""Lab 04's questions, and the marking of its exercises."""

from lablib.classroom.exercises import Exercise
from lablib.classroom.marking.overlap import KernelOn, Overlap
from lablib.classroom.marking.rubric import Rubric
from lablib.classroom.marking.rules import calls_of_work, uploads
from lablib.classroom.marking.steps import Flow, sort_of
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, cpu_work, sample
from lablib.course.registration import experiments
from lablib.recordings.result import Result
from streamsan.program.model import Program, left_registered
from streamsan.units import MiB, counted


def _on_disk(result: Result) -> tuple[int, str]:
    status = result["status"]
    return int(status != "cudaSuccess"), f"On {result['file system']} it gave {status}."


def _limit(result: Result) -> tuple[int, str]:
    status = result["cudaHostRegister"]
    return int(status != "cudaSuccess"), f"It gave {status}; MAP_LOCKED {result['MAP_LOCKED']}."


def _remapped(result: Result) -> tuple[int, str]:
    cpu, received = result["the_CPU_holds"], result["the_GPU_received"]
    option = 2 if result["upload"] != "cudaSuccess" else int(received != cpu)
    held = f"The CPU holds {cpu}, and the GPU got {received}."
    return option, f"The upload gave {result['upload']}. {held}"


_PAGES_TO_WRITE = (
    "It appears that the driver asks Linux for pages that the GPU may *write* at any time. The "
    "exception is the flag `ReadOnly`, which not every device has.\n\n"
    "- **Read-only** pages cannot be given on those terms.\n"
    "- **Private** pages can. Linux first makes your own copy of each, so writes never reach the "
    "file.\n"
    "- **Shared** pages of a disk file must be written back when they change, and a GPU changes "
    "them without telling anyone. So a recent Linux refuses. (That reason is inferred from Linux's "
    "source.) A file in memory has no disk to keep up with."
)
on_disk = Question(
    "A file on disk is mapped shared and writable. What does cudaHostRegister say to it?",
    ["it accepts", "it refuses"],
    _on_disk,
    {
        "it refuses": "The status names no cause, so many people conclude that files cannot be "
        f"pinned. They can. {_PAGES_TO_WRITE}",
        "it accepts": "This Linux, or this file system, allows it. Others refuse, and a file on "
        f"disk may miss the GPU's writes, so do not count on it. {_PAGES_TO_WRITE}",
    },
    name="registration.on_disk",
    experiment=as_written("04", "register_a_file(size=MiB)"),
)

lock_limit = Question(
    "With ulimit -l at 64 KiB and no privileges, what does registering 64 MiB do?",
    ["it succeeds", "it fails"],
    _limit,
    {
        "it succeeds": "If `MAP_LOCKED` failed, the limit was in force. It appears that the driver "
        "pins memory in a way that the limit does not count. So when a registration is refused, "
        "look at the mapping and the flag before you raise any limit.",
        "it fails": "This driver may count what it pins against the limit on locked memory, so try "
        "a higher `ulimit -l`. Others pin by a route of their own that the limit does not count. "
        "With those, the cause of a refusal is in the mapping or the flag.",
    },
    name="registration.lock_limit",
    experiment=experiments.under_a_lock_limit,
)

_HOLDS_THE_OLD_PAGES = (
    "remembers which pages it pinned for each registered address. Freeing the array tells it "
    "nothing. So an upload from that address still reads the old pages, and reports no error."
)
remapped = Question(
    "A registered array of ones is freed, but never unregistered. A new array of twos gets the "
    "same address. What does an upload of the new array deliver?",
    ["the new bytes", "the old bytes", "an error"],
    _remapped,
    {
        "the old bytes": "The GPU got the contents of an array that no longer exists. It appears "
        f"that CUDA {_HOLDS_THE_OLD_PAGES}",
        None: "Either the new array got another address, or this system noticed the change. "
        f"Neither is promised. On other systems it appears that CUDA {_HOLDS_THE_OLD_PAGES}",
    },
    name="registration.remapped",
    experiment=as_written("04", "upload_twos(size=64 * MiB, unregister=False)"),
)


def _hint_for_letting_go(program: Program) -> str | None:
    calls = program.calls
    written = {call.writes[0].allocation for call in calls if call.op == "host_write"}
    uploaded = {call.reads[0].allocation for call in calls if sort_of(program, call) == "upload"}
    registered = {call.subject.allocation for call in calls if call.op == "host_register"}
    released = {call.subject.allocation for call in calls if call.op == "release"}
    if not uploaded <= written & registered:
        return "Register the pages that the CPU wrote, and upload straight from them."
    return None if uploaded <= released else "The pages must be released in the end."


def _hint_for_rows(program: Program) -> str | None:
    operands = [operand for call in program.calls for operand in call.operands]
    uploaded = sum(len(call.writes[0]) for call in uploads(program))
    if uploaded >= MiB or not all(operand.is_original for operand in operands):
        return "The kernels must read the table itself, through a device pointer. Make no copy."
    if (calls := len(calls_of_work(program))) != 4:
        return f"Call work() once for each of the four rows. You have {counted(calls, 'call')}."
    return "Leave nothing registered." if left_registered(program.calls) else None


let_go = Exercise(
    "let go in the right order",
    Rubric(
        {"host_write": 1, "upload": 1, "launch": 1, "host_work": 1},
        [Flow(("host_write", 0), ("launch", 0), 4 * MiB, at=0)],
        [(("upload", 0), ("host_work", 0))],
        spent_ms={"host_work": 1},
        earlier_ms=1,
        also=_hint_for_letting_go,
    ),
)
row_by_row = TracedExercise(
    "register one row at a time",
    inputs=lambda case: (sample(case, 4, MiB // 4), cpu_work),
    expected=lambda table, work: table * 2,
    overlaps=[Overlap(KernelOn(0), "CPU work", 4, by_batch=True)],
    pinned_limit=MiB,
    also=_hint_for_rows,
    all_on_gpu=True,
)
