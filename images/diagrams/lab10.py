"""Lab 10's diagrams."""

from images.diagrams.lab09 import COLUMNS, lanes, reused_block, work
from images.diagrams.sheet import arrow, sheet
from lablib.views.picture import Drawing
from lablib.views.style import write


def prefetcher() -> Drawing:
    axes = sheet(2.1)
    lanes(axes, {"side": 1.7, "main": 0.65})
    for batch in range(3):
        upload, model = COLUMNS[batch : batch + 2]
        work(axes, upload, 1.7, f"upload batch {batch}")
        work(axes, model, 0.65, f"model on batch {batch}")
        arrow(axes, (upload + 0.8, 1.46), (model - 0.8, 0.89), "--")
    write(axes, 2.8, 1.17, "main.wait_stream(side)", 10, ha="right", family="monospace")
    return axes.get_figure(root=True), "A prefetcher uploads a batch while the model works."


def allocator_block() -> Drawing:
    steps = "upload threes", "del batch", "upload sevens", "model: finds 7"
    states = "batch\n3 3 3 3", "free, in the allocator\n3 3 3 3", "upcoming\n7 7 7 7"
    axes = reused_block(("side", "main"), steps, states)
    return axes.get_figure(root=True), "A block gets the next batch before the model has run."


DIAGRAMS = {"prefetcher": prefetcher, "allocator-block": allocator_block}
