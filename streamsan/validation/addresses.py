"""Notes which blocks really share memory, and asks whether the checker thought that possible.

`python -m streamsan.validation.addresses FILE [SEED ...] [--library torch]` writes the pairs, and
needs a GPU. A pair is two steps: one drops an array, and the other gets some of its memory.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from streamsan.check.model import Verdict
from streamsan.check.ordering import Ordering
from streamsan.errors import ExperimentFailed, Unavailable
from streamsan.validation import real
from streamsan.validation.libraries import LIBRARIES, Allocated, Library
from streamsan.validation.random_arrays import Array, Step, random_steps
from streamsan.validation.stand_in import trace_source

PROGRAMS = 100
BUSY_MS = 10
Pair = tuple[int, int]
_PROBES = {
    "cupy": "probe = cp.empty(8, 'uint8'); spare = probe.data.ptr; "
    "own = [cp.cuda.Stream(non_blocking=True) for _ in range({})]; handles = [s.ptr for s in own]",
    "torch": "probe = torch.empty(8, dtype=torch.uint8, device='cuda'); spare = probe.data_ptr(); "
    "own = [torch.cuda.Stream(priority=-1) for _ in range({})]; "
    "handles = [s.cuda_stream for s in own]",
}
"""PyTorch keeps other streams for each priority, so these are none of the program's."""
_COPY = "runtime.cudaMemcpyAsync({}, {}, 8, runtime.cudaMemcpyKind.cudaMemcpyDefault, {})"
"""No allocator hears of this copy, and so none withholds a block for it."""


def digest(steps: list[Step]) -> str:
    return hashlib.sha256("\n".join(step.code for step in steps).encode()).hexdigest()[:12]


def record(library: Library, *seeds: int) -> Iterator[dict[str, Any]]:
    for seed in seeds or range(PROGRAMS):
        steps = random_steps(library.name, seed)
        row = {"seed": seed, "source": digest(steps)}
        try:
            pairs, early = observe(library, steps)
        except Exception as error:
            yield {**row, "error": repr(error)[:300]}
        else:
            yield {**row, "pairs": pairs, "early": early}
        library.synchronize()
        library.empty_pool()


def observe(library: Library, steps: list[Step]) -> tuple[list[Pair], list[Pair]]:
    """Run the steps. Gives all pairs, and those that did not wait for `record_stream`'s stream."""
    scope: dict[str, Any] = {}
    dropped: dict[int, Allocated] = {}
    events: dict[int, Any] = {}
    pairs, early = set[Pair](), set[Pair]()
    with library.allocations() as new_blocks:
        for index, step in enumerate(steps):
            name, memory, size = step.array
            if step.action == "drop":
                dropped[index] = Allocated(memory, library.address(scope[name]), size)
            if step.recorded:
                stream = eval(step.recorded, scope)
                library.occupy(stream, BUSY_MS)
                events[index] = stream.record_event()
            exec(step.code, scope)
            busy = {drop for drop, event in events.items() if not event.query()}
            blocks = new_blocks()
            if step.action == "make" and memory == "pinned":
                blocks.append(Allocated(memory, library.address(scope[name]), size))
            for block in blocks:
                for drop in [drop for drop, old in dropped.items() if old.overlaps(block)]:
                    if block.is_from_cuda:  # So the dropped array's memory went through cudaFree.
                        del dropped[drop]
                        continue
                    pairs.add((drop, index))
                    if drop in busy and step.action == "make":
                        early.add((drop, index))
    scope.clear()
    return sorted(pairs), sorted(early)


def possible_pairs(library: str, steps: list[Step], recorded: int | None = None) -> set[Pair]:
    """The pairs between which the checker finds a lifetime conflict.

    Each array is read just before its drop, in a stream of its own that nothing waits for, and
    each new array is written in yet another. If `recorded` is the index of a drop, only that array
    is read, in the stream that it gave to `record_stream`, where nothing else is then queued.
    """
    drops = [index for index, step in enumerate(steps) if step.action == "drop"]
    probes = _PROBES[library].format(len(drops) + 1)
    lines = [f"from cuda.bindings import runtime; {steps[0].code}; {probes}"]
    for index, step in enumerate(steps[1:], 1):
        line, pointer = step.code, _pointer(library, step.array)
        if step.action == "make":
            line += "; " + _COPY.format(pointer, "spare", "handles[-1]")
        elif step.action == "drop" and recorded is None:
            line = _COPY.format("spare", pointer, f"handles[{drops.index(index)}]") + f"; {line}"
        elif index == recorded:
            line = _COPY.format("spare", pointer, f"{step.recorded}.cuda_stream") + f"; {line}"
        elif step.action == "call" and recorded is not None:
            line = "pass"
        lines.append(line)
    program = trace_source("\n".join(lines))
    if program.gaps:
        raise ExperimentFailed(
            f"A random program was not followed. {program.gaps[0].reason}", "Report this as a bug."
        )
    step_of = [call.site.line - 2 for call in program.calls]
    return {
        (step_of[conflict.first.call], step_of[conflict.second.call])
        for conflict in Ordering(program).conflicts()
        if conflict.verdict is Verdict.LIFETIME
    }


def _pointer(library: str, array: Array) -> str:
    if library == "torch":
        return f"{array.name}.data_ptr()"
    return f"{array.name}.ctypes.data" if array.memory == "pinned" else f"{array.name}.data.ptr"


def compare(library: str, rows: list[dict[str, Any]]) -> tuple[int, list[str]]:
    """The number of pairs in `rows`, and a line for each that the checker missed.

    A program that did not run, or that has changed since, gets a line too.
    """
    count, missed = 0, []
    for row in rows:
        seed, steps = row["seed"], random_steps(library, row["seed"])
        if "error" in row or row["source"] != digest(steps):
            missed.append(f"Seed {seed} was not compared: {row.get('error', 'it has changed')}.")
            continue
        count += len(row["pairs"]) + len(row["early"])
        questions: dict[int | None, list[Pair]] = {None: row["pairs"]}
        for drop, later in row["early"]:
            questions.setdefault(drop, []).append((drop, later))
        for recorded, pairs in questions.items():
            last = max((later for _, later in pairs), default=0)
            possible = possible_pairs(library, steps[: last + 1], recorded)
            when = "" if recorded is None else f" while {steps[recorded].recorded} was busy"
            missed += [
                f"Seed {seed}: step {later}, `{steps[later].code}`, got memory of the "
                f"{steps[drop].array.size} bytes of step {drop}, `{steps[drop].code}`{when}."
                for drop, later in pairs
                if (drop, later) not in possible
            ]
    return count, missed


def verify(library: str, count: int, first_seed: int) -> tuple[str, bool]:
    """Run the programs on the GPU. Gives a report, and whether the checker missed no pair."""
    title = LIBRARIES[library].title
    seeds = range(first_seed, first_seed + min(count, PROGRAMS))
    try:
        rows = real.run(__name__, library, *seeds)[1:]
    except Unavailable as lack:
        return f"Waived: {title}'s addresses. {lack}", True
    pairs, missed = compare(library, rows)
    summary = f"{pairs} pairs of {title}'s blocks shared memory. The checker missed {len(missed)}."
    return "\n".join([*missed, summary]), not missed


if __name__ == "__main__":
    real.serve(record)
