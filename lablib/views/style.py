"""One look for the whole course: each kind of memory has a colour, a hatch and a marker."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from lablib.samples import spread
from streamsan.units import format_ms, format_size, gb_per_s

WIDTH = 8.6
INK, FAINT, ALARM, GOOD = "#1a1a1a", "#dddddd", "#b2182b", "#f1f1f1"


class Page(NamedTuple):
    """What a figure is drawn for: its width in inches, and its smallest type in points.

    A terse page has little room for notes, and for lanes side by side.
    """

    width: float = WIDTH
    smallest: float = 7
    is_terse: bool = False

    def characters(self, inches: float, size: float) -> float:
        """About how many fit into that width, in type of that size or else the smallest."""
        return inches * 116 / max(size, self.smallest)


PAGE = ContextVar("page", default=Page())  # noqa: B039  # A tuple cannot change.


class Look(NamedTuple):
    line: str
    fill: str
    hatch: str
    marker: str


# The colours are Okabe and Ito's, which stay apart for colour-blind readers.
LOOKS = {
    "pageable": Look("#c77c00", "#f7d08a", "///", "o"),
    "pinned": Look("#0072b2", "#8fc7ea", "", "s"),
    "mapped": Look("#008060", "#93dcc6", "...", "^"),
    "registered": Look("#b0508a", "#e8bdd6", "xxx", "D"),
    "device": Look("#444444", "#cccccc", "\\\\\\", "v"),
}
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "pad": 1.2, "alpha": 0.9}
HOLLOW: dict[str, Any] = {"linestyle": "--", "markerfacecolor": "white"}
"""The look of a second curve for the same kind of memory."""
UNUSED: dict[str, Any] = {"linestyle": "--", "facecolor": "white", "hatch": ""}
"""What changes in a `filled` shape that holds no data."""


def filled(kind: str) -> dict[str, Any]:
    look = LOOKS[kind]
    return {"facecolor": look.fill, "edgecolor": look.line, "hatch": look.hatch, "linewidth": 0.8}


def blank(height: float) -> Figure:
    return Figure((PAGE.get().width, height), facecolor="white")


def heading(figure: Figure, text: str) -> None:
    """The title. Handouts and slides find it, and the subtitles, by their `gid`."""
    y = 1 - 0.14 / figure.get_figheight()
    figure.text(0.012, y, text, size=11.5, weight="bold", va="top", parse_math=False, gid="title")


def canvas(
    title: str,
    height: float = 3.6,
    left: float = 0.9,
    bottom: float = 0.72,
    right: float = 0.25,
    top: float = 0.5,
) -> tuple[Figure, Axes]:
    """Margins are fixed, in inches, so that nothing shifts when a control moves."""
    figure, width = blank(height), PAGE.get().width
    axes = figure.add_axes(
        (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    )
    heading(figure, title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.set_axisbelow(True)
    return figure, axes


def subtitle(figure: Figure, text: str, line: int = 0, colour: str = "0.25") -> None:
    """A line under the title. `canvas` leaves room for one, and for more with a greater `top`."""
    y = 1 - (0.37 + 0.17 * line) / figure.get_figheight()
    figure.text(0.012, y, text, size=9, va="top", color=colour, parse_math=False, gid="note")


def write(axes: Axes, x: float, y: float, text: str, size: float, **look: Any) -> None:
    """Text as it is typed, centred on the point unless `look` aligns it otherwise."""
    look = {"ha": "center", "va": "center", **look}
    axes.text(x, y, text, size=size, parse_math=False, **look)


def beside(axes: Axes, x: float, y: float, text: str) -> None:
    """A note to the right of the point."""
    axes.annotate(text, (x, y), (5, 0), textcoords="offset points", va="center", size=9)


def ceiling(axes: Axes, x: float, y: float, name: str) -> None:
    """A dotted line at the height `y`, with its name above it from `x` on."""
    axes.axhline(y, color=INK, linestyle=":")
    axes.annotate(name, (x, y), (0, 4), textcoords="offset points", size=9)


def log_axis(axes: Axes, which: str, ticks: Sequence[float], unit: str, label: str) -> None:
    """A logarithmic axis of "bytes", "ms" or "count" with the given ticks."""
    as_text = {"bytes": format_size, "ms": format_ms, "count": "{:g}".format}[unit]
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    axis.set_ticks(ticks)
    axis.set_major_formatter(FuncFormatter(lambda value, _: as_text(value)))
    axis.set_minor_locator(NullLocator())
    axis.set_label_text(label)
    axis.grid(color=FAINT, linewidth=0.6)


def time_axis(axes: Axes, low: float, high: float, label: str = "time") -> None:
    """A logarithmic y axis that keeps these limits unless the data lie beyond them."""
    log_axis(axes, "y", [10.0**power for power in range(-3, 6)], "ms", label)
    axes.set_ylim(min(low, axes.dataLim.minposy / 1.2), max(high, axes.dataLim.y1 * 1.2))


def curve(
    axes: Axes,
    xs: Sequence[float],
    samples: Iterable[Sequence[float]],
    kind: str,
    label: str,
    **style: Any,
) -> None:
    """The medians as a line, and the middle half of the samples as a band."""
    low, middle, high = zip(*map(spread, samples), strict=True)
    look = LOOKS[kind]
    axes.fill_between(xs, low, high, color=look.fill, alpha=0.6, linewidth=0)
    style.setdefault("marker", look.marker)
    axes.plot(xs, middle, color=look.line, label=label, **style)


def two_ways(
    title: str, rows: Sequence[Any], ways: dict[str, str], xlabel: str, ms: tuple[float, float]
) -> tuple[Figure, list[str]]:
    """The times of two ways to do a job on the device, by size, with the last medians in words.

    `ways` has each way's key in the rows, and its label. `ms` is the least range of the time axis.
    """
    figure, axes = canvas(title)
    sizes = [row["size"] for row in rows]
    for (key, label), look in zip(ways.items(), ({}, HOLLOW), strict=True):
        curve(axes, sizes, (row[key] for row in rows), "device", label, **look)
    log_axis(axes, "x", sizes, "bytes", xlabel)
    time_axis(axes, *ms)
    axes.legend(loc="upper left", frameon=False)
    return figure, [format_ms(median(rows[-1][key])) for key in ways]


def rates(size: float, samples_ms: Sequence[float]) -> list[float]:
    return [gb_per_s(size, ms) for ms in samples_ms]


class Bar(NamedTuple):
    label: str
    samples: Sequence[float]
    kind: str
    note: str


def bars(
    title: str, unit: str, rows: Sequence[Bar], left: float = 2.2, most: float = 0
) -> tuple[Figure, str]:
    """Horizontal bars to each median, with whiskers over the middle half."""
    figure, axes = canvas(title, 1.3 + 0.36 * len(rows), left)
    for y, row in enumerate(rows):
        low, middle, high = spread(row.samples)
        axes.barh(y, middle, 0.66, **filled(row.kind))
        axes.plot([low, high], [y, y], color=INK, linewidth=1.5)
        beside(axes, high, y, row.note)
    axes.set_yticks(range(len(rows)), [row.label for row in rows], parse_math=False)
    axes.set(xlabel=unit, ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(0, 1.22 * max(most, *(spread(row.samples).high for row in rows)))
    return figure, f"{title}. " + "; ".join(f"{row.label}: {row.note}" for row in rows) + "."


def grid(
    title: str,
    columns: Sequence[str],
    rows: dict[str, list[tuple[str, bool]]],
    left: float,
    row_height: float = 0.36,
) -> tuple[Figure, str]:
    """A table of (text, alarming) cells. Alarming ones are dark, also in greyscale."""
    figure, axes = canvas(title, 1.15 + row_height * len(rows), left, bottom=0.28)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -1.25))
    axes.set_axis_off()
    page = PAGE.get()
    room = max(4, round(page.characters((page.width - left - 0.25) / max(len(columns), 1), 9)))
    for x, column in enumerate(columns):
        write(axes, x, -0.62, _fitted(column, room * 7 // 8), 9.5, va="baseline", weight="bold")
    for y, (label, cells) in enumerate(rows.items()):
        write(axes, -0.55, y, label, 9.5, ha="right")
        for x, (text, alarming) in enumerate(cells):
            fill, ink = (ALARM, "white") if alarming else (GOOD, INK)
            axes.fill_between([x - 0.48, x + 0.48], y - 0.45, y + 0.45, color=fill)
            write(axes, x, y, _fitted(text, room), 9, color=ink)
    lines = (f"{label}: {', '.join(text for text, _ in cells)}" for label, cells in rows.items())
    return figure, f"{title}\nColumns: {'; '.join(columns)}. {'. '.join(lines)}.".replace("\n", " ")


def _fitted(text: str, room: int) -> str:
    """In lines of `room` characters. A name such as cudaErrorNotSupported breaks at a capital."""
    text = re.sub(rf"(?=\w{{{room + 1}}})(\w{{1,{room}}})(?=[A-Z])", r"\1\n", text)
    return "\n".join(textwrap.fill(line, room) for line in text.splitlines())
