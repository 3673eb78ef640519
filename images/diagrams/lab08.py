"""Lab 08's diagrams."""

from images.diagrams.sheet import arrow, sheet
from lablib.views.picture import Drawing
from lablib.views.style import ALARM, INK

STAGES = [
    "the CPU\nwrites staging",
    "upload\nstaging → buffer",
    "kernel\nupdates buffer",
    "download\nbuffer → results",
    "the CPU\nreads results",
]
# From a stage back to an earlier one: the arrow's two ends, its depth and its label.
BACKWARDS = [
    (2.3, 0.85, 1.05, "before staging\nis written again"),
    (6.05, 2.85, 1.05, "before the same device buffer\nis written again"),
]


def pipeline_waits() -> Drawing:
    axes = sheet(2.7)
    axes.text(4.3, 2.45, "An arrow from A to B: B must wait for A.", ha="center", size=10)
    for i, stage in enumerate(STAGES):
        x = 0.8 + 1.75 * i
        axes.fill_between([x - 0.65, x + 0.65], 1.5, 2.15, facecolor="#f3f3f3", edgecolor=INK)
        axes.text(x, 1.82, stage, ha="center", va="center", size=9.5)
        if i:
            arrow(axes, (x - 1.1, 1.82), (x - 0.65, 1.82))
    style = {"arrowstyle": "-|>", "color": ALARM, "linewidth": 1.6, "shrinkA": 0}
    for start, end, y, label in BACKWARDS:
        axes.plot([start, start, end], [1.5, y, y], color=ALARM, linewidth=1.6)
        axes.annotate("", (end, 1.5), (end, y), arrowprops=style)
        axes.text((start + end) / 2, y - 0.1, label, ha="center", va="top", size=9.5)
    note = "The two backward waits are needed because later chunks reuse the buffers."
    axes.text(4.3, 0.2, note, ha="center", size=10)
    return axes.get_figure(root=True), "The forward and the backward waits of a pipeline."


DIAGRAMS = {"pipeline-waits": pipeline_waits}
