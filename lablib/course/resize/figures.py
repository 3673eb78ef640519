"""Lab 06's figures."""

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import (
    ALARM,
    INK,
    LABEL_BOX,
    UNUSED,
    blank,
    canvas,
    filled,
    heading,
    two_ways,
    write,
)
from streamsan.units import MiB, format_ms, format_size

_SLOTS = {
    "empty": ("addresses only", UNUSED),
    "mapped": ("mapped, no access yet", {"hatch": ""}),
    "usable": ("usable", {}),
}


@view
def growth(run: Result, policy: str) -> Drawing:
    needed, held, meanwhile = ([row[i] / MiB for row in run["growths"]] for i in range(3))
    title = (
        f"{policy}: {len(needed)} growths in {format_ms(run['total_ms'])}, "
        f"{format_size(run['copied_size'])} copied, peak {format_size(run['peak_size'])}"
    )
    figure, axes = canvas(title)
    end = held[-1]
    device = filled("device")
    axes.fill_between([*needed, end], [*held, end], step="post", label="memory held", **device)
    axes.plot([0, end], [0, end], color=INK, linewidth=2, label="memory in use")
    if meanwhile != held:
        label = "old buffer, held during the copy"
        axes.vlines(needed, held, meanwhile, color=ALARM, linewidth=1.5, label=label)
    axes.set(xlabel="data appended (MiB)", xlim=(0, end + 1))
    axes.set(ylabel="GPU memory (MiB)", ylim=(0, 2.08 * end))
    axes.legend(loc="upper left", frameon=False)
    return figure, f"{title}."


@view
def steps(log: Result, shown: str) -> Drawing:
    """The reserved range after the step named `shown`, as the driver described each slot."""
    step = next(row for row in log if row["step"] == shown)
    taken = log[0]["free_size"] - step["free_size"]
    title = f"After “{shown}”: {format_size(max(taken, 0))} of GPU memory taken"
    figure = blank(1.9)
    heading(figure, title)
    axes = figure.add_axes((0.02, 0.16, 0.96, 0.52), xlim=(0, len(step["slots"])), ylim=(0, 1))
    axes.set_axis_off()
    for x, state in enumerate(step["slots"]):
        label, look = _SLOTS[state]
        axes.fill_between([x + 0.02, x + 0.98], 0.05, 0.95, **filled("device") | look)
        write(axes, x + 0.5, 0.5, label, 10, bbox=LABEL_BOX)
    return figure, f"{title}. The slots are {', '.join(step['slots'])}."


@view
def cost_of_growing(results: list[Result]) -> Drawing:
    title = f"Adding {format_size(results[0]['extra_size'])} to a full buffer"
    ways = {"by_copy_ms": "by copy", "in_place_ms": "in place"}
    figure, (by_copy, in_place) = two_ways(title, results, ways, "size before growing", (0.01, 2))
    size = format_size(results[-1]["size"])
    return figure, f"{title}. At {size}: {by_copy} by copy, {in_place} in place."
