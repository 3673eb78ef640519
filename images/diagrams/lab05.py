"""Lab 05's diagrams."""

from matplotlib.patches import Rectangle

from images.diagrams.sheet import arrow, link, memory, processor, sheet
from lablib.views.picture import Drawing
from lablib.views.style import ALARM, LABEL_BOX, UNUSED, filled, write


def crossings() -> Drawing:
    axes = sheet(2.9)
    link(axes, 4.0, 2.9)
    for y, way, start in ((1.95, "in place", 2.9), (0.7, "copied first", 6.0)):
        write(axes, 0.1, y, way, 11, ha="left", weight="bold")
        memory(axes, 2.2, y, "mapped", "mapped")
        processor(axes, 7.95, y, "GPU")
        for offset in (-0.16, 0, 0.16):
            arrow(axes, (start, y + offset), (7.38, y + offset))
        write(axes, 6.65, y + 0.33, "every launch", 10)
    memory(axes, 5.3, 0.7, "device", "device")
    arrow(axes, (2.9, 0.7), (4.62, 0.7), "--")
    write(axes, 3.38, 0.88, "one upload", 10)
    for x, name in ((2.2, "host memory"), (5.3, "device memory")):
        write(axes, x, 0.15, name, 10, color="0.3")
    return axes.get_figure(root=True), "How often the bytes cross the link."


def input_in_use() -> Drawing:
    axes = sheet(2.7)
    processor(axes, 0.7, 2.25, "CPU")
    processor(axes, 0.7, 1.4, "GPU")
    waiting = filled("device") | UNUSED
    for left, right, y, label, look in (
        (1.5, 2.7, 2.25, "writes 3", filled("mapped")),
        (2.8, 4.0, 2.25, "launches", waiting | {"linestyle": "-"}),
        (4.6, 5.8, 2.25, "writes 7", filled("mapped") | {"edgecolor": ALARM, "linewidth": 2}),
        (4.0, 6.4, 1.4, "the kernel is in the queue", waiting),
        (6.4, 8.3, 1.4, "the kernel reads 7", filled("mapped")),
    ):
        axes.add_patch(Rectangle((left, y - 0.24), right - left, 0.48, **look))
        write(axes, (left + right) / 2, y, label, 10, bbox=LABEL_BOX)
    arrow(axes, (3.4, 2.01), (4.0, 1.42))
    write(axes, 3.55, 1.6, "only the address", 9, ha="right")
    write(axes, 5.9, 2.25, "too soon", 10, ha="left", color=ALARM, weight="bold")
    axes.plot([2.8, 8.3], [0.6, 0.6], color="black", marker="|", markersize=10)
    write(axes, 5.55, 0.76, "the buffer is in use", 10, weight="bold")
    write(axes, 8.5, 0.14, "Time runs to the right. A sketch, not a measurement.", 9, ha="right")
    return axes.get_figure(root=True), "The CPU overwrites an input that is still in use."


DIAGRAMS = {"link-crossings": crossings, "mapped-input-in-use": input_in_use}
