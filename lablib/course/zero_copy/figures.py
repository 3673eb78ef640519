"""Lab 05's figures."""

from statistics import median
from typing import Any

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import Bar, bars, canvas, curve, log_axis, subtitle, time_axis
from streamsan.units import counted, format_ms, format_size

_MOST_OVERHEAD = 1.2
"""How much longer a byte may take in a small buffer than in the largest one."""


def break_even(times: Result) -> int | None:
    """The first measured number of launches from which copying first stays a tenth ahead."""
    wins = [1.1 * median(row["copied_ms"]) < median(row["mapped_ms"]) for row in times]
    return next((row["launches"] for i, row in enumerate(times) if all(wins[i:])), None)


@view
def mapped_or_copied(times: Result, dense: Result | None = None) -> Drawing:
    """`dense` is the same size at a smaller stride, whose mapped line is drawn for comparison."""
    launches, point = [row["launches"] for row in times], break_even(times)
    winner = f"copying has not won by launch {launches[-1]}"
    if point:
        winner = f"copying wins from {counted(point, 'launch', 'launches')} on"
    size, stride = format_size(times[0]["size"]), times[0]["stride"]
    part = "all of it read" if stride == 16 else f"16 bytes read in every {stride:,}"
    title = f"{size}, {part}: {winner}"
    figure, axes = canvas(title, top=0.75)
    mapped, copied = ([row[key] for row in times] for key in ("mapped_ms", "copied_ms"))
    curve(axes, launches, mapped, "mapped", "read in mapped memory")
    curve(axes, launches, copied, "device", "copied to the device first")
    cost = f"One launch reads {_one_launch(times)} from mapped memory."
    if dense and dense[0]["stride"] != stride:
        label = f"mapped, stride {dense[0]['stride']}"
        style = {"linestyle": ":", "markerfacecolor": "white"}
        curve(axes, launches, (row["mapped_ms"] for row in dense), "mapped", label, **style)
        cost += f" At stride {dense[0]['stride']} it reads {_one_launch(dense)}."
    axes.set_title(cost, size=9, color="0.25", loc="left", pad=4, gid="note")
    log_axis(axes, "x", launches, "count", "launches that read the same bytes")
    time_axis(axes, 0.005, 200, "total time")
    axes.legend(loc="upper left", framealpha=1, ncols=3, fontsize=9)
    last = f"{format_ms(median(mapped[-1]))} mapped, {format_ms(median(copied[-1]))} copied"
    return figure, f"{title}. {cost} {launches[-1]} launches: {last}."


def _one_launch(times: Result) -> str:
    row = times[0]
    wanted = row["size"] // row["stride"] * 16
    return f"{format_size(wanted)} in {format_ms(median(row['mapped_ms']) / row['launches'])}"


@view
def caches(times: Result) -> Drawing:
    """Where one pass is so short that launching is much of it, multiples of it would mislead."""
    title = "Eight passes over mapped memory, as a multiple of one pass"
    figure, axes = canvas(title, top=0.62)
    per_byte = {row["size"]: median(row["one_pass_ms"]) / row["size"] for row in times}
    limit = _MOST_OVERHEAD * per_byte[max(per_byte)]
    sizes = [size for size, ms in per_byte.items() if ms <= limit]
    rows = [row for row in times if row["size"] in sizes]
    note = ""
    if short := [format_size(size) for size in per_byte if size not in sizes]:
        note = f"Left out: {', '.join(short)}, where the launch itself is much of one pass's time."
        subtitle(figure, note)
    rings = {"marker": "o", "markersize": 11, "markerfacecolor": "none"}
    ways: dict[str, tuple[str, dict[str, Any]]] = {
        "eight_launches_ms": ("eight launches", {"linestyle": ":", **rings}),
        "without_L1_ms": ("one launch, bypassing L1", {"linestyle": "--", "marker": "x"}),
        "one_launch_ms": ("one launch", {}),
    }
    told = []
    for key, (label, style) in ways.items():
        ratios = [[ms / median(row["one_pass_ms"]) for ms in row[key]] for row in rows]
        curve(axes, sizes, ratios, "mapped", label, **style)
        told.append(f"{label}: {', '.join(f'{median(r):.1f}' for r in ratios)}")
    log_axis(axes, "x", sizes, "bytes", "size of the buffer")
    axes.set(ylabel="time / time of one pass", ylim=(0, max(10, axes.dataLim.y1 + 2)))
    axes.legend(loc="upper left", framealpha=1, ncols=3)
    at = ", ".join(map(format_size, sizes))
    return figure, f"{title}, at {at}: {'; '.join(told)}. {note}".rstrip()


@view
def read_back(times: Result) -> Drawing:
    rows = []
    for row in times:
        kind, ready = row["memory"], row["ready_ms"]
        label = "kernel writes to mapped" if kind == "mapped" else f"copy to {kind}"
        rows.append(Bar(label, [1000 * ms for ms in ready], kind, format_ms(median(ready))))
    title = f"From a launch until the CPU has its {format_size(times[0]['size'])}"
    return bars(title, "time (µs)", rows)
