"""What CUDA allows a program to do: its lanes side by side, read downwards. No time is implied."""

import textwrap
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle
from matplotlib.path import Path

from lablib.views.picture import Drawing, Picture, view, wrapped
from lablib.views.steps import CPU, Layout, Step
from lablib.views.still import still
from lablib.views.style import FAINT, INK, LABEL_BOX, PAGE, blank, filled, heading
from streamsan.check.labels import short_noun, wait_label, work_label
from streamsan.check.report import Report
from streamsan.program.calls import COPIES, HOST_WAITS, Action, Memory
from streamsan.program.model import Call, Program

# The axes' units are inches, and y grows downwards.
_ROW, _GAP, _GUTTER, _MARGIN, _WIDEST = 0.42, 0.13, 0.42, 0.68, 3.3
_LINE, _CHARACTER = 0.148, 0.063
_WAIT, _QUEUED, _OVERLAP = "#4b2e9e", "#9a9a9a", "#fdf3c4"
_PLAIN: dict[str, Any] = {"facecolor": "white", "edgecolor": INK, "linewidth": 0.8}
_KERNEL: dict[str, Any] = _PLAIN | {"facecolor": "#dedede"}
_WAITING: dict[str, Any] = _PLAIN | {"facecolor": "#ece7fa", "edgecolor": _WAIT}
_MAY_WAIT: dict[str, Any] = _PLAIN | {"edgecolor": _WAIT, "linestyle": ":", "linewidth": 1.2}
_LISTED = 6
"""The most items in one of the lists that are given in words."""


def order(report: Report, title: str = "", note: str = "") -> Picture:
    """The order that goes wrong, or with no finding all that CUDA allows.

    `note` is one more sentence for the heading.
    """
    return (still if report.findings else _allowed)(report, title, note)


@view
def _allowed(report: Report, title: str, note: str) -> Drawing:
    """Draw all that CUDA allows a program which has no finding."""
    program = report.program
    layout = Layout(program, most_streams=3) if PAGE.get().is_terse else Layout(program)
    title = f"{title or f'The order of {program.name}'}: {report.verdict}"
    sentences = [
        "What CUDA allows, not a measurement. Read downwards. The numbers are lines of the code. "
        "Boxes side by side can happen at the same time. Heights are not times.",
        " ".join(filter(None, [_overlaps(layout), _left_out(layout), note])),
    ]
    notes = wrapped("\n".join(sentences), 130)
    if PAGE.get().is_terse:
        opening = "What CUDA allows, not a measurement. Read downwards. The numbers are lines."
        notes = " ".join([opening, _left_out(layout), note])
    top = 0.72 + _LINE * len(notes.splitlines())
    height = top + _ROW * layout.rows + 0.5

    figure = blank(height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, PAGE.get().width), ylim=(height - top, -top))
    axes.set_axis_off()
    heading(figure, _cut(title, 80))
    _write(axes, 0.1, 0.39 - top, notes, size=8.5, color="0.25", va="top", gid="note")
    chart = _Chart(axes, layout)
    chart.draw()
    if chart.legend:
        figure.legend(
            chart.legend.values(),
            chart.legend.keys(),
            loc="lower left",
            ncols=4,
            frameon=False,
            fontsize=8,
            columnspacing=1.4,
        )
    alt_text = [
        f"{title}. What CUDA allows, not a measurement.",
        f"Columns: {', '.join(_lane_name(program, lane) for lane in layout.lanes)}.",
        _listed("Waits", _waits(layout)),
        sentences[1],
    ]
    return figure, " ".join(filter(None, alt_text))


def memory_kind(program: Program, copy: Call) -> str:
    """The kind of memory that gives a copy its look: that of its host end, if it has one."""
    source, target = map(program.memory_of, copy.buffers)
    host = target if source is Memory.DEVICE else source
    registered = host is Memory.PAGEABLE and any(
        call.row.action is Action.REGISTER and any(map(call.subject.overlaps, copy.buffers))
        for call in program.calls
    )
    return "registered" if registered else host


