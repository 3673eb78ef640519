"""Lab 10's questions, and the marking of its exercises."""

from bisect import bisect
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from lablib.classroom.marking.overlap import Overlap, Schedule, all_but_one
from lablib.classroom.marking.rules import calls_of_work, cpu_waits
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, TracedMark, cpu_work, sample
from lablib.installation import has_torch
from lablib.recordings.result import Result
from streamsan.program.calls import COPIES, Memory
from streamsan.program.model import Program
from streamsan.torch_versions import NO_TORCH
from streamsan.trace import versions


def look_for_pytorch() -> None:
    if not has_torch():
        print(NO_TORCH)


def only_forced_waits() -> AbstractContextManager[None]:
    """Traces leave out the waits that some versions of PyTorch have and others lack."""
    return versions.assuming(measured=False)


def _transfers(result: Result) -> tuple[int, str]:
    waited = [call for call, waits in result.items() if waits]
    pageable, downloads = ([c for c in result if word in c] for word in ("pageable", "on_gpu"))
    options = [[], pageable, downloads]
    told = f"These waited: {', '.join(waited)}." if waited else "None of them waited."
    return options.index(waited) if waited in options else 3, told


def _early_read(result: Result) -> tuple[int, str]:
    written, read = result["written"], result["read"]
    option = 0 if read == written else 1 if read[1:] == written[:-1] else 2
    return option, f"The GPU wrote {_listed(written)}, and the CPU read {_listed(read)}."


def _prefetched(result: Result) -> tuple[int, str]:
    given, seen = result["given"], result["the model saw"]
    is_early = any(value < batch for batch, value in zip(given, seen, strict=True))
    return 0 if seen == given else 1 if is_early else 2, f"The model saw {_listed(seen)}."


def _hidden(lines: Result) -> tuple[int, str]:
    waiting = sum(line["waits"] for line in lines)
    option = waiting if waiting < 2 else 2 if waiting < 4 else 3
    return option, f"Of the loop's lines, {waiting} waited."


def _listed(values: list[int]) -> str:
    return ", ".join(map(str, values))


_ONLY_PYTORCHS_WAIT = (
    "The flag removes the wait that PyTorch adds after a copy, and nothing more. The CUDA "
    "driver has waits of its own. It makes the CPU wait for a download into pageable memory, "
    "and for a large upload from it.\n\n"
    'Why does `on_gpu.to("cpu")` not wait? PyTorch makes the result for you, and with the flag '
    "it makes that tensor in pinned memory."
)
waiting_transfers = Question(
    "Five transfers of 16 MiB are given non_blocking=True. Which of them still make the CPU wait?",
    ["none", "the two that name a pageable tensor", "the three downloads", "some others"],
    _transfers,
    {
        "the two that name a pageable tensor": _ONLY_PYTORCHS_WAIT,
        None: "This driver treats pageable memory differently from those that we measured, as it "
        f"may. There it goes as follows.\n\n{_ONLY_PYTORCHS_WAIT}",
    },
    name="pytorch.waiting_transfers",
    experiment=as_written("10", "transfers(size=16 * MiB, flag=True)"),
)

_NO_MEMORY_OF_THE_COPY = (
    "The download is still in the queue when the CPU reads `on_cpu`. `item` waits only for a "
    "tensor that is on the GPU. On a CPU tensor it reads at once, and so do `numpy`, `print` "
    "and arithmetic.\n\n"
    "So the CPU finds whatever was in that memory before. PyTorch reuses the memory of dropped "
    "tensors, so this is usually the previous call's value. Lab 03 calls it a stale read."
)
early_read = Question(
    "The CPU calls item() on the result of a non-blocking download. What does it get?",
    ["this call's value", "the previous call's value", "something else"],
    _early_read,
    {
        "the previous call's value": _NO_MEMORY_OF_THE_COPY,
        "this call's value": "That was luck: the download was over before the CPU looked."
        f"\n\n{_NO_MEMORY_OF_THE_COPY}",
        "something else": "The calls got different blocks here, or some were lucky."
        f"\n\n{_NO_MEMORY_OF_THE_COPY}",
    },
    name="pytorch.early_read",
    experiment=as_written("10", "read_at_once(delay_ms=5)"),
)

