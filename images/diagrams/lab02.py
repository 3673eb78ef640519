"""Lab 02's diagrams."""

from images.diagrams.sheet import arrow, link, memory, sheet, step, time_arrow
from lablib.views.picture import Drawing


def staging() -> Drawing:
    axes = sheet(2.3)
    link(axes, 6.45, 2.3)
    memory(axes, 1.0, 1.5, "pageable", "your pageable\narray", 1.6)
    memory(axes, 4.0, 1.5, "pinned", "the driver's\nstaging buffers", 1.3)
    memory(axes, 1.0, 0.5, "pinned", "your pinned\narray", 1.6)
    for y, start in ((1.5, 4.65), (0.5, 1.8)):
        memory(axes, 7.7, y, "device", "device\nmemory")
        arrow(axes, (start, y), (7.02, y), "--")
        axes.text(5.5, y + 0.08, "the GPU copies,\nin its turn", ha="center", size=9)
    arrow(axes, (1.8, 1.5), (3.35, 1.5))
    axes.text(2.55, 1.58, "the CPU copies,\nduring the call", ha="center", size=9)
    return axes.get_figure(root=True), "An upload from pageable and from pinned memory."


def stream_for_each_batch() -> Drawing:
    axes, width = sheet(2.9), 1.15

    def batch(number: int, x: float, y: float) -> None:
        for i, name in enumerate(("upload", "kernel", "download")):
            step(axes, x + i * width, y, width, f"{name} {number}")

    axes.text(0.1, 2.65, "One stream: no overlap", size=11, weight="bold")
    batch(1, 1.4, 2.3)
    batch(2, 1.4 + 3 * width, 2.3)
    axes.text(0.1, 1.6, "A stream for each batch: copies overlap kernels", size=11, weight="bold")
    batch(1, 1.4, 1.25)
    batch(2, 1.4 + width, 0.75)
    for y, lane in ((2.3, "stream"), (1.25, "stream 1"), (0.75, "stream 2")):
        axes.text(1.25, y, lane, ha="right", va="center", size=10)
    time_arrow(axes)
    return axes.get_figure(root=True), "Two batches in one stream, and in two streams."


DIAGRAMS = {"staging": staging, "stream-for-each-batch": stream_for_each_batch}
