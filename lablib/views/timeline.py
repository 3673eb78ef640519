"""The CPU's lane above each stream's, drawn from measured times."""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from lablib.errors import BadType
from lablib.recordings.runs import Run, Timing
from lablib.views.order import memory_kind, order
from lablib.views.picture import Drawing, Picture, view
from lablib.views.style import ALARM, FAINT, INK, LABEL_BOX, PAGE, canvas, filled, subtitle, write
from streamsan.check.labels import short_noun
from streamsan.check.report import Report
from streamsan.program.calls import COPIES, HOST_WORK, Action
from streamsan.program.model import Call, Program
from streamsan.units import counted, format_ms

_LEFT, _HEIGHT = 1.25, 0.56
_MUCH_LONGER, _TIMING_COST_MS = 1.15, 0.25
"""The events that time a run lengthen it a little, which is no cause for a warning."""
_CPU_LOOKS: dict[str, dict[str, Any]] = {
    "call": {"facecolor": INK, "edgecolor": INK, "linewidth": 0.6},
    "call that waits": {"facecolor": "#f8d3d3", "edgecolor": ALARM, "hatch": "---"},
    "CPU at work": {"facecolor": "white", "edgecolor": INK, "linewidth": 0.8},
}
_KERNEL = {"facecolor": "#707070", "edgecolor": INK, "linewidth": 0.8}


def length(run: Run) -> float:
    return max((max(row.returned, row.ended or 0) for row in run.timeline), default=0)


def working_streams(run: Run) -> list[int]:
    """The streams in which some work ran. Each gets a lane."""
    calls = run.program.calls
    return sorted({calls[row.call].stream for row in run.timeline if row.ended is not None})


def lane_names(program: Program, streams: list[int]) -> list[str]:
    return ["CPU", *(program.streams[stream].name for stream in streams)]


def timeline(run: Run, same_scale_as: Run | Sequence[Run] = (), title: str = "") -> Picture:
    """One measured run, or the order that CUDA allows where the run has no timeline.

    `same_scale_as` keeps the time axis still from picture to picture, and lends nothing else.
    """
    others = list(same_scale_as) if isinstance(same_scale_as, Iterable) else [same_scale_as]
    if not all(isinstance(each, Run) for each in (run, *others)):
        raise BadType("timeline draws runs.", "Pass what lablib.run(program) gives.")
    if not run.timeline:
        return order(Report(run.program), title, f"There is no measured timeline. {run.headline}")
    return _measured(run, max(*map(length, [run, *others]), 1e-3) * 1.04, title)


def _warning(run: Run) -> str:
    """The timeline comes from a run of its own, which something else may have slowed."""
    drawn, usual = length(run), median(run.total_ms or [math.inf])
    if drawn < max(_MUCH_LONGER * usual, usual + _TIMING_COST_MS):
        return ""
    return (
        f"This run was slow: it took {format_ms(drawn)}, and the median trial "
        f"{format_ms(usual)}. Compare programs by the median."
    )


@view
def _measured(run: Run, end: float, title: str) -> Drawing:
    program, streams, warning = run.program, working_streams(run), _warning(run)
    title = title or f"Timeline of {program.name}"
    top = 0.67 if warning else 0.5
    figure, axes = canvas(title, top + 1.45 + 0.48 * max(len(streams), 1), _LEFT, 0.95, top=top)
    axes.set(xlim=(-end / 200, end), ylim=(len(streams) + 0.5, -0.95), xlabel="time (ms)")
    axes.set_yticks(range(len(streams) + 1), lane_names(program, streams), parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)

    outcome = f"Verdict: {Report(program).verdict}. {run.headline}"
    if run.total_ms:
        outcome += f" Median trial: {format_ms(median(run.total_ms))}."
    subtitle(figure, outcome)
    subtitle(figure, warning, 1, ALARM)

    lanes = _Lanes(axes, end)
    links = []
    for row in run.timeline:
        call = program.calls[row.call]
        lanes.add(0, row.made, row.returned, *_on_the_cpu(run, row, call))
        if row.began is not None and row.ended is not None:
            lane = 1 + streams.index(call.stream)
            lanes.add(lane, row.began, row.ended, *_in_a_stream(program, call))
            links.append([(row.made, _HEIGHT / 2), (row.began, lane - _HEIGHT / 2)])
        if call.op == "host_read":
            lanes.mark_read(row.made, stale=row.call in run.wrong_reads)
    axes.add_collection(LineCollection(links, colors=FAINT, linewidths=0.7, zorder=0))
    figure.legend(
        lanes.legend.values(),
        lanes.legend.keys(),
        loc="lower left",
        ncols=7,
        frameon=False,
        fontsize=8.5,
        bbox_to_anchor=(0.005, 0.13 / figure.get_figheight()),
        columnspacing=1.2,
    )
    waits = sum(run.waited.values())
    return figure, (
        f"{title}: the CPU's lane above {counted(len(streams), 'stream lane')}, over "
        f"{format_ms(length(run))}; {counted(waits, 'call')} waited. {outcome} {warning}".rstrip()
    )


def _on_the_cpu(run: Run, row: Timing, call: Call) -> tuple[str, str, dict[str, Any]]:
    """The bar's label, its name in the legend, and its look."""
    sort = "call that waits" if run.waited.get(row.call) else "call"
    if call.op in HOST_WORK:
        sort = "CPU at work"
    label = "launch" if call.row.action is Action.KERNEL else call.row.cuda_name
    return label, sort, _CPU_LOOKS[sort]


def _in_a_stream(program: Program, call: Call) -> tuple[str, str, dict[str, Any]]:
    if call.op not in COPIES:
        label = "kernel" if call.row.action is Action.KERNEL else call.row.noun
        return label, "kernel", _KERNEL
    kind, label = memory_kind(program, call), short_noun(program, call).removesuffix("load")
    return label, f"copy, {kind}", filled(kind)


class _Lanes:
    def __init__(self, axes: Axes, end: float) -> None:
        self._axes, self._end = axes, end
        self.legend: dict[str, Any] = {}
        self._last_read = -end
        self._characters = PAGE.get().characters(PAGE.get().width - _LEFT, 8)

    def add(
        self, lane: int, lo: float, hi: float, label: str, name: str, look: dict[str, Any]
    ) -> None:
        width = max(hi - lo, self._end / 500)
        bar = Rectangle((lo, lane - _HEIGHT / 2), width, _HEIGHT, **look)
        self.legend.setdefault(name, self._axes.add_artist(bar))
        if width / self._end * self._characters > len(label) + 0.5:
            colour = "white" if name in ("call", "kernel") else INK
            box = LABEL_BOX if look.get("hatch") else None
            write(self._axes, lo + width / 2, lane, label, 8, color=colour, bbox=box)

    def mark_read(self, time: float, stale: bool) -> None:
        colour = ALARM if stale else INK
        self._axes.plot(time, -0.42, "X" if stale else "v", color=colour, markersize=7)
        if time - self._last_read > self._end / 8:
            self._last_read = time
            side = "right" if time > 0.85 * self._end else "left"
            label = "wrong read" if stale else "read"
            self._axes.text(time, -0.62, label, ha=side, size=8.5, color=colour)
