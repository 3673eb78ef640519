"""Lab 04's diagrams."""

from functools import partial

from matplotlib.patches import Rectangle

from images.diagrams.sheet import arrow, memory, processor, sheet, span
from lablib.views.picture import Drawing
from lablib.views.style import LABEL_BOX, filled


def stale_registration() -> Drawing:
    axes = sheet(2.5)
    axes.plot([4.2, 4.2], [0.1, 2.4], color="0.8")
    for left, title in ((0, "While ones is registered"), (4.3, "After del ones, and making twos")):
        axes.text(left + 0.15, 2.25, title, size=11, weight="bold")
        for y, name in ((1.55, "CPU"), (0.55, "GPU")):
            processor(axes, left + 0.7, y, name)
        axes.text(left + 1.9, 1.05, "same address", ha="center", va="center", size=9)
    memory(axes, 3.3, 1.05, "registered", "pages of ones\n1 1 1 1", 1.4)
    arrow(axes, (1.27, 1.55), (2.6, 1.25))
    arrow(axes, (1.27, 0.55), (2.6, 0.85))
    memory(axes, 7.65, 1.55, "pageable", "new pages\n2 2 2 2", 1.6)
    memory(axes, 7.65, 0.55, "registered", "old, still pinned\n1 1 1 1", 1.6)
    for y in (1.55, 0.55):
        arrow(axes, (5.57, y), (6.85, y))
    return axes.get_figure(root=True), "One address leads the CPU and the GPU to different pages."


def registered_life() -> Drawing:
    axes = sheet(2.5)
    step = partial(span, axes, height=0.5)
    for y, name in ((2.1, "CPU"), (1.25, "stream"), (0.55, "array")):
        axes.text(0.1, y, name, va="center", size=11, weight="bold")
    step(0.9, 1.8, 2.1, "register")
    step(1.9, 2.9, 2.1, "queue\nthe kernel")
    step(3.0, 4.3, 2.1, "other work")
    step(4.4, 6.3, 2.1, "synchronize (waits)", "--")
    step(6.4, 7.5, 2.1, "unregister")
    step(7.8, 8.5, 2.1, "free")
    step(3.1, 6.1, 1.25, "the kernel reads the array")
    arrow(axes, (2.6, 1.85), (3.1, 1.3))
    arrow(axes, (6.1, 1.3), (6.3, 1.85))
    axes.add_patch(Rectangle((1.8, 0.35), 4.6, 0.4, **filled("registered")))
    axes.text(4.1, 0.55, "must stay registered", ha="center", va="center", size=10, bbox=LABEL_BOX)
    axes.text(8.5, 0.08, "order only, not a measurement", ha="right", size=9, color="0.3")
    return axes.get_figure(root=True), "The array stays registered until the kernel is over."


DIAGRAMS = {"stale-registration": stale_registration, "registered-life": registered_life}