class _Chart:
    def __init__(self, axes: Axes, layout: Layout) -> None:
        self._axes, self._layout, self._program = axes, layout, layout.program
        page = PAGE.get()
        self._pitch = min(_WIDEST, (page.width - _MARGIN + _GUTTER / 2) / len(layout.lanes))
        self._width = self._pitch - _GUTTER
        self._size = max(page.smallest, 8 if self._width > 1.3 else 7)
        self._room = int((self._width - 0.17) / _CHARACTER * 8 / self._size)
        self.legend: dict[str, Any] = {}

    def draw(self) -> None:
        layout = self._layout
        self._shade_overlaps()
        for lane in layout.lanes:
            x = self._left(lane) + self._width / 2
            name = _cut(_lane_name(self._program, lane), self._room)
            look = {"size": min(9.5, self._size + 1.5), "weight": "bold", "gid": "column"}
            _write(self._axes, x, -0.1, name, ha="center", **look)
            self._axes.plot([x, x], [0, layout.rows * _ROW], color=FAINT, linewidth=2, zorder=0.5)
        for step in layout.steps:
            self._box(step)
            for source in step.after:
                if source.lane not in (CPU, step.lane) or self._hands_over(source, step):
                    self._arrow(source, step)

    def _hands_over(self, source: Step, step: Step) -> bool:
        """Whether the CPU touches a buffer and then queues work on it.

        All work follows the CPU's earlier steps, and arrows for the rest would hide the waits.
        """
        mine, theirs = (self._program.calls[each.call].buffers for each in (source, step))
        shared = any(one.overlaps(other) for one in mine for other in theirs)
        return source.works and source.lane == CPU and step.lane != CPU and shared

    def _left(self, lane: int) -> float:
        return _MARGIN + self._pitch * self._layout.lanes.index(lane)

    def _side(self, step: Step, direction: int) -> float:
        """The x of a box's right side for a `direction` of 1, and of its left side for -1."""
        left = self._left(step.lane)
        return left + self._width if direction > 0 else left

    def _outline(self, step: Step, **look: Any) -> Rectangle:
        corner = self._left(step.lane), step.top * _ROW + _GAP / 2
        box = Rectangle(corner, self._width, (step.bottom - step.top) * _ROW - _GAP, **look)
        self._axes.add_artist(box)
        return box

    def _shade_overlaps(self) -> None:
        right = self._left(self._layout.lanes[-1]) + self._width + 0.1
        rows = enumerate(self._layout.overlapping_rows())
        for _, run in groupby(rows, key=lambda pair: pair[1] - pair[0]):
            ys = [row * _ROW for _, row in run]
            band = Rectangle((0.1, ys[0]), right - 0.1, len(ys) * _ROW, fc=_OVERLAP, zorder=0)
            self._axes.add_artist(band)
            _write(self._axes, 0.15, ys[0] + _ROW / 2, "may\noverlap", size=8, color="#6b5600")

    def _box(self, step: Step) -> None:
        call = self._program.calls[step.call]
        look = _PLAIN if step.lane == CPU else _KERNEL
        if step.waits:
            look = _WAITING
        elif step.may_wait:
            look = _MAY_WAIT
            self.legend["drivers wait, unpromised"] = Patch(**look)
        if step.works and call.op in COPIES:
            kind = memory_kind(self._program, call)
            self._outline(step, **filled(kind) | {"hatch": ""})
            self._outline(step, **filled(kind)).set_width(0.1)
            self.legend[f"copy, {kind}"] = Patch(**filled(kind))
        else:
            self._outline(step, **look)
        if step.works:
            label = work_label(self._program, self._layout.labelled[step.call], is_terse=True)
        else:
            label = wait_label(self._program, call, step.waits)
        label = f"{call.site.line}: {label}"
        if call.op in HOST_WAITS and self._layout.waits_for_nothing(step):
            label = label.replace("waits for", "nothing pending in")
        is_tall = step.bottom - step.top > 1
        label = textwrap.fill(label, self._room, max_lines=3 if is_tall else 2, placeholder="…")
        middle = step.top + 0.5
        if len(label.splitlines()) > 2:
            middle += 0.15
        x, y = self._left(step.lane) + 0.13, middle * _ROW
        colour = INK if step.works else _WAIT
        _write(self._axes, x, y, label, size=self._size, color=colour, linespacing=1)

    def _arrow(self, source: Step, step: Step) -> None:
        """Draw an arrow between two steps, along the gaps, so that it crosses no box."""
        direction = 1 if step.lane > source.lane else -1
        queued = source.lane == CPU
        colour = _QUEUED if queued else _WAIT
        start = self._side(source, direction) - 0.16 * direction, source.bottom * _ROW - _GAP / 2
        across = source.bottom * _ROW + (0.03 if queued else -0.015 * direction)
        edge = self._side(step, -direction)
        down = edge - direction * (0.14 if queued else 0.22)
        row = step.bottom - 0.3 if step.waits else step.top + (0.36 if queued else 0.55)
        points = [start, (start[0], across), (down, across), (down, row * _ROW), (edge, row * _ROW)]
        lanes = self._layout.lanes
        if step.waits and step.bottom == source.bottom and source.lane == lanes[1]:
            points = [(self._side(source, direction), row * _ROW), points[-1]]
        width = 0.9 if queued else 1.4
        arrow = FancyArrowPatch(path=Path(points), arrowstyle="-|>", mutation_scale=8)
        arrow.set(color=colour, linewidth=width, zorder=2.5 if queued else 3)
        self._axes.add_artist(arrow)
        name = "then queued" if queued else "must finish first"
        self.legend[name] = Line2D([], [], color=colour, linewidth=width, marker=">", markersize=4)
        if not queued and step.lane != CPU:
            wait = self._layout.event_wait(source, step)
            if wait is None and self._layout.left_out:
                return  # The cause may be a call that is not drawn.
            text = "rule" if wait is None else str(self._program.calls[wait].site.line)
            look = {"size": 7, "color": _WAIT, "weight": "bold", "ha": "center", "zorder": 4}
            box = LABEL_BOX | {"pad": 0.6}
            _write(self._axes, down - 0.1 * direction, row * _ROW - 0.04, text, bbox=box, **look)
            if wait is None:
                self.legend["rule: the default stream's own wait"] = Line2D([], [], color=colour)


