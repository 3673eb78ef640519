"""Lab 06's figures."""

from statistics import median
from typing import Any

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import (
    ALARM,
    INK,
    LABEL_BOX,
    blank,
    canvas,
    curve,
    filled,
    heading,
    log_axis,
    time_axis,
)
from streamsan.units import MiB, format_ms, format_size


@view
def growth(run: Result, policy: str) -> Drawing:
    needed, held, meanwhile = ([row[i] / MiB for row in run["growths"]] for i in range(3))
    title = (
        f"{policy}: {len(needed)} growths in {format_ms(run['total_ms'])}, "
        f"{format_size(run['copied_size'])} copied, peak {format_size(run['peak_size'])}"
    )
    figure, axes = canvas(title)
    end = held[-1]
    axes.fill_between(
        [*needed, end], [*held, end], step="post", label="memory held", **filled("device")
    )
    axes.plot([0, end], [0, end], color=INK, linewidth=2, label="memory in use")
    if meanwhile != held:
        axes.vlines(
            needed,
            held,
            meanwhile,
            color=ALARM,
            linewidth=1.5,
            label="old buffer, held during the copy",
        )
    axes.set(
        xlabel="data appended (MiB)",
        ylabel="GPU memory (MiB)",
        xlim=(0, end + 1),
        ylim=(0, 2.08 * end),
    )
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
        look: dict[str, Any] = filled("device") | {"usable": {}, "mapped": {"hatch": ""}}.get(
            state, {"hatch": "", "facecolor": "white", "linestyle": "--"}
        )
        label = {"mapped": "mapped, no access yet", "empty": "addresses only"}.get(state, state)
        axes.fill_between([x + 0.02, x + 0.98], 0.05, 0.95, **look)
        axes.text(
            x + 0.5, 0.5, label, ha="center", va="center", size=10, bbox=LABEL_BOX, parse_math=False
        )
    return figure, f"{title}. The slots are {', '.join(step['slots'])}."


@view
def cost_of_growing(results: list[Result]) -> Drawing:
    title = f"Adding {format_size(results[0]['extra_size'])} to a full buffer"
    figure, axes = canvas(title)
    sizes = [result["size"] for result in results]
    curve(axes, sizes, (r["by_copy_ms"] for r in results), "device", "by copy")
    curve(
        axes,
        sizes,
        (r["in_place_ms"] for r in results),
        "device",
        "in place",
        linestyle="--",
        markerfacecolor="white",
    )
    log_axis(axes, "x", sizes, "bytes", "size before growing")
    time_axis(axes, 0.01, 2)
    axes.legend(loc="upper left", frameon=False)
    by_copy, in_place = (
        format_ms(median(results[-1][key])) for key in ("by_copy_ms", "in_place_ms")
    )
    return figure, f"{title}. At {format_size(sizes[-1])}: {by_copy} by copy, {in_place} in place."
