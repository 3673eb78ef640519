"""The first layer of a run's log: the CUDA calls, and the gaps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any, NoReturn

from streamsan.program.calls import Memory
from streamsan.program.model import Call, Gap, Region, Site, Stop
from streamsan.trace.completion import Completion
from streamsan.trace.gaps import CallLimit, NotFollowed
from streamsan.trace.memory import AddressSpace, Block, Use
from streamsan.trace.naming import Handle, Names, is_all
from streamsan.trace.sites import Sites
from streamsan.trace.snapshots import Snapshots


class CallLog:
    """`is_user` tells the user's files, which are looked for in the frames below `top`.

    `answer` says whether a poll finds this pending work done.
    """

    def __init__(
        self,
        name: str,
        is_user: Callable[[str], bool],
        answer: Callable[[CallLog, Hashable], bool] = lambda log, work: True,
        top: FrameType | None = None,
    ) -> None:
        self.name, self.answer = name, answer
        self.max_calls = 1_000_000
        self.too_many = "The run was stopped at its limit of CUDA calls."
        self.sites = Sites(is_user, top)
        self.calls: list[Call] = []
        self.gaps: dict[Gap, None] = {}
        self.blocks: list[Block] = []
        self.streams = [Handle(0, Site("", 0, ""), "default stream")]
        self.is_blocking = [True]
        self.busy: set[int] = set()
        """The streams that have had a call since they were last synchronized."""
        self.events: list[Handle] = []
        self.host = AddressSpace()
        """Every block whose address the user can know."""
        self.names = Names(self.sites, self.host)
        self.completion = Completion(self.calls, self.is_blocking)
        self.maybe_views: list[int] = []
        """The copies that a GPU may not make, because its layout may be another."""
        self.launches_since = 0
        """From this call on, all are kernels."""
        self.has_made_up_time = self.is_whole_process = self.finished = False
        self.thread_fields: Callable[[], dict[str, Any]] | None = None
        """Where threads are followed, it gives what a call says about its own."""
        self.is_ordered_after: Callable[[int, int], bool] = lambda thread, call: True
        """Whether the current thread is ordered after this call of another thread."""
        self.watching: Callable[[Any], Any] = lambda function: function
        """Gives a callback a form that logs its accesses, though no line of the user's calls it."""
        self.has_unknown = False
        """Whether a kernel that could not be run has written anything."""
        self.made_up: Site | None = None
        """The first such kernel whose values have got into host memory."""
        self.plotted: Site | None = None
        """The first such kernel whose values a plot has been given."""
        self.on_unknown_values: Callable[[], None] = lambda: None
        """Is called before those values get into host memory."""
        self.on_lost_values: Callable[[], None] = lambda: None
        """Is called before they get to where they are no longer followed."""
        self.on_figure: Callable[[], None] = lambda: None
        """Is called before the code gets a time or another figure that the trace makes up."""
        self.snapshots: Snapshots | None = None
        """Only a run that is made for its values has these."""
        self._cpu_calls: dict[tuple[str, int, int, int], int] = {}
        """The CPU's accesses since the last CUDA call, which a later one may be merged with."""
        self._host_function: dict[str, dict[Use, None]] | None = None
        """While a host function runs, what it has read and written."""

    def site(self) -> Site:
        return self.sites.here(wants_api=False)[0]

    def add(
        self,
        op: str,
        stream: int = 0,
        reads: Sequence[Use] = (),
        writes: Sequence[Use] = (),
        opaque: bool | Site = False,
        workspace: Sequence[Use] = (),
        **fields: Any,
    ) -> None:
        """Write down a call. `opaque` marks a kernel whose results could not be computed.

        If it is a line, the results depend on such a kernel there.
        """
        if self.finished:
            return
        site, api = self.sites.here()
        if inside := self.sites.called.inside:
            fields["inside"] = inside
        if self.thread_fields:
            fields |= self.thread_fields()
        if self._host_function is not None:
            self.not_followed("A host function must not make CUDA calls.")
        if len(self.calls) >= self.max_calls:
            self.stop(self.too_many, CallLimit)
        unknown, unnamed = site if opaque is True else opaque or None, not self.streams[stream].name
        for block, _ in reads:
            unknown, unnamed = unknown or block.unknown, unnamed or not block.name
        for block, region in writes:
            unnamed = unnamed or not block.name
            if unknown:
                self.make_unknown(block, unknown)
                if block.memory is not Memory.DEVICE and api.startswith("torch."):
                    self.lose_values(unknown)
            elif block.unknown and is_all(block, region):
                block.unknown = None
        if unnamed or "event" in fields:
            self.names.learn(site)
        if self._cpu_calls and op not in ("host_read", "host_write"):
            self._cpu_calls.clear()
        self.busy.add(stream)
        if op != "launch":
            self.launches_since = len(self.calls) + 1
        if workspace:
            fields["workspace"] = self._regions(workspace)
        read = self._regions(reads) if reads else ()
        written = self._regions(writes) if writes else ()
        self.calls.append(Call(op, site, read, written, stream=stream, api=api, **fields))

    def make_unknown(self, block: Block, kernel: Site) -> None:
        """Notes that a block gets values that depend on a kernel which could not be run."""
        if block.memory is not Memory.DEVICE:
            self.made_up = self.made_up or kernel
            self.on_unknown_values()
            if block.owner and getattr(block.owner(), "base", True) is not None:
                self.lose_values(kernel)  # The memory is not NumPy's, so others have ways to it.
        block.unknown, self.has_unknown = kernel, True

    def lose_values(self, kernel: Site) -> None:
        """A kernel's unknown values decide something, or get to where they are not followed."""
        self.not_followed(
            f"What happens here depends on values from the kernel on {kernel.place}, "
            "which cannot be run without a GPU."
        )
        self.on_lost_values()

    def _regions(self, uses: Sequence[Use]) -> tuple[Region, ...]:
        blocks, regions = self.blocks, []
        for block, region in uses:
            if block.number >= len(blocks) or blocks[block.number] is not block:
                self.stop("This array was made in an earlier trace.")
            if region.hi > region.lo:
                regions.append(region)
        return tuple(regions)

    def annotate(self, fields: dict[str, Any]) -> None:
        """Sets fields of the latest call."""
        if not self.finished:
            self.calls[-1] = self.calls[-1]._replace(**fields)

    def note_reshaped(self, source: Block, first_call: int) -> None:
        """A function that avoids a copy where the layout allows has just been called."""
        made = range(first_call, len(self.calls)) if source.has_cpu_layout else ()
        own = [i for i in made if self.is_ordered_after(self.calls[i].thread or 0, i)]
        if own and self.calls[own[-1]].reads:
            self.maybe_views.append(own[-1])

    def poll(self, stream: int | None = None, event: int | None = None) -> bool:
        """Whether a query says that a stream's or an event's work is done."""
        pending = self.completion.pending(stream, event)
        return not pending or self.answer(self, tuple(pending.items()))

    def not_followed(self, reason: str, kind: type[Gap] = Gap) -> None:
        self.gaps[kind(reason, self.site())] = None

    def stop(self, reason: str, kind: type[Gap] = Stop) -> NoReturn:
        self.not_followed(reason, kind)
        raise NotFollowed(reason)