_BELONGS_TO_SIDE = (
    "Each turn of the loop drops the previous batch, though the model has yet to read it. "
    "PyTorch keeps that batch's memory for reuse, and the very next upload gets it.\n\n"
    "`main` waits for `side`, but nothing makes `side` wait for `main`. So the uploads run "
    "ahead, and overwrite batches before the model reads them. CuPy does the same in lab 09."
)
prefetched = Question(
    "The model waits for each upload, and is slower than the uploads. Which batches does it see?",
    ["each one, in order", "earlier ones, again", "later ones, too soon"],
    _prefetched,
    {
        "later ones, too soon": _BELONGS_TO_SIDE,
        None: "On this machine the uploads did not get ahead of the model. That is luck. Where "
        f"they are faster, it goes as follows.\n\n{_BELONGS_TO_SIDE}",
    },
    name="pytorch.prefetched",
    experiment=as_written("10", "prefetch(size=32 * MiB, model_ms=1)"),
)

_THREE_REASONS = (
    "A line waits for one of three reasons.\n\n"
    "**Python needs a value.** That is so for `item`, and for an `if` on a tensor.\n\n"
    "**PyTorch needs a shape.** The length of `x[known]` depends on `known`, which is on the "
    "GPU.\n\n"
    "**An upload lacks the flag.** `labels` is pinned, but that alone is not enough.\n\n"
    "The model, the backward pass and the optimizer only queue kernels. One line depends on "
    "your version. For `x[0, 0] = 1`, PyTorch 2.11 uploads the number and waits, while 2.16 "
    "only queues a kernel."
)
hidden = Question(
    "No line of the training loop says synchronize. How many of its lines make the CPU wait?",
    ["none", "one", "two or three", "four or more"],
    _hidden,
    {
        "four or more": _THREE_REASONS,
        None: "This version of PyTorch waits less often than the one that we measured, where it "
        f"goes as follows.\n\n{_THREE_REASONS}",
    },
    name="pytorch.hidden",
    experiment=as_written("10", "waits_in_train()"),
)


_STEPS = 6


def _losses(inputs: Any, targets: Any, _: object) -> list[float]:
    weights, losses = np.zeros(inputs.shape[-1]), []
    for x, y in zip(inputs, targets, strict=True):
        errors = (x @ weights - y)[y > 0]
        gradient = 2 * errors @ x[y > 0] / len(errors)
        weights -= 0.1 * gradient / max(1, np.linalg.norm(gradient))
        losses.append(np.mean(errors**2))
    return losses


def _examples(case: int) -> tuple[Any, ...]:
    """About a fifth of the targets are missing. The gradient is clipped in the first steps only."""
    inputs, targets = sample(case, _STEPS + case, 128, 16), sample(case, _STEPS + case, 128)
    return inputs / 1000, targets * (targets > 200) / 500, cpu_work


def _hint_for_waits(program: Program) -> str | None:
    """The driver may wait at any copy of pageable memory, so such a copy counts."""
    loads = calls_of_work(program)
    steps = {bisect(loads, kernel) for kernel in Schedule(program).steps("kernel")}
    if len(loads) != _STEPS or not steps.issuperset(range(1, _STEPS)):
        return "Call load once in each step, so that a step's kernels come between two calls."
    waits = set(cpu_waits(program))
    for index in range(loads[0], loads[-1]):
        call = program.calls[index]
        line = f"line {call.site.line}"
        if index in waits:
            return f"The CPU waits on {line}:\n  {call.site.text}"
        if call.op in COPIES and Memory.PAGEABLE in map(program.memory_of, call.buffers):
            return f"The copy on {line} uses pageable memory, so it may wait:\n  {call.site.text}"
    return None


class _OnEveryVersion(TracedExercise):
    """An answer must avoid each wait that was measured, and must not rely on an unforced one."""

    def judge(self, answer: Any) -> TracedMark:
        with versions.assuming(measured=True):
            mark = super().judge(answer)
        if mark.hint:
            return mark
        with only_forced_waits():
            return super().judge(answer)


three_streams = TracedExercise(
    "upload, compute and download at once",
    inputs=lambda case: (sample(case, (5, 6, 18)[case], 4096), sample(case, 4096)),
    expected=lambda batches, weights: list(batches * weights),
    overlaps=[
        Overlap(copy, "kernel", all_but_one, by_batch=True) for copy in ("upload", "download")
    ],
    all_on_gpu=True,
    tensors=True,
)
no_waits = _OnEveryVersion(
    "a loop that never waits",
    inputs=_examples,
    expected=_losses,
    overlaps=[Overlap("CPU work", "kernel", all_but_one)],
    also=_hint_for_waits,
    all_on_gpu=True,
    tensors=True,
)