def _write(axes: Axes, x: float, y: float, text: str, **look: Any) -> None:
    look.setdefault("va", "center")
    axes.text(x, y, text, parse_math=False, **look)


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room - 1]}…"


def _lane_name(program: Program, lane: int) -> str:
    return "CPU" if lane == CPU else program.streams[lane].name


def _overlaps(layout: Layout) -> str:
    if not layout.steps:
        return "The program queues no work, and touches no memory."
    program = layout.program
    pairs = (
        sorted(short_noun(program, program.calls[s.call]) for s in p) for p in layout.overlaps()
    )
    text = _listed("May overlap", [" with ".join(pair) for pair in pairs])
    if not text:
        work = "the work shown" if layout.left_out else "the work"
        return f"Apart from waits, {work} runs one step after another."
    if any(step.may_wait for step in layout.steps):
        text += " Drivers are seen to wait in the dotted calls, which costs overlap."
    return text


def _left_out(layout: Layout) -> str:
    if not layout.left_out:
        return ""
    return f"Only the calls near the start are drawn ({layout.left_out:,} left out)."


def _waits(layout: Layout) -> list[str]:
    program = layout.program

    def named(step: Step) -> str:
        call = program.calls[step.call]
        return f"the {short_noun(program, call) if step.works else 'CPU'} on line {call.site.line}"

    return [
        f"{named(step)} waits for {named(source)}"
        for step in layout.steps
        for source in step.after
        if source.lane not in (CPU, step.lane)
    ]


def _listed(heading: str, items: list[str]) -> str:
    items = list(dict.fromkeys(items))
    if len(items) > _LISTED:
        items[_LISTED:] = [f"and {len(items) - _LISTED} more"]
    return f"{heading}: {'; '.join(items)}." if items else ""
