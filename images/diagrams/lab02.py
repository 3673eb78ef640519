"""Lab 02's diagrams."""

from images.diagrams.sheet import arrow, link, memory, sheet
from lablib.views.picture import Drawing


def staging() -> Drawing:
    axes = sheet(2.3)
    link(axes, 6.45, 2.3)
    memory(axes, 1.0, 1.5, "pageable", "your pageable\nbuffer", 1.6)
    memory(axes, 4.0, 1.5, "pinned", "the driver's\nstaging", 1.3)
    memory(axes, 1.0, 0.5, "pinned", "your pinned\nbuffer", 1.6)
    for y, start in ((1.5, 4.65), (0.5, 1.8)):
        memory(axes, 7.7, y, "device", "device")
        arrow(axes, (start, y), (7.02, y), "--")
        axes.text(5.5, y + 0.08, "the copy engine,\nin stream order", ha="center", size=9)
    arrow(axes, (1.8, 1.5), (3.35, 1.5))
    axes.text(2.55, 1.58, "the CPU,\nduring the call", ha="center", size=9)
    return axes.get_figure(root=True), "An upload from pageable and from pinned memory."


DIAGRAMS = {"staging": staging}
