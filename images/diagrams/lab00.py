"""Lab 00's diagrams."""

from matplotlib.axes import Axes

from images.diagrams.sheet import arrow, link, memory, processor, sheet
from lablib.views.picture import Drawing
from lablib.views.style import ALARM, INK


def _note(axes: Axes, x: float, y: float, text: str, color: str = INK) -> None:
    axes.text(x, y, text, ha="center", va="center", size=11, color=color)


def _kernel(axes: Axes, x: float, y: float, text: str) -> None:
    box = {"boxstyle": "square,pad=0.55", "facecolor": "#707070", "edgecolor": INK}
    axes.text(x, y, text, ha="center", va="center", size=11, color="white", bbox=box)


def two_memories() -> Drawing:
    axes = sheet(2.1)
    for x, name, kind, label in (
        (1.5, "CPU", "pageable", "host memory\n(NumPy arrays)"),
        (7.1, "GPU", "device", "device memory\n(CuPy arrays)"),
    ):
        processor(axes, x, 1.7, name)
        arrow(axes, (x, 1.45), (x, 0.98))
        memory(axes, x, 0.65, kind, label, 2.2)
    arrow(axes, (2.7, 0.8), (5.9, 0.8))
    _note(axes, 4.3, 1.02, "upload: cp.asarray(data)")
    arrow(axes, (5.9, 0.5), (2.7, 0.5))
    _note(axes, 4.3, 0.28, "download: y.get()")
    return axes.get_figure(root=True), "An upload and a download."


def stream_queue() -> Drawing:
    axes = sheet(1.9)
    processor(axes, 0.95, 1.1, "CPU")
    processor(axes, 7.65, 1.1, "GPU")
    axes.fill_between([2.3, 6.3], 0.75, 1.45, facecolor="#eeeeee", edgecolor=INK)
    _note(axes, 4.3, 1.65, "a stream")
    for x, name in ((3.05, "kernel 3"), (4.3, "kernel 2"), (5.55, "kernel 1")):
        _kernel(axes, x, 1.1, name)
    arrow(axes, (1.55, 1.1), (2.28, 1.1))
    arrow(axes, (6.32, 1.1), (7.08, 1.1))
    _note(axes, 1.45, 0.35, "Python adds work at the back,\nand goes on to its next line.")
    _note(axes, 7.15, 0.35, "The GPU takes work from\nthe front, in order.")
    return axes.get_figure(root=True), "A stream is a queue."


def two_orders() -> Drawing:
    axes = sheet(2.5)
    for left, title, color, add_at, multiply_at in (
        (0.1, "The addition runs first: y is 70", INK, 1.6, 3.1),
        (4.5, "The multiplication runs first: y is 30", ALARM, 3.1, 1.6),
    ):
        _note(axes, left + 2.0, 2.25, title, color)
        for y, stream, x, line in (
            (1.65, "writer", add_at, "x += 4"),
            (0.95, "reader", multiply_at, "y = x * 10"),
        ):
            axes.fill_between([left + 0.8, left + 3.9], y - 0.29, y + 0.29, color="#eeeeee")
            _note(axes, left + 0.4, y, stream)
            _kernel(axes, left + x, y, line)
        arrow(axes, (left + 0.8, 0.45), (left + 3.9, 0.45))
        _note(axes, left + 2.35, 0.25, "time")
    return axes.get_figure(root=True), "The two orders of a race."


def pageable_and_pinned() -> Drawing:
    axes = sheet(2.2)
    for y, kind, label, line, how in (
        (1.4, "pageable", "pageable\nnp.zeros", "--", "a copy needs the CPU's help"),
        (0.5, "pinned", "pinned\ncupyx.zeros_pinned", "-", "the GPU copies it by itself"),
    ):
        memory(axes, 1.5, y, kind, label, 2.2)
        memory(axes, 7.1, y, "device", "device\ncp.zeros", 2.2)
        arrow(axes, (4.35, y), (2.7, y), line)
        arrow(axes, (4.28, y), (5.9, y), line)
        _note(axes, 4.3, y + 0.2, how)
    _note(axes, 1.5, 1.98, "host memory")
    _note(axes, 7.1, 1.98, "device memory")
    return axes.get_figure(root=True), "Copies of pageable and of pinned memory."


def four_kinds() -> Drawing:
    axes = sheet(2.7)
    link(axes, 5.75, 2.7)
    processor(axes, 2.0, 2.2, "CPU")
    processor(axes, 7.3, 2.2, "GPU")
    for x, kind in ((1.1, "pageable"), (2.8, "pinned"), (4.5, "mapped")):
        memory(axes, x, 0.75, kind, kind)
        arrow(axes, (2.0, 1.95), (x - 0.2, 1.08))
    memory(axes, 7.3, 0.75, "device", "device")
    arrow(axes, (7.3, 1.95), (7.3, 1.08))
    for x in (2.8, 4.5):
        arrow(axes, (6.75, 2.1), (x + 0.35, 1.1), "--")
    for x, name in ((2.8, "host RAM"), (7.3, "the GPU's RAM")):
        axes.text(x, 0.15, name, ha="center", size=10, color="0.3")
    return axes.get_figure(root=True), "Who reaches which memory."


DIAGRAMS = {
    "two-memories": two_memories,
    "stream-queue": stream_queue,
    "two-orders": two_orders,
    "pageable-and-pinned": pageable_and_pinned,
    "four-kinds": four_kinds,
}
