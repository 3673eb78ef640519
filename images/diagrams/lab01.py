"""Lab 01's diagrams."""

from matplotlib.patches import Rectangle

from images.diagrams.sheet import arrow, processor, sheet
from lablib.views.picture import Drawing
from lablib.views.style import INK, UNUSED, filled, write


def two_clocks() -> Drawing:
    axes = sheet(3.0)
    processor(axes, 0.7, 2.55, "CPU")
    processor(axes, 0.7, 1.6, "GPU")
    waiting = filled("device") | UNUSED
    for left, right, y, label, look in (
        (1.6, 2.9, 2.55, "device.set(...)", waiting | {"linestyle": "-"}),
        (2.9, 8.0, 2.55, "stream.synchronize() waits", waiting),
        (2.9, 8.0, 1.6, "the upload", filled("pinned")),
    ):
        axes.add_patch(Rectangle((left, y - 0.24), right - left, 0.48, **look))
        write(axes, (left + right) / 2, y, label, 10)
    arrow(axes, (2.25, 2.31), (2.9, 1.62))
    write(axes, 2.4, 1.85, "queues it", 9, ha="right")
    for right, y, label in ((2.9, 0.95, "returned"), (8.0, 0.5, "finished")):
        axes.plot([1.6, right], [y, y], color=INK, marker="|", markersize=10)
        write(axes, (1.6 + right) / 2, y + 0.14, label, 10, weight="bold")
        axes.plot([right, right], [y, 2.31], color="0.5", linestyle=":", linewidth=1)
    write(axes, 0.7, 0.75, "the two\nclocks", 10)
    write(axes, 8.5, 0.12, "Time runs to the right. A sketch, not a measurement.", 9, ha="right")
    return axes.get_figure(root=True), "When the call returns, and when the upload has finished."


DIAGRAMS = {"two-clocks": two_clocks}
