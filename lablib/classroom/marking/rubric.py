"""What an exercise demands of a program: safety, the same data flow, and room to overlap."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product

from lablib.classroom.marking.overlap import Allowed, obstacle
from lablib.classroom.marking.rules import too_much_pinned
from lablib.classroom.marking.steps import MOVES, Flow, Step, Steps, Work
from streamsan.check.clocks import is_ordered_after
from streamsan.check.model import Verdict
from streamsan.check.ordering import Ordering
from streamsan.check.report import Report
from streamsan.check.rules import Basis
from streamsan.program.calls import CALLS, HOST_WORK, Memory
from streamsan.program.model import Program, require_program
from streamsan.units import counted, format_size

_WORDS = {
    "host_write": "CPU write",
    "host_read": "CPU read",
    "host_work": "CPU work",
    "launch": "kernel",
    "busy": "busy kernel",
}
_ROUNDING_MS = 1e-9
VALUES, SAFE, RULES, OVERLAP = "right values", "safe", "within the rules", "overlap kept"


@dataclass(frozen=True)
class Rubric:
    """Call it with a program to get the first hint, or None.

    `counts` and `spent_ms` are the work that must remain. No pair in `overlaps` may be ordered,
    not even by a wait that drivers are only seen to make.
    With `long_kernels`, each busy call is the first part of the next launch in its stream, and
    `kernel_ms` is how long the kernels must last. `earlier_ms` is busy time that must be over
    before the first copy and before the kernels.
    `kernels_use` is device memory, or else any host memory that a kernel can reach.
    `also` is a last check of the exercise's own.
    """

    counts: Mapping[str, int]
    flows: Sequence[Flow] = ()
    overlaps: Sequence[tuple[Step, Step]] = ()
    spent_ms: Mapping[str, float] = field(default_factory=dict)
    kernels_use: Memory | None = Memory.DEVICE
    pinned_limit: int | None = None
    long_kernels: bool = False
    also: Callable[[Program], str | None] | None = None
    kernel_ms: Sequence[float] = ()
    earlier_ms: float = 0

    def __call__(self, program: Program) -> str | None:
        work = Work(require_program(program), self.counts, self.flows, self.long_kernels)
        if hint := next(self._dropped_work(work), None) or unsafe(program):
            return hint
        _, hint = self._best_attempt(work).progress()
        return hint or (self.also(program) if self.also else None)

    def criteria(self, program: Program) -> dict[str, bool]:
        """Which demands are met. Rules and overlap are met only by a right and safe program."""
        work = Work(require_program(program), self.counts, self.flows, self.long_kernels)
        attempt = None if any(self._dropped_work(work)) else self._best_attempt(work)
        met = {VALUES: bool(attempt and attempt.keeps_the_work()), SAFE: not unsafe(program)}
        is_sound = all(met.values())
        if self.also or self.pinned_limit is not None:
            too_much = too_much_pinned(program, self.pinned_limit)
            met[RULES] = is_sound and not too_much and not (self.also and self.also(program))
        if self.overlaps:
            met[OVERLAP] = is_sound and attempt is not None and not any(attempt.lost_overlap())
        return met

    def allowed(self, program: Program) -> list[Allowed]:
        """What the program allows of each pair in `overlaps`, or nothing if it dropped work."""
        work = Work(program, self.counts, self.flows, self.long_kernels)
        if any(self._dropped_work(work)):
            return []
        return list(map(self._best_attempt(work).allowed, self.overlaps))

    def _best_attempt(self, work: Work) -> "_Attempt":
        orderings = Ordering(work.program), Ordering(work.program, Basis.SEEN)
        attempts = (_Attempt(self, work, steps, *orderings) for steps in work.matches())
        return max(attempts, key=lambda attempt: attempt.progress()[0])

    def _dropped_work(self, work: Work) -> Iterator[str]:
        for sort, wanted in self.counts.items():
            found = len(work.found[sort])
            if found != wanted and not (found and sort in work.carried):
                calls = counted(wanted, f"cuda.{sort} call" if sort in CALLS else sort)
                where = " within device memory" if sort == "copy" else ""
                yield f"The work must stay as it was: {calls}{where}, and you have {found}."
        for op, ms in self.spent_ms.items():
            if sum(call.ms for call in work.program.calls if call.op == op) < ms - _ROUNDING_MS:
                yield f"The work must stay as it was: {ms:g} ms of {_WORDS[op]} in all."


def unsafe(program: Program) -> str | None:
    """A hint if the verdict is anything but `safe`."""
    report = Report(program)
    if report.verdict is Verdict.INCOMPLETE:
        reason, site = program.gaps[0]
        return f"It cannot be shown to be safe. {reason}\n  line {site.line}: {site.text}"
    if not report.findings:
        return None
    is_unpromised = report.verdict is Verdict.UNPROMISED
    opening = "It is right only by luck." if is_unpromised else "The checker objects."
    others = len(report.findings) - 1
    more = f"\n({counted(others, 'more finding')} after this one.)" if others else ""
    return f"{opening}\n{report.findings[0].describe(with_fix=False)}{more}"


@dataclass(frozen=True)
class _Attempt:
    """A rubric, held against one way to tell a program's steps apart."""

    rubric: Rubric
    work: Work
    steps: Steps
    promised: Ordering
    seen: Ordering

    def progress(self) -> tuple[int, str | None]:
        """How many stages the program passes, and the hint of the one that stops it."""
        stages = (
            self._broken_flow,
            self._wrong_memory,
            self._too_much_pinned,
            self._wrong_copies,
            self._broken_kernels,
            self._moved_earlier_work,
            self.lost_overlap,
        )
        for passed, stage in enumerate(stages):
            if hint := next(stage(), None):
                return passed, hint
        return len(stages), None

    def keeps_the_work(self) -> bool:
        """Whether every reader gets its bytes, by the copies and kernels that were set."""
        faults = chain(
            self._broken_flow(),
            self._wrong_memory(),
            self._wrong_copies(),
            self._broken_kernels(),
            self._moved_earlier_work(),
        )
        return not any(faults)

    def _broken_flow(self) -> Iterator[str]:
        flows = self.rubric.flows
        for flow in flows:
            writes = (b for i in self.steps[flow.writer] for b in self.work.program.calls[i].writes)
            if sum(map(len, writes)) < flow.size:
                yield (
                    f"The work must stay as it was: {self._name(flow.reader)} no longer gets "
                    f"{format_size(flow.size)}, because {self._name(flow.writer)} writes less."
                )
            if not self.work.delivers(self.steps, flow):
                yield (
                    f"{self._name(flow.reader, capital=True)} no longer gets the "
                    f"{format_size(flow.size)} that {self._name(flow.writer)} wrote, "
                    "in their place. Follow those bytes from buffer to buffer."
                )
        links = {(flow.writer, flow.reader) for flow in flows}
        for other, flow in product(flows, flows):
            stray = flow._replace(writer=other.writer)
            meant = flow.at is None or (other.writer, flow.reader) in links
            if not meant and self.work.pieces(self.steps, stray):
                yield (
                    f"{self._name(flow.reader, capital=True)} also gets what "
                    f"{self._name(other.writer)} wrote, which is not its own."
                )

    def _wrong_memory(self) -> Iterator[str]:
        program, wanted = self.work.program, self.rubric.kernels_use
        for call in program.calls:
            on_device = [program.memory_of(buffer) is Memory.DEVICE for buffer in call.buffers]
            is_misplaced = not all(on_device) if wanted is Memory.DEVICE else any(on_device)
            if call.op == "launch" and wanted and is_misplaced:
                yield f"The kernel on line {call.site.line} must keep to {wanted} memory."

    def _too_much_pinned(self) -> Iterator[str]:
        if hint := too_much_pinned(self.work.program, self.rubric.pinned_limit):
            yield hint

    def _wrong_copies(self) -> Iterator[str]:
        for sort, writers in self.work.carried.items():
            for writer in writers:
                flows = (flow for flow in self.rubric.flows if flow.writer == writer)
                if not any(self._moved_once(flow, sort) for flow in flows):
                    yield (
                        f"The work must stay as it was: what {self._name(writer)} wrote "
                        f"reaches its reader through one {sort}, all of it."
                    )
            used = {index for n in range(len(writers)) for index in self.steps[sort, n]}
            for (index,) in self.work.found[sort]:
                if index not in used:
                    yield f"Nothing needs the bytes of the {sort} on line {self._line(index)}."

    def _moved_once(self, flow: Flow, sort: str) -> bool:
        pieces = self.work.pieces(self.steps, flow)
        return all(len(self.work.copies(piece, sort)) == 1 for piece in pieces)

    def _broken_kernels(self) -> Iterator[str]:
        if not self.rubric.long_kernels:
            return
        calls, kernels = self.work.program.calls, self.work.found["launch"]
        for (busy,) in self.work.found["busy"]:
            if calls[busy].ms and not any(busy in kernel for kernel in kernels):
                yield (
                    f"The busy call on line {self._line(busy)} is the first part of one long "
                    "kernel, but no launch comes after it in its stream."
                )
        for number, ms in enumerate(self.rubric.kernel_ms):
            if sum(calls[index].ms for index in self.steps["launch", number]) < ms - _ROUNDING_MS:
                yield (
                    f"{self._name(('launch', number), capital=True)} must last {ms:g} ms. "
                    "It and the busy call before it in its stream are one long kernel."
                )
        for kernel in (kernel for kernel in kernels if len(kernel) > 1):
            start, launch = kernel[0], kernel[-1]
            one_kernel = (
                f"The busy call on line {self._line(start)} and the launch on line "
                f"{self._line(launch)} are one long kernel"
            )
            if is_ordered_after(self.seen.issued[launch], calls[start].stream, start):
                yield f"{one_kernel}, so the CPU cannot wait for the first part alone."
            for *_, source in self.work.input(kernel):
                arrival = source.origin if source.copy is None else source.copy
                if arrival > start or self.promised.may_overlap(arrival, start):
                    yield f"{one_kernel}, whose input must be ready before it starts."

    def _moved_earlier_work(self) -> Iterator[str]:
        calls, wanted = self.work.program.calls, self.rubric.earlier_ms
        copies = [index for index, sort in enumerate(self.work.sorts) if sort in MOVES]
        later = [*copies[:1], *(kernel[-1] for kernel in self.work.found["launch"])]
        ahead = (
            calls[busy].ms
            for (busy,) in self.work.found["busy"]
            if all(busy < index and not self.promised.may_overlap(busy, index) for index in later)
        )
        if wanted and sum(ahead) < wanted - _ROUNDING_MS:
            yield (
                f"The {wanted:g} ms of earlier work must stay ahead of the first upload, "
                "and of the kernel."
            )

    def lost_overlap(self) -> Iterator[str]:
        for pair in self.rubric.overlaps:
            ones, others = (self.steps[step] for step in pair)
            for index in (*ones, *others):
                if "pageable" in self.seen.situations[index]:
                    yield (
                        f"The copy on line {self._line(index)} can hold the CPU up, even with "
                        "async in its name. Which kind of memory does it use on the host?"
                    )
            for calls in product(ones, others):
                if not self._may_overlap(*calls):
                    both = " and ".join(map(self._name, pair))
                    cause = obstacle(self.seen, min(calls), max(calls))
                    yield f"It is safe, but {both} cannot overlap.\n{cause}"

    def allowed(self, pair: tuple[Step, Step]) -> Allowed:
        """Whether two steps can overlap, by the same conditions as `lost_overlap`."""
        ones, others = (self.steps.get(step, ()) for step in pair)
        if not ones or not others:
            lone = next(iter(ones), None), next(iter(others), None)
            return Allowed(0, 1, lone, False, self.work.program)
        for calls in product(ones, others):
            if not self._may_overlap(*calls):
                return Allowed(0, 1, calls, False, self.work.program)
            if any("pageable" in self.seen.situations[index] for index in calls):
                return Allowed(0, 1, calls, False, self.work.program, may_wait=True)
        return Allowed(1, 1, (ones[-1], others[-1]), True, self.work.program)

    def _may_overlap(self, one: int, other: int) -> bool:
        """A long kernel is under way from its busy call on, for what the CPU does meanwhile."""
        first, second = sorted((one, other))
        if self.work.program.calls[first].op in HOST_WORK:
            return any(k[0] < first and k[-1] == second for k in self.work.found["launch"])
        return self.seen.may_overlap(first, second)

    def _line(self, index: int) -> int:
        return self.work.program.calls[index].site.line

    def _name(self, step: Step, capital: bool = False) -> str:
        sort, number = step
        word = _WORDS.get(sort, sort)
        name = f"{word} {number + 1}" if (sort, 1) in self.steps else f"the {word}"
        name = name[0].upper() + name[1:] if capital else name
        return f"{name} (line {self._line(self.steps[step][-1])})"
