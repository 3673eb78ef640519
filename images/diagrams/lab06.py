"""Lab 06's diagrams."""

from functools import partial

from matplotlib.patches import Rectangle

from images.diagrams.sheet import arrow, memory, sheet, span
from lablib.views.picture import Drawing
from lablib.views.style import INK, UNUSED, filled


def resize_by_copy() -> Drawing:
    axes = sheet(3.2)

    def unused(left: float, width: float, y: float, label: str) -> None:
        axes.add_patch(Rectangle((left, y - 0.32), width, 0.64, **filled("device") | UNUSED))
        axes.text(left + width / 2, y, label, ha="center", va="center", size=10)

    for x, name in ((2.8, "the old buffer"), (6.7, "the new buffer, at another address")):
        axes.text(x, 2.9, name, ha="center", size=10)
    for y, name in ((2.4, "1. Allocate"), (1.45, "2. Copy"), (0.5, "3. Free")):
        axes.text(0.1, y, name, va="center", size=11, weight="bold")
    for y in (2.4, 1.45):
        memory(axes, 2.8, y, "device", "your data", 2.6)
    unused(5.0, 3.4, 2.4, "allocated, and still empty")
    arrow(axes, (4.1, 1.45), (5.0, 1.45))
    for y in (1.45, 0.5):
        memory(axes, 6.3, y, "device", "a copy of your data", 2.6)
        memory(axes, 8.0, y, "device", "more", 0.8)
    axes.text(2.8, 0.5, "(freed)", ha="center", va="center", size=10, color="0.3")
    return axes.get_figure(root=True), "A buffer grows in three steps: allocate, copy and free."


def copy_after_event() -> Drawing:
    axes = sheet(2.1)
    step = partial(span, axes, height=0.54)
    for y, name in ((1.65, "main"), (0.65, "side")):
        axes.text(0.1, y, name, va="center", size=11, weight="bold")
    step(0.9, 5.3, 1.65, "the kernel doubles the old buffer")
    axes.plot(5.5, 1.65, "D", color=INK, markersize=10)
    axes.text(5.72, 1.65, "the event, from main.record()", va="center", size=10)
    step(0.9, 3.0, 0.65, "work that was queued\nbefore the wait")
    step(3.1, 5.5, 0.65, "side.wait_event(event)", "--")
    step(5.6, 8.4, 0.65, "the copy into the new buffer")
    arrow(axes, (5.5, 1.55), (5.5, 0.92))
    axes.text(8.4, 0.08, "order only, not a measurement", ha="right", size=9, color="0.3")
    return axes.get_figure(root=True), "An event holds the copy back until the kernel is over."


DIAGRAMS = {"resize-by-copy": resize_by_copy, "copy-after-event": copy_after_event}
