"""Lab 00's diagrams."""

from images.diagrams.sheet import arrow, link, memory, processor, sheet
from lablib.views.picture import Drawing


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


DIAGRAMS = {"four-kinds": four_kinds}
