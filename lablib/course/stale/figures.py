"""Lab 03's figures."""

from statistics import median
from typing import Any

from lablib.recordings.result import Result
from lablib.views.picture import Drawing, view
from lablib.views.style import ALARM, FAINT, LABEL_BOX, Bar, bars, canvas, filled
from streamsan.units import MiB, format_ms, format_size, gb_per_s


@view
def spellings(counts: Result, size: int) -> Drawing:
    rows = []
    for row in counts:
        stale, trials = row["stale"], row["trials"]
        rows.append(Bar(row["spelling"], [100 * stale / trials], "mapped", f"{stale} of {trials}"))
    title = f"Stale reads after putting {format_size(size)} into mapped memory"
    figure, alt = bars(title, "stale reads (%)", rows, left=2.6, most=100)
    figure.axes[0].set_xticks(range(0, 101, 25))
    return figure, alt


@view
def arrival(watch: Result) -> Drawing:
    times, size, returned = watch["arrived_ms"], watch["size"], watch["returned_ms"]
    title = f"Old bytes turning new: {watch['spelling']}, {format_size(size)}"
    figure, axes = canvas(title)
    end = max(3.0, 1.25 * max(*times, returned))
    edges = [size / MiB * i / len(times) for i in range(len(times) + 1)]
    axes.fill_betweenx(edges, [*times, times[-1]], end, step="post", **filled("mapped"))
    axes.axvspan(0, returned, color=FAINT)
    axes.axvline(returned, color=ALARM, linewidth=2)
    look: Any = {"textcoords": "offset points", "color": ALARM, "weight": "bold", "bbox": LABEL_BOX}
    axes.annotate("the call returns", (returned, edges[-1] * 0.92), (6, 0), size=9, **look)
    regions = {
        "inside the call:\nthe CPU is not looking": (0, returned),
        "old bytes": (returned, min(times)),
        "new bytes": (max(times), end),
    }
    for words, (lo, hi) in regions.items():
        if hi - lo > end / 8:
            axes.text((lo + hi) / 2, edges[-1] / 2, words, ha="center", size=11, bbox=LABEL_BOX)
    axes.set(xlim=(0, end), ylim=(0, edges[-1]), ylabel="place in the buffer (MiB)")
    axes.set_xlabel("time since the call (ms), with a 1 ms kernel ahead of it")
    return figure, (
        f"{title}. The call returns at {format_ms(returned)}; the CPU sees new bytes from "
        f"{format_ms(min(times))} to {format_ms(max(times))}."
    )


@view
def waiting(costs: Result) -> Drawing:
    def note(row: dict[str, Any]) -> str:
        ready, worked = median(row["ready_ms"]), median(row["worked_ms"])
        return f"{format_ms(ready)}, {worked / ready:.0%} free"

    rows = [Bar(row["fix"], row["ready_ms"], "mapped", note(row)) for row in costs]
    most = 1.1 * max(median(row.samples) for row in rows)
    return bars("What each fix costs", "time until the read is safe (ms)", rows, 2.4, most)


@view
def apparent_speed(clocks: Result) -> Drawing:
    rows = []
    for row in clocks:
        for event in ("returned", "finished"):
            samples = row[f"{event}_ms"]
            speed = f"{gb_per_s(row['size'], median(samples)):,.1f} GB/s"
            rows.append(Bar(f"{row['spelling']}: {event}", samples, "mapped", speed))
    title = f"{format_size(clocks[0]['size'])} copied, and the speed that each clock claims"
    return bars(title, "time (ms)", rows, left=3.2)
