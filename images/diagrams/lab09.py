"""Lab 09's diagrams, and the drawing of streams that lab 10 shares."""

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from images.diagrams.sheet import arrow, memory, sheet
from lablib.views.picture import Drawing
from lablib.views.style import ALARM, INK, UNUSED, filled, write

COLUMNS = (2.0, 3.85, 5.7, 7.55)


def lanes(axes: Axes, heights: dict[str, float]) -> None:
    """A named line for each lane, and a note that the diagram shows only an order."""
    for name, y in heights.items():
        write(axes, 0.1, y, name, 11, ha="left", weight="bold")
        axes.plot((1.0, 8.5), (y, y), color="0.8", zorder=0)
    write(axes, 8.5, 0.13, "An order from left to right, not a measurement", 9, ha="right")


def work(axes: Axes, x: float, y: float, label: str, width: float = 1.6, edge: str = INK) -> None:
    corner = x - width / 2, y - 0.24
    axes.add_patch(Rectangle(corner, width, 0.48, facecolor="white", edgecolor=edge))
    write(axes, x, y, label, 10, color=edge)


def reused_block(
    streams: tuple[str, str], steps: tuple[str, str, str, str], states: tuple[str, str, str]
) -> Axes:
    """A block that the first stream fills twice before the second stream reads it.

    `steps` are the first write, the drop, the second write and the read.
    `states` say what the block holds after each of the first three.
    """
    axes = sheet(3.4)
    owner, reader = streams
    lanes(axes, {"Python": 3.05, owner: 2.45, "the block": 1.55, reader: 0.65})
    first, dropped, second, read = COLUMNS
    for x, step, state in ((first, steps[0], states[0]), (second, steps[2], states[2])):
        work(axes, x, 2.45, step)
        arrow(axes, (x, 2.21), (x, 1.87))
        memory(axes, x, 1.55, "device", state, 1.6)
    work(axes, dropped, 3.05, steps[1])
    arrow(axes, (dropped, 2.81), (dropped, 1.87), "--")
    axes.add_patch(Rectangle((dropped - 0.8, 1.23), 1.6, 0.64, **filled("device") | UNUSED))
    write(axes, dropped, 1.55, states[1], 10)
    memory(axes, read, 1.55, "device", states[2], 1.6)
    arrow(axes, (read, 1.23), (read, 0.89))
    work(axes, read, 0.65, steps[3], edge=ALARM)
    work(axes, dropped, 0.65, "late: the read is still in the queue", 5.3, "0.4")
    return axes


def two_streams() -> Drawing:
    axes = sheet(2.3)
    lanes(axes, {"main": 1.7, "side": 0.7})
    work(axes, 2.2, 1.7, "fill x", 2.0)
    axes.plot(3.6, 1.7, "D", color=INK, markersize=9)
    write(axes, 3.6, 2.1, "event = main.record()", 10, family="monospace")
    arrow(axes, (3.6, 1.6), (3.6, 0.94), "--")
    work(axes, 2.55, 0.7, "side.wait_event(event)", 2.7, "0.4")
    work(axes, 5.1, 0.7, "double x", 2.0)
    work(axes, 5.9, 1.7, "later work in main does not wait for side", 3.6)
    return axes.get_figure(root=True), "An event makes one stream wait for another."


def pool_block() -> Drawing:
    steps = "fill x with 3", "del x", "fill other with -1", "read x: finds -1"
    states = "x\n3 3 3 3", "free, in the pool\n3 3 3 3", "other\n-1 -1 -1 -1"
    axes = reused_block(("main", "side"), steps, states)
    return axes.get_figure(root=True), "A block gets a new owner before its reader has run."


DIAGRAMS = {"two-streams": two_streams, "pool-block": pool_block}
