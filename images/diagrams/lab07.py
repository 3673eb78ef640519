"""Lab 07's diagrams."""

from images.diagrams.sheet import arrow, link, memory, sheet
from lablib.views.picture import Drawing


def file_routes() -> Drawing:
    axes = sheet(3.6)
    link(axes, 6.7, 3.6)
    for y, name in ((2.6, "The one-line loader"), (0.85, "A ring (later in this lab)")):
        axes.text(0.15, y + 0.55, name, size=10, weight="bold")
        memory(axes, 0.8, y, "pageable", "page cache", 1.3)
        memory(axes, 7.85, y, "device", "device", 1.2)
    memory(axes, 3.0, 2.6, "pageable", "NumPy array", 1.3)
    memory(axes, 5.2, 2.6, "pinned", "pinned buffer", 1.3)
    for x, label in ((1.45, "1. the CPU\ncopies"), (3.65, "2. the CPU\ncopies")):
        arrow(axes, (x, 2.6), (x + 0.9, 2.6))
        axes.text(x + 0.45, 2.7, label, ha="center", size=9)
    arrow(axes, (5.85, 2.6), (7.25, 2.6), "--")
    axes.text(6.55, 2.7, "3. the GPU\nuploads", ha="center", size=9)

    memory(axes, 5.2, 1.25, "pinned", "pinned slot 0", 1.3)
    memory(axes, 5.2, 0.45, "pinned", "pinned slot 1", 1.3)
    arrow(axes, (1.45, 0.85), (4.55, 0.45))
    axes.text(2.9, 0.25, "the CPU fills one slot...", ha="center", size=9)
    arrow(axes, (5.85, 1.25), (7.25, 0.85), "--")
    axes.text(6.65, 1.3, "...while the GPU\nuploads the other", ha="center", size=9)
    return axes.get_figure(root=True), "Two routes from the page cache to device memory."


DIAGRAMS = {"file-routes": file_routes}
