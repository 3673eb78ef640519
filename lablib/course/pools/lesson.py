"""Lab 09's questions, and the marking of its exercises."""

from lablib.classroom.marking.overlap import KernelOn, Overlap, Schedule, all_but_one
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import NONE_SOME_ALL, Question, none_some_all
from lablib.classroom.traced import TracedExercise, sample
from lablib.recordings.result import Result
from streamsan.program.calls import Memory
from streamsan.program.model import Allocation, Program
from streamsan.units import format_size


def _deleted(log: Result) -> tuple[int, str]:
    before, after = log[0], log[1]
    returned = before["held_size"] - after["held_size"]
    option = 0 if not after["still_working"] else 1 if returned else 2
    state = "was still working" if after["still_working"] else "had finished"
    return option, f"After del, the GPU {state}, and CUDA had got {format_size(returned)} back."


def _side_stream(result: Result) -> tuple[int, str]:
    wrong, trials = result["wrong"], result["trials"]
    return none_some_all(wrong, trials), f"{wrong:,} of {trials:,} trials were wrong."


def _first_upload(result: Result) -> tuple[int, str]:
    values = result["first holds"]
    option = 0 if values == [1] else 1 if values == [2] else 2
    return option, f"The first array holds {' and '.join(f'{value:g}' for value in values)}."


def _graph(result: Result) -> tuple[int, str]:
    value = result["x[0]"]
    return {6: 0, -2: 1}.get(value, 2), f"x[0] is {value:g}."


_ONLY_BOOKKEEPING = (
    "`del` removes a name. When an array's last name or view goes, CuPy puts its block of memory "
    "on the pool's list of free blocks. That makes no CUDA call, so it waits for nothing "
    "and gives nothing back. The block is free at once, though the GPU has not finished with it."
)
deleted = Question(
    "The GPU has yet to write to the array x. What does del x do?",
    ["it waits for the GPU", "it gives the memory back to CUDA at once", "neither"],
    _deleted,
    {
        "neither": _ONLY_BOOKKEEPING,
        "it waits for the GPU": "The GPU had finished here, but not because of `del`. Something "
        f"else held the CPU up for as long as the kernel ran.\n\n{_ONLY_BOOKKEEPING}",
        None: "The pool shrank here, which CuPy's own pool does not do on `del`. Another "
        f"allocator may be in use.\n\n{_ONLY_BOOKKEEPING}",
    },
    name="pools.deleted",
    experiment=as_written("09", "life_of_an_array(size=64 * MiB, next_size=32 * MiB)"),
)

_ONE_STREAM_ONLY = (
    "`del x` does not wait for the kernel that reads `x`. CuPy keeps the array's memory for "
    "reuse, and `other` gets that same memory. `main` fills it with -1 while `side` is still "
    "busy. When `side` at last reads the memory that `x` had, it finds -1 instead of 3."
)
side_stream = Question(
    "x is dropped before the stream side has read it, and then another array is made. "
    "How many trials give a wrong result?",
    NONE_SOME_ALL,
    _side_stream,
    {
        "nearly all": _ONE_STREAM_ONLY,
        None: f"{_ONE_STREAM_ONLY}\n\n"
        "The trials that were right here were lucky. Either `other` got different memory, or "
        "this GPU ran `side` first.",
    },
    name="pools.side_stream",
    experiment=as_written("09", "drop_early(delay_ms=20)"),
)

_NO_STREAM_AT_ALL = (
    "`set` only queues the upload, and keeps no reference to the pinned array. When `upload` "
    "returns, that array is dropped, and its block goes back to the pinned pool. The second "
    "call gets the same block. The CPU fills it with twos before the first upload has begun.\n\n"
    "Using one stream does not help here, because the CPU's writes are in no stream."
)
first_upload = Question(
    "Two uploads are queued in one stream, each from a new pinned array: first ones, then twos. "
    "What does the first device array hold?",
    ["ones", "twos", "some of each"],
    _first_upload,
    {
        "twos": _NO_STREAM_AT_ALL,
        "ones": "That was luck: the upload was over before the second fill, or the pool had "
        f"another block to give. Usually it goes as follows.\n\n{_NO_STREAM_AT_ALL}",
        "some of each": "The upload ran while the CPU was writing the twos. With a longer kernel "
        f"before it, it goes as follows.\n\n{_NO_STREAM_AT_ALL}",
    },
    name="pools.first_upload",
    experiment=as_written("09", "two_uploads()"),
)

_ONLY_ADDRESSES = (
    "A graph stores addresses, and keeps no array alive. After `x = x * 2`, the name `x` means "
    "the output. So the input is dropped, and its block goes back to the pool. `other` gets "
    "that block, and the graph doubles whatever it finds there. All of this happens in order, "
    "in one stream, so no wait can repair it.\n\n"
    "Keep every array that a graph uses for as long as you may launch the graph. That includes "
    "temporary arrays. If you capture `a * b + c`, the product is dropped during the capture, "
    "but every launch still writes to its block. Use `out=` to give each step an array that "
    "you keep."
)
graph_input = Question(
    "x holds threes, and x = x * 2 is captured in a graph. Another array is filled with -1, and "
    "the graph is launched. What does x hold?",
    ["6", "-2", "something else"],
    _graph,
    {
        "-2": _ONLY_ADDRESSES,
        "6": "That was luck: the pool gave `other` a different block, so the threes were still "
        f"there.\n\n{_ONLY_ADDRESSES}",
        "something else": f"Some other data lay at the input's address.\n\n{_ONLY_ADDRESSES}",
    },
    name="pools.graph_input",
    experiment=as_written("09", "replay_once()"),
)

_LENGTH = 100_000
_BATCH_SIZE = 4 * _LENGTH


def _hint_for_memory(program: Program) -> str | None:
    alive: list[Allocation] = []
    for number, new in enumerate(program.allocations):
        if new.memory is Memory.DEVICE:
            if new.lease is None:
                return f"Your device arrays must come from CuPy's pool, and {new.name} does not."
            alive = [old for old in alive if not _is_dropped(old, before=number)] + [new]
            if (held := sum(block.size for block in alive)) >= 4 * _BATCH_SIZE:
                return (
                    f"Your device arrays take {format_size(held)} at one time, which is four "
                    "batches or more. Which wait would let you drop an earlier batch?"
                )
    return None


def _is_dropped(block: Allocation, before: int) -> bool:
    drop = block.lease.drop if block.lease else None
    return drop is not None and drop.next_allocation <= before


def _hint_for_graph(program: Program) -> str | None:
    for index in Schedule(program).steps(KernelOn(0)):
        if not (call := program.calls[index]).captured:
            return (
                "Each batch's product must come from a launch of the graph, but line "
                f"{call.site.line} computes with a batch outside it."
            )
    return None


batch_sums = TracedExercise(
    "drop each batch, but not too soon",
    inputs=lambda case: (sample(case, 6 + case, _LENGTH),),
    expected=lambda batches: list(batches.sum(axis=1)),
    overlaps=[Overlap("upload", KernelOn(0, "batch's sum"), all_but_one, by_batch=True)],
    also=_hint_for_memory,
    also_if_fast=True,
    all_on_gpu=True,
)
replayed = TracedExercise(
    "replay a graph on every batch",
    inputs=lambda case: (sample(case, (4, 5, 18)[case], _LENGTH), sample(case, _LENGTH)),
    expected=lambda batches, weights: list(batches * weights),
    overlaps=[
        Overlap("pinned write", KernelOn(0, "launch of the graph"), all_but_one, by_batch=True)
    ],
    also=_hint_for_graph,
    all_on_gpu=True,
)
