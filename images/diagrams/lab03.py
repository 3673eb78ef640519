"""Lab 03's diagrams."""

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from images.diagrams.sheet import arrow, link, memory, processor, sheet, step, time_arrow
from lablib.views.picture import Drawing
from lablib.views.style import ALARM, INK, LABEL_BOX, filled


def name_lanes(axes: Axes, lanes: dict[str, float]) -> None:
    for name, y in lanes.items():
        axes.text(1.25, y, name, ha="right", va="center", size=10)


def mapped_memory() -> Drawing:
    axes = sheet(1.5)
    link(axes, 6.3, 1.5)
    processor(axes, 0.8, 0.55, "CPU")
    processor(axes, 7.8, 0.55, "GPU")
    memory(axes, 3.7, 0.55, "mapped", "mapped memory\n(on the host)", 1.7)
    arrow(axes, (1.35, 0.55), (2.85, 0.55))
    arrow(axes, (7.25, 0.55), (4.55, 0.55))
    for x, view, library in ((2.1, "mapped.host", "NumPy"), (5.4, "mapped.device", "CuPy")):
        axes.text(x, 0.66, view, ha="center", size=10, family="monospace")
        axes.text(x, 0.32, f"a {library} array", ha="center", size=10)
    return axes.get_figure(root=True), "The CPU and the GPU reach the same mapped memory."


def stale_read() -> Drawing:
    axes = sheet(2.6)
    name_lanes(axes, {"CPU": 2.25, "stream": 1.55, "mapped\nmemory": 0.8})
    step(axes, 1.4, 2.25, 2.2, "queues a kernel and a copy")
    step(axes, 3.6, 2.25, 0.8, "reads")
    step(axes, 1.8, 1.55, 3.4, "kernel")
    step(axes, 5.2, 1.55, 1.5, "copy")
    for x, width, holds in ((1.4, 3.8, "ones"), (5.2, 1.5, "some of each"), (6.7, 1.7, "twos")):
        axes.add_patch(Rectangle((x, 0.6), width, 0.4, **filled("mapped")))
        axes.text(x + width / 2, 0.8, holds, ha="center", va="center", size=10, bbox=LABEL_BOX)
    axes.annotate("", (4.2, 1.0), (4.2, 2.07), arrowprops={"arrowstyle": "-|>", "color": ALARM})
    axes.text(4.5, 2.25, "too early: it gets the ones", va="center", size=10, color=ALARM)
    time_arrow(axes)
    return axes.get_figure(root=True), "The CPU reads before the queued copy has run."


def wait_for_an_event() -> Drawing:
    axes = sheet(2.3)
    name_lanes(axes, {"CPU": 1.95, "stream": 1.05})
    step(axes, 1.4, 1.95, 1.45, "queues it all")
    for number, start in ((1, 1.6), (2, 4.3)):
        end = start + 2.6
        step(axes, start, 1.05, 1.5, f"kernel {number}")
        step(axes, start + 1.5, 1.05, 1.1, f"download {number}")
        event = end + 0.05
        axes.plot([event], [0.78], "^", color=INK, markersize=9)
        axes.text(event, 0.5, f"event {number}", ha="center", size=10)
        arrow(axes, (event, 0.85), (event, 1.77))
        step(axes, event, 1.95, 1.3, f"reads result {number}")
        axes.plot([event - 1.4, event], [1.95, 1.95], ":", color=INK)
        axes.text(event - 0.72, 2.03, f"waits for event {number}", ha="center", size=9)
    time_arrow(axes)
    return axes.get_figure(root=True), "The CPU reads one result while the next kernel runs."


DIAGRAMS = {
    "mapped-memory": mapped_memory,
    "stale-read": stale_read,
    "wait-for-an-event": wait_for_an_event,
}
